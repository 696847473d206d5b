"""Answering a batch of calls in one transaction, so that they share one write to disk."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec.json import encode
from sqlalchemy import Connection, bindparam, select

from slatewise.errors import InputError
from slatewise.logs.encoder import person_label
from slatewise.logs.requests import Feedback, Item, RankReply, RankRequest, User, parse
from slatewise.probabilities import MIN_PROBABILITY
from slatewise.serving import databases
from slatewise.serving.calls import Call
from slatewise.serving.deciding import SHADOW, Decider, Question
from slatewise.serving.histories import Past, decode_items, recall
from slatewise.serving.limits import RefusedError
from slatewise.serving.store import Controls, Store, StoreUnavailableError
from slatewise.serving.tables import events, key_of, people, requests

LISTED_CATALOGUE = 1_000
"""A larger catalogue is not written out as each decision's candidates."""
_TICK = 2e-6  # keeps the events of one batch in order

_FIND = select(*events.c["key", "person", "deadline", "reply", "clicked", "reward", "left"]).where(
    events.c.key.in_(bindparam("keys", expanding=True))
)
_BODY = select(requests.c.body).where(requests.c.key == bindparam("found"))
_SETTLE = events.update().where(events.c.key == bindparam("found"))
_STALE = (
    people.update()
    .where(people.c.person == bindparam("who"), people.c.last != bindparam("found"))
    .values(lineage=None)
)
_ADD_EVENT, _ADD_REQUEST = events.insert(), requests.insert()
_decode_reply = msgspec.json.Decoder(RankReply).decode


class Answer(NamedTuple):
    reply: bytes
    kind: str
    """For the metrics: the arm of a decision, `explored`, `feedback` or `repeated`."""
    mismatch_count: int = 0
    """Feature values that did not fit the model's types, and were treated as missing."""


Result = Answer | RefusedError


@dataclass
class BatchProgress:
    """Shared by the thread that answers a batch and the event loop that waits for it."""

    is_ranking: bool = False
    """Time spent on choosing slates does not count against the store's timeout."""
    is_cancelled: bool = False
    """The callers have had a 503, so the batch must not be committed."""


class Ledger:
    def __init__(self, store: Store, wait: float) -> None:
        self.store, self.wait = store, wait
        self.remember = store.database.upsert(people)

    def answer(
        self,
        calls: Sequence[Call],
        decider: Decider,
        controls: Controls,
        progress: BatchProgress | None = None,
    ) -> list[Result]:
        """The calls must be about different events. Their results are stored once this returns."""
        progress = progress or BatchProgress()
        keys = [key_of(call.event_id) for call in calls]
        results: dict[bytes, Result] = {}
        lock = self.store.database.lock
        with self.store.writing() as (connection, now):
            lock(connection, databases.EVENTS, [_label(key) for key in keys])
            found = {row.key: row for row in connection.execute(_FIND, {"keys": keys})}
            feedback, new = {}, {}
            for key, call in zip(keys, calls, strict=True):
                if isinstance(call.message, Feedback):
                    feedback[key] = call.message
                elif key in found:
                    results[key] = _repeated(connection, call, found[key])
                else:
                    new[key] = _New(call, call.message, call.message.user or User())
            persons = {row.person for row in found.values()} | {n.person for n in new.values()}
            lock(connection, databases.PEOPLE, [p for p in persons if p is not None])
            results |= _settle(connection, now, feedback, found)
            if new:
                results |= self._decide(connection, now, new, decider, controls, progress)
            if progress.is_cancelled:
                raise StoreUnavailableError(f"the store {self.store.name} was unavailable")
        return [results[key] for key in keys]

    def _decide(
        self,
        connection: Connection,
        now: float,
        new: dict[bytes, "_New"],
        decider: Decider,
        controls: Controls,
        progress: BatchProgress,
    ) -> dict[bytes, Result]:
        encoder = decider.encoder
        persons = {
            asked.person: encoder.resolve_person(asked.user.id, asked.user.session)
            for asked in new.values()
            if asked.person is not None
        }
        pasts = recall(connection, encoder, persons, now) if persons else {}
        results: dict[bytes, Result] = {}
        questions: dict[bytes, Question] = {}
        rows: dict[bytes, dict[str, Any]] = {}
        latest = {}
        progress.is_ranking = True
        for place, (key, asked) in enumerate(new.items()):
            person = asked.person
            past = Past(None) if person is None else pasts[person]
            if person in latest:  # their slate earlier in this batch can have no click yet
                past = past._replace(history=encoder.advance(past.history, []))
            label = _label(key) if person is None else person
            try:
                questions[key] = decider.question(
                    asked.request, asked.call.body, past.history, label, controls
                )
            except InputError as error:
                results[key] = RefusedError(400, str(error))
                continue
            time = max(now + place * _TICK, past.time + _TICK)
            visit = asked.visit or past.visit or _label(key)
            rows[key] = {"time": time, "person": person, "visit": visit}
            if person is not None:
                pasts[person] = Past(past.history, time, visit)
                latest[person] = {"person": person, "last": key, "history": past.history}

        choices = decider.choose(list(questions.values()), controls.explore_share)
        event_rows, request_rows = [], []
        for (key, (query, _, arm)), choice in zip(questions.items(), choices, strict=True):
            asked, slate = new[key], [query.ids[row] for row in choice.rows]
            model = SHADOW if arm == SHADOW else str(decider.version)
            log_probability = (
                choice.log_probability if choice.probability <= MIN_PROBABILITY else None
            )
            reply = encode(
                RankReply(asked.call.event_id, slate, choice.probability, model, log_probability)
            )
            results[key] = Answer(
                reply, "explored" if choice.explored else arm, query.mismatch_count
            )
            decision = {"arm": arm, "explored": choice.explored, "reply": reply}
            event_rows.append(rows[key] | decision | {"key": key, "deadline": now + self.wait})
            request_rows.append(asked.row(key, query.ids, choice.rows))
        progress.is_ranking = False
        if event_rows:
            connection.execute(_ADD_EVENT, event_rows)
            connection.execute(_ADD_REQUEST, request_rows)
        if latest:
            lineage = {"lineage": encoder.lineage}
            connection.execute(self.remember, [row | lineage for row in latest.values()])
        return results


