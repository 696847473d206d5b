"""The rules for missing values and ids, on String columns from any format."""

import json
import re
from enum import StrEnum

import polars as pl

from slatewise.logs.id_spellings import (
    INTEGER_WITH_EXPONENT,
    INTEGER_WITH_ZERO_FRACTION,
    VERSION_NUMBER,
)
from slatewise.logs.notes import Notes
from slatewise.logs.series import apply_expression

NULL_MARKERS = [
    *("\\N", "NULL", "Null", "null", "(null)", "None", "NONE", "undefined", "(not set)"),
    *("NaN", "nan", "NaT", "<NA>", "N/A", "n/a", "#N/A"),
]
"""Missing in an id or a category. The match is case-sensitive, because Nan and Nat are names."""
AMBIGUOUS_MARKER = "NA"
"""R's missing value, and also a country code and a region code."""
_SPREADSHEET_ERRORS = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
LOWERCASE_MARKERS = sorted(
    {marker.lower() for marker in ("", AMBIGUOUS_MARKER, *NULL_MARKERS, *_SPREADSHEET_ERRORS)}
)
"""Missing, in any letter case, in a column that cannot hold arbitrary text."""

ID_ENCODING_COLUMN = "id_encoding"

_ESCAPE_PREFIX = "'"
_NEEDS_ESCAPE = re.compile(r"^[=+\-@＝＋－＠'\s]|[\x00-\x1f]")


class IdEncoding(StrEnum):
    """The values of `ID_ENCODING_COLUMN`. A table that declares one is exempt from the rules."""

    EXACT = "exact"
    ESCAPED = "escaped"
    """Exact, with `escape_id` applied to each cell that holds one id."""


def replace_null_markers(values: pl.Series, notes: Notes, allow_na: bool = False) -> pl.Series:
    """With `allow_na`, NA is a value unless all other values are numbers."""
    is_marker = values.is_in([*NULL_MARKERS, AMBIGUOUS_MARKER]).fill_null(False)
    if not is_marker.any():
        return values
    others = values.filter(~is_marker).drop_nulls()
    if allow_na and (others.is_empty() or others.cast(pl.Float64, strict=False).has_nulls()):
        is_marker &= values.ne_missing(AMBIGUOUS_MARKER)
    markers = values.filter(is_marker)
    subject = f"values of column {values.name!r} that are null markers and count as missing"
    notes.add(subject, len(markers), next(iter(markers), None))
    return values.set(is_marker, None)


def normalize_ids(ids: pl.Series) -> pl.Series:
    """Give each id one spelling. Pass all ids of a namespace together: they are the evidence.

    An integer that was formatted as a float loses its fraction, unless other ids are version
    numbers. A decomposed accent is composed only if the composed id occurs too.
    """
    has_float_marks = ids.str.contains_any([".", "+"]).any()
    if has_float_marks and not ids.str.contains(VERSION_NUMBER.pattern).any():
        ids = apply_expression(ids, _restore_integers(pl.first()))
    if (ids.str.len_bytes() > ids.str.len_chars()).any():
        composed = ids.str.normalize("NFC")
        ids = composed.zip_with(composed.is_in(ids.implode()).fill_null(False), ids)
    return ids


def build_match_key(ids: pl.Expr) -> pl.Expr:
    """A key that is equal for all spellings that `normalize_ids` can merge."""
    return _restore_integers(ids).str.normalize("NFC")


def _restore_integers(ids: pl.Expr) -> pl.Expr:
    number = pl.when(ids.str.contains(INTEGER_WITH_EXPONENT.pattern)).then(ids)
    number = number.cast(pl.Float64, strict=False)
    integer = pl.when(number % 1 == 0).then(number).cast(pl.Int64, strict=False).cast(pl.String)
    return integer.fill_null(ids.str.replace(INTEGER_WITH_ZERO_FRACTION.pattern, "$1"))


def escape_id(identifier: str) -> str:
    """A CSV cell that a spreadsheet reads as text, and that has no control characters."""
    if not _NEEDS_ESCAPE.search(identifier):
        return identifier
    return _ESCAPE_PREFIX + json.dumps(identifier, ensure_ascii=False)[1:-1]


def unescape_ids(cells: pl.Series) -> pl.Series:
    """The inverse of `escape_id`."""
    cell = pl.first()
    literal = pl.when(cell.str.starts_with(_ESCAPE_PREFIX)).then('"' + cell.str.slice(1) + '"')
    return apply_expression(cells, literal.str.json_decode(pl.String).fill_null(cell))
