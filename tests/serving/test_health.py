"""Health agrees with ranking under faults, in real server processes."""

import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from serving.servers import PASSWORD, Server, exported, items, patch_program, until
from serving.traffic import Desk

from slatewise.serving.calls import read_rank
from slatewise.serving.store import Store

# A function raises while a file of its name exists in the store's directory.
INJECT_FAULTS = """
import sys
from pathlib import Path
from slatewise.serving import limits, server, service

def inject_fault(owner, name):
    original = getattr(owner, name)
    def call(*arguments):
        if Path(sys.argv[sys.argv.index("--store") + 1], name).exists():
            raise ZeroDivisionError(name)
        return original(*arguments)
    setattr(owner, name, call)

inject_fault(service.Store, "controls")
inject_fault(service, "probe_write")
inject_fault(server, "update_outages")
service.IDLE_PROBE_SECONDS = 0
limits.MAX_WAITING_BYTES = 8 * 2**20
limits.BODY_IDLE_TIMEOUT_SECONDS, limits.REQUEST_TIMEOUT_SECONDS = 5, 7
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("health")


@pytest.fixture(scope="module")
def server(directory):
    with Server(directory, "--wait", 600, program=patch_program(INJECT_FAULTS)) as running:
        yield running


def count_log_lines(server, **fields):
    return sum(fields.items() <= line.items() for line in server.log())


@pytest.mark.parametrize(
    ("function", "task"), [("controls", "follow_store"), ("probe_write", "probe_store")]
)
def test_required_task_raises_server_is_unhealthy_then_recovers(server, directory, function, task):
    event_id = server.rank()["event_id"]
    (directory / function).touch()
    until(lambda: server.model() is None)
    assert task in server.rank(503)["error"] and server.metric("slatewise_healthy") == 0
    server.feedback(event_id, reward=1)
    assert count_log_lines(server, task=task, level="error") == 1
    (directory / function).unlink()
    until(server.model)
    with Store(directory) as store:
        for shadow, model in ((True, "shadow"), (False, "0")):
            store.set_controls(shadow=shadow)
            until(lambda: server.rank()["model"] == model)  # noqa: B023


def test_optional_task_raises_server_is_degraded_and_ranks(server, directory):
    (directory / "update_outages").touch()
    until(lambda: server.http.get("/v1/health").json().get("failing") == ["detect_outages"])
    assert server.rank()["slate"] and server.metric("slatewise_component_failing") == 1
    (directory / "update_outages").unlink()
    until(lambda: server.http.get("/v1/health").json()["status"] == "ok")


def test_uploads_stall_count_against_limit_and_time_out(server):
    def open_upload(data):
        address = ("127.0.0.1", server.http.base_url.port)
        connection = stack.enter_context(socket.create_connection(address, timeout=90))
        connection.sendall(data)
        return connection

    def is_refused_beside_stalled_upload():
        stalled_bodies.append(open_upload(headers + large_body))
        return server.http.post("/v1/rank", content=large_body).status_code == 503

    stalled_bodies = []
    headers = b"POST /v1/rank HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n"
    large_body = b'{"items": []}'.ljust(5 * 2**20)
    with ExitStack() as stack:
        stalled_headers = open_upload(headers[:30])
        until(is_refused_beside_stalled_upload)
        assert server.rank()["slate"] and server.model()
        for connection in stalled_bodies:
            reply = connection.makefile("rb").read()  # to the end, so the server has closed it
            assert reply.startswith(b"HTTP/1.1 408") or not reply
        assert stalled_headers.recv(1) == b""
    until(lambda: server.http.post("/v1/rank", content=large_body).status_code == 200)


def test_feedback_stops_outage_is_reported_until_accepted(server, directory, end_waits, command):
    with Store(directory) as store:
        desk = Desk(store)
        desk.shop(list(range(200)))
        desk.send(read_rank, *[{"items": items("abc")}] * 100)
        end_waits(store)
        until(lambda: count_log_lines(server, message="a feedback outage began"))
        assert server.metric("slatewise_feedback_outage") == 1
        assert "Feedback outage since" in server.http.get("/status").text
        assert "Feedback outage since" in command("store", "show", "--store", directory).stdout
        assert command("store", "accept-feedback", "--store", directory, "--json").json["accepted"]
        until(lambda: count_log_lines(server, message="the feedback outage ended"))
        assert server.metric("slatewise_feedback_outage") == 0


def test_disk_nearly_full_health_stays_503_with_ranking(tmp_path):
    with Server(tmp_path) as server:
        # Enough room for small writes, and not for the request.
        limit = (tmp_path / "store.sqlite-wal").stat().st_size + 200_000
        original = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (limit, original[1]))
        large_items = items(f"{n**7 % 999_983}-{n}" * 20 for n in range(60_000))
        server.rank(503, items=large_items)
        for _ in range(10):
            assert server.model() is None and server.rank(503)
            time.sleep(0.1)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, original)
        until(server.model)
        event_id = server.rank()["event_id"]
    assert [row["event_id"] for row in exported(tmp_path)] == [event_id]


def test_postgresql_suspended_calls_and_health_get_503_then_recover(postgres):
    url = postgres.new_database()
    with Server(url) as server, ThreadPoolExecutor() as pool:
        server.rank(event_id="before")
        with postgres.suspend():
            pages = [pool.submit(server.http.get, path) for path in ("/status", "/metrics")]
            error = server.rank(503, event_id="refused")["error"]
            assert "unavailable" in error and PASSWORD not in error
            assert server.http.get("/v1/health").status_code == 503
            server.feedback("before", 503)
            assert [page.result().status_code for page in pages] == [503, 200]
        until(server.model)
        server.rank(event_id="after")
    assert [row["event_id"] for row in exported(url)] == ["before", "after"]
