"""`slatewise bench`."""

from pathlib import Path
from typing import Annotated

import typer

from slatewise.cli.output import JsonFlag, Workers, print_json, print_table, progress_bar

PRESETS = (
    "quick, simulators, recsim, sardine, targets, tuning, scaling, depth, representation "
    "or ablations."
)


def bench(
    preset: Annotated[str, typer.Argument(help=PRESETS)] = "quick",
    task: Annotated[
        list[str] | None, typer.Option(help="Run this environment instead; may be repeated.")
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="Run this method instead; may be repeated. slatewise, slateq, myopic, linucb, "
            "vw, random, oracle, myopic-oracle or package.module:factory, with ?option=value."
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1000, help="Training steps per run.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=1000, help="Runs of each pair.")] = None,
    visits: Annotated[int | None, typer.Option(min=2, help="New users to score a run on.")] = None,
    out: Annotated[Path, typer.Option(help="Runs found here are not run again.")] = Path("bench"),
    workers: Workers = 1,
    json: JsonFlag = False,
) -> None:
    """Compare methods on tasks over several seeds. A stopped benchmark resumes."""
    from slatewise.bench import presets
    from slatewise.bench.report import find_report_directory, write_report
    from slatewise.bench.running import adjusted, check, missing_cells, run_cells
    from slatewise.bench.runs import load_runs
    from slatewise.bench.summary import HEADER, summarise
    from slatewise.evaluation.pages import number

    whole = presets.preset(preset)
    plan = adjusted(whole, task or (), method or (), steps, seeds, visits)
    check(plan)
    cells = missing_cells(plan, out)
    with progress_bar("Runs", len(cells)) as show:
        run_cells(cells, out, workers, lambda done, cell: show(done, f"{cell.task} {cell.method}"))
    # Earlier runs of the preset's other methods join the table.
    tasks = summarise(plan._replace(methods=whole.methods + plan.methods), load_runs(out))
    results = write_report(find_report_directory(out / preset, tasks), preset, tasks)
    if json:
        print_json(results)
        return
    for standings in tasks:
        target = "" if standings.target is None else f"; target {number(standings.target)}"
        print(f"\n{standings.title}{target}")
        used = [column for column in zip(HEADER, *standings.rows(), strict=True) if any(column[1:])]
        header, *rows = map(list, zip(*used, strict=True))
        print_table(header, rows)
    print(f"\nCurves: {results['page']}\nRaw runs: {out / 'runs'}")
