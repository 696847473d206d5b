"""Kills, a full disk and a crashed database, under load."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from serving.servers import PASSWORD, Server, exported, until
from serving.traffic import GOODS, Load

from slatewise.errors import InputError
from slatewise.serving.store import Store, StoreUnavailableError
from slatewise.serving.versions import import_model

NO_FAULTS = {"lost": 0, "doubled": 0}


def progress(load, calls=20):
    goal = len(load.clicks) + calls
    until(lambda: len(load.clicks) >= goal)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_kills_lose_and_double_nothing(tmp_path):
    pauses = random.Random(0)
    with Server(tmp_path, "--refit-every", 600) as server, Load([server.url]) as load:
        for _ in range(3):
            progress(load)
            time.sleep(pauses.random() / 10)
            (child,) = server.children()
            server.kill()
            until(lambda: not is_running(child))  # noqa: B023
            server.start()
        progress(load)
    assert load.statuses == {200} and load.faults(exported(tmp_path)) == NO_FAULTS
    assert load.faults(exported(tmp_path)[1:] + exported(tmp_path)[-1:])["doubled"] == 1


def test_a_dead_refit_process_is_replaced(tmp_path):
    with Server(tmp_path, "--refit-every", 0.1) as server:
        (child,) = until(server.children)
        os.kill(child, signal.SIGKILL)
        until(lambda: set(server.children()) - {child})
        assert server.metric("slatewise_refit_crashes_total") == 1 and server.rank()["slate"]


def test_a_full_disk_gets_a_503_until_there_is_room(tmp_path):
    with Server(tmp_path) as server, Load([server.url]) as load:
        progress(load)
        # Past this limit the kernel fails the server's writes, as it does when a disk is full.
        room = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, room[1]))
        until(lambda: 503 in load.statuses and server.model() is None)
        assert "unavailable" in server.rank(503, event_id="refused")["error"]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, room)
        until(server.model)
        progress(load)
    rows = exported(tmp_path)
    assert load.statuses == {200, 503} and load.faults(rows) == NO_FAULTS
    assert "refused" not in {row["event_id"] for row in rows}


def test_two_servers_share_postgresql_through_a_kill_and_a_crash(postgres, shop_model):
    url = postgres.new_database()
    with Server(url) as one, Server(url) as two:
        reply = one.rank(event_id="crossed", items=GOODS)
        two.feedback("crossed", clicked=reply["slate"][:1])
        assert two.rank(event_id="crossed", items=GOODS) == reply
        with Store(url) as store:
            import_model(store, shop_model)
        until(lambda: one.model() == two.model() == "1")

        with Load([one.url, two.url]) as load:
            progress(load)
            one.kill()
            progress(load)
            one.start()
            postgres.crash()
            try:
                pages = [two.rank(503)["error"], two.http.get("/status").text]
                assert two.model() is None and two.http.get("/metrics").is_success
            finally:
                postgres.start()
            until(lambda: one.model() and two.model())
            progress(load)
        pages += [one.log_text(), two.log_text(), two.http.get("/metrics").text]
        assert [line["message"] for line in two.log()][-2:] == ["unhealthy", "healthy again"]
    assert load.statuses <= {200, 503} and load.faults(exported(url)) == NO_FAULTS
    assert exported(url)[0]["clicked"] == reply["slate"][:1]
    assert "127.0.0.1" in pages[0] and not any(PASSWORD in page for page in pages)


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://tests:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://tests@127.0.0.1:{port}/postgres?password=hunter2",
        "postgresql://tests:a@hunter2@127.0.0.1:{port}/postgres",
        "postgresql://tests:hunter2/postgres",
        "postgresql:/tests:hunter2@127.0.0.1:{port}/postgres",
        "mysql://tests:hunter2@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_quotes_a_password(postgres, location):
    with pytest.raises((InputError, StoreUnavailableError)) as refusal:
        Store(location.format(port=postgres.port), create=True)
    assert "hunter2" not in str(refusal.value)
