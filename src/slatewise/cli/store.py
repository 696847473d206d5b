"""`slatewise export`, and the `slatewise store` commands that look after a server's store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.cli.output import JsonFlag, print_json, print_table
from slatewise.errors import InputError

if TYPE_CHECKING:
    from slatewise.serving.store import Store

Location = Annotated[
    str,
    typer.Option(
        "--store",
        metavar="DIR_OR_URL",
        envvar="SLATEWISE_STORE",
        help="A folder, or a postgresql:// URL.",
    ),
]
Shadow = Annotated[
    bool | None,
    typer.Option(
        "--shadow/--live", help="Reply with the caller's own order, or let the model choose."
    ),
]
Holdout = Annotated[
    float | None, typer.Option(help="The share of users who get the myopic policy. At first 0.")
]
ExploreShare = Annotated[
    float | None, typer.Option(help="The most slates that may explore, as a share. At first 0.1.")
]

commands = typer.Typer(
    help="Look after a server's store. Running servers follow within a second.",
    rich_markup_mode=None,
    no_args_is_help=True,
)


@contextmanager
def serve_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'{error.name} is missing: pip install ".[serve]"') from None


@contextmanager
def _opened(location: str, create: bool = False) -> Iterator["Store"]:
    with serve_extra():
        from slatewise.serving.store import Store
    with Store(location, create) as store:
        yield store


def _report(as_json: bool, sentence: str, **result: Any) -> None:
    print_json(result) if as_json else print(sentence.format(**result))


def export(
    store: Location,
    out: Annotated[Path, typer.Option(help="A .parquet, .csv, .tsv or .jsonl file.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a store's decisions as a log that fit and evaluate read."""
    with _opened(store) as opened:
        from slatewise.serving.export import export

        counts = export(opened, out)
    sentence = "Wrote {rows:,} decisions to {out}; {pending:,} are still inside their wait."
    _report(as_json, sentence, **counts, out=str(out))


@commands.command()
def show(store: Location, as_json: JsonFlag = False) -> None:
    """Print the controls, the feedback outages and the model versions."""
    with _opened(store) as opened:
        from slatewise.serving.outages import format_outage, list_outages, update_outages
        from slatewise.serving.store import StoreUnavailableError
        from slatewise.serving.versions import list_versions

        with suppress(StoreUnavailableError):  # a full disk can still be read
            update_outages(opened, opened.settled_time())
        outages = list_outages(opened)
        controls, versions = opened.controls()._asdict(), list_versions(opened)
    shown = {n: controls[n] for n in ("serving", "paused", "shadow", "explore_share", "holdout")}
    if as_json:
        shown["versions"] = [version._asdict() for version in versions]
        return print_json(shown | {"outages": [outage._asdict() for outage in outages]})
    print(", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in shown.items()))
    for outage in outages:
        print(format_outage(outage))
    rows = [
        [
            str(version.version),
            f"{datetime.fromtimestamp(version.time, UTC):%m-%d %H:%M:%S}",
            version.outcome,
            "yes" if version.kept else "no",
            version.note,
        ]
        for version in versions
    ]
    print_table(["Version", "Time (UTC)", "Outcome", "Kept", "Note"], rows)


@commands.command("set")
def set_controls(
    store: Location,
    shadow: Shadow = None,
    holdout: Holdout = None,
    explore_share: ExploreShare = None,
    paused: Annotated[
        bool | None, typer.Option("--pause/--resume", help="Stop or restart the refits.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Change how every server on the store behaves."""
    with _opened(store) as opened:
        opened.set_controls(
            shadow=shadow, holdout=holdout, explore_share=explore_share, paused=paused
        )
    show(store, as_json)


@commands.command()
def rollback(
    store: Location,
    version: Annotated[int | None, typer.Argument(help="By default, the one before.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve an earlier model, and pause the refits."""
    with _opened(store) as opened:
        from slatewise.serving.versions import roll_back

        version = roll_back(opened, version)
    sentence = "Serving version {serving}. Refits are paused until `slatewise store set --resume`."
    _report(as_json, sentence, serving=version)


@commands.command("accept-feedback")
def accept_feedback(store: Location, as_json: JsonFlag = False) -> None:
    """Declare that the ongoing feedback outage is a real change, so that refits learn from it."""
    with _opened(store) as opened:
        from slatewise.serving.outages import accept_feedback_rate

        accepted = accept_feedback_rate(opened)
    sentence = "The current rate is the new baseline." if accepted else "No outage is ongoing."
    _report(as_json, sentence, accepted=accepted)


@commands.command("save-model")
def save_model(
    store: Location,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    version: Annotated[int | None, typer.Argument(help="By default, the one served.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Copy a model out of the store, for evaluate and recommend."""
    with _opened(store) as opened:
        from slatewise.serving.versions import load_version

        version = opened.controls().serving if version is None else version
        if (agent := load_version(opened, version)) is None:
            raise InputError("version 0 has learned nothing, so there is no model to save")
    agent.save(out)
    _report(as_json, "Saved version {version} to {out}.", version=version, out=str(out))


@commands.command()
def forget(
    store: Location,
    user: Annotated[str, typer.Argument(help="The user's id.")],
    as_json: JsonFlag = False,
) -> None:
    """Delete a user's events and history."""
    with _opened(store) as opened:
        from slatewise.serving.erasure import forget_user

        _report(as_json, "Deleted {deleted:,} events.", deleted=forget_user(opened, user))


@commands.command()
def expire(
    store: Location,
    days: Annotated[float, typer.Option(min=0, help="Keep this many days of events.")],
    as_json: JsonFlag = False,
) -> None:
    """Delete old events."""
    with _opened(store) as opened:
        _report(as_json, "Deleted {deleted:,} events.", deleted=opened.expire(days))


@commands.command()
def copy(
    store: Location,
    to: Annotated[str, typer.Option(metavar="DIR_OR_URL", help="A new store.")],
    as_json: JsonFlag = False,
) -> None:
    """Copy a store, such as from SQLite into PostgreSQL. Stop its servers first."""
    with _opened(store) as source, _opened(to, create=True) as target:
        copied = source.copy_to(target)
    _report(as_json, "Copied {events:,} events to {to}.", events=copied, to=target.name)
