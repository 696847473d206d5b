"""Columns of any spelling as ids, lists, numbers, flags and times. Each works on a whole column."""

import ast
import json
import re
from typing import Any, NamedTuple

import polars as pl

from slatewise.errors import InputError
from slatewise.logs.id_rules import LOWERCASE_MARKERS
from slatewise.logs.number_formats import normalize_numbers
from slatewise.logs.series import apply_expression, build_list_column, flatten_lists, get_lengths

_MISSING = [marker for marker in LOWERCASE_MARKERS if marker != "nan"]
"""NaN is parsed as a number, so that the caller can refuse it by name."""
_CELL = pl.first()
_BRACKETED = r"(?s)^(?:\[.*\]|\(.*\)|\{.*\})$"
_NUMPY_SCALAR = r"np\.\w+\(('[^']*'|[^()]*)\)"
_ELEMENT = r""""[^"]*"|'[^']*'|[^\s,;|]+"""
_OBJECT = r"""^\{\s*(?:"[^"]*"|'[^']*')\s*:"""
_NESTED_LIST = r"""^[\[(]\s*(?:[\[(]|\{\s*["'}])"""
_MAX_EXACT_INTEGER = 2**53
_UUID_BYTES = 16
_UUID_GROUPS = r"^(.{8})(.{4})(.{4})(.{4})(.{12})$"
_PRINTABLE_ASCII_HEX = r"^(?:[2-6].|7[^f])*$"
_TRUE = ["1", "1.0", "true", "t", "yes", "y"]
_FALSE = ["0", "0.0", "false", "f", "no", "n"]


class Parsed(NamedTuple):
    values: pl.Series
    unreadable: pl.Series
    """True where the cell held something, but not what the column should."""


def _is_nested(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array)


def text(column: pl.Series) -> pl.Series:
    """One id a cell, or null. pandas turns whole numbers with gaps into floats: 7.0 is 7."""
    if column.dtype.is_nested():
        raise InputError(f"column {column.name!r} must hold one value a row, not {column.dtype}")
    if column.dtype == pl.Binary:
        column = _decode_binary(column)
    elif column.dtype == pl.Object:
        values = [None if value is None else str(value) for value in column]
        column = pl.Series(column.name, values, pl.String)
    return apply_expression(column, _as_text(_CELL, column.dtype))


def _decode_binary(column: pl.Series) -> pl.Series:
    """Polars reads a Parquet or Arrow UUID as 16 bytes. Other bytes are UTF-8."""
    if (column.bin.size() == _UUID_BYTES).all():
        digits = column.bin.encode("hex")
        if not digits.str.contains(_PRINTABLE_ASCII_HEX).all():
            return digits.str.replace(_UUID_GROUPS, "$1-$2-$3-$4-$5")
    return column.cast(pl.String)


def extract_object_ids(column: pl.Series) -> pl.Series:
    """Replace each object, given as a struct or as text, by its `id`."""
    if isinstance(column.dtype, pl.Struct):
        _check_id_key(column.name, column.struct.fields)
        return column.struct["id"].alias(column.name)
    if column.dtype != pl.String or not column.str.starts_with("{").any():
        return column
    is_object = column.str.contains(_OBJECT).fill_null(False)
    parsed = (_parse_literal(cell, column.name) for cell in column.filter(is_object))
    object_ids = pl.Series([ids[0] if ids else None for ids in parsed], dtype=pl.String)
    return column.clone().scatter(is_object.arg_true(), object_ids)


def _check_id_key(column_name: str, keys: list[str]) -> None:
    if "id" not in keys:
        raise InputError(f"column {column_name!r} holds objects with no 'id'; the keys are {keys}")


def _as_text(cell: pl.Expr, dtype: pl.DataType | type[pl.DataType]) -> pl.Expr:
    if dtype.is_float():
        integer = pl.when(cell % 1 == 0).then(cell).cast(pl.Int64, strict=False)
        exact = pl.when(cell.abs() <= _MAX_EXACT_INTEGER).then(integer).cast(pl.String)
        return exact.fill_null(cell.fill_nan(None).cast(pl.String))
    if dtype.is_integer():
        return cell.cast(pl.String)
    stripped = cell.cast(pl.String).str.strip_chars()
    return pl.when(stripped != "").then(stripped)


def present(column: pl.Series) -> pl.Series:
    """The text of a column whose cells are not ids, so that "n/a" means nothing."""
    cells = text(column)
    return apply_expression(cells, pl.when(~_CELL.str.to_lowercase().is_in(_MISSING)).then(_CELL))


def replace_missing_and_nan(column: pl.Series) -> pl.Series:
    """`present`, for a column such as times or flags, in which NaN too means missing."""
    return apply_expression(
        text(column), pl.when(~_CELL.str.to_lowercase().is_in(LOWERCASE_MARKERS)).then(_CELL)
    )


