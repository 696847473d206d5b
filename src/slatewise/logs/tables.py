"""Files, folders, globs and frames as batches of rows. A text file's cells stay text."""

import csv
import io
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec
import polars as pl
import zstandard

from slatewise.errors import InputError
from slatewise.logs.compression import open_decompressed
from slatewise.logs.dataframes import convert_json_values, convert_to_polars
from slatewise.logs.limits import MAX_ROW_BYTES
from slatewise.logs.notes import Notes
from slatewise.logs.source_files import PARQUET_MAGIC, list_files

BATCH_ROWS = 100_000
BATCH_BYTES = 2**23
_SEPARATORS = "\t;,|"
_LINES_ABOVE_HEADER = 50
_LINES_IN_A_CELL = 1_000
_NOT_FINITE = re.compile(r"([:,\[] ?)(NaN|-?Infinity)(?=[,}\]])")
_UNREADABLE = (pl.exceptions.PolarsError, OSError, EOFError, lzma.LZMAError, zlib.error)


class Batch(NamedTuple):
    source: str
    """The file's name, for messages."""
    columns: list[str]
    """All the columns that the source has."""
    frame: pl.DataFrame
    malformed: int = 0
    """Lines that could not be split into the columns."""
    separator: str | None = None
    """That of a delimited text file."""


def plain(name: str) -> str:
    """A column's name, without what people vary freely."""
    return name.strip().casefold()


def read_batches(
    source: Any,
    expected_columns: Collection[str],
    notes: Notes,
    names: list[str] | None = None,
    only: bool = True,
) -> Iterator[Batch]:
    """The header is the line with most `expected_columns`; `only` leaves the others out."""
    expected_columns = {plain(name) for name in expected_columns}

    def keep(columns: list[str]) -> list[str]:
        names = filter(None, dict.fromkeys(columns))
        return [name for name in names if not only or plain(name) in expected_columns]

    if not isinstance(source, str | Path):
        try:
            yield from _typed_batches("the frame", convert_to_polars(source), keep)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"the frame cannot be read: {error}") from None
        return
    for path, partitions in list_files(str(source), expected_columns, notes):
        is_empty = True
        try:
            for batch in _read_file(path, expected_columns, names, keep, notes):
                is_empty = False
                yield _add_partition_columns(batch, partitions, keep)
        except UnicodeError:
            raise InputError(f"{path} is neither Parquet nor UTF-8 text; save it as one") from None
        except (*_UNREADABLE, zstandard.ZstdError) as error:
            raise InputError(f"{path} cannot be read: {error}") from None
        notes.add("files that are empty", is_empty, path.name)


def _read_file(
    path: Path, column_names: set[str], names: list[str] | None, keep: Any, notes: Notes
) -> Iterator[Batch]:
    # Parquet with internal compression is often named .parquet.gz too.
    with path.open("rb") as file:
        is_parquet = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
    if is_parquet:
        yield from _typed_batches(str(path), _scan_parquet(path), keep)
        return
    with open_decompressed(path) as file:
        if file.peek(len(PARQUET_MAGIC)).startswith(PARQUET_MAGIC):
            with tempfile.TemporaryDirectory() as directory:
                with (decompressed_path := Path(directory) / "table.parquet").open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                yield from _typed_batches(str(path), _scan_parquet(decompressed_path), keep)
        else:
            with io.TextIOWrapper(file, encoding="utf-8-sig") as text:
                blocks = _blocks(path, text)
                yield from _text_batches(str(path), blocks, column_names, names, keep, notes)


