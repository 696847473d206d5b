"""A log of any format and layout as one frame of slates, with every dropped row counted."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from slatewise.errors import InputError
from slatewise.logs import long_layout, times, visits
from slatewise.logs.cleaning import CAUSES, Part, clean, wanted_columns
from slatewise.logs.date_features import convert_date_features
from slatewise.logs.feature_columns import FEATURES, VECTORS, is_unnamed, name_of, stacked
from slatewise.logs.feature_inference import (
    FeatureParser,
    TextFormats,
    merge_formats,
    resolve_na_batches,
)
from slatewise.logs.item_table import merged_items, read_items
from slatewise.logs.limits import MAX_SLATE
from slatewise.logs.model_hints import NO_HINTS, ModelHints
from slatewise.logs.notes import Notes
from slatewise.logs.options import LogOptions, split_names
from slatewise.logs.probability_columns import ROUNDING_TOLERANCE
from slatewise.logs.tables import Batch, plain, read_batches

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""The built-in `map`, or one that runs its calls elsewhere and keeps their order."""

_OPTIONAL = {
    **dict.fromkeys(["user", "session", "event_id"], pl.Int64),
    **dict.fromkeys(["time", "reward", "probability"], pl.Float64),
    **dict.fromkeys(["left", "hidden"], pl.Boolean),
    "candidates": pl.List(pl.Int32),
}
_OPTIONAL_PER_ITEM = {
    "position": pl.Float64,
    "log_probability": pl.Float64,
    "has_other_click": pl.Boolean,
}
_KEPT = (
    *("person", "visit", "next", "time", "shown", "clicks", "hidden", "reward"),
    *("probability", "log_probability", "candidates", "left", "anonymous", "row"),
)
_MAX_LISTED_COLUMNS = 20
_SECONDS_PER_HOUR = 3_600


@dataclass(frozen=True)
class Log:
    frame: pl.DataFrame
    """One row a slate, sorted by `person` and then in time, with the user's features.

    `shown` and `candidates` are rows of `items`. `next` is the row of the visit's next slate, or
    -1. `row` is the place in the source. `time` is in seconds. What is unknown is null,
    including the `reward` of a clicked slate. `probability` is at least `MIN_PROBABILITY`, and
    `log_probability` is exact.
    """
    items: pl.DataFrame
    """One row for each distinct `id` and features. `listed` marks those of the item table."""
    rows: int
    dropped: dict[str, int]
    notes: list[str]
    text_formats: dict[str, TextFormats] = field(default_factory=dict)
    """Of the "user" and the "item" features."""

    @property
    def slates(self) -> int:
        return self.frame.height

    @property
    def may_have_click(self) -> pl.Series:
        """For each slate, whether it has a click or its clicks were not observed."""
        return self.frame["clicks"].list.any() | self.frame["hidden"]

    def summary(self) -> dict[str, Any]:
        return {"rows": self.rows, "slates": self.slates, "dropped": self.dropped}

    def take(self, slates: np.ndarray) -> "Log":
        """Some of the slates, by a mask or by increasing row numbers."""
        rows = np.flatnonzero(slates) if slates.dtype == bool else slates
        moved = np.full(self.slates + 1, -1, np.int32)
        moved[rows] = np.arange(len(rows))
        frame = self.frame[rows]
        return replace(self, frame=frame.with_columns(next=moved[frame["next"].to_numpy()]))


def read_log(
    source: Any,
    options: LogOptions | None = None,
    mapper: Mapper = map,
    allow_empty: bool = False,
    hints: ModelHints = NO_HINTS,
) -> Log:
    """Read a path, a directory, a glob, a Polars or pandas frame, or an Arrow table."""
    options = options or LogOptions()
    name = str(source) if isinstance(source, str | Path) else "the frame"
    notes, column_names = Notes(), {}

    def record_column_names(batch: Batch) -> Batch:
        column_names.update(dict.fromkeys(batch.columns))
        return batch

    names = [*wanted_columns(options), *hints.user_features]
    batches = read_batches(source, names, notes, split_names(options.columns))
    read_batch = partial(_read_batch, options=options, hints=hints)
    parts = list(mapper(read_batch, map(record_column_names, batches)))
    if not parts:
        raise InputError(f"{name} is empty")
    dropped = sum((part.dropped for part in parts), Counter())
    has_rewards = any(part.has_rewards for part in parts)
    _collect_notes(parts, column_names, notes)
    formats: dict[str, TextFormats] = {"user": {}, "item": {}}
    for part_formats in [part.text_formats for part in parts]:
        for side in formats:
            merge_formats(formats[side], part_formats[side])
    listed = read_items(
        options, parts, FeatureParser(hints.item_categories, notes, formats["item"])
    )
    try:
        items, frames = merged_items(listed, parts, hints.item_ids, notes)
        log = _assembled(frames, items, dropped, options, has_rewards, notes.format_lines())
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not (log.slates or allow_empty):
        raise InputError(
            f"{name} has no usable slates" + (f"; rows dropped: {log.dropped}" if log.rows else "")
        )
    strays = log.dropped.get("click outside the slate", 0)
    if strays > max(10, log.frame["clicks"].list.any().sum()) and not allow_empty:
        raise InputError(
            f"{name}: in {strays:,} rows, most of those with a click, the clicked id is not among "
            "the shown ones; if that column holds 0/1 flags, name it with --clicks"
        )
    return replace(
        log,
        frame=convert_date_features(log.frame, formats["user"], options.time_format, log.notes),
        items=convert_date_features(log.items, formats["item"], options.time_format, log.notes),
        text_formats=formats,
    )