def lists(column: pl.Series) -> Parsed:
    """Lists of text, from list columns, JSON, Python's printing, or ids between separators."""
    if _is_nested(column):
        inner = column.dtype.inner  # pyright: ignore[reportAttributeAccessIssue]
        if inner.is_nested() and not isinstance(inner, pl.Struct):
            raise InputError(f"column {column.name!r} must hold lists of ids, not {column.dtype}")
        column = column.cast(pl.List(inner))
        if inner.is_nested() or inner == pl.Binary:
            ids = text(extract_object_ids(flatten_lists(column)))
            elements = build_list_column(ids, get_lengths(column))
        else:
            elements = column.list.eval(_as_text(pl.element(), inner))
        return Parsed(elements, column.is_null() & False)
    if isinstance(column.dtype, pl.Struct):
        column = extract_object_ids(column)
    cells = text(column)
    values = _split(cells)
    # A quote may hide behind a backslash, and NumPy prints "..." for the middle of a long array.
    needs_parser = "|".join([r"""^[\[(].*['"].*\\""", _OBJECT, _NESTED_LIST])
    escaped = cells.str.contains(needs_parser).fill_null(False)
    if escaped.any():
        exact = pl.Series(
            [_parse_literal(cell, column.name) for cell in cells.filter(escaped)],
            dtype=values.dtype,
        )
        values = pl.concat([values, exact]).gather(
            apply_expression(
                escaped,
                pl.when(_CELL)
                .then(_CELL.cum_sum() + len(cells) - 1)
                .otherwise(pl.int_range(pl.len())),
            )
        )
    unclosed = cells.str.starts_with("[") & ~cells.str.contains("]", literal=True)
    is_abbreviated = cells.str.contains(r"[\s,]\.\.\.[\s,]") & ~escaped
    cut = unclosed | is_abbreviated | (escaped & values.is_null())
    return Parsed(values, cut.fill_null(False))


def _split(cells: pl.Series) -> pl.Series:
    if not cells.str.contains(r"[\[({,;|\t\n]|  ").any():
        return cells.str.split(" ")
    bracketed = _CELL.str.contains(_BRACKETED)
    inside = _CELL.str.slice(1, _CELL.str.len_chars().clip(2) - 2)
    body = apply_expression(cells, pl.when(bracketed).then(inside).otherwise(_CELL))
    if body.str.contains("np.", literal=True).any():
        body = body.str.replace_all(_NUMPY_SCALAR, "$1")
    quoted = cells.str.contains(r"""^[\[({]""") & body.str.contains(r"""(?:^|[\s,])['"]""")
    element = pl.element()
    unquoted = element.str.slice(1, element.str.len_chars().clip(2) - 2)
    in_quotes = apply_expression(body.zip_with(quoted, pl.Series([None], dtype=pl.String)), _CELL)
    in_quotes = in_quotes.str.extract_all(_ELEMENT).list.eval(
        pl.when(element.str.contains("""^['"]""")).then(unquoted).otherwise(element)
    )
    if quoted.all():
        return in_quotes
    # The strongest separator in a cell is the one, so that "New York, Paris" is two ids.
    separator = pl.lit(" ")
    for mark in ";,|":
        separator = (
            pl.when(_CELL.str.contains(mark, literal=True)).then(pl.lit(mark)).otherwise(separator)
        )
    bare = apply_expression(body, _CELL.str.replace_all(r"[\t\n]", " ").str.split(separator))
    bare = bare.list.eval(element.str.strip_chars()).list.filter(element != "")
    return in_quotes.zip_with(quoted, bare)


def _parse_literal(cell: str, column_name: str) -> list[str | None] | None:
    """The ids of a JSON or Python list, or of one object. None if the cell is neither."""
    for load in json.loads, ast.literal_eval:
        try:
            value = load(re.sub(_NUMPY_SCALAR, r"\1", cell))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
        elements = value if isinstance(value, list | tuple) else [value]
        ids = [_get_element_id(element, column_name) for element in elements]
        if any(isinstance(each, list | tuple | dict) or each is Ellipsis for each in ids):
            return None
        return [None if each in (None, "") else str(each) for each in ids]
    return None


def _get_element_id(element: Any, column_name: str) -> Any:
    if not isinstance(element, dict):
        return element
    _check_id_key(column_name, list(element))
    return element["id"]


def numbers(column: pl.Series, decimal: str | None = None) -> Parsed:
    """Floats, with NaN and infinity kept for the caller to name."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return Parsed(column.cast(pl.Float64), column.is_null() & False)
    if isinstance(column.dtype, pl.Duration):
        return numbers(column.dt.total_microseconds() / 1e6)
    cells, _ = normalize_numbers(present(column), decimal)
    values = cells.cast(pl.Float64, strict=False)
    return Parsed(values, values.is_null() & cells.is_not_null())


def _as_flag(cell: pl.Expr) -> pl.Expr:
    word = cell.str.to_lowercase()
    count = cell.cast(pl.Float64, strict=False)
    counted = pl.when(count >= 0, count % 1 == 0).then(count > 0)
    return (
        pl.when(word.is_in(_TRUE))
        .then(True)
        .when(word.is_in(_FALSE))
        .then(False)
        .otherwise(counted)
    )


def flags(column: pl.Series) -> Parsed:
    cells = replace_missing_and_nan(column)
    values = apply_expression(cells, _as_flag(_CELL))
    return Parsed(values, values.is_null() & cells.is_not_null())


def flag_lists(column: pl.Series) -> Parsed:
    if _is_nested(column) and column.dtype.inner in (pl.Boolean, pl.Int8, pl.Int32, pl.Int64):  # pyright: ignore[reportAttributeAccessIssue]
        values, unreadable = column.cast(pl.List(pl.Int64)), column.is_null() & False
        values = values.list.eval(pl.when(pl.element() >= 0).then(pl.element() > 0))
    else:
        words, unreadable = lists(
            replace_missing_and_nan(column) if column.dtype == pl.String else column
        )
        values = words.list.eval(_as_flag(pl.element()))
    gaps = values.list.drop_nulls().list.len() < values.list.len()
    return Parsed(values, unreadable | gaps.fill_null(False))
