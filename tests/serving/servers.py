"""Real servers and a real PostgreSQL on loopback, for the tests and the benchmark."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx

from slatewise.serving.export import export
from slatewise.serving.store import Store

PASSWORD = "pa55-w0rd-of-the-tests"
SLATEWISE = [sys.executable, "-c", "from slatewise.cli.main import main; main()"]


def until(condition, seconds=90):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def patch_program(setup_code):
    """The `slatewise` command, after `setup_code` has run in its process."""
    return [*SLATEWISE[:-1], f"{setup_code}\n{SLATEWISE[-1]}"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """`slatewise serve` in its own process. It keeps its port and its log across restarts."""

    def __init__(self, store, *options, program=SLATEWISE):
        self.store, port = str(store), free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        arguments = ["--store", store, "--port", port, "--refit-every", 0, *options]
        self._command = [*program, "serve", *map(str, arguments)]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=self._log, stderr=self._log)
        until(lambda: self.process.poll() is not None or self.model())
        assert self.process.poll() is None, self.log_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        self._log.close()

    def model(self):
        """The version being served, or None if the server is not healthy."""
        try:
            return self.http.get("/v1/health").json().get("model")
        except httpx.TransportError:
            return None

    def rank(self, status=200, **request):
        return self._post("/v1/rank", status, {"items": items("abcde"), "k": 2} | request)

    def feedback(self, event_id, status=200, **outcome):
        return self._post("/v1/feedback", status, {"event_id": event_id} | outcome)

    def _post(self, path, status, message):
        response = self.http.post(path, json=message)
        assert response.status_code == status, response.text
        return response.json()

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))

    def log_text(self):
        return Path(self._log.name).read_text()

    def log(self):
        return [json.loads(line) for line in self.log_text().splitlines()]

    def children(self):
        return children(self.process.pid)


def children(pid):
    return [int(c) for c in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def items(ids):
    return [{"id": each} for each in ids]


def postgres_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = shutil.which("initdb") or (debian[-1] if debian else None)
    return found and Path(found).resolve().parent


class Postgres:
    """A throwaway cluster. PostgreSQL refuses to run as root, so root runs it as `nobody`."""

    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="slatewise-pg-")), free_port()
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._names = count()
        (self.folder / "password").write_text(PASSWORD)
        if self._as:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, **self._as)
        self._run("initdb", "-U", "tests", "--pwfile=password", "--auth=scram-sha-256", "-N")
        self.start()

    def _run(self, program, *arguments):
        command = [postgres_programs() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, **self._as)
        assert done.returncode == 0, done.stderr

    def start(self):
        settings = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "-l", "log", "-o", settings, "start")

    def crash(self):
        """Stop with no checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "-m", "immediate", "stop")

    @contextmanager
    def suspend(self):
        """SIGSTOP this cluster's processes. Their sockets stay open and accept data."""
        postmaster = int((self.folder / "data" / "postmaster.pid").read_text().split()[0])
        os.kill(postmaster, signal.SIGSTOP)
        backends = children(postmaster)
        try:
            for pid in backends:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in [*backends, postmaster]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    def new_database(self):
        import psycopg

        server = f"postgresql://tests:{PASSWORD}@127.0.0.1:{self.port}"
        name = f"store{next(self._names)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)


def exported(location):
    with Store(location) as store, tempfile.TemporaryDirectory() as folder:
        export(store, file := Path(folder) / "log.jsonl")
        return [json.loads(line) for line in file.read_bytes().splitlines()]
