"""One refit: read a window of events, learn, judge the result and record it.

Nothing is kept between refits but what is in the store, so any server can run the next one.
"""

import copy
import logging
import time
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sqlalchemy import func, select

from slatewise.agent import Agent
from slatewise.errors import InputError
from slatewise.learning.log_design import LogDesign
from slatewise.learning.policy import Policy
from slatewise.logs.encoder import Encoder, encoder_of
from slatewise.logs.experience import encode_log
from slatewise.logs.pipeline import (
    ScreenedLog,
    create_agent,
    create_unclicked_steps,
    learn_from_log,
    screen_log,
)
from slatewise.logs.reading import Log
from slatewise.logs.vocabulary import build_encoder, covers, grow_encoder
from slatewise.model.transitions import NONE, Transitions, concatenate
from slatewise.serving.gate import Verdict, judge
from slatewise.serving.outages import find_learnable_time
from slatewise.serving.store import Controls, Store, StoreUnavailableError
from slatewise.serving.tables import controls, models
from slatewise.serving.versions import add_version, load_version, to_bytes
from slatewise.serving.window import MOST_REPLAYED, count_settled, read_window

if TYPE_CHECKING:
    from slatewise.learning.learner import Report

FEWEST_EVENTS, FEWEST_NEW = 50, 10
NEW_SHARE = 0.02
"""A refit waits for new events to reach this share of its replay, which bounds the cost of each."""
FEWEST_TO_REPLACE_IMPORTED = 2_000

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """Where a model's encoder came from. It is kept in the model's notes."""

    imported: int | None
    """The version of the imported model that this one continues."""
    fresh_window: int = 0
    """The events that the last fresh start read, whether or not it was promoted."""
    since_fresh: int = 0


def refit_if_due(store: Store, every: float) -> None:
    with store.refit_lock() as granted:
        if not granted or (started_under := store.controls()).paused:
            return
        until = find_learnable_time(store)
        with store.reading() as connection:
            since = connection.scalar(select(func.max(models.c.learned_until))) or 0.0
            if until < since + every:
                return
            new = count_settled(connection, since, until, 2**31 - 1)
            old = count_settled(connection, 0, since, MOST_REPLAYED) if new else 0
        if new >= max(FEWEST_NEW, FEWEST_EVENTS - old, NEW_SHARE * old):
            _refit(store, started_under, since, until, new)


def _refit(store: Store, started_under: Controls, since: float, until: float, new: int) -> None:
    started, data = time.monotonic(), None
    try:
        agent, verdict, note = _best_candidate(store, started_under.serving, since, until)
        outcome = "promoted" if verdict.passed else "rejected"
        data = to_bytes(agent) if verdict.passed else None
    except StoreUnavailableError:
        raise
    except InputError as error:
        outcome, note = "failed", str(error)
    except Exception as error:
        log.exception("a refit failed")
        outcome, note = "failed", f"{type(error).__name__}; the server's log says more"

    record = {"outcome": outcome, "note": note, "events": new}
    record["seconds"] = round(time.monotonic() - started, 2)
    guarded = ("serving", "paused", "erasures")
    with store.writing(alone=True) as (connection, now):
        current = connection.execute(select(*controls.c[guarded])).one()
        if any(getattr(current, name) != getattr(started_under, name) for name in guarded):
            log.info("a refit was dropped: the model or the data changed while it ran")
            return
        version = add_version(connection, now, data, learned_until=until, **record)
    log.info("a refit ended", extra={"version": version, **record})


class _Candidate(NamedTuple):
    agent: Agent
    verdict: Verdict
    note: str


