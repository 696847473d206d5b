"""List the files of a path, a directory or a glob, with their Hive partition values."""

import glob
import re
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from slatewise.errors import InputError
from slatewise.logs.compression import OPENERS
from slatewise.logs.notes import Notes

PARQUET_MAGIC = b"PAR1"
_SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", *OPENERS}
_PART_NAME = re.compile(r"part[-._][-\w.]*\d|\d+_\d+(?:_\w+)?")
"""The names that Spark, Dask and Hive give to part files."""
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_HEADER_BYTES = 2**16
_MIN_HEADER_MATCHES = 2


class SourceFile(NamedTuple):
    path: Path
    partitions: dict[str, str | None]


def list_files(source: str, column_names: Collection[str], notes: Notes) -> list[SourceFile]:
    """`column_names`, in lower case, identify the header of a file with an unknown extension."""
    root = Path(source).expanduser()
    matches = [root]
    if not root.exists():
        matches = list(map(Path, glob.glob(str(root), recursive=True)))  # noqa: PTH207
        root = Path(*takewhile(lambda part: not glob.has_magic(part), root.parts))
    paths, skipped = {match for match in matches if not match.is_dir()}, set()
    for directory in filter(Path.is_dir, matches):
        for path in directory.rglob("*"):
            is_hidden = any(part[0] in "._" for part in path.relative_to(directory).parts)
            if path.is_file() and not is_hidden and _is_table(path, column_names):
                paths.add(path)
            elif path.is_symlink() or (path.is_file() and path.stat().st_size):
                skipped.add(path)
    if not paths:
        raise InputError(
            f"{source}: no such file, or no CSV, TSV, JSON Lines or Parquet file there"
        )
    skipped -= paths
    subject = "files that were skipped because they are hidden or not tables"
    notes.add(subject, len(skipped), min((str(p.relative_to(root)) for p in skipped), default=None))
    # Without times the files' order is the slates' order, so part-2 must come before part-10.
    ordered = sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))
    return [SourceFile(path, _parse_partitions(path.relative_to(root))) for path in ordered]


def _is_table(path: Path, column_names: Collection[str]) -> bool:
    if path.suffix.lower() in _SUFFIXES or _PART_NAME.fullmatch(path.name):
        return True
    if path.suffix.lower() in (".bak", ".tmp", ".orig") or path.name.endswith("~"):
        return False
    try:
        with path.open("rb") as file:
            line = file.readline(_MAX_HEADER_BYTES)
    except OSError:
        return False
    fields = re.split(r'[\t,;|"]', line.decode("utf-8-sig", "replace"))
    matches = {field.strip().casefold() for field in fields}.intersection(column_names)
    return line.startswith(PARQUET_MAGIC) or len(matches) >= _MIN_HEADER_MATCHES


def _parse_partitions(relative_path: Path) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in relative_path.parent.parts)
    return {
        unquote(name): None if value == _HIVE_NULL else unquote(value)
        for name, separator, value in pairs
        if name and separator
    }
