"""Altair charts, drawn to inline SVG when a page is written."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import vl_convert
from markupsafe import Markup

BLUE, GREY, RED = "#2563c9", "#7b8794", "#b8322a"
_PALETTE = [BLUE, "#e07b1a", GREY, "#17794a", RED, "#8250b5", "#0f9aa8", "#8a6d3b", "#d457a0"]
_STYLE = {
    "font": "sans-serif",
    "view": {"stroke": None, "continuousWidth": 620, "continuousHeight": 260, "step": 34},
    "axis": {
        "labelFontSize": 12,
        "titleFontSize": 13,
        "titleFontWeight": "normal",
        "titlePadding": 10,
        "gridColor": "#edf0f3",
        "tickCount": 6,
        "labelLimit": 260,
    },
    "legend": {"orient": "top", "labelFontSize": 13, "title": None, "symbolOpacity": 1},
    "range": {"category": _PALETTE},
    "mark": {"color": BLUE},
}


def svg(chart: alt.TopLevelMixin) -> Markup:
    """The chart in the pages' style. Vega escapes the text in it."""
    spec = chart.to_dict(validate=False) | {"config": _STYLE}
    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))


def chart_of(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> alt.Chart:
    return alt.Chart({"values": [dict(zip(columns, row, strict=True)) for row in rows]})


def curves(
    lines: Mapping[str, Iterable[Sequence[float]]], x: str = "Steps", y: str = "Return per visit"
) -> alt.LayerChart:
    """Named lines of (x, mean) points. Points of (x, mean, low, high) get a band as well."""
    rows = [
        (name, *map(float, (at, mean, *(band or (mean, mean)))))
        for name, points in lines.items()
        for at, mean, *band in points
    ]
    base = chart_of(["line", "x", "mean", "low", "high"], rows).encode(
        x=alt.X("x:Q", title=x), color=alt.Color("line:N", sort=list(lines))
    )
    height = alt.Y("mean:Q", title=y, scale=alt.Scale(zero=False))
    band = base.mark_area(opacity=0.15).encode(y=alt.Y("low:Q", title=y), y2="high:Q")
    return alt.LayerChart(layer=[base.mark_line().encode(y=height), band])


def intervals(estimates: Mapping[str, Sequence[float]], x: str) -> alt.LayerChart:
    """One labelled row for each (estimate, low, high). The first stands out."""
    rows = [
        (name, GREY if row else BLUE, *map(float, values))
        for row, (name, values) in enumerate(estimates.items())
    ]
    base = chart_of(["name", "colour", "estimate", "low", "high"], rows).encode(
        y=alt.Y("name:N", title=None, sort=list(estimates)), color=alt.Color("colour:N", scale=None)
    )
    place = alt.X("estimate:Q", title=x, scale=alt.Scale(zero=False, padding=20))
    span = base.mark_rule(strokeWidth=3).encode(x=alt.X("low:Q", title=x), x2="high:Q")
    return alt.LayerChart(layer=[base.mark_circle(size=130, opacity=1).encode(x=place), span])
