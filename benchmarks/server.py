"""The server's figures, measured on real processes over loopback. It needs Linux.

python benchmarks/server.py [learning kills throughput sizes latency growth] [--postgres]
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import uvloop

from slatewise.envs.oracle import Oracle
from slatewise.serving.client import Client
from slatewise.serving.export import export
from slatewise.serving.refitting import refit_if_due
from slatewise.serving.store import Store
from slatewise.serving.versions import list_versions

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "examples")]
from play_simulator import play  # noqa: E402
from serving.servers import Postgres, Server, children, exported, until  # noqa: E402
from serving.traffic import Load  # noqa: E402

NewStore = Callable[[], str]
postgres: Postgres | None = None

KINDS = ("10 named features", "a vector of 20", "a vector of 20, always new", "ids only")
WAYS = ("decoding only", "ranked and stored", "with feedback too")

DECODING_ONLY = """
from slatewise.cli.main import main
from slatewise.serving import calls
from slatewise.serving.service import Service
calls.LAZY_BYTES = 0  # decode the items too
async def answer(self, call): return b'{"event_id": "e", "slate": []}'
Service.answer = answer
main()
"""


def requests(kind: str, users: int = 500, candidates: int = 100) -> list[bytes]:
    """A body for each user. Items come from a catalogue of 1,000, unless they are always new."""
    rng = np.random.default_rng(0)

    def features() -> dict:
        if kind == "10 named features":
            return {f"f{n}": round(rng.normal(), 4) for n in range(9)} | {
                "t": f"t{rng.integers(8)}"
            }
        return {"v": rng.normal(size=20).round(4).tolist()}

    def item(number: int) -> dict:
        return {"id": f"item-{number}"} | ({} if kind == "ids only" else {"features": features()})

    catalogue, fresh = [item(n) for n in range(1000)], itertools.count(1000)

    def body(user: int) -> bytes:
        if kind.endswith("always new"):
            items = [item(next(fresh)) for _ in range(candidates)]
        else:
            items = [catalogue[n] for n in rng.choice(1000, candidates, replace=False)]
        visitor = {"id": f"user-{user}", "features": {"v": rng.normal(size=20).round(4).tolist()}}
        return json.dumps({"user": visitor, "items": items, "k": 5}).encode()

    return [body(user) for user in range(users)]


def send(
    server: Server,
    bodies: Iterator[bytes],
    count: int,
    connections: int = 64,
    feedback: bool = False,
    rate: float | None = None,
) -> np.ndarray:
    """The start and duration of each rank call. With a `rate`, a late start counts as waiting."""
    numbers, timings, began = iter(range(count)), [], time.time()

    async def converse() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.http.base_url.port)

        async def post(path: bytes, body: bytes) -> bytes:
            head = b"POST %b HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n"
            writer.write(head % (path, len(body)) + body)
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
            assert head.startswith(b"HTTP/1.1 200"), reply
            return reply

        for number in numbers:
            started = began + number / rate if rate else time.time()
            if rate:
                await asyncio.sleep(started - time.time())
            reply = await post(b"/v1/rank", next(bodies))
            timings.append((started, time.time() - started))
            if feedback:
                reply = json.loads(reply)
                told = {"event_id": reply["event_id"], "clicked": reply["slate"][: number % 2]}
                await post(b"/v1/feedback", json.dumps(told).encode())
        writer.close()

    async def crowd() -> None:
        await asyncio.gather(*(converse() for _ in range(connections)))

    uvloop.run(crowd())
    return np.array(timings)


def cpu_seconds(pid: int) -> float:
    """Of a process and of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def database_seconds() -> float:
    if postgres is None:
        return 0.0
    pid = int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0])
    return sum(map(cpu_seconds, [pid, *children(pid)]))


def stored_bytes(location: str) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    if postgres is not None:
        query = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
    with Store(location) as store, store.reading() as connection:
        return connection.exec_driver_sql(query).scalar_one()


def refit(server: Server, wait: float) -> float:
    """Refit from this process, and return the seconds that it took."""
    time.sleep(wait)
    with Store(server.store) as store:
        refit_if_due(store, 0)
        until(lambda: server.model() == str(store.controls().serving))
        return list_versions(store)[0].seconds


def is_refitting(store: Store) -> bool:
    with store.refit_lock() as granted:
        return not granted


