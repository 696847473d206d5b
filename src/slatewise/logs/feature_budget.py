"""Choose features by how many events have them, so that memory follows what most events hold."""

from collections.abc import Mapping
from typing import NamedTuple

from slatewise.logs.limits import MAX_FEATURES, MAX_WIDTH

_COMMON_SHARE = 0.1
"""A feature that this share of the events have is bounded only by the limits."""
_SUPPORTED_SHARE, _EVENTS_PER_NUMBER = 0.01, 10
"""So is a less common one, down to this share, given this many events for each of its numbers."""
_RARE_CELLS, _MIN_RARE_COLUMNS = 2**23, 16


class FeatureUsage(NamedTuple):
    event_count: float
    width: int = 1


def select_features(
    usages: Mapping[str, FeatureUsage], event_count: float, rare_width: int
) -> list[str]:
    """Return the names to keep, in their order. Rare features share `rare_width` numbers."""
    selected, free_width = set(), MAX_WIDTH
    for name in sorted(usages, key=lambda name: (-usages[name].event_count, usages[name].width)):
        count, width = usages[name]
        is_rare = count < _COMMON_SHARE * event_count and count < max(
            _SUPPORTED_SHARE * event_count, _EVENTS_PER_NUMBER * width
        )
        if width > free_width or (is_rare and width > rare_width):
            continue
        selected.add(name)
        free_width -= width
        rare_width -= width * is_rare
        if len(selected) == MAX_FEATURES:
            break
    return [name for name in usages if name in selected]


def select_columns(counts: Mapping[str, float], event_count: float, row_count: int) -> list[str]:
    """Return the names that get a column in a table of `row_count` rows."""
    usages = {name: FeatureUsage(count) for name, count in counts.items()}
    rare_columns = max(_MIN_RARE_COLUMNS, _RARE_CELLS // max(row_count, 1))
    return select_features(usages, event_count, rare_columns)
