"""A log's Polars columns as the arrays that the encoder and the learner take."""

from functools import partial

import numpy as np
import polars as pl

from slatewise.logs.feature_columns import PREFIX, VECTORS, list_features, split_by_type
from slatewise.logs.feature_values import format_category, parse_number
from slatewise.logs.field_writing import ALL, FieldReader, Given
from slatewise.logs.fields import Category, Field, Numbers
from slatewise.logs.series import map_distinct
from slatewise.logs.text_formats import TextFormat


def flat(lists: pl.Series) -> np.ndarray:
    return lists.explode(keep_nulls=False).to_numpy()


def padded(lists: pl.Series, padding: int, dtype: type, widest: int = 2**31) -> np.ndarray:
    width = min(int(lists.list.len().to_numpy().max(initial=1)), max(widest, 1))
    table = np.full((len(lists), width), padding, dtype)
    for start in range(0, len(lists), step := 100_000):
        piece = lists.slice(start, step).list.head(width)
        filled = np.arange(table.shape[1]) < piece.list.len().fill_null(0).to_numpy()[:, None]
        table[start : start + step][filled] = flat(piece)
    return table


def is_overlong(lists: pl.Series) -> np.ndarray:
    """True for the few lists that would make a padded table many times its content."""
    return lists.list.len().fill_null(0).to_numpy() > usual_length(lists)


def usual_length(lists: pl.Series) -> int:
    lengths = lists.list.len().drop_nulls().to_numpy()
    return int(max(20, 4 * lengths.mean(), np.quantile(lengths, 0.99))) if len(lengths) else 0


def column_reader(table: pl.DataFrame) -> FieldReader:
    """Reads a field from a table's feature columns. A value that does not fit is missing."""

    def read(field: Field) -> Given | None:
        column = _read_field(field, table)
        if column is None:
            return None
        rows, given = column.is_not_null().arg_true().to_numpy(), column.drop_nulls()
        if given.is_empty():
            return None
        if isinstance(field, Numbers):
            numbers = flat(given) if given.dtype == VECTORS else given.to_numpy()
            return rows, numbers.reshape(len(given), -1), ALL
        distinct = given.unique()
        which = given.replace_strict(distinct, pl.int_range(len(distinct), eager=True))
        return rows, distinct.to_list(), which.to_numpy()

    return read


def column_for(field: Field, table: pl.DataFrame) -> pl.Series | None:
    """Return the values that fit `field`, or None if the table cannot supply the feature."""
    column = _read_field(field, table)
    is_required = isinstance(field, Numbers) and not field.centre
    return None if column is None or (is_required and column.has_nulls()) else column


def _read_field(field: Field, table: pl.DataFrame) -> pl.Series | None:
    column = table.get_column(PREFIX + field.name, default=None)
    if column is None and isinstance(field, Numbers) and not field.centre:
        column = _join_numeric_features(table)
    if column is None:
        return None
    if isinstance(field, Numbers):
        fitting = read_numbers(column, field.size, field.text_format)
    elif field.is_numeric:
        fitting = read_numbers(column, 1, field.text_format)
    else:
        fitting = read_categories(column)
    return fitting if fitting.count() or not column.count() else None


def _join_numeric_features(table: pl.DataFrame) -> pl.Series | None:
    """An environment's observation may be logged under any name, or as one column a number."""
    numeric = [column for column in list_features(table) if column.dtype in (pl.Float64, VECTORS)]
    if not numeric:
        return None
    is_complete = pl.all_horizontal(pl.all().is_not_null())
    joined = pl.when(is_complete).then(pl.concat_list(pl.all()).cast(VECTORS))
    return pl.DataFrame(numeric).select(joined).to_series()


def read_numbers(column: pl.Series, size: int, text_format: TextFormat | None = None) -> pl.Series:
    """`parse_vector` for a column: Float64 if `size` is 1, else vectors of that size."""
    parts, converted = split_by_type(column), []
    if (vectors := parts.get("vector")) is not None:
        if not (has_size := vectors.list.len() == size).all():
            vectors = pl.select(pl.when(has_size).then(vectors)).to_series()
        converted.append(vectors.list.first().cast(pl.Float64) if size == 1 else vectors)
    if size == 1 and "number" in parts:
        converted.append(parts["number"])
    if size == 1 and "text" in parts:
        parse = partial(parse_number, text_format=text_format)
        converted.append(map_distinct(parts["text"], parse, pl.Float64()))
    return _coalesce(column, converted)


def read_categories(column: pl.Series) -> pl.Series:
    """Return the scalars of a column: as text, unless they are all numbers."""
    parts = split_by_type(column)
    if "text" in parts and "number" in parts:
        parts["number"] = map_distinct(parts["number"], format_category, pl.String())
    return _coalesce(column, [part for name, part in parts.items() if name != "vector"])


def hash_categories(field: Category, column: pl.Series) -> pl.Series:
    """Return the hash under which a new entry for each value is stored. The values must fit."""
    return map_distinct(column, lambda value: field.hash_value(value)[-1], pl.Int64())


def _coalesce(column: pl.Series, parts: list[pl.Series]) -> pl.Series:
    if not parts:
        return pl.Series(column.name, [], pl.Float64).clear(len(column))
    merged = parts[0] if len(parts) == 1 else pl.select(pl.coalesce(parts)).to_series()
    return merged.alias(column.name)
