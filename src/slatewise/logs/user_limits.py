"""The bound on one user's share of the data, so that a bot cannot decide what others are shown."""

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

MAX_USER_SHARE = 0.01
MAX_MEAN_MULTIPLE = 3
"""Where users are few, one may hold this many times the mean, if that is over `MAX_USER_SHARE`."""
MIN_SLATE_LIMIT, MIN_CLICK_LIMIT = 100, 20
MIN_REWARD_COUNT = 5
"""A user with fewer rewards is never scaled, so that one large purchase keeps its effect."""
MIN_REWARD_MULTIPLE = 3
"""A user's median reward is never scaled to less than this multiple of the median user's."""


def compute_user_limit(totals: Float[np.ndarray, " users"], minimum: float) -> float:
    """The largest limit at which no user exceeds their share of what the limit keeps."""
    totals = np.sort(totals[totals > 0])
    share = max(MAX_USER_SHARE, MAX_MEAN_MULTIPLE / max(len(totals), 1))
    smaller_sums, remaining_counts = totals.cumsum() - totals, np.arange(len(totals), 0, -1)
    is_over = totals > share * (smaller_sums + remaining_counts * totals)
    if not is_over.any():
        return max(totals.max(initial=0), minimum)
    first = is_over.argmax()
    return max(share * smaller_sums[first] / (1 - share * remaining_counts[first]), minimum)


def select_within_limits(
    user_keys: Int[np.ndarray, " slates"], is_clicked: Bool[np.ndarray, " slates"]
) -> Bool[np.ndarray, " slates"]:
    """Each user's latest slates, up to both limits. Slates are sorted by user, then by time."""
    is_kept = np.ones(len(user_keys), bool)
    ends = np.append(np.flatnonzero(np.diff(user_keys)) + 1, len(user_keys))
    starts = np.append(0, ends[:-1])
    for weights, minimum in (is_kept, MIN_SLATE_LIMIT), (is_clicked, MIN_CLICK_LIMIT):
        totals = np.append(0, np.cumsum(weights & is_kept))
        counts = totals[ends] - totals[starts]
        limit = int(compute_user_limit(counts, minimum))
        for start, end in zip(starts[counts > limit], ends[counts > limit], strict=True):
            is_kept[start : totals.searchsorted(totals[end] - limit)] = False
    return is_kept


def compute_reward_factors(frame: pl.DataFrame) -> pl.Series:
    """For each slate, the factor that bounds its user's share of the rewards.

    A user's total is taken as their count times their median, which rare large rewards do not move.
    """
    median, count = pl.col("median"), pl.col("count")
    users = frame.select("person", "reward").filter(pl.col("reward") != 0).group_by("person")
    users = users.agg(median=pl.col("reward").abs().median(), count=pl.len())
    limit = compute_user_limit((users["median"] * users["count"]).to_numpy(), 0)
    max_median = pl.max_horizontal(limit / count, MIN_REWARD_MULTIPLE * median.median())
    users = users.with_columns(factor=max_median / median)
    users = users.filter(count >= MIN_REWARD_COUNT, pl.col("factor") < 1)
    return frame["person"].replace_strict(
        users["person"], users["factor"], default=1.0, return_dtype=pl.Float64
    )
