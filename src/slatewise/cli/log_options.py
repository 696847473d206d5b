"""Gives a command one option for each field of `LogOptions`."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated

import typer

from slatewise.logs.options import LogOptions


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Declare the log options as what the command's `**log_options` receives."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    added = [
        inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=option.default,
            annotation=Annotated[
                float if option.type is float else str | None,
                typer.Option("--" + option.name.replace("_", "-"), **option.metadata),
            ],
        )
        for option in fields(LogOptions)
    ]
    command.__signature__ = signature.replace(parameters=own + added)  # pyright: ignore
    return command