def _best_candidate(store: Store, serving: int, since: float, until: float) -> _Candidate:
    incumbent = load_version(store, serving)
    if incumbent is None:
        whole_log = read_window(store, 0, until).log
        return _train_from_scratch(whole_log, screen_log(whole_log), None, None, 0)

    origin = Origin(*incumbent.notes.get("serving", [serving]))
    if _was_imported(store, serving):  # it may carry the notes of another store
        origin = Origin(serving)
    window = read_window(store, since, until)
    screened = screen_log(window.log)
    origin = origin._replace(since_fresh=origin.since_fresh + int(window.new.sum()))
    encoder = grow_encoder(encoder_of(incumbent), screened.log)

    if _has_outgrown(encoder, origin, screened.log):
        whole_log, whole_screened = window.log, screened
        if window.lacks_descriptions:
            whole_log = read_window(store, 0, until).log
            whole_screened = screen_log(whole_log)
        allowance = -3 if origin.imported else 0
        candidate = _train_from_scratch(whole_log, whole_screened, incumbent, encoder, allowance)
        if candidate.verdict.passed:
            return candidate._replace(note=f"trained from scratch; {candidate.note}")
        origin = Origin(origin.imported, screened.log.slates)

    data, is_new = _encode(encoder, screened.log), window.new[screened.is_kept]
    unclicked_steps = create_unclicked_steps(data)
    first = load_version(store, origin.imported) if origin.imported else None
    agent = copy.copy(incumbent)
    agent.encoder, agent.notes = encoder, incumbent.notes | {"serving": origin}
    report = learn_from_log(
        agent,
        data.take(np.flatnonzero(is_new)),
        _get_design(screened),
        replay=None if is_new.all() else data.take(np.flatnonzero(~is_new)),
        background=[*([first.memory] if first and first.memory else []), *unclicked_steps],
    )
    _record_events(agent, incumbent, window.log)
    data = concatenate([*unclicked_steps, data])
    verdict = judge(agent.policy, data, _get_fitted_policy(incumbent), data, 2)
    return _Candidate(agent, verdict, _format_note(verdict, screened, report))


def _train_from_scratch(
    whole_log: Log,
    screened: ScreenedLog,
    incumbent: Agent | None,
    incumbent_encoder: Encoder | None,
    allowance: float,
) -> _Candidate:
    encoder = build_encoder(screened.log)
    data = _encode(encoder, screened.log)
    unclicked_steps = create_unclicked_steps(data)
    settings = incumbent and replace(incumbent.settings, history=False)  # the encoder adds its own
    agent = create_agent(encoder, screened.k, settings)
    agent.notes = {"serving": Origin(None, screened.log.slates)}
    report = learn_from_log(agent, data, _get_design(screened), background=unclicked_steps)
    _record_events(agent, incumbent, whole_log)
    data = incumbent_data = concatenate([*unclicked_steps, data])
    if incumbent_encoder is not None:
        incumbent_data = _encode(incumbent_encoder, screened.log)
        incumbent_data = concatenate([*create_unclicked_steps(incumbent_data), incumbent_data])
    verdict = judge(agent.policy, data, _get_fitted_policy(incumbent), incumbent_data, allowance)
    return _Candidate(agent, verdict, _format_note(verdict, screened, report))


def _get_design(screened: ScreenedLog) -> LogDesign:
    """A server knows every request's candidates, though a window holds only a sample of them."""
    return screened.design._replace(has_candidates=True)


def _get_fitted_policy(agent: Agent | None) -> Policy | None:
    return agent.policy if agent is not None and agent.policy.fitted else None


def _record_events(agent: Agent, incumbent: Agent | None, log: Log) -> None:
    """Extend the span of the events that this model, or the choice of it, depends on."""
    times = log.frame["time"].to_numpy()
    bounds = [times.min(), times.max(), *((incumbent and incumbent.served_time_span) or ())]
    agent.served_time_span = float(min(bounds)), float(max(bounds))


def _format_note(verdict: Verdict, screened: ScreenedLog, report: "Report") -> str:
    counts = {
        "outlying rewards": screened.outlier_count,
        "surplus slates": screened.surplus_count,
        "scaled rewards": screened.scaled_count,
    }
    parts = [verdict.note, *(f"{name}: {count:,}" for name, count in counts.items() if count)]
    return "; ".join(parts) + (f". {report.planning.format()}" if report.planning else "")


def _was_imported(store: Store, version: int) -> bool:
    with store.reading() as connection:
        return bool(connection.scalar(select(models.c.digest).where(models.c.version == version)))


def _has_outgrown(encoder: Encoder, origin: Origin, log: Log) -> bool:
    """An encoder's fields and a model's scales are fixed by the first data that they see."""
    slates = log.slates
    if origin.imported and slates < FEWEST_TO_REPLACE_IMPORTED:
        return False
    if not covers(encoder, log):
        return origin.since_fresh >= slates / 5
    young = not origin.imported and origin.fresh_window < MOST_REPLAYED
    return young and origin.since_fresh >= origin.fresh_window


def _encode(encoder: Encoder, log: Log) -> Transitions:
    data = encode_log(encoder, log).transitions
    listed = log.frame["candidates"].is_not_null().to_numpy()
    return data._replace(menu=np.where(listed, data.menu, NONE)) if listed.any() else data
