"""The HTTP interface, against real server processes."""

import math
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from serving.servers import Server, exported, items, until
from serving.traffic import GOODS, Load, shopper

from slatewise.serving.client import Client, Item, ServerError, User
from slatewise.serving.limits import MAX_BODY_BYTES, MAX_SERVED_CANDIDATES

WAIT = 3


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("http"), "--wait", WAIT) as running:
        yield running


def row_of(server, event_id):
    (row,) = [row for row in exported(server.store) if row["event_id"] == event_id]
    return row


def test_feedback_counts_inside_the_wait_and_is_refused_after_it(server):
    slates = {name: server.rank(event_id=name)["slate"] for name in ("slow", "never", "late")}
    time.sleep(0.3)
    server.feedback("slow", clicked=slates["slow"][1:], reward=2.5)
    assert row_of(server, "slow")["pending"]

    until(lambda: not row_of(server, "late")["pending"])
    refusal = server.feedback("late", 410, clicked=slates["late"][:1])
    assert "wait" in refusal["error"]
    assert "unknown" in server.feedback("no such event", 404)["error"]
    for cause in ("late", "unknown"):
        assert server.metric(f'slatewise_feedback_refused_total{{cause="{cause}"}}') == 1
    outcomes = [(row["clicked"], row["reward"]) for row in (row_of(server, n) for n in slates)]
    assert outcomes == [(slates["slow"][1:], 2.5), ([], 0), ([], 0)]


def test_calls_sent_twice_at_once_count_once(server):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: server.rank(event_id="twice"), range(16)))
        assert replies == replies[:1] * 16
        list(
            pool.map(lambda _: server.feedback("twice", clicked=replies[0]["slate"][:1]), range(8))
        )
    assert row_of(server, "twice")["reward"] == 1


