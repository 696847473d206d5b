"""The running state of a server: the queue of calls and the current model."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from slatewise.logs.requests import Feedback
from slatewise.serving.bodies import OVERLOADED, BodyBudget
from slatewise.serving.calls import Call
from slatewise.serving.databases import LOCK_SECONDS
from slatewise.serving.deciding import Decider
from slatewise.serving.health import STORE, Health
from slatewise.serving.ledger import Answer, BatchProgress, Ledger, Result
from slatewise.serving.limits import RefusedError
from slatewise.serving.metrics import Metrics
from slatewise.serving.store import Store, StoreUnavailableError
from slatewise.serving.versions import load_version
from slatewise.serving.write_probe import probe_write

POLL_SECONDS = 0.25
BATCH_CALLS, BATCH_BYTES = 128, 8 * 2**20
READ_TIMEOUT_SECONDS, WRITE_TIMEOUT_SECONDS = 4, LOCK_SECONDS + 2
IDLE_PROBE_SECONDS = 2
"""A server that has not written for this long tests whether it still can."""
RECOVERY_PROBE_BYTES = 256 * 2**10
"""Added to the size of the failed write: a nearly full disk still takes small ones."""

_INTERNAL_ERROR = "the request failed; the server's log says why"
_Value = TypeVar("_Value")
_QueuedCall = tuple[Call, asyncio.Future[Result]]

log = logging.getLogger(__name__)


class Service:
    def __init__(self, store: Store, wait: float) -> None:
        self.health, self.body_budget = Health(), BodyBudget()
        self.store, self.ledger = store, Ledger(store, wait)
        self.metrics = Metrics(store, self.health)
        self.controls = store.controls()
        self.decider = self._load(self.controls.serving)
        self._queue: deque[_QueuedCall] = deque()
        self._batch: list[_QueuedCall] = []
        self._progress = BatchProgress()
        self._draining: asyncio.Task[None] | None = None
        self._last_write_time, self._failed_write_bytes = 0.0, 0

    def get_refusal_cause(self) -> str | None:
        """Why any rank call would get a 503 now, or None."""
        return self.health.get_fault() or (OVERLOADED if self.body_budget.is_exhausted() else None)

    async def answer(self, call: Call) -> bytes:
        """The reply, once it is on disk. Calls that arrive during one write share the next."""
        is_feedback = isinstance(call.message, Feedback)  # which needs no model and no controls
        if fault := self.health.faults.get(STORE) if is_feedback else self.health.get_fault():
            raise RefusedError(503, fault)
        future = asyncio.get_running_loop().create_future()
        self._queue.append((call, future))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        result = await future
        if not isinstance(result, Answer):
            # A new exception: raising `result` would keep the body in a reference cycle.
            raise RefusedError(result.status, str(result))
        self.metrics.answers(result.kind).inc()
        if result.mismatch_count:
            self.metrics.feature_mismatches.inc(result.mismatch_count)
        return result.reply

    async def follow_store(self) -> None:
        """Pick up new models and controls, whichever process wrote them."""
        await self.health.supervise_task(
            "follow_store", self._refresh, POLL_SECONDS, is_required=True
        )

    async def probe_store(self) -> None:
        """Find out without any call that writes fail, or that they work again."""
        await self.health.supervise_task("probe_store", self._probe, POLL_SECONDS, is_required=True)

    async def _drain(self) -> None:
        while self._queue:
            self._batch, self._progress = self._next_batch(), BatchProgress()
            try:
                await self._answer_batch()
            except Exception as error:
                if not isinstance(error, StoreUnavailableError):  # those calls have their 503
                    log.exception("a batch failed")
                _refuse_calls(self._batch, RefusedError(500, _INTERNAL_ERROR))
            self._batch = []

    def _next_batch(self) -> list[_QueuedCall]:
        """A second call about an event waits for the next batch, and so sees the first's effect."""
        batch, size = {}, 0
        while self._queue and len(batch) < BATCH_CALLS and size < BATCH_BYTES:
            call = self._queue[0][0]
            if call.event_id in batch:
                break
            batch[call.event_id] = self._queue.popleft()
            size += len(call.body)
        return list(batch.values())

    async def _answer_batch(self) -> None:
        calls, progress = [call for call, _ in self._batch], self._progress
        results = await self._run_store_operation(
            lambda: self._write(calls, progress), WRITE_TIMEOUT_SECONDS, progress
        )
        if any(isinstance(result, Answer) and result.kind != "repeated" for result in results):
            self._last_write_time = time.monotonic()
        for (_, future), result in zip(self._batch, results, strict=True):
            if not future.done():
                future.set_result(result)

    def _write(self, calls: Sequence[Call], progress: BatchProgress) -> list[Result]:
        try:
            results = self.ledger.answer(calls, self.decider, self.controls, progress)
        except StoreUnavailableError:
            raise
        except Exception:
            progress.is_ranking = False
            if len(calls) > 1:  # one call's fault must not fail the others
                return [result for call in calls for result in self._write([call], progress)]
            log.exception("a request failed")
            return [RefusedError(500, _INTERNAL_ERROR)]
        self.metrics.batch.observe(len(calls))
        return results

    async def _refresh(self) -> None:
        current = await self._run_store_operation(self.store.controls, READ_TIMEOUT_SECONDS)
        if (current.serving, current.erasures) != (self.decider.version, self.controls.erasures):
            self.decider = await asyncio.to_thread(self._load, current.serving)
        self.controls = current

    async def _probe(self) -> None:
        is_recovering = STORE in self.health.faults
        if not is_recovering and time.monotonic() < self._last_write_time + IDLE_PROBE_SECONDS:
            return
        size = self._failed_write_bytes + RECOVERY_PROBE_BYTES if is_recovering else 0
        await self._run_store_operation(
            lambda: probe_write(self.store, size), WRITE_TIMEOUT_SECONDS
        )
        self._last_write_time = time.monotonic()
        if is_recovering:
            self._failed_write_bytes = 0
            self.health.clear_fault(STORE)

    def _load(self, version: int) -> Decider:
        decider = Decider(load_version(self.store, version), version)
        self.metrics.version.set(version)
        log.info("serving a model", extra={"version": version})
        return decider

    async def _run_store_operation(
        self, operation: Callable[[], _Value], timeout: float, progress: BatchProgress | None = None
    ) -> _Value:
        """Run `operation` in a thread. If it fails or exceeds `timeout`, the store is unavailable.

        This returns only once the thread has, so that threads cannot pile up on a hung database.
        """
        future = asyncio.get_running_loop().run_in_executor(None, operation)
        # Counted in polls, not by the clock: a pause of this process is no fault of the store.
        waited_seconds = 0.0
        try:
            while not (await asyncio.wait([future], timeout=POLL_SECONDS))[0]:
                if progress is None or not progress.is_ranking:
                    waited_seconds += POLL_SECONDS
                if waited_seconds >= timeout:
                    cause = f"the store {self.store.name} is unavailable: no reply in {timeout} s"
                    self._report_store_fault(cause)
            return future.result()
        except StoreUnavailableError as error:
            self._report_store_fault(str(error))
            raise
        finally:
            future.cancel()  # at shutdown, nothing will read its result

    def _report_store_fault(self, cause: str) -> None:
        self.health.set_fault(STORE, cause)
        batch_bytes = min(sum(len(call.body) for call, _ in self._batch), BATCH_BYTES)
        self._failed_write_bytes = max(self._failed_write_bytes, batch_bytes)
        self._progress.is_cancelled = True
        _refuse_calls([*self._batch, *self._queue], RefusedError(503, cause))
        self._queue.clear()
        self.store.database.abort_connections(READ_TIMEOUT_SECONDS)


def _refuse_calls(calls: Sequence[_QueuedCall], error: RefusedError) -> None:
    for _, future in calls:
        if not future.done():
            future.set_result(error)
