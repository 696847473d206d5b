"""The page that `train` ends with."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from slatewise.evaluation import charts
from slatewise.evaluation.pages import write_page
from slatewise.evaluation.rollouts import interval


def write_training_page(
    path: str | Path,
    title: str,
    curve: Sequence[tuple[int, float]],
    comparison: Mapping[str, np.ndarray],
) -> None:
    """Draw (steps, return) while learning, and each policy's returns on new users, ours first."""
    scores = {name: tuple(interval(returns)) for name, returns in comparison.items()}
    points = [point for point in curve if np.isfinite(point[1])]
    rivals = {
        name: [(steps, *score) for steps in (0, points[-1][0])]
        for name, score in list(scores.items())[1:]
        if points
    }
    write_page(
        path,
        "training.html",
        title=title,
        scores=scores,
        visits={name: len(returns) for name, returns in comparison.items()},
        comparison=charts.svg(charts.intervals(scores, "Return per visit")),
        curve=points and charts.svg(charts.curves({"while learning": points, **rivals})),
    )
