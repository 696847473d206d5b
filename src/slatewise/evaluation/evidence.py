"""Which rows of a log may testify about a model, and those rows in the model's terms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from slatewise.evaluation.whole_visits import Visits
from slatewise.logs.columns import is_overlong
from slatewise.logs.encoder import Encoder
from slatewise.logs.experience import encode_log
from slatewise.logs.reading import Log
from slatewise.model.holdout import scrambled
from slatewise.model.transitions import Features, Transitions

FEWEST_TO_SPARE = 2_000
SHARE_SET_ASIDE = 0.15
MOST_SET_ASIDE = 30_000
_FEWEST_SAMPLED = 2_000
_TRIAL_SLATES = 100_000


class Evidence(NamedTuple):
    steps: Transitions
    probability: np.ndarray | None
    visits: Visits
    ids: np.ndarray
    """The id of each row of `steps.items` that the log names."""
    candidates: str
    """What the model chooses among: the `logged` candidates, the `catalogue` or the `shown`."""
    left_out: dict[str, int]


class Trial(NamedTuple):
    """What `fit` keeps of a log, to judge its model by."""

    sample: Log
    unseen: np.ndarray
    """Which slates of the sample were set aside."""


def trial_of(log: Log, aside: np.ndarray) -> Trial:
    """The users who were set aside, and some of the others."""
    draw = scrambled(~log.frame["person"].to_numpy())
    sampled = draw <= max(draw.min(), _TRIAL_SLATES / log.slates)
    kept = aside | (sampled & (np.cumsum(sampled) <= 2 * _TRIAL_SLATES))
    return Trial(log.take(kept), aside[kept])


def set_aside(log: Log) -> np.ndarray:
    """The slates of users whom `fit` leaves alone, so that the same log can judge the model.

    A log that could give no estimate anyway is fitted whole.
    """
    if (log.frame["probability"] < 1).sum() < FEWEST_TO_SPARE:
        return np.zeros(log.slates, bool)
    share = min(SHARE_SET_ASIDE, MOST_SET_ASIDE / log.slates)
    aside = scrambled(log.frame["person"].to_numpy()) > 1 - share
    return aside & (aside.mean() < 2 * SHARE_SET_ASIDE)


def gather(encoder: Encoder, log: Log, usable: np.ndarray, work: int) -> Evidence:
    """The `usable` slates, of which there is at least one, or whole visits sampled from them.

    `work` bounds the pairs of a user and an item that will be scored.
    """
    left_out = {}

    def narrowed(keep: np.ndarray, cause: str) -> np.ndarray:
        if not (usable & keep).any():
            return usable
        if count := int((usable & ~keep).sum()):
            left_out[cause] = count
        return usable & keep

    frame = log.frame
    overlong = is_overlong(frame["shown"]) | is_overlong(frame["candidates"])
    usable = narrowed(~overlong, "far longer than the rest")
    usable = narrowed(frame["probability"].is_not_null().to_numpy(), "no probability")
    weighted = frame["probability"].filter(usable).count() > 0
    if weighted:
        usable = narrowed(frame["candidates"].is_not_null().to_numpy(), "no candidates")
    listed = frame["candidates"].filter(usable).count() > 0
    candidates = "logged" if listed else "catalogue" if weighted else "shown"

    k, offered = (frame[name].list.len().to_numpy()[usable] for name in ("shown", "candidates"))
    n = {"logged": np.fmax(offered, k).max(), "catalogue": len(encoder.ids) + log.items.height}
    most = max(_FEWEST_SAMPLED, work / (n.get(candidates, 0) + min(int(k.max()), 40) ** 2))
    sampled = scrambled(frame["visit"].to_numpy()) < most / usable.sum()
    usable = narrowed(sampled & (np.cumsum(usable & sampled) <= 2 * most), "not sampled")

    # A user's other slates give no evidence, but they are part of that user's history.
    person = frame["person"].to_numpy()
    theirs = np.isin(person, person[usable])
    log, usable = log.take(theirs), usable[theirs]
    own_menus = (
        pl.when(pl.Series(usable)).then("candidates").otherwise(pl.col("shown").list.head(1))
    )
    log = replace(log, frame=log.frame.with_columns(own_menus))
    steps = encode_log(encoder, log).transitions
    steps, ids = steps._replace(reward=steps.impute_rewards()), log.items["id"].to_numpy()
    if candidates == "catalogue":
        steps = _from_catalogue(steps, ids, encoder)
    age = log.frame.select(pl.int_range(pl.len()).over("visit")).to_series().to_numpy()[usable]
    frame = log.take(usable).frame
    per_step = {name: getattr(steps, name)[usable] for name in Transitions._fields[3:]}
    per_step |= {name: per_step[name][:, : k.max()] for name in ("shown", "clicks")}
    return Evidence(
        steps._replace(**per_step),
        frame["probability"].to_numpy() if weighted else None,
        Visits(frame["next"].to_numpy(), age, frame["left"].to_numpy()),
        ids,
        candidates,
        left_out,
    )


def _from_catalogue(steps: Transitions, ids: np.ndarray, encoder: Encoder) -> Transitions:
    """Offer every step each item that the log or the model knows, as it was last described."""
    latest = {item: row for row, item in enumerate(ids)}
    unlogged = np.array([row for item, row in encoder.rows.items() if item not in latest], int)
    items = Features(*map(np.vstack, zip(steps.items, encoder.catalogue.at(unlogged), strict=True)))
    menu = np.append(list(latest.values()), len(ids) + np.arange(len(unlogged)))
    shown = np.array([*map(latest.get, ids), -1])[steps.shown]
    return steps._replace(items=items, menus=menu[None], menu=0 * steps.menu, shown=shown)
