"""Choose an encoder's fields from the feature columns of a log."""

from typing import NamedTuple

import numpy as np
import polars as pl

from slatewise.logs.columns import flat, read_categories, read_numbers
from slatewise.logs.feature_budget import FeatureUsage, select_features
from slatewise.logs.feature_columns import (
    MIXED,
    OMITTED,
    VECTORS,
    list_features,
    name_of,
    split_by_type,
)
from slatewise.logs.feature_values import normalize_category
from slatewise.logs.fields import Category, Field, Numbers
from slatewise.logs.labels import labels
from slatewise.logs.limits import MAX_FEATURES, MAX_WIDTH
from slatewise.logs.reading import Log

MAX_LEVELS = 32
"""A category with at most this many values also gets a 0/1 column for each."""
RARE_WIDTH = 256
"""The numbers that the rare features of a user, or of an item, may make together."""
_MAX_WORD_SHARE = 0.1
"""A few distinct numbers with more than this share of words among them are a category."""
_MIN_SLATES_TO_DROP = 10
_SAMPLE_SIZE = 100_000
_SCALING_DECIMALS = 3
_MAX_NOTED_NAMES = 10


class SelectedFeature(NamedTuple):
    column: pl.Series
    """The values of its main type."""
    levels: list[str]


def get_table(log: Log, side: str) -> pl.DataFrame:
    return log.frame if side == "user" else log.items


def select_log_features(log: Log, side: str) -> list[SelectedFeature]:
    """Return the features of the "user" or "item" side that a new encoder would use."""
    columns = [column for column in list_features(get_table(log, side)) if column.count()]
    if not columns or not log.slates:
        return []
    weights = np.ones(log.slates) if side == "user" else _compute_item_weights(log)
    features, usages = {}, {}
    for column in columns:
        column = _extract_main_type(column, weights)
        event_count = float(weights[column.is_not_null().to_numpy()].sum())
        # Nothing can be learned from one value in one event.
        if column.count() == 1 and event_count <= 1 and log.slates >= _MIN_SLATES_TO_DROP:
            continue
        levels = _list_levels(column) if column.dtype == pl.String else []
        size = len(column.drop_nulls()[0]) if column.dtype == VECTORS else 1
        # The flag of a vector of the greatest size may exceed the limit.
        width = min(size + column.has_nulls(), max(size, MAX_WIDTH))
        features[column.name] = SelectedFeature(column, levels)
        usages[column.name] = FeatureUsage(event_count, len(levels) or width)
    return [features[name] for name in select_features(usages, log.slates, RARE_WIDTH)]


