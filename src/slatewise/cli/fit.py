"""`slatewise fit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from slatewise.cli.log_options import with_log_options
from slatewise.cli.output import Discount, JsonFlag, Seed, Workers, print_json
from slatewise.defaults import DEFAULT_DISCOUNT
from slatewise.progress import progress_bar


@with_log_options
def fit(
    log: Annotated[
        str, typer.Argument(help="CSV, TSV, JSON Lines or Parquet: a file, folder or glob.")
    ],
    out: Annotated[Path, typer.Option(help="The folder for the model and its report.")],
    seed: Seed = 0,
    discount: Discount = DEFAULT_DISCOUNT,
    workers: Workers = 1,
    as_json: JsonFlag = False,
    **log_options: Any,
) -> None:
    """Learn from a click log. Each column option points at a column that has another name."""
    from slatewise.devices import device_name
    from slatewise.logs import fitting

    with progress_bar("Fitting", None) as show:
        agent = fitting.fit(
            log,
            seed=seed,
            discount=discount,
            out=out,
            workers=workers,
            progress=lambda stage: show(0, stage),
            **log_options,
        )
    summary, page = agent.notes["fit"], out / "report.html"
    for note in summary["notes"]:
        print(f"Note: {note}.", file=sys.stderr)
    if as_json:
        print_json(summary | {"model": str(out), "report": str(page), "device": device_name()})
        return
    print(
        "Read {rows:,} rows: {slates:,} slates, {users:,} users, {items:,} items.".format(**summary)
    )
    for cause, rows in summary["dropped"].items():
        print(f"Dropped {rows:,}: {cause}.")
    print("Choice model: {choice_model}. Rank: {rank}.".format(**summary))
    print(summary["planning"]["summary"])
    if "verdict" in summary:
        print(summary["verdict"])
    print(f"Fitted on {device_name()}. Model: {out}  Report: {page}")
