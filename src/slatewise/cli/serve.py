"""`slatewise serve`."""

from pathlib import Path
from typing import Annotated

import typer

from slatewise.cli.store import ExploreShare, Holdout, Location, Shadow, serve_extra


def serve(
    store: Location,
    model: Annotated[
        Path | None, typer.Argument(help="A model to start from, if the store has not had it.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(envvar="SLATEWISE_TOKEN", help="What every call but health must present."),
    ] = None,
    wait: Annotated[float, typer.Option(help="Seconds for which a slate takes feedback.")] = 600,
    refit_every: Annotated[float, typer.Option(help="Seconds between refits; 0 for none.")] = 60,
    shadow: Shadow = None,
    holdout: Holdout = None,
    explore_share: ExploreShare = None,
) -> None:
    """Serve slates over HTTP, and keep learning from the feedback."""
    with serve_extra():
        from slatewise.serving.server import serve

    controls = {"shadow": shadow, "holdout": holdout, "explore_share": explore_share}
    serve(
        model,
        store,
        host=host,
        port=port,
        token=token,
        wait=wait,
        refit_every=refit_every,
        **controls,
    )