def learning(new_store: NewStore, seeds: Sequence[int] = (0, 1, 2)) -> None:
    for seed in seeds:
        task = f"lowrank?world={seed}"
        oracle, started = Oracle(task), time.monotonic()
        with (
            Server(new_store(), "--wait", 2, "--refit-every", 3) as server,
            Client(server.url) as client,
        ):
            visits = np.array(list(play(client, task, 30_000, seed)))
            outcomes = [line["outcome"] for line in server.log() if "outcome" in line]
        low, high = oracle.random(), oracle.optimum()
        way = (visits[:, 1] - low) / (high - low)
        parts = [way[(visits[:, 0] - 1) // 10_000 == part] for part in range(3)]
        print(
            f"{task}: share of the way from random to optimal, in each 10,000 requests:",
            ", ".join(f"{p.mean():.0%} ± {1.96 * p.std() / len(p) ** 0.5:.0%}" for p in parts),
            f"({outcomes.count('promoted')} of {len(outcomes)} refits promoted,",
            f"{time.monotonic() - started:.0f} s)",
        )


def kills(new_store: NewStore, count: int = 50) -> None:
    moments, location, mid_refit = random.Random(0), new_store(), 0
    with Server(location, "--wait", 1, "--refit-every", 0.5) as server, Store(location) as store:
        with Load([server.url], pause=0.01) as load:
            for number in range(count):
                if number % 20 == 0:  # long enough to get past compiling, and to swap a model
                    newest = list_versions(store)[:1]
                    until(lambda: list_versions(store)[:1] != newest, 300)  # noqa: B023
                elif number % 2:
                    until(lambda: is_refitting(store), 300)
                time.sleep(moments.uniform(0.05, 2))
                mid_refit += is_refitting(store)
                server.kill()
                server.start()
        refits = len(list_versions(store, 1000))
    calls, faults = len(load.replies) + len(load.clicks), load.faults(exported(location))
    print(f"{count} kills, {mid_refit} during a refit; {refits} refits ended;", end=" ")
    print(f"{calls:,} acknowledged calls: {faults}")


def throughput(new_store: NewStore) -> None:
    def measure(server: Server, count: int, feedback: bool = False) -> np.ndarray:
        before = np.array([time.monotonic(), cpu_seconds(server.process.pid), database_seconds()])
        send(server, bodies, count, feedback=feedback)
        after = np.array([time.monotonic(), cpu_seconds(server.process.pid), database_seconds()])
        return (after - before) / count

    print("100 candidates: slates a second (µs of CPU for each, in the server + in PostgreSQL)")
    with Server(new_store(), program=[sys.executable, "-c", DECODING_ONLY]) as bare:
        for kind in KINDS:
            bodies = itertools.cycle(requests(kind, users=1500))
            with Server(new_store(), "--wait", 2) as server:
                send(server, bodies, 1000, feedback=True)
                refit(server, wait=2)
                send(server, bodies, 500)
                rounds = [
                    [measure(bare, 3000), measure(server, 2000), measure(server, 1500, True)]
                    for _ in range(3)
                ]
                stored = stored_bytes(server.store) / 12_000
            costs = np.median(rounds, axis=0)
            print(f"  {kind}: ratio {costs[0, 0] / costs[1, 0]:.2f}; {stored / 1000:.1f} kB stored")
            for name, (seconds, own, database) in zip(WAYS, costs, strict=True):
                print(f"    {name}: {1 / seconds:,.0f} ({own * 1e6:.0f} + {database * 1e6:.0f})")


def sizes(new_store: NewStore) -> None:
    print("One request at a time: median milliseconds, with items seen before and with new ones")
    with Server(new_store(), "--wait", 2) as server:
        send(server, itertools.cycle(requests("a vector of 20")), 1000, feedback=True)
        refit(server, wait=2)
        for candidates in (10, 100, 1000, 10_000, 100_000):
            count = min(200, max(3, 50_000 // candidates))
            bodies = requests("a vector of 20, always new", count, candidates)
            again, new = (
                1000 * np.median(send(server, each, count, connections=1)[:, 1])
                for each in (itertools.repeat(bodies[0]), iter(bodies))
            )
            print(f"  {candidates:,} candidates, {len(bodies[0]):,} bytes: {again:.1f}, {new:.1f}")


def latency(new_store: NewStore, rate: int = 150) -> None:
    bodies, location = itertools.cycle(requests("a vector of 20")), new_store()
    with Server(location, "--wait", 1, "--refit-every", 0.5) as server, Store(location) as store:
        send(server, bodies, 5000, feedback=True)
        until(lambda: len(list_versions(store)) > 1, 300)
        during, without = [], []
        for _ in range(3):
            timings = send(server, bodies, 15 * rate, 8, feedback=True, rate=rate)
            ends = timings[:, :1] - [[version.time for version in list_versions(store)]]
            spans = [version.seconds for version in list_versions(store)]
            # Half a second more, so that the swap of the model counts too.
            during += list(timings[((ends > np.negative(spans)) & (ends < 0.5)).any(1), 1])
            store.set_controls(paused=True)
            until(lambda: not is_refitting(store))
            without += list(send(server, bodies, 8 * rate, 8, feedback=True, rate=rate)[:, 1])
            store.set_controls(paused=False)
    for name, seconds in {"without a refit": without, "during one": during}.items():
        median, high = 1000 * np.percentile(seconds, [50, 99])
        print(f"{len(seconds):,} slates at {rate} a second, {name}:", end=" ")
        print(f"p50 {median:.1f} ms, p99 {high:.1f} ms")


def growth(new_store: NewStore) -> None:
    request = requests("ids only", users=1)[0]
    bodies = (request.replace(b"user-0", b"user-%d" % (n // 3)) for n in itertools.count())
    location, sent = new_store(), 0
    with Server(location, "--wait", 2) as server, Store(location) as store:
        for total in (20_000, 200_000):
            send(server, bodies, total - sent - 5000, feedback=True)
            refit(server, wait=2)
            send(server, bodies, 5000, feedback=True)
            sent, seconds = total, refit(server, wait=2)
            megabytes = server.metric("process_resident_memory_bytes") / 2**20
            with tempfile.TemporaryDirectory() as folder:
                started = time.monotonic()
                export(store, Path(folder) / "log.parquet")
            print(
                f"{total:,} events of {total // 3:,} users: the server holds {megabytes:.0f} MB;",
                f"a refit on 5,000 new events takes {seconds:.1f} s;",
                f"export takes {time.monotonic() - started:.1f} s",
            )


def main() -> None:
    global postgres
    parts = {part.__name__: part for part in (learning, kills, throughput, sizes, latency, growth)}
    parser = argparse.ArgumentParser(description="Measure the server.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--postgres", action="store_true", help="start one, and store there")
    options = parser.parse_args()
    for part in [parts[name] for name in options.parts or parts]:
        with ExitStack() as stack:
            if options.postgres:
                postgres = stack.enter_context(Postgres())
                part(postgres.new_database)
            else:
                part(lambda: stack.enter_context(tempfile.TemporaryDirectory()))


if __name__ == "__main__":
    main()
