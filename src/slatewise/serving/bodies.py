"""Reading request bodies within a memory budget and a timeout."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, Self

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from slatewise.serving import limits
from slatewise.serving.limits import MAX_BODY_BYTES, MIN_CALL_BYTES, RefusedError

OVERLOADED = "too many requests are waiting; try again"


class BodyBudget:
    """Counts each body from its first byte until its reply."""

    def __init__(self) -> None:
        self.used_bytes = self._decoded_bytes = 0
        self._decoding_queue, self._decoding_ended = asyncio.Lock(), asyncio.Event()

    def is_exhausted(self) -> bool:
        return self.used_bytes + MIN_CALL_BYTES > limits.MAX_WAITING_BYTES

    def limit_decoding(self, size: int) -> AbstractAsyncContextManager[None]:
        """Wait, first come first served, until a body of `size` bytes may be held decoded."""
        return nullcontext() if size <= limits.SMALL_BODY_BYTES else self._admit_decoding(size)

    @asynccontextmanager
    async def _admit_decoding(self, size: int) -> AsyncIterator[None]:
        async with self._decoding_queue:
            while self._decoded_bytes and self._decoded_bytes + size > limits.MAX_DECODED_BYTES:
                self._decoding_ended.clear()
                await self._decoding_ended.wait()
        self._decoded_bytes += size
        try:
            yield
        finally:
            self._decoded_bytes -= size
            self._decoding_ended.set()


class BodyReader:
    """Holds one body's share of the budget until the `with` block ends."""

    def __init__(self, budget: BodyBudget) -> None:
        self._budget, self._reserved_bytes = budget, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    async def read_body(self, receive: Any) -> bytes:
        """The whole body. One that is refused is still read, or its sender would miss the reply."""
        chunks, size, is_admitted = [], 0, self._reserve(0)
        has_more = True
        while has_more:
            chunk, has_more = await _receive_chunk(receive)
            size += len(chunk)
            if size > MAX_BODY_BYTES:
                raise RefusedError(413, f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB")
            if is_admitted := is_admitted and self._reserve(size):
                chunks.append(chunk)
            else:
                chunks.clear()
                self._release()
        if not is_admitted:
            raise RefusedError(503, OVERLOADED)
        return b"".join(chunks)

    def _release(self) -> None:
        self._budget.used_bytes -= self._reserved_bytes
        self._reserved_bytes = 0

    def _reserve(self, size: int) -> bool:
        increase = max(size, MIN_CALL_BYTES) - self._reserved_bytes
        share = limits.LARGE_BODY_SHARE if size > limits.LARGE_BODY_BYTES else 1
        if increase and self._budget.used_bytes + increase > share * limits.MAX_WAITING_BYTES:
            return False
        self._budget.used_bytes += increase
        self._reserved_bytes += increase
        return True


async def _receive_chunk(receive: Any) -> tuple[bytes, bool]:
    """The next part of the body, and whether more follow."""
    seconds = limits.BODY_IDLE_TIMEOUT_SECONDS
    try:
        async with asyncio.timeout(seconds):
            message = await receive()
    except TimeoutError:
        raise RefusedError(408, f"no part of the body arrived for {seconds} s") from None
    if message["type"] == "http.disconnect":
        raise RefusedError(408, "the connection closed before the body was complete")
    return message.get("body", b""), message.get("more_body", False)


class RequestTimeoutProtocol(HttpToolsProtocol):
    """Closes a connection whose request, headers included, does not arrive in time.

    Uvicorn's own timeout covers only the pause between two requests.
    """

    _request_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._start_timer()
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._cancel_timer()
        super().on_message_complete()

    def _start_timer(self) -> None:
        self._cancel_timer()
        timeout = limits.REQUEST_TIMEOUT_SECONDS
        self._request_timer = self.loop.call_later(timeout, self.transport.close)

    def _cancel_timer(self) -> None:
        if self._request_timer is not None:
            self._request_timer.cancel()
