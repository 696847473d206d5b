"""Detect the rows of a spreadsheet that are not data: units under the header, and totals."""

import polars as pl

from slatewise.logs import cells

_TOTALS_LABEL = (
    r"(?i)^\s*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|average|mean|```)"
    r"\s*(?:\(\d+ \w+\))?:?\s*$"
)
_SAMPLE_ROW_COUNT = 100
_NUMBER = r"^\W{0,3}\d"


def has_totals_label(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null() & False
    return column.str.contains(_TOTALS_LABEL).fill_null(False)


def ends_with_totals_row(frame: pl.DataFrame) -> bool:
    """True if the last row starts with a totals label that is unique, and has an empty cell."""
    if frame.height < 2 or not has_totals_label(frame.to_series().tail(1)).any():
        return False
    last_row = frame.row(-1)
    is_unique = frame.to_series().str.contains(last_row[0], literal=True).sum() == 1
    return is_unique and any(cell in (None, "") for cell in last_row)


def starts_with_units_row(frame: pl.DataFrame) -> bool:
    """True if the first row has a word above numbers, no number there, and no repeated value."""
    has_unit = False
    for column in frame.head(_SAMPLE_ROW_COUNT).select(pl.selectors.string()):
        values = cells.present(column)
        if values.count() < 2 or values[0] is None:
            continue
        is_number = values.str.contains(_NUMBER)
        if values[0] in values[1:] or (is_number[0] and is_number.all()):
            return False
        has_unit |= is_number[1:].all()
    return has_unit
