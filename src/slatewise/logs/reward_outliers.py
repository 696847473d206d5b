"""Rewards that are recording errors, such as a timestamp, and not the tail of a distribution.

A heavy tail has values at every scale. Errors lie beyond an empty range, so only the rewards above
a wide gap are candidates.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from slatewise.logs.reading import Log


@dataclass(frozen=True)
class OutlierConfig:
    min_gap: float = 100.0
    """The least ratio of an outlier to the largest ordinary reward."""
    max_fraction: float = 0.1
    """Of all slates. Outliers must also be fewer than the ordinary rewards that are not 0."""
    min_reference_count: int = 5
    max_isolated_users: int = 5
    """Rewards beyond the gap that come from so few users are outliers at any size."""
    constant_ratio: float = 5e3
    """From this ratio to the median, nearly equal rewards are outliers: a sentinel or a clock."""
    max_constant_spread: float = 1.1
    implausible_ratio: float = 1e7
    """From this ratio to the median, any rewards beyond the gap are outliers."""


CONFIG = OutlierConfig()


def mask_reward_outliers(log: Log) -> tuple[Log, int]:
    """The log with each outlier as an unknown reward, and their count. The clicks are kept."""
    frame = log.frame
    is_clicked = log.may_have_click.to_numpy()
    rewards = frame["reward"].fill_null(0).to_numpy()
    is_outlier = find_reward_outliers(rewards, is_clicked, frame["person"].to_numpy())
    if not (count := int(is_outlier.sum())):
        return log, 0
    example = rewards[is_outlier][0]
    note = f"rewards that are outliers, such as {example:g}, and count as unknown: {count:,}"
    frame = frame.with_columns(pl.when(pl.Series(~is_outlier)).then("reward"))
    return replace(log, frame=frame, notes=[*log.notes, note]), count


def find_reward_outliers(
    rewards: Float[np.ndarray, " slates"],
    is_clicked: Bool[np.ndarray, " slates"],
    user_keys: Int[np.ndarray, " slates"],
) -> Bool[np.ndarray, " slates"]:
    sizes = np.abs(rewards)
    distinct = np.unique(sizes[sizes > 0])
    is_outlier = np.zeros(len(sizes), bool)
    # From the top down, so that each kind of error is compared with the rest separately.
    for threshold in distinct[1:][distinct[1:] >= CONFIG.min_gap * distinct[:-1]][::-1]:
        is_above = sizes >= threshold
        is_reference = (sizes > 0) & ~is_above
        # A small reward for showing a slate must not make the rewards of clicks look like errors.
        if (is_clicked & (sizes > 0)).sum() >= CONFIG.min_reference_count:
            is_reference &= is_clicked
        if is_above.mean() > CONFIG.max_fraction or is_reference.sum() < max(
            is_above.sum(), CONFIG.min_reference_count
        ):
            break
        group = is_above & ~is_outlier
        if _is_error(sizes[group], user_keys[group], float(np.median(sizes[is_reference]))):
            is_outlier = is_above
    return is_outlier


def _is_error(sizes: np.ndarray, user_keys: np.ndarray, median: float) -> bool:
    is_constant = sizes.max() <= CONFIG.max_constant_spread * sizes.min()
    min_ratio = CONFIG.constant_ratio if is_constant else CONFIG.implausible_ratio
    is_isolated = len(np.unique(user_keys)) <= CONFIG.max_isolated_users
    return is_isolated or sizes.min() >= min_ratio * median