def _scan_parquet(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _add_partition_columns(batch: Batch, partitions: dict[str, str | None], keep: Any) -> Batch:
    """A column of the file has precedence over a partition of the same name."""
    names = [name for name in partitions if plain(name) not in map(plain, batch.columns)]
    columns = [
        pl.repeat(partitions[name], batch.frame.height, dtype=pl.String, eager=True).alias(name)
        for name in keep(names)
    ]
    return batch._replace(columns=batch.columns + names, frame=batch.frame.hstack(columns))


def _typed_batches(source: str, table: pl.LazyFrame, keep: Any) -> Iterator[Batch]:
    columns = table.collect_schema().names()
    table = table.select(pl.selectors.by_name(keep(columns)))
    yield Batch(source, columns, table.clear().collect())
    for frame in table.collect_batches(chunk_size=BATCH_ROWS):
        yield Batch(source, columns, frame)


def _blocks(path: Path, file: TextIO) -> Iterator[str]:
    """Pieces of the text that end at the end of a row."""
    while block := file.read(min(BATCH_BYTES, MAX_ROW_BYTES)):
        lines, quotes = [block], block.count('"')
        for _ in range(_LINES_IN_A_CELL):
            lines.append(file.readline(MAX_ROW_BYTES))
            if len(lines[-1]) + len(block) - block.rfind("\n") > MAX_ROW_BYTES:
                raise InputError(f"{path} has a row longer than the limit, {MAX_ROW_BYTES:,} bytes")
            quotes += lines[-1].count('"')
            if quotes % 2 == 0:
                break
        yield "".join(lines)


def _text_batches(
    source: str,
    blocks: Iterator[str],
    expected_columns: set[str],
    names: list[str] | None,
    keep: Any,
    notes: Notes,
) -> Iterator[Batch]:
    first = next(blocks, "").lstrip("\n")
    if not first.strip():
        return
    if re.match(r"\s*\[\s*\{", first):
        raise InputError(f"{source} is one JSON array; write it as JSON Lines, an object a line")
    if re.match(r"(?:\s*(?:#|//|```).*\n)*\s*\{", first):
        columns: dict[str, None] = {}
        for block in chain([first], blocks):
            rows, malformed = _json_rows(block)
            columns |= dict.fromkeys(chain.from_iterable(rows))
            cells = [
                convert_json_values(n, [row.get(n) for row in rows]) for n in keep(list(columns))
            ]
            yield Batch(source, list(columns), pl.DataFrame(cells), malformed)
        return
    csv.field_size_limit(MAX_ROW_BYTES)
    lines = first.split("\n", _LINES_ABOVE_HEADER)
    header, separator, start = _header(source, lines[:_LINES_ABOVE_HEADER], expected_columns, names)
    preamble = [line for line in lines[: max(start - 1, 0)] if line.strip(_SEPARATORS + " ")]
    notes.add("lines above the header that were skipped", len(preamble))
    places = {name: header.index(name) for name in keep(header)}
    for block in chain(["\n".join(lines[start:])], blocks):
        is_truncated = _ends_inside_row(block, separator, len(header))
        complete_rows = block.rpartition("\n")[0] if is_truncated else block
        frame, malformed = _delimited(complete_rows, separator, len(header))
        malformed += is_truncated
        frame = _drop_repeated_headers(frame, places, notes)
        cells = [frame.to_series(place).alias(name) for name, place in places.items()]
        yield Batch(source, header, pl.DataFrame(cells), malformed, separator)


def _header(
    source: str, lines: list[str], expected_columns: set[str], names: list[str] | None
) -> tuple[list[str], str, int]:
    """The column names, the separator and the first line of data."""
    readings = [
        ([cell.strip() for cell in cells], separator, number + 1)
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    if not names:
        known = [len(expected_columns.intersection(map(plain, cells))) for cells, _, _ in readings]
        if max(known):
            return readings[known.index(max(known))]
        return max((each for each in readings if each[2] == 1), key=lambda each: len(each[0]))
    for cells, separator, start in readings:
        if len(cells) == len(names):
            return names, separator, start if cells == names else 0
    raise InputError(f"{source} does not have the {len(names)} columns that --columns names")


def _drop_repeated_headers(
    frame: pl.DataFrame, indices: dict[str, int], notes: Notes
) -> pl.DataFrame:
    if len(indices) < 2:  # one cell may equal its column's name by chance
        return frame
    rows = frame.remove(pl.nth(index) == name for name, index in indices.items())
    notes.add("repeated header lines that were skipped", frame.height - rows.height)
    return rows


def _ends_inside_row(text: str, separator: str, field_count: int) -> bool:
    """True for a short last line with no line end. Trailing tabs are often trimmed on purpose."""
    line = text[text.rfind("\n") + 1 :]
    is_short = bool(line.strip()) and line.count(separator) < field_count - 1
    return is_short and separator != "\t" and '"' not in line


def _delimited(text: str, separator: str, width: int) -> tuple[pl.DataFrame, int]:
    """The rows, and how many lines were broken. Cells missing at the end of a row are empty."""
    schema = dict.fromkeys(map(str, range(width + 1)), pl.String)
    cell = f'(?:"(?:[^"]|"")*"|[^"\n{separator}]*)'
    broken = 0
    has_quotes = '"' in text
    is_line_per_row = has_quotes and separator == "\t" and _has_field_count(text, width)
    if has_quotes and not is_line_per_row:
        is_valid = pl.Series([text]).str.contains(f"^{cell}(?:[\n{separator}]{cell})*$")[0]
        text, broken = (text, 0) if is_valid else _requoted(text, separator)
    frame = pl.read_csv(
        (separator.join(schema) + "\n" + text).encode(),
        separator=separator,
        schema=schema,
        truncate_ragged_lines=True,
        quote_char=None if is_line_per_row else '"',
    )
    if is_line_per_row:
        frame = frame.select(_unquote_cell(pl.col(name)).alias(name) for name in schema)
    fitting = frame.filter(pl.col(str(width)).str.strip_chars().fill_null("") == "")
    return fitting, broken + frame.height - fitting.height


def _has_field_count(text: str, field_count: int) -> bool:
    """Many TSV writers do not quote. If each line is a whole row, no quote can span lines."""
    return all(line.count("\t") == field_count - 1 for line in text.split("\n") if line)


def _unquote_cell(cell: pl.Expr) -> pl.Expr:
    content = cell.str.extract(r'^ *"((?:[^"]|"")*)"$')
    return content.str.replace_all('""', '"', literal=True).fill_null(cell)


def _requoted(text: str, separator: str) -> tuple[str, int]:
    """Polars refuses a whole file for one stray quote, so such text is tidied first."""
    lines, tidy = io.StringIO(text), io.StringIO()
    writer = csv.writer(tidy, delimiter=separator, lineterminator="\n")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    broken = 0
    while (start := lines.tell()) < len(text):
        try:
            writer.writerow(next(reader))
        except csv.Error:
            lines.seek(start)
            line = lines.readline()
            if separator == "\t":
                writer.writerow(line.removesuffix("\n").split(separator))
            else:
                broken += 1
    return tidy.getvalue(), broken


def _json_rows(text: str) -> tuple[list[dict[str, msgspec.Raw]], int]:
    decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
    rows, malformed = [], 0
    for line in filter(str.strip, text.split("\n")):
        try:
            rows.append(decode(line))
        except (msgspec.DecodeError, RecursionError):
            # Python writes a bare NaN, which is not JSON. As text, its column can name it.
            try:
                rows.append(decode(_NOT_FINITE.sub(r'\1"\2"', line)))
            except (msgspec.DecodeError, RecursionError):
                malformed += 1
    return rows, malformed
