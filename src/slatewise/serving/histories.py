"""Each person's history and visit, as of their next request."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from slatewise.logs.encoder import Encoder
from slatewise.logs.requests import Item
from slatewise.serving.tables import events, people, requests

VISIT_PAUSE = 30 * 60
REBUILT_FROM = 100
"""Slates. A history has all but forgotten those before."""

decode_items = msgspec.json.Decoder(list[Item]).decode

_LATEST = (
    select(people, *events.c["time", "visit", "left", "clicked"], requests.c.shown)
    .join(events, events.c.key == people.c.last)
    .join(requests, requests.c.key == people.c.last)
    .where(people.c.person.in_(bindparam("persons", expanding=True)))
)
_RECENT = (
    select(events.c.clicked, requests.c.shown)
    .join(requests, requests.c.key == events.c.key)
    .where(events.c.person == bindparam("person"))
    .order_by(events.c.time.desc())
    .limit(REBUILT_FROM)
)


class Past(NamedTuple):
    history: bytes | None
    time: float = 0.0
    visit: int | None = None
    """None where the last visit is over."""


def recall(
    connection: Connection, encoder: Encoder, persons: Mapping[int, int | None], now: float
) -> dict[int, Past]:
    """`persons` maps each key in the store to the model's key, from `Encoder.resolve_person`."""
    pasts = {person: Past(encoder.remembered(key)) for person, key in persons.items()}
    for last in connection.execute(_LATEST, {"persons": list(persons)}).all():
        history, slates = last.history, [(last.clicked, last.shown)]
        if not encoder.history_bytes:
            history, slates = None, []
        elif last.lineage != encoder.lineage:
            history = pasts[last.person].history
            slates = connection.execute(_RECENT, {"person": last.person}).all()[::-1]
        for clicked, shown in slates:
            history = encoder.advance(history, _consumed(clicked, shown))
        over = last.left or now - last.time > VISIT_PAUSE
        pasts[last.person] = Past(history, last.time, None if over else last.visit)
    return pasts


def _consumed(clicked: bytes | None, shown: bytes) -> list[Item]:
    ids = clicked and msgspec.json.decode(clicked)
    return [item for item in decode_items(shown) if item.id in ids] if ids else []
