"""Feedback outages: periods whose events lack the feedback or the clicks that users gave.

The detector reads each event once, after its wait has ended. Its state and its results are in the
store, so every server and the refit process agree.
"""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, exists, select

from slatewise.serving.rate_monitor import Outage, RateMonitor
from slatewise.serving.real_changes import ChangeEvidence
from slatewise.serving.store import Store
from slatewise.serving.tables import events, models, outage_detector, outages
from slatewise.serving.user_sampling import UserSampler

COLLAPSE_THRESHOLD = 0.45
"""The share of its baseline below which a rate is an outage. Click rates vary for real reasons."""
REGULAR_FEEDBACK_THRESHOLD, MIN_REGULAR_FEEDBACK_RATE = 0.75, 0.8
"""The threshold for feedback where at least this share of the unclicked slates get it too."""
MAX_SKIPPED_EVENTS = 200
"""After so many skipped events in a row, refits no longer wait for a suspicion to be resolved."""
MAX_DISORDER_SECONDS = 5
"""An event that is older than a processed one by more, as after `--wait` was cut, is ignored."""
EVENTS_PER_CHUNK = 10_000
MAX_INITIAL_EVENTS = 500_000
"""How far back the first detection in a migrated store starts."""
LISTED_OUTAGE_COUNT = 20


class DetectorState(msgspec.Struct):
    processed_until: float
    """Events whose `deadline` is at most this have been processed."""
    latest_event_time: float = 0
    feedback: RateMonitor = msgspec.field(default_factory=lambda: RateMonitor("feedback"))
    clicks: RateMonitor = msgspec.field(default_factory=lambda: RateMonitor("clicks"))
    recent_users: list[int | None] = []
    counted_users: list[int | None] = []
    skipped_count: int = 0
    """The events since the last one that counted."""
    change_evidence: ChangeEvidence | None = None
    has_rewards: bool = False
    """Whether any reward was not zero. A product may send rewards and never clicks."""
    open_outages: list[Outage] = []
    """The rows of `outages` that the next update replaces."""


def is_in_outage() -> ColumnElement[bool]:
    """An SQL condition on `events`: true inside an outage, and false (never null) elsewhere."""
    has_not_ended = outages.c.end_time.is_(None) | (events.c.time <= outages.c.end_time)
    return exists().where(events.c.time >= outages.c.start_time, has_not_ended).correlate(events)


def update_outages(store: Store, until: float) -> None:
    """Process the events whose wait ended by `until`. Call it outside any write transaction."""
    while True:
        with store.reading() as connection:
            stored_state, state = _read_state(connection)
            if not (rows := _read_chunk(connection, state.processed_until, until)):
                return
            ended_outages = _process_events(state, rows)
            expects_responses = _expects_responses(connection, state)
        open_outages = [
            outage
            for monitor in (state.feedback, state.clicks)
            if (outage := monitor.get_open_outage(expects_responses))
        ]
        _save_state(store, stored_state, state, open_outages, ended_outages)


def find_learnable_time(store: Store) -> float:
    """The latest deadline that a refit may read: none of a period that may become an outage."""
    until = store.settled_time()
    update_outages(store, until)
    with store.reading() as connection:
        _, state = _read_state(connection)
        expects_responses = _expects_responses(connection, state)
        spans = [m.get_suspect_span(expects_responses) for m in (state.feedback, state.clicks)]
        start_time = min((span.start_time for span in spans if span), default=None)
        if start_time is None or state.skipped_count >= MAX_SKIPPED_EVENTS:
            return until
        first_event = select(events.c.deadline).where(events.c.time >= start_time)
        deadline = connection.scalar(first_event.order_by(events.c.time).limit(1))
    return until if deadline is None else min(until, math.nextafter(deadline, 0))


def accept_feedback_rate(store: Store) -> bool:
    """Declare the ongoing outage a real change, whose events count. False if there is none."""
    update_outages(store, store.settled_time())
    while True:
        with store.reading() as connection:
            stored_state, state = _read_state(connection)
        signals = {outage.signal for outage in state.open_outages if outage.end_time is None}
        if not signals:
            return False
        for monitor in (state.feedback, state.clicks):
            if monitor.signal in signals:
                monitor.accept_rate()
        remaining = [outage for outage in state.open_outages if outage.signal not in signals]
        if _save_state(store, stored_state, state, remaining, []):
            return True


def list_outages(store: Store) -> list[Outage]:
    """The latest outages, the ongoing and the newest first. Overlapping ones are merged."""
    query = select(*outages.c[Outage._fields]).limit(LISTED_OUTAGE_COUNT)
    query = query.order_by(outages.c.end_time.desc().nulls_first())
    with store.reading() as connection:
        stored = [Outage(*row) for row in connection.execute(query)]
    merged: list[Outage] = []
    for outage in stored:
        if not merged or (outage.end_time or math.inf) < merged[-1].start_time:
            merged.append(outage)
            continue
        # A loss of feedback also loses clicks, so it is the cause to report.
        cause = max(merged[-1], outage, key=lambda o: (o.is_confirmed, o.signal == "feedback"))
        start_time = min(outage.start_time, merged[-1].start_time)
        merged[-1] = cause._replace(start_time=start_time, end_time=merged[-1].end_time)
    return merged


