"""Convert the features that a table wrote as dates to epoch seconds, like typed dates.

It takes the whole log, because one batch may not show the order of day and month.
"""

from functools import partial

import polars as pl

from slatewise.logs.feature_columns import PREFIX
from slatewise.logs.feature_inference import STRAY_SHARE, TextFormats
from slatewise.logs.series import map_distinct
from slatewise.logs.text_formats import ANY_ORDER, DATES_BY_ORDER, TextFormat, parse_date

_DATE_PREFIX = (
    r"^(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d\d?,? \d{4})"
    r"(?:$|[T, ]+\d\d?:)"
)
_MYSQL_NULL_DATE = "0000-00-00"


def convert_date_features(
    table: pl.DataFrame, formats: TextFormats, time_format: str | None, notes: list[str]
) -> pl.DataFrame:
    """The format of each converted feature is written to `formats`."""
    for name in formats:
        column = table.get_column(PREFIX + name, default=None)
        if column is None or column.dtype != pl.String or not column.count():
            continue
        min_count = (1 - STRAY_SHARE) * int((~column.str.starts_with(_MYSQL_NULL_DATE)).sum())
        if column.str.contains(_DATE_PREFIX).sum() < min_count:
            continue
        readings = _parse_in_best_orders(column, time_format)
        order, seconds = next(iter(readings.items()))
        if seconds.count() < min_count:
            continue
        if len(readings) > 1:
            notes.append(
                f"feature {name!r} is a category, because its dates may be day/month or month/day; "
                "write them as YYYY-MM-DD, or say which with --time-format"
            )
            continue
        if count := column.count() - seconds.count():
            notes.append(
                f"values of feature {name!r} that are not dates and count as missing: {count:,}"
            )
        table, formats[name] = table.with_columns(seconds), TextFormat(date_order=order)
    return table


def _parse_in_best_orders(column: pl.Series, time_format: str | None) -> dict[str, pl.Series]:
    """Return the epoch seconds in each order of day and month that explains most values."""

    def parse(order: str) -> pl.Series:
        return map_distinct(column, partial(parse_date, date_order=order), pl.Float64())

    if not column.str.contains(r"^\d\d?[-/]\d").any():
        return {ANY_ORDER: parse(ANY_ORDER)}
    readings = {order: parse(order) for order in DATES_BY_ORDER}
    max_count = max(map(pl.Series.count, readings.values()))
    best = {order: seconds for order, seconds in readings.items() if seconds.count() == max_count}
    if len(best) > 1 and time_format and "%d" in time_format and "%m" in time_format:
        is_day_first = time_format.index("%d") < time_format.index("%m")
        del best["month_first" if is_day_first else "day_first"]
    return best
