"""`slatewise evaluate`."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from slatewise.cli.log_options import with_log_options
from slatewise.cli.output import JsonFlag, Seed, print_json, print_table
from slatewise.cli.train import ENV_HELP
from slatewise.report_paths import EVALUATION_FILE, store_evaluation_report


@with_log_options
def evaluate(
    model: Annotated[Path, typer.Argument(help="A folder that `train` or `fit` wrote.")],
    env: Annotated[str | None, typer.Option(help=f"Play new users of {ENV_HELP}.")] = None,
    log: Annotated[str | None, typer.Option(help="Estimate from a click log.")] = None,
    visits: Annotated[int, typer.Option(min=2, help="New users, with --env.")] = 1000,
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="The report. Default: in MODEL, beside earlier ones.")
    ] = None,
    as_json: JsonFlag = False,
    **log_options: Any,
) -> None:
    """Say whether a model is better, on an environment or by a log."""
    from slatewise.evaluation import evaluating, tables

    run = partial(evaluating.evaluate, model, env, log, visits=visits, seed=seed, **log_options)
    if out is None and model.is_dir() and os.access(model, os.W_OK):
        with tempfile.TemporaryDirectory() as directory:
            report = Path(directory) / EVALUATION_FILE
            result = run(out=report)
            out = store_evaluation_report(report, model, from_log=log is not None)
    else:
        result = run(out=out)
    for note in result.get("notes", ()):
        print(f"Note: {note}.", file=sys.stderr)
    if as_json:
        print_json(result | {"report": out and str(out)})
        return
    if env is not None:
        print_table(*tables.returns_table(result))
    else:
        print(tables.evidence_lines(result))
        print_table(*tables.estimates_table(result))
        print(result["verdict"])
    if out is not None:
        print(f"Report: {out}")