class _New:
    """A rank request that the store has not seen."""

    def __init__(self, call: Call, request: RankRequest, user: User) -> None:
        self.call, self.request, self.user = call, request, user
        self.person = person_label(user.id, user.session)
        self.visit = _label(key_of(f"{self.person} {user.session}")) if user.session else None

    def row(self, key: bytes, ids: list[str], slate: list[int]) -> dict[str, Any]:
        items = self.request.items
        listed = items is None and len(ids) <= LISTED_CATALOGUE
        shown = decode_items(encode([items[row] if items else Item(ids[row]) for row in slate]))
        for item in shown:
            item.id = str(item.id)
        return {
            "key": key,
            "user": encode(self.user),
            "shown": encode(shown),
            "catalogue": encode(ids) if listed else None,
            "body": self.call.body,
        }


def _label(key: bytes) -> int:
    return int.from_bytes(key[:8], signed=True)


def _repeated(connection: Connection, call: Call, event: Any) -> Result:
    body = connection.execute(_BODY, {"found": event.key}).scalar_one()
    with suppress(InputError):
        first = msgspec.structs.replace(parse(body, RankRequest), event_id=call.event_id)
        if first == parse(call.body, RankRequest):
            return Answer(event.reply, "repeated")
    return RefusedError(409, f"event_id {call.event_id!r} was used for another request")


def _settle(
    connection: Connection, now: float, feedback: dict[bytes, Feedback], found: dict[bytes, Any]
) -> dict[bytes, Result]:
    """Add feedback to what is known. Saying the same twice changes nothing, even after the wait."""
    results: dict[bytes, Result] = {}
    changes, clickers = [], []
    for key, told in feedback.items():
        event = found.get(key)
        if event is None:
            results[key] = RefusedError(404, f"event_id {told.event_id!r} is unknown")
            continue
        slate = _decode_reply(event.reply).slate
        before = msgspec.json.decode(event.clicked or b"[]")
        clicked = [item for item in slate if item in told.clicked or item in before]
        reward = event.reward if told.reward is None else told.reward
        outcome = {"clicked": encode(clicked), "reward": reward, "left": event.left or told.left}
        reply = encode({"event_id": told.event_id})
        if stray := set(told.clicked).difference(slate):
            results[key] = RefusedError(400, f"clicked: {min(stray)!r} was not in this slate")
        elif outcome == {"clicked": event.clicked, "reward": event.reward, "left": event.left}:
            results[key] = Answer(reply, "repeated")
        elif now > event.deadline:
            late = f"the wait for {told.event_id!r} ended {now - event.deadline:.3g} s ago"
            results[key] = RefusedError(410, late)
        else:
            results[key] = Answer(reply, "feedback")
            changes.append(outcome | {"found": key, "clicks": len(clicked)})
            if clicked != before and event.person is not None:
                clickers.append({"who": event.person, "found": key})
    if changes:
        connection.execute(_SETTLE, changes)
    if clickers:  # a click on any slate but a person's latest is missing from their history
        connection.execute(_STALE, clickers)
    return results
