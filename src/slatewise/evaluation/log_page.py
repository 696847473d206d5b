"""The page that `fit` and `evaluate --log` write, for a reader who owns the product."""

from pathlib import Path
from typing import Any

import altair as alt

from slatewise.evaluation import charts
from slatewise.evaluation.pages import write_page

MEASURES = {"value_per_visit": "Reward per visit", "reward_per_slate": "Reward per slate"}
_LISTED = 10


def write_log_page(
    path: str | Path, title: str, result: dict[str, Any], fit: dict[str, Any] | None
) -> None:
    """`result` is what `judge` returns, and `fit` is the model's summary of its own fit."""
    found = result["diagnostics"]
    items = found["items"] if any(item["later"] for item in found["items"]) else []
    bait = [item for item in items if item["now"] > 0 > item["later"]]
    bait = sorted(bait, key=lambda item: item["later"])[:_LISTED]
    drawn = {name: _policies(result, name) for name in MEASURES} | {
        "calibration": _calibration(found["calibration"]) if found["calibration"] else None,
        "positions": _positions(found["position_effects"]),
        "items": _items(items, bait) if items else None,
    }
    write_page(
        path,
        "log.html",
        title=title,
        result=result,
        found=found,
        fit=fit,
        measures=MEASURES,
        bait=bait,
        chart={name: chart and charts.svg(chart) for name, chart in drawn.items()},
    )


def _policies(result: dict[str, Any], measure: str) -> alt.TopLevelMixin | None:
    if result[measure]["estimate"] is None:
        return None
    policies = {"The model": result, "Logging policy": result["logging_policy"]}
    values = {name: list(figures[measure].values()) for name, figures in policies.items()}
    return charts.intervals(values, MEASURES[measure])


def _calibration(groups: list[dict[str, float]]) -> alt.TopLevelMixin:
    percent = alt.Axis(format=".2~p")
    base = alt.Chart({"values": groups}).encode(
        x=alt.X("predicted:Q", title="Predicted chance of a click", axis=percent)
    )
    observed = alt.Y("observed:Q", title="Share that was clicked", axis=percent)
    return alt.LayerChart(
        layer=[
            base.mark_circle(size=70, opacity=1).encode(y=observed),
            base.mark_rule().encode(y=alt.Y("low:Q", title="Share that was clicked"), y2="high:Q"),
            base.mark_line(color=charts.GREY, strokeDash=[4, 4]).encode(
                y=alt.Y("predicted:Q", title="Share that was clicked")
            ),
        ]
    )


def _positions(effects: list[float]) -> alt.TopLevelMixin | None:
    if len(effects) < 2:
        return None
    bars = charts.chart_of(["position", "effect"], enumerate(effects, 1)).mark_bar()
    return bars.encode(
        x=alt.X("position:O", title="Position", axis=alt.Axis(labelAngle=0)),
        y=alt.Y("effect:Q", title="Attention", axis=alt.Axis(format="%")),
    ).properties(height=160, width=min(620, 90 * len(effects)))


def _items(items: list[dict[str, Any]], bait: list[dict[str, Any]]) -> alt.TopLevelMixin:
    rows = [(i["now"], i["later"], charts.RED if i in bait else charts.BLUE) for i in items]
    dots = charts.chart_of(["now", "later", "colour"], rows).mark_circle(size=70)
    return dots.encode(
        x=alt.X("now:Q", title="Reward now, against the average item"),
        y=alt.Y("later:Q", title="Reward later in the visit"),
        color=alt.Color("colour:N", scale=None),
    )
