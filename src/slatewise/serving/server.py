"""Starting and stopping a server, with its refit process."""

import asyncio
import gc
import json
import logging
import math
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from slatewise.errors import InputError
from slatewise.serving.access import is_loopback
from slatewise.serving.app import build_app
from slatewise.serving.bodies import RequestTimeoutProtocol
from slatewise.serving.metrics import log_as_json
from slatewise.serving.outages import format_outage, list_outages, update_outages
from slatewise.serving.service import Service
from slatewise.serving.store import Store
from slatewise.serving.versions import import_model

OUTAGE_POLL_SECONDS = 1
_REFIT_TASK = "refit_process"

log = logging.getLogger(__name__)


def serve(
    model: Path | None,
    location: str,
    *,
    host: str,
    port: int,
    token: str | None,
    wait: float,
    refit_every: float,
    **controls: Any,
) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests under way."""
    if not token and not is_loopback(host):
        raise InputError(f"--host {host} is not loopback, so it needs a token: set SLATEWISE_TOKEN")
    if not (0 <= wait < math.inf and 0 <= refit_every < math.inf):
        raise InputError("--wait and --refit-every must be finite and not negative")
    log_as_json()
    with _listening(host, port) as listener, Store(location, create=True) as store:
        if model is not None:
            log.info("the model is in the store", extra={"version": import_model(store, model)})
        store.set_controls(**controls)
        service = Service(store, wait)

        @asynccontextmanager
        async def lifespan(_: object) -> AsyncIterator[None]:
            tasks = _start_background_tasks(service, location, refit_every)
            address = dict(zip(("host", "port"), listener.getsockname(), strict=False))
            log.info("listening", extra={**address, "store": store.name})
            gc.freeze()  # or each full collection would walk every imported module
            yield
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            store.database.abort_connections(0)  # a thread on a hung database would block the exit

        config = uvicorn.Config(
            build_app(service, token or None, lifespan),
            interface="asgi3",
            http=RequestTimeoutProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=15,
        )
        # Uvicorn raises the signal again when it is done, which would skip closing the store.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    log.info("stopped")


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def _start_background_tasks(
    service: Service, location: str, refit_every: float
) -> list[asyncio.Task[None]]:
    supervise = partial(service.health.supervise_task, is_required=False)
    check_outages = partial(asyncio.to_thread, _OutageReporter(service.store).check_outages)
    coroutines = [
        service.follow_store(),
        service.probe_store(),
        supervise("detect_outages", check_outages, OUTAGE_POLL_SECONDS),
    ]
    if refit_every:
        run_refits = partial(_run_refit_process, location, refit_every, service)
        coroutines.append(supervise(_REFIT_TASK, run_refits, max(refit_every, 1)))
    return [asyncio.create_task(coroutine) for coroutine in coroutines]


class _OutageReporter:
    """Keeps the detection current, also while refits are off, and logs each change."""

    def __init__(self, store: Store) -> None:
        self._store, self._was_ongoing = store, False

    def check_outages(self) -> None:
        # Not `settled_time`, which blocks writers; the margin covers the writes under way.
        update_outages(self._store, self._store.read_time() - OUTAGE_POLL_SECONDS)
        ongoing = [o for o in list_outages(self._store) if o.is_confirmed and o.end_time is None]
        if ongoing and not self._was_ongoing:
            log.error("a feedback outage began", extra={"cause": format_outage(ongoing[0])})
        elif self._was_ongoing and not ongoing:
            log.info("the feedback outage ended")
        self._was_ongoing = bool(ongoing)


async def _run_refit_process(location: str, every: float, service: Service) -> None:
    """Run the refit process, and raise `ChildProcessError` when it dies."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "slatewise.serving.refit_process"),
        stdin=asyncio.subprocess.PIPE,
        env={"POLARS_MAX_THREADS": "1"} | os.environ,
    )
    try:
        assert process.stdin is not None
        # Not as an argument: anyone can read those, and the location may hold a password.
        process.stdin.write(json.dumps([location, every]).encode() + b"\n")
        service.health.clear_fault(_REFIT_TASK)
        status = await process.wait()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    service.metrics.refit_crashes.inc()
    raise ChildProcessError(f"the refit process {process.pid} died with status {status}")