def infer_fields(log: Log, side: str) -> list[Field]:
    fields: list[Field] = []
    for column, levels in select_log_features(log, side):
        name, given = name_of(column), column.drop_nulls()
        if column.dtype == pl.String:
            fields.append(Category(name, labels(levels).tolist()))
            continue
        sample = given.gather_every(len(given) // _SAMPLE_SIZE + 1)
        numbers = flat(sample) if column.dtype == VECTORS else sample.to_numpy()
        numbers = numbers.reshape(len(sample), -1).astype(float)
        centre, spread = _estimate_scaling(numbers)
        has_gaps = column.has_nulls()
        if side == "item":
            # The rows of `items` that only name an id take their features from the catalogue.
            ids = log.items["id"]
            has_gaps = ids.filter(column.is_not_null()).n_unique() < ids.n_unique()
        text_format = log.text_formats.get(side, {}).get(name)
        scaling = centre.tolist(), spread.tolist()
        fields.append(Numbers(name, len(centre), *scaling, has_gaps, text_format))
        # Nothing tells a count from a code such as a query id, so whole numbers are both.
        if column.dtype != VECTORS and (numbers % 1 == 0).all() and sample.n_unique() > 2:
            fields.append(Category(name, is_numeric=True, text_format=text_format))
    return fields


def _estimate_scaling(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a robust centre and spread for each column.

    Both are rounded, because a median is one user's exact value, such as a phone number.
    """
    low, centre, high = np.quantile(numbers, [0.05, 0.5, 0.95], axis=0)
    spread = np.where(high > low, (high - low) / 3.3, numbers.std(0))
    is_constant = (spread <= 1e-30) | (numbers.min(0) == numbers.max(0))
    spread = np.where(is_constant, np.maximum(abs(centre), 1), spread)
    step = 10 ** (np.floor(np.log10(spread)) - _SCALING_DECIMALS)
    return np.round(centre / step) * step, np.round(spread / step) * step


def _list_levels(column: pl.Series) -> list[str]:
    distinct = column.drop_nulls().unique()
    if len(distinct) > min(MAX_LEVELS, column.count() / 2 + 1):
        return []
    return sorted(set(map(normalize_category, distinct)))


def _compute_item_weights(log: Log) -> np.ndarray:
    """Return the number of events that each row of `log.items` stands for.

    An event's weight of 1 is divided among its slate, so one large request counts only once.
    """
    items = log.items
    shown = log.frame["shown"].gather_every(log.slates // _SAMPLE_SIZE + 1)
    lengths = shown.list.len().to_numpy()
    slot_weights = np.repeat(log.slates / len(shown) / lengths, lengths)
    weights = np.bincount(flat(shown), slot_weights, items.height)

    # An item may be described once and only named from then on. If most traffic is of that kind,
    # the descriptions stand for those events too.
    has_value = pl.any_horizontal(column.is_not_null() for column in list_features(items))
    is_described = pl.select(has_value).to_series()
    table = pl.DataFrame({"id": items["id"], "weight": weights, "described": is_described})
    described = pl.col("described")
    named_weight = (pl.col("weight") * ~described).sum() / described.sum()
    inherited = table.select(pl.when(described).then(named_weight.over("id")).otherwise(0))
    if (inherited_weights := inherited.to_series().to_numpy()).sum() > log.slates / 2:
        weights = weights + inherited_weights

    is_listed = items["listed"].to_numpy()
    return np.maximum(weights, is_listed * log.slates / max(is_listed.sum(), 1))


def _extract_main_type(column: pl.Series, weights: np.ndarray) -> pl.Series:
    """Return the values that fit the type, and for a vector the length, of most events."""
    if column.dtype != MIXED:
        return column
    parts = split_by_type(column)
    weights = weights + 1e-9  # rows that were never shown decide where no other does
    totals = dict.fromkeys(["number", "text"], 0.0) | {
        name: weights[part.is_not_null().to_numpy()].sum() for name, part in parts.items()
    }
    if "vector" in parts:
        by_length = np.bincount(parts["vector"].list.len().fill_null(0).to_numpy(), weights)[1:]
        if by_length.max() > totals["number"] + totals["text"]:
            return read_numbers(column, int(by_length.argmax()) + 1)
    if totals["number"] <= totals["text"]:
        return read_categories(column)
    numbers = read_numbers(column, 1)
    word_weight = 0.0
    if "text" in parts:
        word_weight = weights[(parts["text"].is_not_null() & numbers.is_null()).to_numpy()].sum()
    has_many_words = word_weight > _MAX_WORD_SHARE * (totals["number"] + totals["text"])
    is_category = has_many_words and numbers.n_unique() <= MAX_LEVELS
    return read_categories(column) if is_category else numbers


def describe_unused_values(log: Log, side: str, fields: list[Field]) -> list[str]:
    """Return notes on the log's feature values that `fields` do not encode."""
    table, notes, unused_names = get_table(log, side), [], []
    first_fields = {field.name: field for field in reversed(fields)}
    for column in list_features(table):
        if (field := first_fields.get(name_of(column))) is None:
            unused_names += [name_of(column)] * (column.count() > 0)
        elif mismatch_count := column.count() - count_fitting_values(field, column):
            notes.append(
                f"{mismatch_count:,} values of the {side} feature {field.name!r} do not fit its "
                "type or length, and count as missing"
            )
    if unused_names:
        notes.append(
            f"{len(unused_names):,} {side} features are not used, because too few slates have "
            f"them or they exceed the limit of {MAX_WIDTH:,} numbers: "
            + ", ".join(map(repr, unused_names[:_MAX_NOTED_NAMES]))
        )
    if OMITTED in table.columns and (omitted_count := table[OMITTED].sum()):
        notes.append(
            f"{omitted_count:,} values of {side} features are not used, because they are not a "
            "number, a string or a list of numbers, too few slates have their feature, or it "
            f"exceeds the limit of {MAX_FEATURES:,} features"
        )
    return notes


def count_fitting_values(field: Field, column: pl.Series) -> int:
    if isinstance(field, Numbers):
        return read_numbers(column, field.size, field.text_format).count()
    parts = split_by_type(column)
    return sum(part.count() for name, part in parts.items() if name != "vector")
