"""The command's entry point."""

import sys

import typer

from slatewise.cli import serve, store
from slatewise.cli.bench import bench
from slatewise.cli.evaluate import evaluate
from slatewise.cli.fit import fit
from slatewise.cli.recommend import recommend
from slatewise.cli.simulate import simulate
from slatewise.cli.train import train
from slatewise.errors import InputError

app = typer.Typer(
    help="Learn which slate to show, for the whole visit and not only the next click.",
    rich_markup_mode=None,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(train)
app.command()(fit)
app.command()(recommend)
app.command()(evaluate)
app.command()(simulate)
app.command()(bench)
app.command()(serve.serve)
app.command()(store.export)
app.add_typer(store.commands, name="store")


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"slatewise: {error}", file=sys.stderr)
        sys.exit(2)
