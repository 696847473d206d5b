"""`slatewise train`."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from slatewise.cli.output import (
    Discount,
    JsonFlag,
    Seed,
    Workers,
    print_json,
    print_table,
    progress_bar,
)
from slatewise.defaults import DEFAULT_DISCOUNT, DEFAULT_STEPS, EXPLORATIONS

ENV_HELP = (
    "interest, lowrank, lock, recsim:NAME, sardine:NAME, a Gymnasium id or package.module:factory"
)


def train(
    env: Annotated[str, typer.Argument(help=ENV_HELP)],
    steps: Annotated[int, typer.Option(min=1, help="Interactions in all.")] = DEFAULT_STEPS,
    seed: Seed = 0,
    discount: Discount = DEFAULT_DISCOUNT,
    explore: Annotated[str, typer.Option(help=", ".join(EXPLORATIONS))] = "ucb",
    history: Annotated[
        bool | None,
        typer.Option(
            help="Add a summary of past clicks to the state. Default: if users are hidden."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the model and its page.")] = Path(
        "model"
    ),
    visits: Annotated[int, typer.Option(min=2, help="New users that score the result.")] = 300,
    workers: Workers = 1,
    as_json: JsonFlag = False,
) -> None:
    """Learn on an environment. After a stop, the same command resumes."""
    from slatewise import training
    from slatewise.devices import device_name
    from slatewise.evaluation.comparison import compare
    from slatewise.evaluation.training_page import write_training_page

    with progress_bar("Training", steps) as show:

        def report(progress: training.Progress) -> None:
            earned = progress.recent_return
            show(progress.steps, "" if math.isnan(earned) else f"return {earned:.4g}")

        try:
            agent = training.train(
                env, steps, seed, discount, explore, out, workers, report, history=history
            )
        except KeyboardInterrupt:
            print("Stopped. The same command resumes from the last refit.", file=sys.stderr)
            raise typer.Exit(130) from None
    comparison, page = compare(agent, env, visits, seed), out / "report.html"
    write_training_page(page, env, agent.notes["curve"], comparison.returns)
    if as_json:
        places = {"model": str(out), "report": str(page), "device": device_name()}
        print_json({"env": env, "steps": steps, "seed": seed, **places, **comparison.summary()})
    else:
        print_table(*comparison.table())
        print(f"Trained on {device_name()}. Model: {out}  Learning curve: {page}")
