"""Parse a slate's probability, including one that is too small for a 64-bit float."""

from decimal import Decimal, DecimalException
from typing import NamedTuple

import polars as pl

from slatewise.logs import cells
from slatewise.logs.number_formats import normalize_numbers
from slatewise.probabilities import MIN_PROBABILITY

ROUNDING_TOLERANCE = 1e-6


class Probabilities(NamedTuple):
    probability: pl.Series
    """At least `MIN_PROBABILITY`."""
    log_probability: pl.Series
    """Null wherever it is the logarithm of `probability`."""
    is_invalid: pl.Series


def parse_probabilities(
    column: pl.Series, log_column: pl.Series | None, decimal: str | None
) -> Probabilities:
    """`log_column` is used only in rows where `column` is empty or at most `MIN_PROBABILITY`."""
    probability, is_invalid = cells.numbers(column, decimal)
    is_tiny = probability.is_between(0, MIN_PROBABILITY).fill_null(False)
    logarithm = probability.log().set(~is_tiny, None)
    if column.dtype == pl.String and is_tiny.any():
        texts = normalize_numbers(cells.present(column), decimal)[0].filter(is_tiny)
        logarithm.scatter(is_tiny.arg_true(), [_parse_logarithm(text) for text in texts])
    if log_column is not None:
        declared, is_unreadable = cells.numbers(log_column, decimal)
        is_needed = is_tiny | probability.is_null()
        logarithm = declared.set(~is_needed, None).fill_null(logarithm)
        is_invalid |= is_unreadable & is_needed
    probability = logarithm.exp().clip(MIN_PROBABILITY).fill_null(probability)
    is_invalid |= ~probability.is_between(0, 1 + ROUNDING_TOLERANCE, "right").fill_null(True)
    is_invalid |= ~logarithm.is_finite().fill_null(True)
    return Probabilities(probability.clip(upper_bound=1), logarithm.clip(upper_bound=0), is_invalid)


def _parse_logarithm(text: str) -> float:
    try:
        return float(Decimal(text).ln())
    except DecimalException:
        return float("nan")
