"""A log's features as typed columns: Float64 numbers, lists of Float32, or String categories.

A JSON feature whose values differ in type or length keeps them all, in a `MIXED` column.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import polars as pl

from slatewise.logs import cells
from slatewise.logs.feature_budget import select_columns

PREFIX = "feature:"
FEATURES = pl.selectors.starts_with(PREFIX)
VECTORS = pl.List(pl.Float32)
MIXED_PARTS: dict[str, pl.DataType] = {
    "number": pl.Float64(),
    "text": pl.String(),
    "vector": VECTORS,
}
MIXED = pl.Struct(MIXED_PARTS)
"""Each row has at most one of the parts."""
OMITTED = PREFIX + "\0omitted"
"""The count of a row's JSON values that no column holds, or null.

In a batch, the presence of this column also says that the types come from JSON.
"""


def list_features(table: pl.DataFrame) -> list[pl.Series]:
    return [column for column in table.select(FEATURES) if column.name != OMITTED]


def split_by_type(column: pl.Series) -> dict[str, pl.Series]:
    """Return the column's non-empty parts, by their names in `MIXED_PARTS`."""
    if column.dtype == MIXED:
        parts = column.struct.unnest().to_dict()
    else:
        parts = {name: column for name, dtype in MIXED_PARTS.items() if dtype == column.dtype}
    return {name: part.alias(column.name) for name, part in parts.items() if part.count()}


def combine_types(name: str, parts: dict[str, pl.Series]) -> pl.Series:
    """Return a `MIXED` column from one or more parts."""
    absent = {key: pl.lit(None, dtype) for key, dtype in MIXED_PARTS.items() if key not in parts}
    has_value = pl.any_horizontal(pl.all().is_not_null())
    table = pl.DataFrame(parts).with_columns(**absent)
    return table.select(pl.when(has_value).then(pl.struct(*MIXED_PARTS))).to_series().alias(name)


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate batches, with one type for each feature."""
    if any(OMITTED in frame.columns for frame in frames):
        frames = _drop_rare_json_columns(frames)
    columns: defaultdict[str, list[pl.Series]] = defaultdict(list)
    json_names = set()
    for frame in frames:
        for column in list_features(frame):
            columns[column.name].append(column)
            if OMITTED in frame.columns or column.dtype == MIXED:
                json_names.add(column.name)
    dtypes = {
        name: _choose_json_type(batches) if name in json_names else _choose_inferred_type(batches)
        for name, batches in columns.items()
    }
    converted = [
        frame.with_columns(_convert(column, dtypes[column.name]) for column in list_features(frame))
        for frame in frames
    ]
    table = pl.concat(converted, how="diagonal", rechunk=False)
    return table.drop(OMITTED) if OMITTED in table.columns and not table[OMITTED].count() else table


def _drop_rare_json_columns(frames: Sequence[pl.DataFrame]) -> Sequence[pl.DataFrame]:
    """Each batch chose its own columns. Their union must fit the budget too."""
    counts: Counter[str] = Counter()
    row_count = 0
    for frame in frames:
        row_count += frame.height
        if OMITTED in frame.columns:
            counts.update({column.name: column.count() for column in list_features(frame)})
    dropped = counts.keys() - select_columns(counts, row_count, row_count)

    def drop_columns(frame: pl.DataFrame) -> pl.DataFrame:
        names = [name for name in frame.columns if name in dropped]
        if not names or OMITTED not in frame.columns:
            return frame
        omitted = pl.sum_horizontal(OMITTED, pl.col(names).is_not_null()).cast(pl.UInt32)
        return frame.with_columns(pl.when(omitted > 0).then(omitted).alias(OMITTED)).drop(names)

    return list(map(drop_columns, frames))


def _choose_json_type(batches: list[pl.Series]) -> pl.DataType:
    filled = [batch for batch in batches if batch.count()]
    dtypes = {batch.dtype for batch in filled}
    if dtypes == {VECTORS}:
        lengths = pl.concat(batch.list.len().drop_nulls().unique() for batch in filled)
        return VECTORS if lengths.n_unique() == 1 else MIXED
    return MIXED if len(dtypes) > 1 else next(iter(dtypes), pl.Float64())


def _choose_inferred_type(batches: list[pl.Series]) -> pl.DataType:
    """A column of a table is a category if any batch found it to be one."""
    counts: Counter[pl.DataType] = Counter()
    for batch in batches:
        counts[batch.dtype] += batch.count()
    if 2 * counts[VECTORS] > counts.total():
        return VECTORS
    return pl.String() if counts[pl.String()] else pl.Float64()


def _convert(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.dtype == dtype:
        return column
    if dtype == MIXED and column.count():
        return combine_types(column.name, split_by_type(column))
    if VECTORS in (dtype, column.dtype) or not column.count():
        return pl.Series(column.name, [], dtype).clear(len(column))
    return cells.text(column)


def name_of(column: pl.Series) -> str:
    return column.name.removeprefix(PREFIX)


def is_unnamed(name: str) -> bool:
    """True for the index column that pandas writes."""
    return re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name) is not None
