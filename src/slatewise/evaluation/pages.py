"""Self-contained HTML pages: no script, no network, and every value escaped."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from slatewise.files import replacing


def number(value: float | None) -> str:
    """Three significant digits, or more where that keeps a whole number whole."""
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 or value == 0 else f"{value:#.3g}"


_templates = Environment(
    loader=FileSystemLoader([Path(__file__).parent / "templates", Path(__file__).parents[1]]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"number": number, "whole": "{:,.0f}".format, "percent": "{:.0%}".format}


def render_page(template: str, **context: Any) -> str:
    """Fill a template, named by its path in the package. It should extend `page.html`."""
    return _templates.get_template(template).render(context)


def write_page(path: str | Path, template: str, **context: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(render_page(template, **context), encoding="utf-8")
