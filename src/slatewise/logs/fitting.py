"""`slatewise.fit`: from a log to an agent that ranks by id."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slatewise import cluster, inputs
from slatewise.agent import Agent
from slatewise.defaults import DEFAULT_DISCOUNT
from slatewise.errors import InputError
from slatewise.evaluation.evidence import Trial, set_aside, trial_of
from slatewise.learning.log_design import LogDesign
from slatewise.learning.settings import Settings
from slatewise.logs.encoder import Encoder
from slatewise.logs.experience import encode_log
from slatewise.logs.fingerprints import fingerprints
from slatewise.logs.options import LogOptions
from slatewise.logs.pipeline import (
    MAX_CLICKED_FRACTION,
    UNCLICKED_INTERVAL,
    create_agent,
    create_unclicked_steps,
    learn_from_log,
    screen_log,
)
from slatewise.logs.pools import with_pools
from slatewise.logs.reading import Log, Mapper, read_log
from slatewise.logs.track_record import TrackRecord
from slatewise.logs.vocabulary import MAX_LEVELS, described_encoder, sealed, with_codes
from slatewise.model.transitions import NONE, Transitions

MENUS = 20_000
"""The planner needs the candidates of only a sample of steps."""

Progress = Callable[[str], None]


def fit(
    log: Any,
    *,
    seed: int = 0,
    discount: float = DEFAULT_DISCOUNT,
    out: str | Path | None = None,
    workers: int = 1,
    progress: Progress | None = None,
    **log_options: Any,
) -> Agent:
    """Fit an agent to a log: a path, a folder, a glob, or a Polars or pandas frame.

    `log_options` are the fields of `LogOptions`. With `out`, the model and its report are written
    to that folder. `agent.notes["fit"]` says what was read, dropped and learned.
    """
    options, settings = LogOptions.from_keywords(log_options), Settings(discount=discount)
    if out is not None and inputs.validate_path("out", out).is_file():
        raise InputError(f"{out} is a file; a model is saved to a directory")
    workers, seed = inputs.whole("workers", workers, 1), inputs.whole("seed", seed, 0)
    mapper = map if workers == 1 else partial(cluster.map, workers=workers)
    progress = progress or (lambda stage: None)
    progress("reading")
    encoder, data, design, trial, summary = _prepare_log(log, options, mapper, progress)

    agent = create_agent(encoder, summary["k"], settings, seed)
    clicked_count = int((data.clicks.any(1) | data.hidden).sum())
    if not clicked_count:
        summary["notes"].append("no slate has a click, so no item has a reason to be preferred")
    if unclicked_steps := create_unclicked_steps(data):
        summary["notes"].append(
            f"almost every slate has a click, so one in {UNCLICKED_INTERVAL + 1} is assumed to get "
            "none, and click probabilities are only relative"
        )
    # The search for the weight decay starts where a log with this many clicks tends to end.
    decay = float(np.clip(1500 / (1 + clicked_count), 0.05, 3))
    agent.schedule = agent.schedule._replace(decay=decay)
    report = learn_from_log(
        agent,
        data,
        design,
        background=unclicked_steps,
        offline=True,
        progress=lambda done: progress(f"{done:,} updates"),
        workers=workers,
    )
    assert report.planning is not None
    agent.notes["fit"] = summary | {
        "choice_model": report.choice_model,
        "held_out_log_likelihood": report.choice_log_likelihood,
        "rank": report.rank,
        "planning": report.planning.summarize(),
    }
    if out is not None:
        from slatewise.evaluation.fit_page import write_fit_page

        progress("judging")
        agent.save(out)  # first, so that nothing that befalls the report can lose the model
        agent.notes["fit"] |= write_fit_page(Path(out) / "report.html", agent, trial)
    return agent


class _PreparedLog(NamedTuple):
    encoder: Encoder
    data: Transitions
    design: LogDesign
    trial: Trial
    summary: dict[str, Any]


def _prepare_log(
    source: Any, options: LogOptions, mapper: Mapper, progress: Progress
) -> _PreparedLog:
    """All that is needed of the log, so that its frame is freed before learning starts."""
    log = read_log(source, options, mapper)
    progress(f"encoding {log.slates:,} slates")
    aside, summary = set_aside(log), log.summary()
    row_hashes = fingerprints(log, ~aside)
    screened = screen_log(log)
    log, aside, design, k = screened.log, aside[screened.is_kept], screened.design, screened.k
    summary |= {"reward_outliers": screened.outlier_count, "surplus_slates": screened.surplus_count}
    del screened
    if not design.is_randomized:
        _check_has_impressions(log)
    encoder, record = described_encoder(log), None
    if len(encoder.ids) > MAX_LEVELS and (encoder.showings > 1).mean() > 0.01:
        record = TrackRecord(encoder, log, ~aside)
        record = record if record.is_sparse else None
    encoder = record.added_to(encoder) if record else with_codes(encoder)
    encoder = with_pools(sealed(encoder, log), log, k)
    encoder = replace(encoder, fingerprints=row_hashes)
    trial = trial_of(log, aside)
    data, histories = encode_log(encoder, log, menus=MENUS, mapper=mapper)
    counts = {"users": len(histories), "items": len(encoder.ids), "k": k}
    summary |= counts | {"notes": list(log.notes)}
    del log
    data = record.at_the_time(data) if record else data
    if aside.any():
        # `Transitions.take`, an array at a time, so that a large log is never held twice.
        data = data._replace(users=data.users.at(~aside))
        for name in Transitions._fields[3:]:
            data = data._replace(**{name: getattr(data, name)[~aside]})
        row = np.append(np.cumsum(~aside, dtype=np.int32) - 1, np.int32(NONE))
        data = data._replace(state=row[data.state], next_state=row[data.next_state])
    return _PreparedLog(replace(encoder, known=histories), data, design, trial, summary)


def _check_has_impressions(log: Log) -> None:
    click_counts, shown_counts = log.frame["clicks"].list.sum(), log.frame["shown"].list.len()
    if click_counts.sum() <= MAX_CLICKED_FRACTION * int(shown_counts.sum()):
        return
    # Rewards that differ, such as ratings, still say which of the consumed items are better.
    if (log.frame["reward"] / click_counts).drop_nans().drop_nulls().n_unique() <= 1:
        raise InputError(
            "every shown item was clicked, so this is an interaction log without impressions, and "
            "it cannot show which items users prefer; add to `shown` the items that were displayed "
            "and not clicked, or a random sample of other items"
        )
