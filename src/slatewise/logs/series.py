"""Operations on Polars Series that the log reader shares."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl


def apply_expression(column: pl.Series, expression: pl.Expr) -> pl.Series:
    """Evaluate `expression`, in which `pl.first()` is `column`."""
    return column.to_frame().select(expression).to_series().alias(column.name)


def factorize_strings(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct strings, in any order, and each value's index among them or null."""
    # A cast to a new Categorical hashes each string once, in a third of the time of `unique`
    # and a cast to an Enum.
    categories = values.cast(pl.Categorical(pl.Categories.random()))
    distinct = categories.unique().drop_nulls()
    codes = distinct.to_physical().to_numpy()
    indices = np.zeros(int(codes.max(initial=0)) + 1, np.int32)
    indices[codes] = np.arange(len(codes))
    return distinct.cast(pl.String), pl.Series(indices).gather(categories.to_physical())


def map_distinct(column: pl.Series, convert: Callable[[Any], Any], dtype: pl.DataType) -> pl.Series:
    distinct = column.drop_nulls().unique()
    if distinct.is_empty():
        return pl.Series(column.name, [], dtype).clear(len(column))
    converted = pl.Series(list(map(convert, distinct.to_list())), dtype=dtype)
    return column.replace_strict(distinct, converted, default=None, return_dtype=dtype)


def get_lengths(lists: pl.Series) -> np.ndarray:
    return lists.list.len().fill_null(0).to_numpy()


def flatten_lists(lists: pl.Series) -> pl.Series:
    return lists.explode(keep_nulls=False, empty_as_null=False)


def build_list_column(values: pl.Series, lengths: np.ndarray) -> pl.Series:
    """The inverse of `flatten_lists`."""
    if len(lengths) and lengths.min() == lengths.max() > 0:
        return values.reshape((len(lengths), int(lengths[0]))).arr.to_list()
    rows = pl.Series("row", np.repeat(np.arange(len(lengths)), lengths)).set_sorted()
    groups = (
        pl.DataFrame([rows, values.alias("value")])
        .group_by("row", maintain_order=True)
        .agg("value")
    )
    filled = pl.concat([groups["value"], pl.Series([[]], dtype=pl.List(values.dtype))])
    indices = np.where(lengths > 0, np.cumsum(lengths > 0) - 1, groups.height)
    return filled.gather(indices).alias(values.name)


def explode_ids(lists: pl.Series) -> pl.DataFrame:
    """The `row` and `id` of each element."""
    return lists.alias("id").to_frame().with_row_index("row").explode("id", keep_nulls=False)
