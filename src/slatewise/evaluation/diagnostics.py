"""What the model believes, and how well that fits slates that it did not learn from."""

from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv

from slatewise.evaluation.estimators import logits_of
from slatewise.evaluation.evidence import Evidence
from slatewise.evaluation.replay import Replay
from slatewise.slates.choice import ChoiceModel

_FEWEST_SHOWINGS = 10
_MOST_ITEMS = 300


def diagnose(replay: Replay, choice: ChoiceModel, evidence: Evidence) -> dict[str, Any]:
    steps = evidence.steps
    filled = (steps.shown >= 0) & ~steps.hidden[:, None]
    return {
        "slates": steps.steps,
        "choice_model": choice.name,
        "log_likelihood": _likelihoods(replay, choice, steps.clicks, filled),
        "calibration": _calibration(replay.logged.click[filled], steps.clicks[filled]),
        "position_effects": choice.position_effects(min(steps.shown.shape[1], 20)).tolist(),
        "items": _now_and_later(replay, evidence),
    }


def _likelihoods(
    replay: Replay, choice: ChoiceModel, clicks: np.ndarray, filled: np.ndarray
) -> dict[str, float] | None:
    """Of the clicks, per slate: for the model, and for the best guess that treats items alike."""
    rows = np.flatnonzero(filled.any(1))[:: 1 + filled.size // 200_000]
    if not len(rows):
        return None
    logits = logits_of(replay.logged.attraction[rows], choice)

    def mean(logits: np.ndarray) -> float:
        return float(choice.log_likelihood(logits, clicks[rows], filled[rows]).mean())

    flat: Any = minimize_scalar(lambda level: -mean(0 * logits + level), bounds=(-15, 15))
    return {"model": mean(logits), "positions_only": -float(flat.fun)}


def _calibration(predicted: np.ndarray, clicked: np.ndarray) -> list[dict[str, float]]:
    """Shown items in equal groups by their predicted chance, with Clopper-Pearson intervals."""
    groups = np.array_split(np.argsort(predicted), np.clip(clicked.sum() // 20, 2, 10))
    return [
        {
            "predicted": float(predicted[group].mean()),
            "observed": hits / shown,
            "low": float(betaincinv(hits, shown - hits + 1, 0.025)) if hits else 0.0,
            "high": float(betaincinv(hits + 1, shown - hits, 0.975)) if hits < shown else 1.0,
        }
        for group in groups
        if (shown := len(group))
        for hits in [int(clicked[group].sum())]
    ]


def _now_and_later(replay: Replay, evidence: Evidence) -> list[dict[str, Any]]:
    """For the most shown items, what a showing brings, each less that of the average showing."""
    shown = evidence.steps.shown
    filled = shown >= 0
    click = replay.logged.click[filled]
    now, later = replay.reward.logged[filled], replay.later.logged[filled]
    showings = pl.DataFrame(
        {
            "id": pl.Series(evidence.ids, dtype=pl.String).gather(shown[filled]),
            "now": click * now - (click * now).mean(),
            "later": click * (later - click @ later / click.sum()),
        }
    )
    items = showings.group_by("id").agg(pl.all().mean(), shown=pl.len())
    items = items.filter(pl.col("shown") >= _FEWEST_SHOWINGS)
    return items.sort("shown", "id", descending=[True, False]).head(_MOST_ITEMS).to_dicts()
