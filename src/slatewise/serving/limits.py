"""Sizes past which the server refuses a request. The limits of a log apply as well."""

MAX_BODY_BYTES = 32 * 2**20
MAX_SERVED_CANDIDATES = 100_000
MAX_REWARD = 1e15
MAX_WAITING_BYTES = 256 * 2**20
"""Bodies that are arriving or waiting for the store, each counted as at least `MIN_CALL_BYTES`."""
MIN_CALL_BYTES = 16 * 2**10
LARGE_BODY_BYTES, LARGE_BODY_SHARE = 2**20, 0.75
"""Larger bodies may fill only this share of `MAX_WAITING_BYTES`, so ordinary calls still fit."""
SMALL_BODY_BYTES, MAX_DECODED_BYTES = 64 * 2**10, 16 * 2**20
"""A decoded body takes several times its size, so all but small ones wait to be decoded."""
BODY_IDLE_TIMEOUT_SECONDS = 10
REQUEST_TIMEOUT_SECONDS = 60
"""For the headers and the body together."""


class RefusedError(Exception):
    """A request that gets this status and message, and changes nothing."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
