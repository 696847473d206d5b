"""A call as it comes off the wire."""

import uuid
from codecs import BOM_UTF8
from typing import NamedTuple

import msgspec

from slatewise.errors import InputError
from slatewise.logs.requests import Feedback, RankRequest, parse
from slatewise.serving.limits import MAX_REWARD, MAX_SERVED_CANDIDATES

LAZY_BYTES = 2 * 2**20
"""A longer request is decoded at once: its items would crowd all others out of the cache."""


class LazyRequest(RankRequest):
    """A request whose items are still JSON, and unchecked. Most will have been seen before."""

    items: list[msgspec.Raw] | None = None

    def __post_init__(self) -> None:
        items, self.items = self.items, None
        super().__post_init__()
        self.items = items  # pyright: ignore[reportIncompatibleVariableOverride]


class Call(NamedTuple):
    event_id: str
    message: RankRequest | Feedback
    body: bytes


def read_rank(body: bytes) -> Call:
    body = body.removeprefix(BOM_UTF8)
    try:
        request = parse(body, LazyRequest if len(body) <= LAZY_BYTES else RankRequest)
    except RecursionError:
        request = parse(body, RankRequest)  # which names the field
    if len(request.items or ()) > MAX_SERVED_CANDIDATES:
        raise InputError(f"`items` holds more than the limit of {MAX_SERVED_CANDIDATES:,}")
    return Call(request.event_id or str(uuid.uuid4()), request, body)


def read_feedback(body: bytes) -> Call:
    told = parse(body.removeprefix(BOM_UTF8), Feedback)
    if abs(told.reward or 0) > MAX_REWARD:
        raise InputError(f"reward is {told.reward}; the limit is ±{MAX_REWARD:g}")
    return Call(told.event_id, told, body)
