"""Date-times and epoch numbers as seconds since 1970."""

from collections.abc import Sequence

import polars as pl

from slatewise.errors import InputError
from slatewise.logs import cells
from slatewise.logs.series import apply_expression
from slatewise.logs.text_formats import (
    DATES_BY_ORDER,
    SERIAL_1970,
    SPREADSHEET_DAYS,
    UNAMBIGUOUS_DATES,
)

_CLOCKS = [
    " %H:%M:%S%.f",
    " %H:%M:%S%.f%#z",
    " %H:%M",
    " %H:%M%#z",
    "",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H%M%S%.f",
    " %H%M%S%.f%#z",
]
_COMPACT_DIGIT_COUNTS = 8, 10, 12, 14, 17
"""YYYYMMDD, followed by nothing, HH, HHMM, HHMMSS, or HHMMSS and milliseconds."""
_COMPACT_YEARS = 1970, 2100
_YEAR_1900 = -2_208_988_800
_MAX_SPARSE_DAYS = 1_000


def seconds(column: pl.Series, time_format: str | None) -> tuple[cells.Parsed, pl.Series | None]:
    """The times, and what they would be with the month first if that reading differs.

    Only the whole log can tell 03/04 from 04/03, so `settle` chooses once all is read.
    """
    if isinstance(column.dtype, pl.Datetime | pl.Date):
        return cells.numbers(_epoch(column.cast(pl.Datetime("us")))), None
    if not time_format and (column.dtype.is_numeric() or column.dtype == pl.Duration):
        numbers = cells.numbers(column).values.fill_nan(None)
        values = _from_number(numbers)
        return cells.Parsed(values, values.is_null() & numbers.is_not_null()), None
    text = cells.replace_missing_and_nan(column)
    if time_format:
        values = _parsed(text, time_format)
        return cells.Parsed(values, values.is_null() & text.is_not_null()), None
    values = _from_number(text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
    if values.null_count() > text.null_count():
        text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.strip_suffix(" UTC")
        text = text.str.replace(", ", " ", literal=True)
        values = _filled(values, text, UNAMBIGUOUS_DATES)
    day_first, month_first = (_filled(values, text, dates) for dates in DATES_BY_ORDER.values())
    unreadable = day_first.is_null() & month_first.is_null() & text.is_not_null()
    return cells.Parsed(day_first, unreadable), None if day_first.equals(
        month_first
    ) else month_first


def settle(day_first: pl.Series, month_first: pl.Series | None) -> pl.Series:
    """The reading that explains more of the log's times."""
    times = day_first
    if month_first is not None:
        if month_first.null_count() == day_first.null_count():
            raise InputError(
                "the dates may be day/month or month/day; say which with --time-format, "
                "such as '%d/%m/%Y %H:%M'"
            )
        times = min(day_first, month_first, key=pl.Series.null_count)
    return times


def convert_serial_dates(times: pl.Series, notes: list[str]) -> pl.Series:
    """Return epoch seconds if `times` are a spreadsheet's day numbers, else `times`."""
    if not times.count() or not times.is_between(*SPREADSHEET_DAYS).all():
        return times
    if (times % 1 == 0).all():
        # A counter may pass through this range too. Unlike dates, it keeps taking new values.
        days = times.drop_nulls().unique().sort()
        if days[-1] - days[0] > _MAX_SPARSE_DAYS and 2 * len(days) > times.count():
            return times
        notes.append(
            f"times such as {days[0]:.0f} were read as a spreadsheet's dates; "
            "if they are seconds, give --time-format %s"
        )
    return ((times - SERIAL_1970) * 86_400).round(3)


def _epoch(moments: pl.Series) -> pl.Series:
    return moments.dt.epoch("us") / 1e6


def _from_number(numbers: pl.Series) -> pl.Series:
    """Compact dates if most are valid as such. Otherwise the magnitude gives the epoch unit."""
    if (compact := _parse_compact_dates(numbers)) is not None:
        return compact
    number = pl.first()
    in_seconds = (  # seconds reach 1e11 only in the year 5138
        pl.when(number.abs() < 1e11)
        .then(number)
        .when(number.abs() < 1e14)
        .then(number / 1e3)
        .when(number.abs() < 1e17)
        .then(number / 1e6)
        .when(number.is_finite())
        .then(number / 1e9)
    )
    return apply_expression(numbers, in_seconds)


def _parse_compact_dates(numbers: pl.Series) -> pl.Series | None:
    """Epoch numbers in the same range are rarely valid dates, so the majority decides."""
    number = pl.first()
    padded = pl.coalesce(
        pl.when((number / 10 ** (count - 4)).is_between(*_COMPACT_YEARS), number % 1 == 0).then(
            number.cast(pl.Int64, strict=False) * 10 ** (17 - count)
        )
        for count in _COMPACT_DIGIT_COUNTS
    )
    digits = apply_expression(numbers, padded)
    if not digits.count():
        return None
    values = _parsed(digits.cast(pl.String), "%Y%m%d%H%M%S%3f")
    return values if 2 * values.count() > numbers.count() else None


def _parsed(text: pl.Series, time_format: str) -> pl.Series:
    values = _epoch(text.str.to_datetime(time_format, time_unit="us", strict=False))
    return values.set(values < _YEAR_1900, None)  # %Y would take "26" for the year 26


def _filled(values: pl.Series, text: pl.Series, dates: Sequence[str]) -> pl.Series:
    """Fill the gaps in `values`, trying each format on a few cells before it gets them all."""
    examples = None
    for time_format in (date + clock for date in dates for clock in _CLOCKS):
        if examples is None:
            rest = text.filter(values.is_null()).drop_nulls()
            examples = rest.gather_every(max(1, len(rest) // 500))
        if examples.is_empty():
            break
        if _parsed(examples, time_format).is_not_null().any():
            values, examples = values.fill_null(_parsed(text, time_format)), None
    return values