def _collect_notes(parts: list[Part], column_names: Iterable[str], notes: Notes) -> None:
    for part in parts:
        notes.merge(part.notes)
    used = set().union(*(part.used_columns for part in parts))
    unused = [name for name in column_names if name and name not in used and not is_unnamed(name)]
    listing = ", ".join(map(repr, unused[:_MAX_LISTED_COLUMNS]))
    notes.add(f"columns that were not used ({listing})", len(unused))
    if "reward" in map(plain, used) and not any(part.has_rewards for part in parts):
        notes.add("reward columns that are empty, so that each click is worth 1", 1)


def _read_batch(batch: Batch, options: LogOptions, hints: ModelHints) -> Part:
    present = set(map(plain, batch.columns))
    if not options.user_features and "user_features" not in present:
        names = [name for name in hints.user_features if plain(name) in present]
        options = replace(options, user_features=names)
    part = clean(batch, options, hints)
    frame, dropped = part.frame, part.dropped
    optional = _OPTIONAL | (_OPTIONAL_PER_ITEM if options.slate else {})
    absent = [pl.lit(None, kind).alias(n) for n, kind in optional.items() if n not in frame.columns]
    frame = frame.with_columns(absent).with_row_index("row")
    if options.slate:
        frame, also_dropped = long_layout.gather_batch(frame)
        dropped += also_dropped
    return part._replace(frame=frame, dropped=dropped)


def _assembled(
    frames: list[pl.DataFrame],
    items: pl.DataFrame,
    dropped: Counter[str],
    options: LogOptions,
    has_rewards: bool,
    notes: list[str],
) -> Log:
    frame = _dated(frames)
    if not options.time_format:
        frame = frame.with_columns(times.convert_serial_dates(frame["time"], notes))
    if options.slate:
        frame, repeats = long_layout.gather_across(frame)
        dropped += repeats
        frame = long_layout.mark_unmatched_clicks(frame)
        if (frame["shown"].list.len() > MAX_SLATE).any():
            raise InputError(f"--slate groups more rows into a slate than the limit, {MAX_SLATE:,}")
        differs = pl.col("highest") > pl.col("log_probability") + ROUNDING_TOLERANCE
        if count := frame.select(differs.sum()).item():
            notes.append(
                f"the rows' probabilities differ in {count:,} of the slates, so theirs is unknown"
            )
        frame = frame.with_columns(
            pl.when(~differs).then(pl.col("probability", "log_probability")),
            pl.col("reward").fill_nan(None),
        )
        frame = frame.drop("slate", "position", "highest")

    causes = _causes(frame)
    sizes = (
        frame["shown"].list.len() if options.slate else pl.ones(len(causes), pl.UInt32, eager=True)
    )
    counts = pl.DataFrame([causes, sizes.alias("rows")]).drop_nulls().group_by("cause").sum()
    dropped += Counter(dict(counts.iter_rows()))
    rows = dropped.total() + int(sizes.filter(causes.is_null()).sum())

    frame = frame.with_columns(visits.people(frame))
    if (gaps := frame["time"].filter(causes.is_null()).null_count()) > 0 and frame["time"].count():
        notes.append(
            f"the time is missing in {gaps:,} of the slates; each takes that of a row beside it"
        )
        nearby = pl.col("time").forward_fill().backward_fill()
        frame = frame.with_columns(nearby.over("person")).with_columns(nearby)
    order = frame.select(pl.arg_sort_by("person", "time", "row")).to_series()
    order = order.filter(causes.gather(order).is_null())
    # Column by column, so that a large log is never held twice.
    frame = pl.DataFrame([frame.drop_in_place(name).gather(order) for name in frame.columns])

    frame = _complete_rewards(
        frame.with_columns(pl.col("hidden").fill_null(False)), has_rewards, notes
    )
    log_probability = pl.col("probability").log()
    if "log_probability" in frame.columns:
        log_probability = pl.col("log_probability").fill_null(log_probability)
    elif not frame["probability"].count():
        log_probability = pl.col("probability")  # all null, so the two columns share their memory
    frame = visits.with_visits(frame, options.pause).with_columns(
        log_probability=log_probability,
        anonymous=pl.col("user").is_null() & pl.col("session").is_null(),
    )
    frame = _with_shown_among_candidates(frame.select(*_KEPT, FEATURES))
    frame, items = (_one_length_a_vector(table, notes) for table in (frame, items))
    notes += _describe_similar_categories(frame) + _describe_similar_categories(items)
    return Log(
        frame, items, rows, dict(sorted(dropped.items(), key=lambda c: (-c[1], c[0]))), notes
    )


