"""The files that a benchmark ends with: a page, its plots, and the table as JSON."""

import json
from pathlib import Path
from typing import Any

from slatewise.bench import plots
from slatewise.bench.summary import HEADER, Standings
from slatewise.evaluation.charts import svg
from slatewise.evaluation.pages import write_page
from slatewise.files import replacing
from slatewise.report_paths import find_free_path

RESULTS_FILE = "results.json"


def find_report_directory(directory: Path, tasks: list[Standings]) -> Path:
    """`directory`, or a numbered sibling if its report has a run that `tasks` lack."""
    runs = _list_runs([task.as_json() for task in tasks])

    def is_superseded(existing: Path) -> bool:
        try:
            return _list_runs(json.loads((existing / RESULTS_FILE).read_bytes())["tasks"]) <= runs
        except FileNotFoundError:
            return True
        except (ValueError, KeyError, TypeError, NotADirectoryError):
            return False

    return find_free_path(directory, is_superseded)


def _list_runs(tasks: list[dict[str, Any]]) -> set[tuple[str, int, str, int]]:
    return {
        (task["task"], task["steps"], method, seed)
        for task in tasks
        for method, score in task["methods"].items()
        for seed in range(score["seeds"])
    }


def write_report(folder: Path, name: str, tasks: list[Standings]) -> dict[str, Any]:
    """Write index.html, results.json, an SVG for each task and one for the preset's claim."""
    pictures = {f"task-{n}": svg(plots.learning_curves(task)) for n, task in enumerate(tasks, 1)}
    claim, draw = plots.CLAIMS.get(name, (None, None))
    if draw and tasks:
        pictures["claim"] = svg(draw(tasks))
    page = folder / "index.html"
    results = {"page": str(page), "tasks": [task.as_json() for task in tasks]}
    texts = {f"{stem}.svg": picture for stem, picture in pictures.items()}
    for file, text in (texts | {RESULTS_FILE: json.dumps(results, indent=1)}).items():
        with replacing(folder / file) as scratch:
            scratch.write_text(text, encoding="utf-8")
    context = {"tasks": tasks, "pictures": pictures, "claim": claim, "header": HEADER}
    write_page(page, "bench/report.html", title=f"Benchmark: {name}", **context)
    return results
