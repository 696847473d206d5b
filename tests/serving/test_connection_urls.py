"""postgresql:// URLs."""

import socket

import pytest

from slatewise.serving.connection_urls import DEFAULT_PARAMETERS, parse_connection_url
from slatewise.serving.store import Store


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres://a,[::1]:6/db", {"host": "a,::1", "port": ",6", "dbname": "db"}),
        ("postgresql://u:p/%40?@a", {"user": "u", "password": "p/@?", "host": "a"}),
        ("postgresql://%2Frun%2Fpg", {"host": "/run/pg"}),
        ("postgresql://?host=a,b&port=1,2", {"host": "a,b", "port": "1,2"}),
        ("postgresql+psycopg://?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
        ("postgresql://?tcp_user_timeout=0&user=a@b", {"tcp_user_timeout": "0", "user": "a@b"}),
        ("postgresql://?options=-c%20a%3Db", {"options": "-c a=b"}),
    ],
)
def test_parse_connection_url_valid_form_returns_parameters(url, expected, monkeypatch):
    monkeypatch.delenv("PGCONNECT_TIMEOUT", raising=False)
    assert parse_connection_url(url) == DEFAULT_PARAMETERS | expected


def test_store_first_host_refuses_connects_to_second_with_own_timeout(postgres):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        first_host = f"127.0.0.1:{closed.getsockname()[1]}"
        url = postgres.new_database().replace("@", f"@{first_host},")
        url += "?connect_timeout=17&target_session_attrs=read-write"
        with Store(url, create=True) as store, store.reading() as connection:
            info = connection.connection.dbapi_connection.info
            assert (info.port, info.get_parameters()["connect_timeout"]) == (postgres.port, "17")
            assert store.name.startswith(f"postgresql://{first_host},127.0.0.1:{postgres.port}/")
