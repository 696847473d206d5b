"""A benchmark's charts: learning curves, and one plot for each of the paper's claims."""

import math
from collections.abc import Callable
from typing import Any

import altair as alt

from slatewise.bench.methods import role
from slatewise.bench.summary import Standings
from slatewise.envs.options import split_name
from slatewise.evaluation import charts


def learning_curves(standings: Standings) -> Any:
    """Bands span the seeds. A method that does not learn is a level line."""
    lines = {
        method: score.curve
        or [(steps, score.final.estimate) for steps in (0, standings.task.steps)]
        for method, score in standings.scores.items()
    }
    return _wrapped(charts.curves(lines), len(lines))


def _wrapped(chart: alt.LayerChart, lines: int) -> Any:
    """With room in the legend for long names, and colours enough for many."""
    scale = alt.Scale(scheme="tableau20") if lines > 9 else alt.Undefined
    for layer in chart.layer:
        legend = alt.Legend(columns=3, labelLimit=320, symbolType="stroke", symbolStrokeWidth=3)
        layer.encoding.color = layer.encoding.color.legend(legend).scale(scale)
    return chart


def _scaling(tasks: list[Standings]) -> Any:
    rows = []
    for standings in tasks:
        options = split_name(standings.task.name)[1]
        if (score := standings.scores.get("slatewise")) and {"items", "k"} <= options.keys():
            items, k, steps = options["items"], options["k"], score.steps_to(standings.target)
            label = f"|I| = {items}, k = {k}" + ("" if steps else ", not reached")
            rows.append(
                (label, k * items, math.log10(math.comb(items, k)), steps or standings.task.steps)
            )
    base = charts.chart_of(["size", "product", "slates", "steps"], rows).properties(width=270)
    points = base.mark_circle(size=110, opacity=1).encode(
        y=alt.Y("steps:Q", title="Steps to the target", scale=alt.Scale(type="log")),
        color=alt.Color("size:N", sort=None, legend=alt.Legend(columns=3, labelLimit=320)),
    )
    return alt.hconcat(
        points.encode(x=alt.X("product:Q", title="k·|I|", scale=alt.Scale(type="log"))),
        points.encode(x=alt.X("slates:Q", title="log₁₀ of |I| choose k")),
    )


def _depth(tasks: list[Standings]) -> Any:
    lines: dict[str, list[tuple[float, ...]]] = {}
    for standings in tasks:
        depth = split_name(standings.task.name)[1].get("depth")
        for method, score in standings.scores.items():
            if depth and score.curve:
                lines.setdefault(method, []).append((depth, *score.curve[-1][1:]))
    return _wrapped(charts.curves(lines, x="Depth of the lock"), len(lines))


def _representation(tasks: list[Standings]) -> Any:
    shares = {
        f"{method}: {name.replace('_', ' ')}": value
        for method, score in tasks[0].scores.items()
        for name, value in score.measures.items()
    }
    return charts.intervals(shares, "Share of the true φ's variance that is explained")


def _ablations(tasks: list[Standings]) -> Any:
    panels = [
        charts.intervals(
            {name: score.final for name, score in task.scores.items() if role(name) == "ours"},
            "Return per visit",
        ).properties(title=task.title)
        for task in tasks
    ]
    return alt.vconcat(*panels)


CLAIMS: dict[str, tuple[str, Callable[[list[Standings]], Any]]] = {
    "scaling": ("Steps to a fixed return, by the size of the task", _scaling),
    "depth": ("Exploration as the lock gets deeper", _depth),
    "representation": ("Learned φ against the true φ", _representation),
    "ablations": ("What each change to the published method is worth", _ablations),
}
"""For each preset that tests a claim: the plot's title, and how to draw it."""