def test_an_empty_store_gives_uniform_slates_of_allowed_items(server):
    replies = [server.rank(items=items("abcd"), exclude=["c"]) for _ in range(150)]
    counts = Counter("".join(reply["slate"]) for reply in replies)
    assert set(counts) == {"ab", "ba", "ad", "da", "bd", "db"} and max(counts.values()) < 50
    assert all(math.isclose(reply["probability"], 1 / 6) for reply in replies)
    assert server.rank(items=items([7]), k=4)["slate"] == ["7"]
    assert (
        server.rank(items=items("a"), exclude=["a"])["slate"]
        == server.rank(items=[])["slate"]
        == []
    )


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("", "truncated"),
        ('{"k": 2}', "items"),
        ('{"k": 0, "items": []}', "$.k"),
        ('{"k": 100000, "items": []}', "$.k"),
        ('{"itmes": []}', "itmes"),
        ('{"items": [{"id": "a"}, {"id": "a"}]}', "'a'"),
        ('{"items": [{"id": "a", "features": {"x": NaN}}]}', "malformed"),
        ('{"items": [{"id": "a", "features": {"x": 1e999}}]}', "$.items[0].features"),
        ('{"items": [], "user": {"features": {"x": %s}}}' % ("[" * 10**5), "$.user.features"),
        ('{"items": [{"id": "%s"}]}' % ("a" * 5000), "$.items[0].id"),
        ('{"items": [%s{"id": 0}]}' % ('{"id": 1},' * MAX_SERVED_CANDIDATES), "limit of 100,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_request_gets_a_400_that_names_the_cause(server, body, named):
    response = server.http.post("/v1/rank", content=body)
    assert response.status_code == 400 and named in response.json()["error"]


def test_a_byte_order_mark_and_a_head_request_are_fine(server):
    reply = server.http.post("/v1/rank", content='{"items": [{"id": "é"}]}'.encode("utf-8-sig"))
    assert row_of(server, reply.json()["event_id"])["shown"] == ["é"]
    assert server.http.head("/v1/health").status_code == 200


def test_bad_feedback_and_huge_bodies_are_refused(server):
    event = server.rank()["event_id"]
    assert "reward" in server.feedback(event, 400, reward=1e300)["error"]
    assert "clicked" in server.feedback(event, 400, clicked=["z"])["error"]
    announced, streamed = b" " * (MAX_BODY_BYTES + 1), (b" " * 2**20 for _ in range(33))
    for body in (announced, streamed):
        response = server.http.post("/v1/rank", content=body)
        assert response.status_code == 413 and "32 MiB" in response.json()["error"]
    assert server.metric('slatewise_requests_total{route="/v1/rank",status="413"}') == 2


def test_the_client_takes_arrays_and_reports_refusals(server):
    with Client(server.url) as client:
        offered = [Item(str(n), {"v": np.arange(3.0) * n}) for n in range(3)]
        reply = client.rank(
            User("u", features={"age": np.float32(31)}), offered, k=2, exclude=["0"]
        )
        client.feedback(reply.event_id, reply.slate[:1], reward=np.float64(-2), left=np.True_)
        with pytest.raises(ServerError, match="unknown") as refusal:
            client.feedback("missing")
        assert client.healthy() and refusal.value.status == 404
    row = row_of(server, reply.event_id)
    assert (row["candidates"], row["reward"], row["left"]) == (["1", "2"], -2, True)
    assert row["user_features"] == {"age": 31} and row["item_features"][2]["features"]["v"] == [
        0,
        2,
        4,
    ]


def test_without_a_token_only_this_machine_is_served(server, command, tmp_path):
    done = command("serve", "--store", tmp_path / "s", "--host", "0.0.0.0", "--port", 0, status=2)
    assert "token" in done.stderr and not list(tmp_path.iterdir())
    for header in ({"Host": "shop.example"}, {"Origin": "https://shop.example"}):
        assert server.http.post("/v1/rank", json={"items": []}, headers=header).status_code == 403
    port = server.url.rpartition(":")[2]
    assert "in use" in command("serve", "--store", tmp_path, "--port", port, status=2).stderr


def test_a_token_guards_everything_but_health(tmp_path):
    with Server(tmp_path, "--token", "open-sesame") as server:
        pages = [
            "/",
            "/status",
            "/metrics",
            "/docs",
            "/openapi.json",
            "/docs/assets/index.css",
            "/x",
        ]
        for wrong in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic !"}):
            statuses = {server.http.get(page, headers=wrong).status_code for page in pages}
            for call in ("/v1/rank", "/v1/feedback"):
                statuses.add(server.http.post(call, json={"items": []}, headers=wrong).status_code)
            assert statuses == {401}
        assert not exported(tmp_path)
        assert server.http.get("/metrics", auth=("anyone", "open-sesame")).status_code == 200
        with Client(server.url, token="open-sesame") as client:
            assert client.rank(items=[Item("a")]).slate == ["a"]
        assert "sesame" not in server.log_text()


def test_shadow_holdout_and_bounded_exploration(tmp_path, shop_model, command):
    with Server(tmp_path, shop_model, "--shadow", "--holdout", 0.3) as server:
        reply = server.rank(items=items("zyxw"), exclude=["y"])
        assert (reply["slate"], reply["probability"], reply["model"]) == (["z", "x"], 1, "shadow")
        assert "shadow" in server.rank(400, items=None)["error"]

        command("store", "set", "--store", tmp_path, "--live", "--explore-share", 0.1)
        until(lambda: server.rank()["model"] == "1")
        for number in range(400):
            server.rank(user=shopper(number % 200), items=GOODS, exclude=["red-0", "blue-1"])
        assert server.metric("slatewise_feature_mismatches_total") == 0
        server.rank(items=[{"id": "a", "features": {"grams": "heavy"}}])
        assert server.metric("slatewise_feature_mismatches_total") == 1
        assert set(server.rank(items=None)["slate"]) < {good["id"] for good in GOODS}

    rows = [row for row in exported(tmp_path) if row["user"]]
    assert not {"red-0", "blue-1"} & {item for row in rows for item in row["shown"]}
    assert len({(row["user"], row["arm"]) for row in rows}) == 200
    held = [row for row in rows if row["arm"] == "holdout"]
    assert 80 < len(held) < 160 and {(r["explored"], r["probability"]) for r in held} == {
        (False, 1)
    }
    others = [row for row in rows if row["arm"] == "learning"]
    assert all(row["probability"] >= 0.9 - 1e-6 or row["explored"] for row in others)
    assert 0 < np.mean([row["explored"] for row in others]) < 0.18


def test_sigterm_finishes_the_calls_under_way_and_stops_the_refit_process(tmp_path):
    with Server(tmp_path, "--refit-every", 600) as server:
        (child,) = until(server.children)
        with Load([server.url]) as load:
            until(lambda: len(load.clicks) > 30)
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait() == 0
        assert load.statuses == {200}
        assert [line["message"] for line in server.log()] == [
            "serving a model",
            "listening",
            "stopped",
        ]
    assert not Path(f"/proc/{child}").exists()
    assert load.faults(exported(tmp_path)) == {"lost": 0, "doubled": 0}


def test_the_client_gives_up_on_a_server_that_is_not_there():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", retries=1) as client:
            assert not client.healthy()
            with pytest.raises(httpx.ConnectError):
                client.rank(items=[])
