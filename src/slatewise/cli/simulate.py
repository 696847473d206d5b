"""`slatewise simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from slatewise.cli.output import JsonFlag, Seed, print_json
from slatewise.cli.train import ENV_HELP


def simulate(
    env: Annotated[str, typer.Argument(help=ENV_HELP)],
    out: Annotated[Path, typer.Option(help="The log: .parquet, .csv, .tsv or .jsonl.")],
    slates: Annotated[int, typer.Option(min=1, help="Rows to write.")] = 20_000,
    policy: Annotated[
        str, typer.Option(help="biased (chases clicks), random, myopic, or a saved model.")
    ] = "biased",
    epsilon: Annotated[
        float, typer.Option(help="The share of uniform slates under myopic or a saved model.")
    ] = 0.3,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Write a click log from an environment, to try `fit` and `evaluate` on."""
    from slatewise.evaluation import simulating

    log = simulating.simulate(env, slates, policy, epsilon, seed, out)
    visits = log["session"].n_unique()
    if as_json:
        print_json({"slates": log.height, "visits": visits, "log": str(out)})
    else:
        print(f"Wrote {log.height:,} slates of {visits:,} visits to {out}.")
