"""`slatewise recommend`."""

import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from slatewise.errors import InputError
from slatewise.logs.limits import MAX_ROW_BYTES
from slatewise.progress import progress_bar

_CHUNK = 2**20


def recommend(model: Annotated[Path, typer.Argument(help="The folder of a saved model.")]) -> None:
    """Read one rank request per line and write one reply per line, with no exploration.

    A bad request gets {"error": ...} as its line, and the exit status is then 2.
    """
    import msgspec

    from slatewise.logs.ranking import rank_all
    from slatewise.saving import load

    agent, encode = load(model), msgspec.json.Encoder().encode_lines
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    watched = sys.stderr.isatty() and not (source.isatty() or sink.isatty())
    size = os.fstat(source.fileno()).st_size if watched else 0
    lines_read = bytes_read = refused = 0
    first_refusal = ""
    with progress_bar("Ranking", size or None) if watched else nullcontext() as show:
        for lines in _waiting_lines(source):
            numbers = [lines_read + at + 1 for at, line in enumerate(lines) if line.strip()]
            replies: list[Any] = rank_all(agent, [line for line in lines if line.strip()])
            for at, reply in enumerate(replies):
                if isinstance(reply, InputError):
                    message = f"line {numbers[at]}: {reply}"
                    replies[at] = {"error": message}
                    refused, first_refusal = refused + 1, first_refusal or message
            sink.write(encode(replies))
            sink.flush()
            lines_read += len(lines)
            bytes_read += sum(map(len, lines)) + len(lines)
            if show:
                show(bytes_read, f"{lines_read:,} requests")
    if refused:
        raise InputError(first_refusal + (f" (and {refused - 1:,} more)" if refused > 1 else ""))


def _waiting_lines(source: Any) -> Iterator[list[bytes]]:
    """The whole lines that have arrived, so that a caller who waits for each reply gets it."""
    while chunk := source.read1(_CHUNK):
        if not chunk.endswith(b"\n"):
            chunk += source.readline(MAX_ROW_BYTES)
        lines = chunk.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n").split(b"\n")
        if len(lines[-1]) >= MAX_ROW_BYTES:
            raise InputError(f"a request is longer than the limit, {MAX_ROW_BYTES:,} bytes")
        yield lines
