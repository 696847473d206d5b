"""The process that refits. It reads its orders from the server, and dies when the server does."""

import json
import logging
import os
import signal
import sys
import threading
import time
from typing import NoReturn

log = logging.getLogger("slatewise.serving.refit_process")


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server stops this process itself
    if hasattr(os, "nice"):
        os.nice(10)
    location, every = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_server, daemon=True).start()

    # Only now: threads that these start must inherit the low priority.
    import slatewise.learning.learner  # noqa: F401  # JAX, before the first events are due
    from slatewise.serving.metrics import log_as_json
    from slatewise.serving.refitting import refit_if_due
    from slatewise.serving.store import Store, StoreUnavailableError

    log_as_json()
    store = None
    while True:
        started = time.monotonic()
        try:
            store = store or Store(location)
            refit_if_due(store, every)
        except StoreUnavailableError as error:
            log.warning("no refit", extra={"cause": str(error)})
        time.sleep(max(0.05, started + min(every, 5) / 2 - time.monotonic()))


def _exit_with_server() -> None:
    os.read(0, 1)  # returns when the server closes the pipe, as it does even if killed
    os._exit(0)


if __name__ == "__main__":
    main()