def format_outage(outage: Outage) -> str:
    start, end = (
        time and f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
        for time in (outage.start_time, outage.end_time)
    )
    title = "Feedback outage" if outage.is_confirmed else "Possible feedback outage"
    period = f"from {start} to {end}" if end else f"since {start}"
    baseline = "" if outage.expected_rate is None else f", against {outage.expected_rate:.1%}"
    return f"{title} {period}: {outage.observed_rate:.1%} of slates got {outage.signal}{baseline}."


def _read_state(connection: Connection) -> tuple[bytes | None, DetectorState]:
    """The state as stored, or None before the first detection, and as decoded or created."""
    if stored_state := connection.scalar(select(outage_detector.c.state)):
        return stored_state, msgspec.json.decode(stored_state, type=DetectorState)
    newest = select(events.c.deadline).order_by(events.c.deadline.desc())
    return None, DetectorState(connection.scalar(newest.offset(MAX_INITIAL_EVENTS).limit(1)) or 0.0)


def _expects_responses(connection: Connection, state: DetectorState) -> bool:
    """Whether a lack of clicks is suspect even before there is a baseline."""
    has_imported_model = connection.scalar(select(exists().where(models.c.outcome == "imported")))
    return bool(has_imported_model) and not state.has_rewards


def _read_chunk(connection: Connection, after: float, until: float) -> Sequence[Row]:
    """The next events. A chunk ends between two deadlines, since a deadline is the cursor."""
    deadlines = select(events.c.deadline).where(events.c.deadline > after)
    deadlines = deadlines.order_by(events.c.deadline)
    last_deadline = connection.scalar(deadlines.offset(EVENTS_PER_CHUNK).limit(1)) or until
    query = deadlines.add_columns(
        *events.c["time", "person", "clicks", "reward", "explored"], events.c.clicked.is_not(None)
    )
    query = query.where(events.c.deadline <= min(last_deadline, until)).order_by(events.c.time)
    return connection.execute(query).all()


def _process_events(state: DetectorState, rows: Iterable[Row]) -> list[Outage]:
    """Advance `state`, and return the outages that ended."""
    ended_outages = []
    sampler = UserSampler(state.recent_users, state.counted_users)
    for deadline, time, user_key, click_count, reward, is_explored, has_feedback in rows:
        state.processed_until = deadline
        state.has_rewards |= bool(reward)
        state.latest_event_time = max(state.latest_event_time, time)
        if time < state.latest_event_time - MAX_DISORDER_SECONDS:
            continue
        if not sampler.admit_event(user_key):
            state.skipped_count += 1
            continue
        state.skipped_count = 0
        if outage := state.feedback.observe(time, has_feedback, _get_feedback_threshold(state)):
            ended_outages.append(outage)
            state.change_evidence = None  # it lacks the clicks that were lost
        if outage := state.clicks.observe(time, click_count > 0, COLLAPSE_THRESHOLD):
            ended_outages.append(outage)
        ended_outages += _accept_real_change(state, time, click_count > 0, is_explored)
    state.recent_users, state.counted_users = list(sampler.recent), list(sampler.counted)
    return ended_outages


def _accept_real_change(
    state: DetectorState, time: float, is_clicked: bool, is_explored: bool
) -> list[Outage]:
    """Add a slate to the evidence, and end and return the ongoing outages if it is conclusive."""
    if state.clicks.outage is None:
        state.change_evidence = None
        return []
    evidence = state.change_evidence = state.change_evidence or ChangeEvidence()
    evidence.add_slate(time, is_clicked, is_explored)
    if not evidence.is_conclusive(state.clicks.baseline.rate, state.feedback.outage is None):
        return []
    state.change_evidence = None
    ended = [
        state.clicks.accept_rate(evidence.slates),
        state.feedback.outage and state.feedback.accept_rate(),
    ]
    return [outage for outage in ended if outage]


def _get_feedback_threshold(state: DetectorState) -> float:
    """Feedback that is sent with or without a click does not vary with users' interest."""
    feedback_rate, click_rate = state.feedback.baseline.rate, state.clicks.baseline.rate
    is_regular = feedback_rate - click_rate > MIN_REGULAR_FEEDBACK_RATE * (1 - click_rate)
    return REGULAR_FEEDBACK_THRESHOLD if is_regular else COLLAPSE_THRESHOLD


def _save_state(
    store: Store,
    expected_state: bytes | None,
    state: DetectorState,
    open_outages: list[Outage],
    ended_outages: list[Outage],
) -> bool:
    """Compare and swap: False, with nothing written, if another process saved a state first."""
    replaced_outages, state.open_outages = state.open_outages, open_outages
    with store.writing(alone=True) as (connection, _):
        if connection.scalar(select(outage_detector.c.state)) != expected_state:
            return False
        row = {"id": 0, "state": msgspec.json.encode(state)}
        connection.execute(store.database.upsert(outage_detector), row)
        for outage in replaced_outages:
            is_same_start = outages.c.start_time == outage.start_time
            connection.execute(
                outages.delete().filter_by(signal=outage.signal).where(is_same_start)
            )
        for outage in ended_outages + open_outages:
            connection.execute(store.database.upsert(outages), outage._asdict())
    return True
