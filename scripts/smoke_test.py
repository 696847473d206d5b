"""Train, serve, refit, export and fit with the installed `slatewise`, in the given directory."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from slatewise.serving.client import Client, Item, User

TIMEOUT_SECONDS = 300
SLATE_COUNT = 300


def wait_until(condition: Callable[[], object], server: subprocess.Popen) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"the server exited, or did not progress in {TIMEOUT_SECONDS} s")
        time.sleep(0.2)


def check_server(directory: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = f"--store store --port {port} --wait 3 --refit-every 1"
    items = [Item(str(index), {"size": index, "topic": "ab"[index % 2]}) for index in range(8)]
    with subprocess.Popen(["slatewise", "serve", *options.split()], cwd=directory) as server:
        try:
            with Client(url, timeout=TIMEOUT_SECONDS) as client:
                wait_until(client.healthy, server)
                for index in range(SLATE_COUNT):
                    reply = client.rank(User(f"u{index % 60}", features={"age": index}), items, k=2)
                    client.feedback(reply.event_id, [id_ for id_ in reply.slate if id_ < "3"][:1])
            wait_until(
                lambda: httpx.get(f"{url}/v1/health").json().get("model", "0") != "0", server
            )
            for path in ("/status", "/metrics", "/docs", "/openapi.json"):
                httpx.get(url + path, timeout=TIMEOUT_SECONDS).raise_for_status()
        finally:
            server.terminate()


def main(directory: Path) -> None:
    def run_command(arguments: str) -> None:
        subprocess.run(["slatewise", *arguments.split()], cwd=directory, check=True)

    check_server(directory)
    run_command("export --store store --out log.parquet")
    run_command("fit log.parquet --out fitted")
    run_command("evaluate fitted --log log.parquet")
    run_command("store forget u1 --store store")
    run_command("train lowrank --steps 600 --out trained")
    print("The smoke test passed.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
