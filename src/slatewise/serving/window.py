"""The events that a refit reads: the new ones, and a bounded replay of those just before."""

from collections import Counter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, case, func, select

from slatewise.logs.reading import Log, read_log
from slatewise.serving.export import EVENTS, frame_of, log_row, offered_items
from slatewise.serving.outages import is_in_outage
from slatewise.serving.store import Store
from slatewise.serving.tables import events, requests

MOST_NEW, MOST_REPLAYED = 100_000, 50_000
MOST_BYTES = 256 * 2**20
"""Of descriptions of the users and their slates. Wide features shorten the window."""
MENUS, MENU_BYTES = 3_000, 16 * 2**20
"""Planning needs the candidates of only a sample of the events."""
UNSHOWN_BYTES = 16 * 2**20
MAX_MENU_CELLS = 2**22
"""Candidate lists are padded to the longest, so an unusually long one is cut to fit this."""
OVERSIZED_BYTES = 32 * 2**20
"""The budget of events that are far larger than most. They do not shorten the window."""
_OVERSIZE_FACTOR, _OVERSIZE_QUANTILE = 8, 0.9
_BODY_SAMPLE_SIZE = 50

MAX_USER_WINDOW_SHARE = 0.1
"""A user with more of a full window's events does not push other users' events out of it."""

_IS_USABLE = (func.length(requests.c.shown) > len(b"[]")) & ~is_in_outage()
_EVENT_BYTES = func.length(requests.c.shown) + func.length(requests.c.user)
_USABLE_EVENTS = (
    select(events.c.deadline).join(requests, requests.c.key == events.c.key).where(_IS_USABLE)
)

_decode_each = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


class Window(NamedTuple):
    log: Log
    new: np.ndarray
    """For each slate of the log."""
    lacks_descriptions: bool
    """Whether a replayed slate names an item that only the model's catalogue describes."""


def count_settled(connection: Connection, after: float, until: float, most: int) -> int:
    """Count the events that a refit can learn from: with a slate, and outside any outage."""
    settled = _USABLE_EVENTS.where(events.c.deadline > after, events.c.deadline <= until)
    count = select(func.count()).select_from(settled.limit(most).subquery())
    return connection.execute(count).scalar_one()


def read_window(store: Store, since: float, until: float) -> Window:
    """The events whose wait ended by `until`. Those whose wait ended after `since` are new."""
    with store.reading() as connection:
        max_count = count_settled(connection, since, until, MOST_NEW) + MOST_REPLAYED
        is_in_window, size, skipped_keys = _choose_events(connection, until, max_count)
        body_bytes, max_body_bytes = _measure_bodies(connection, until)

        # Keys are hashes, so those below a bound are a fair sample.
        share = min(MENUS, max(MENU_BYTES // body_bytes, 8)) / max(size, 1)
        sampled = events.c.key <= min(int(share * 2**128), 2**128 - 1).to_bytes(16)
        body = case((sampled | (events.c.deadline > since), requests.c.body))
        query = EVENTS.add_columns(sampled.label("sampled"), body.label("body"))
        query = query.where(_IS_USABLE, is_in_window)
        query = query.order_by(events.c.deadline)
        oversized_budget = OVERSIZED_BYTES
        rows, first_new, seen, room, lacks = [], np.inf, set(), UNSHOWN_BYTES, False
        for event in connection.execute(query, execution_options={"yield_per": 64}):
            if event.key in skipped_keys:
                continue
            request_body = event.body
            if request_body is not None and len(request_body) > max_body_bytes:
                oversized_budget -= len(request_body)
                request_body = request_body if oversized_budget >= 0 else None
            row = log_row(event, request_body if event.sampled else None, until)
            if event.deadline > since:
                first_new = min(first_new, event.time)
                # A request may be the only one to describe an item that later ones only name.
                offered = (
                    _decode_each(offered_items(request_body)) if request_body and room > 0 else ()
                )
                items = map(bytes, offered or ())
                if unseen := set(items) - seen:
                    seen |= unseen
                    room -= sum(map(len, unseen))
                    row["item_features"] = log_row(event, request_body, until)["item_features"]
            else:
                lacks = lacks or event.shown.count(b'"features":') < len(row["shown"])
            rows.append(row)
    _truncate_candidates(rows)
    log = read_log(frame_of(rows), allow_empty=True)
    if skipped_keys:
        log.notes.append(f"{len(skipped_keys):,} events are left out as far larger than the rest")
    return Window(log, log.frame["time"].to_numpy() >= first_new, lacks)


def _choose_events(
    connection: Connection, until: float, max_count: int
) -> tuple[ColumnElement[bool], int, set[bytes]]:
    """Return the condition on the window's events, their count, and the keys of those to skip."""
    query = _USABLE_EVENTS.add_columns(events.c.key, _EVENT_BYTES, events.c.person)
    is_in_window = events.c.deadline <= until
    query = query.where(is_in_window).order_by(events.c.deadline.desc())
    if not (rows := list(connection.execute(query.limit(max_count)))):
        return is_in_window, 0, set()
    user_counts = Counter(row.person for row in rows if row.person is not None)
    flooding = {user: n for user, n in user_counts.items() if n > MAX_USER_WINDOW_SHARE * max_count}
    if flooding and len(rows) == max_count:
        is_older = events.c.deadline < rows[-1].deadline
        is_other_user = events.c.person.is_(None) | events.c.person.not_in(flooding)
        rows += connection.execute(
            query.where(is_older, is_other_user).limit(sum(flooding.values()))
        )
        is_in_window &= ~is_older | is_other_user
    deadlines, keys, sizes, _ = zip(*rows, strict=True)
    sizes = np.array(sizes)
    is_oversized = sizes > _compute_oversize_threshold(sizes)
    count = min(int(np.cumsum(sizes * ~is_oversized).searchsorted(MOST_BYTES)) + 1, len(rows))
    is_skipped = is_oversized & (np.cumsum(sizes * is_oversized) > OVERSIZED_BYTES)
    skipped_keys = {keys[row] for row in np.flatnonzero(is_skipped[:count])}
    return is_in_window & (events.c.deadline >= deadlines[count - 1]), count, skipped_keys


def _measure_bodies(connection: Connection, until: float) -> tuple[int, int]:
    """Return the usual bytes of a request, and the bytes above which one is oversized."""
    newest = _USABLE_EVENTS.with_only_columns(events.c.key).where(events.c.deadline <= until)
    newest = newest.order_by(events.c.deadline.desc()).limit(_BODY_SAMPLE_SIZE)
    query = select(requests.c.body).where(requests.c.key.in_(connection.scalars(newest).all()))
    bodies = connection.scalars(query, execution_options={"yield_per": 1})
    sizes = np.array(list(map(len, bodies)) or [1])
    threshold = _compute_oversize_threshold(sizes)
    return int(sizes[sizes <= threshold].mean()), threshold


def _compute_oversize_threshold(sizes: np.ndarray) -> int:
    return int(_OVERSIZE_FACTOR * np.quantile(sizes, _OVERSIZE_QUANTILE, method="lower"))


def _truncate_candidates(rows: list[dict[str, Any]]) -> None:
    """Cut the outlying candidate lists to an even sample. The reader adds the slate back."""
    listed = [row for row in rows if row["candidates"]]
    if not listed:
        return
    lengths = np.array([len(row["candidates"]) for row in listed])
    max_length = max(_compute_oversize_threshold(lengths), MAX_MENU_CELLS // len(listed))
    for row in listed:
        if len(row["candidates"]) > max_length:
            row["candidates"] = row["candidates"][:: len(row["candidates"]) // max_length + 1]