def _complete_rewards(frame: pl.DataFrame, has_rewards: bool, notes: list[str]) -> pl.DataFrame:
    """A click count is not on the scale of logged rewards, so it never fills a gap among them."""
    if not has_rewards:
        return frame.with_columns(reward=pl.col("clicks").list.sum().cast(pl.Float64))
    is_unclicked = ~pl.col("clicks").list.any() & ~pl.col("hidden")
    frame = frame.with_columns(pl.col("reward").fill_null(pl.when(is_unclicked).then(0.0)))
    if count := frame["reward"].null_count():
        notes.append(f"clicked slates whose reward is missing and stays unknown: {count:,}")
    return frame


def _describe_similar_categories(table: pl.DataFrame) -> list[str]:
    """Requests match categories exactly, so spellings of one word are reported and not merged."""
    notes = []
    for column in table.select(FEATURES & pl.selectors.string()):
        values = column.drop_nulls().unique()
        keys = values.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
        if count := keys.is_duplicated().sum():
            notes.append(
                f"categories of feature {name_of(column)!r} that are kept separate but differ only "
                f"in letter case, character width or a final period: {count:,}"
            )
    return notes


def _dated(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """The batches in one frame, with rows numbered throughout and one reading of the dates."""
    two_readings = any("month_first" in frame.columns for frame in frames)
    start = 0
    for number, frame in enumerate(frames):
        if two_readings and "month_first" not in frame.columns:
            frame = frame.with_columns(month_first="time")
        frames[number] = frame.with_columns(pl.col("row") + start)
        start += frame.select(pl.col("row").max() + 1).item() or 0
    frame = stacked(resolve_na_batches(frames))
    frames.clear()
    other = frame.drop_in_place("month_first") if two_readings else None
    settled = times.settle(frame["time"], other)
    if other is not None:
        lost = settled.is_null() & (frame["time"].is_not_null() | other.is_not_null())
        unreadable = pl.when(lost).then(pl.lit("unreadable time", CAUSES))
        frame = frame.with_columns(pl.col("cause").fill_null(unreadable))
    return frame.with_columns(time=settled)


def _causes(frame: pl.DataFrame) -> pl.Series:
    """Why each row is dropped, or null.

    Equal rows are a repeat only if they say who and when. Otherwise they may be two events.
    """
    to_the_second = (frame["time"] % _SECONDS_PER_HOUR != 0).any()
    someone = pl.col("user").is_not_null() | pl.col("session").is_not_null()
    identified = pl.col("event_id").is_not_null() | (
        someone & pl.col("time").is_not_null() & to_the_second
    )
    content = pl.concat(piece.drop("row").hash_rows() for piece in _pieces(frame))
    found = pl.when(identified & ~content.is_first_distinct()).then(pl.lit("repeated row", CAUSES))
    return frame.select(pl.col("cause").fill_null(found)).to_series()


def _pieces(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    return frame.iter_slices(200_000) if frame.height else iter([frame])


def _with_shown_among_candidates(frame: pl.DataFrame) -> pl.DataFrame:
    offered = pl.col("candidates")
    if not frame["candidates"].count():
        return frame
    whole = pl.when(offered.list.len() > 0).then(offered.list.set_union("shown"))
    return frame.with_columns(pl.concat(p.select(whole).to_series() for p in _pieces(frame)))


def _one_length_a_vector(table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    for column in table.select(FEATURES):
        if column.dtype == VECTORS and column.count():
            lengths = column.list.len()
            usual = lengths.drop_nulls().mode().max()
            if odd := (lengths != usual).sum():
                notes.append(
                    f"{odd:,} vectors of {name_of(column)!r} do not have {usual} numbers "
                    "like the rest, and count as missing"
                )
                table = table.with_columns(
                    pl.when(lengths == usual).then(column).alias(column.name)
                )
    return table
