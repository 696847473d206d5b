"""Typed feature columns from JSON objects. Each value keeps the type that it was sent with."""

from collections import defaultdict
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import polars as pl

from slatewise.errors import InputError
from slatewise.logs import cells
from slatewise.logs.feature_budget import select_columns
from slatewise.logs.feature_columns import MIXED_PARTS, OMITTED, PREFIX, VECTORS, combine_types
from slatewise.logs.feature_inference import FeatureParser
from slatewise.logs.feature_values import format_category, is_vector, round_vectors
from slatewise.logs.limits import LARGEST

_MAX_EXACT_INTEGER = 2**53
"""A larger integer is kept as text, because a float would change it."""


class _Described(msgspec.Struct, frozen=True, gc=False):
    id: str | int
    features: msgspec.Raw = msgspec.Raw(b"null")


def from_objects(column: pl.Series) -> list[pl.Series]:
    """Typed columns from a column of feature objects, as structs or as JSON text."""
    return _build_columns(column, np.ones(len(column)))


def _build_columns(column: pl.Series, event_weights: np.ndarray) -> list[pl.Series]:
    """`event_weights` is the share of an event that each row stands for."""
    if isinstance(column.dtype, pl.Struct):
        return list(map(_convert_struct_field, column.struct.unnest()))
    text = cells.present(column).fill_null("null")
    distinct = text.unique(maintain_order=True)
    objects = [each or {} for each in _decoded(distinct, dict[str, Any] | None)]
    if not any(objects):
        return []
    rows = text.replace_strict(distinct, pl.int_range(len(distinct), eager=True))
    counts = _count_names(objects, np.bincount(rows.to_numpy(), event_weights))
    counts.pop(OMITTED.removeprefix(PREFIX), None)
    omitted_counts = np.fromiter(map(len, objects), np.int64, len(objects))
    columns = []
    for name in select_columns(counts, event_weights.sum(), len(column)):
        values = [each.get(name) for each in objects]
        columns.append(_build_column(PREFIX + name, values))
        omitted_counts -= columns[-1].is_not_null().to_numpy()
    for index in np.flatnonzero(omitted_counts).tolist():
        omitted_counts[index] -= sum(value in (None, "") for value in objects[index].values())
    columns.append(pl.Series(OMITTED, omitted_counts, pl.UInt32).replace(0, None))
    return [each.gather(rows) for each in columns]


def _convert_struct_field(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return column.cast(pl.String).replace("", None).alias(PREFIX + column.name)
    return FeatureParser().parse_columns([column], ".")[0]


def _count_names(objects: list[dict[str, Any]], weights: np.ndarray) -> dict[str, float]:
    by_names: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for names, weight in zip(map(tuple, objects), weights.tolist(), strict=True):
        by_names[names] += weight
    counts: defaultdict[str, float] = defaultdict(float)
    for names, weight in by_names.items():
        for name in names:
            counts[name] += weight
    return counts


def _build_column(name: str, values: list[Any]) -> pl.Series:
    """A value that a request cannot hold, such as an object, becomes null."""
    types, parts = set(map(type, values)), {}
    if types & {bool, int, float}:
        numbers = [float(value) if _is_exact_number(value) else None for value in values]
        parts["number"] = pl.Series(name, numbers, pl.Float64)
    if str in types or ("number" in parts and parts["number"].null_count() > values.count(None)):
        texts = [
            format_category(value) or None
            if type(value) in (str, int, float) and not _is_exact_number(value)
            else None
            for value in values
        ]
        parts["text"] = pl.Series(name, texts, pl.String)
    lengths = []
    if list in types:
        lengths = [len(value) if is_vector(value) else 0 for value in values]
        parts["vector"] = _build_vectors(name, values, np.array(lengths))
    parts = {key: part for key, part in parts.items() if part.count()}
    if len(parts) > 1 or len(set(lengths) - {0}) > 1:
        return combine_types(name, parts)
    return next(iter(parts.values()), pl.Series(name, [], MIXED_PARTS["number"]).clear(len(values)))


def _is_exact_number(value: Any) -> bool:
    if type(value) is float:
        return abs(value) < LARGEST
    return isinstance(value, int) and abs(value) <= _MAX_EXACT_INTEGER


def _build_vectors(name: str, values: list[Any], lengths: np.ndarray) -> pl.Series:
    """Values of length 0 become null. The others are converted together for each length."""
    groups, indices = [pl.Series(name, [None], VECTORS)], np.zeros(len(values), np.int64)
    start = 1
    for length in np.unique(lengths[lengths > 0]).tolist():
        rows = np.flatnonzero(lengths == length)
        numbers = chain.from_iterable(values[row] for row in rows.tolist())
        flat = round_vectors(np.fromiter(numbers, np.float64, len(rows) * length))
        groups.append(pl.Series(name, flat).reshape((len(rows), length)).arr.to_list())
        indices[rows] = np.arange(start, start + len(rows))
        start += len(rows)
    return pl.concat(groups, rechunk=True).gather(indices)


def _decoded(text: pl.Series, kind: Any) -> list[Any]:
    try:
        return list(map(msgspec.json.Decoder(kind).decode, text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"column {text.name!r} must hold features as JSON: {error}") from None


def described_items(column: pl.Series) -> pl.DataFrame:
    """`row`, `id` and features, from a column that holds the `items` of each row's request."""
    if isinstance(column.dtype, pl.List):
        items = column.alias("item").to_frame().with_row_index("row").explode("item").drop_nulls()
        if items.is_empty():
            return pl.DataFrame(schema={"row": pl.UInt32, "id": pl.String})
        rows, parts = items["row"], items["item"]
        if not isinstance(parts.dtype, pl.Struct) or "id" not in parts.struct.fields:
            raise InputError(f"column {column.name!r} must hold lists of {{id, features}} objects")
        ids = cells.text(parts.struct["id"])
        features = (
            parts.struct["features"] if "features" in parts.struct.fields else ids.clear(len(ids))
        )
    else:
        lists = _decoded(cells.present(column).fill_null("[]"), list[_Described])
        rows = pl.Series([row for row, items in enumerate(lists) for _ in items], dtype=pl.UInt32)
        ids = pl.Series([str(item.id) for items in lists for item in items], dtype=pl.String)
        raw = [bytes(item.features) for items in lists for item in items]
        features = pl.Series(column.name, raw, pl.Binary).cast(pl.String)
    event_weights = 1 / np.bincount(rows.to_numpy())[rows.to_numpy()]
    columns = _build_columns(features, event_weights)
    return pl.DataFrame([rows.alias("row"), ids.alias("id"), *columns])
