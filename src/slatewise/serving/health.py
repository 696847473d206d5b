"""Whether a server can answer calls. Ranking, feedback and `/v1/health` all read this one state."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from slatewise.serving.store import StoreUnavailableError

STORE = "store"
"""The component that fails when the database does. Every other one is a background task."""
RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Health:
    """The failing components. Use it from the event loop only."""

    def __init__(self) -> None:
        self.faults: dict[str, str] = {}
        """The cause for each failing component that ranking needs."""
        self.degraded: set[str] = set()
        """The failing background tasks that ranking does not need."""

    def get_fault(self) -> str | None:
        """Why rank calls are refused, or None if they are not."""
        return self.faults.get(STORE) or next(iter(self.faults.values()), None)

    def set_fault(self, component: str, cause: str) -> None:
        if not self.faults:
            log.error("unhealthy", extra={"cause": cause})
        self.faults[component] = cause

    def clear_fault(self, component: str) -> None:
        self.degraded.discard(component)
        if self.faults.pop(component, None) and not self.faults:
            log.info("healthy again")

    async def supervise_task(
        self,
        name: str,
        step: Callable[[], Awaitable[None]],
        interval: float,
        *,
        is_required: bool,
    ) -> None:
        """Run `step` every `interval` seconds until cancelled, whatever it raises.

        While the steps of a task that `is_required` fail, the server is unhealthy.
        """
        logged_error = None
        while True:
            try:
                await step()
            except Exception as error:
                is_store_error = isinstance(error, StoreUnavailableError)
                if not is_store_error and repr(error) != logged_error:
                    logged_error = repr(error)
                    log.exception("a background task failed", extra={"task": name})
                if is_required:
                    cause = f"the task {name} is failing; the server's log says why"
                    self.set_fault(name, str(error) if is_store_error else cause)
                else:
                    self.degraded.add(name)
                await asyncio.sleep(interval if is_store_error else max(interval, RETRY_SECONDS))
            else:
                logged_error = None
                self.clear_fault(name)
                await asyncio.sleep(interval)
