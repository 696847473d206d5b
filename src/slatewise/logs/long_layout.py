"""Logs with one row per shown item, gathered into one row per slate."""

from collections import Counter

import polars as pl

from slatewise.logs.cleaning import CAUSES

_PER_ITEM = "shown", "clicks", "position"
_OWN_FAULTS = "nothing shown", "no slate key", "totals row"
"""These cost only their row. Any other fault costs the slate, which would be misread without it."""


def gather_batch(frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    """Slates from one batch's rows, and the rows dropped on the way."""
    own = pl.col("cause").is_in(_OWN_FAULTS).fill_null(False)
    dropped = Counter(frame.filter(own)["cause"].to_list())
    log_probability = pl.col("log_probability").fill_null(pl.col("probability").log())
    # NaN propagates through sums, so a clicked row with no reward makes its slate's unknown.
    unknown_reward = pl.when(pl.col("clicks").list.first()).then(float("nan"))
    frame = frame.filter(~own).with_columns(
        pl.col("shown", "clicks").list.first(),
        pl.col("reward").fill_null(unknown_reward),
        log_probability,
        highest=log_probability,
    )
    slates, repeats = _grouped(frame)
    return slates, dropped + repeats


def gather_across(frame: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    """Join the pieces of slates whose rows lay in several batches."""
    split = frame["slate"].is_duplicated()
    if not split.any():
        return frame, Counter()
    pieces = frame.filter(split).explode(_PER_ITEM)
    once = pl.when(pl.col("row").is_first_distinct()).then("reward")
    slates, repeats = _grouped(pieces.with_columns(once))
    return pl.concat([frame.filter(~split), slates.select(frame.columns)]), repeats


def mark_unmatched_clicks(slates: pl.DataFrame) -> pl.DataFrame:
    """Give a cause to each slate whose rows name a clicked id but have no click."""
    is_unmatched = pl.col("has_other_click") & ~pl.col("clicks").list.any()
    cause = pl.when(is_unmatched).then(pl.lit("click outside the slate", CAUSES))
    return slates.with_columns(pl.col("cause").fill_null(cause)).drop("has_other_click")


def _grouped(rows: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    # Of an impression row and a click row for the same item, the click row is kept.
    clicks_first = rows.sort("clicks", descending=True, maintain_order=True)
    distinct = clicks_first.unique(["slate", "position", "shown"], keep="first")
    reward = pl.col("reward")
    combined = [
        pl.col(_PER_ITEM),
        pl.when(reward.count() > 0).then(reward.sum()),
        pl.col("row", "cause", "time", "probability", "log_probability").min(),
        pl.col("highest", "left", "has_other_click").max(),
    ]
    named = [
        *_PER_ITEM,
        "slate",
        "reward",
        "row",
        "cause",
        "time",
        "probability",
        "log_probability",
        "highest",
        "left",
        "has_other_click",
    ]
    slates = (
        distinct.sort("position", "row")
        .group_by("slate", maintain_order=True)
        .agg(*combined, pl.exclude(named).drop_nulls().first())
    )
    return slates, +Counter({"repeated row": rows.height - distinct.height})
