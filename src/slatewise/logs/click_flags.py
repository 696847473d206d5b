"""One click flag for each shown item, from clicked ids or from a column of flags."""

from typing import NamedTuple

import numpy as np
import polars as pl

from slatewise.logs import id_rules
from slatewise.logs.series import build_list_column, explode_ids, get_lengths


class ClickFlags(NamedTuple):
    flags: pl.Series
    is_outside_slate: pl.Series
    """True for each row that has a click on no shown item."""


def match_clicked_ids(
    shown: pl.Series, clicked: pl.Series, whole_cells: pl.Series | None
) -> ClickFlags:
    """Match exactly first. `whole_cells` is the text that `clicked` was split from, if any."""
    frame = pl.DataFrame({"shown": shown, "clicked": clicked})
    slate, ids, element = pl.col("shown"), pl.col("clicked"), pl.element()
    is_unmatched = ids.list.set_difference(slate).list.len().fill_null(0) > 0
    if frame.select(is_unmatched.any()).item():
        # The cell may be a null marker, or one id that contains a separator.
        repaired = ids.list.filter(~element.str.to_lowercase().is_in(id_rules.LOWERCASE_MARKERS))
        if whole_cells is not None:
            cell = pl.lit(whole_cells)
            is_marker = cell.str.to_lowercase().is_in(id_rules.LOWERCASE_MARKERS)
            repaired = pl.when(~is_marker).then(repaired)
            repaired = pl.when(slate.list.contains(cell)).then(pl.list(cell)).otherwise(repaired)
        frame = frame.with_columns(clicked=pl.when(is_unmatched).then(repaired).otherwise(ids))
    is_outside_slate = frame.select(is_unmatched).to_series()
    if is_outside_slate.any():
        keys = frame.filter(is_outside_slate).select(
            pl.all().list.eval(id_rules.build_match_key(element))
        )
        indices = np.arange(frame.height)
        indices[is_outside_slate.to_numpy()] = frame.height + np.arange(keys.height)
        frame = pl.concat([frame, keys])[indices]
        is_outside_slate = frame.select(is_unmatched).to_series()
    # If a slate shows an id twice, the click goes to its first position.
    slots = explode_ids(frame["shown"]).with_row_index("slot")
    hits = slots.join(explode_ids(frame["clicked"]), on=["row", "id"], how="semi")
    flags = np.zeros(slots.height, bool)
    flags[hits.group_by("row", "id").min()["slot"].to_numpy()] = True
    return ClickFlags(build_list_column(pl.Series(flags), get_lengths(shown)), is_outside_slate)


def drop_flags_of_missing_items(shown: pl.Series, flags: pl.Series) -> ClickFlags:
    """Remove the flags at the positions where `shown` is null, in rows that have such flags."""
    frame = pl.DataFrame({"shown": shown, "flags": flags})
    slate, row_flags = pl.col("shown"), pl.col("flags")
    is_aligned = slate.list.len() == row_flags.list.len()
    positions = pl.when(is_aligned).then(slate).list.eval(pl.element().is_not_null().arg_true())
    remaining = pl.when(is_aligned).then(row_flags.list.gather(positions)).otherwise(row_flags)
    frame = frame.select(remaining=remaining, lost=remaining.list.sum() < row_flags.list.sum())
    return ClickFlags(frame["remaining"], frame["lost"].fill_null(False))
