"""What every command shares: where results and progress go."""

import json
from typing import Annotated, Any

import typer

from slatewise.progress import progress_bar as progress_bar

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Discount = Annotated[
    float, typer.Option(help="Weight of the next step's value; 0 gives the best myopic policy.")
]
Workers = Annotated[
    int, typer.Option(min=1, help="Ray workers, on this machine or the cluster at RAY_ADDRESS.")
]


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)
