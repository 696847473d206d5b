"""Whose slate each is, which visit it belongs to, and whether the user left after it."""

import numpy as np
import polars as pl

from slatewise.logs.labels import mix


def _bits(column: pl.Series) -> np.ndarray:
    return column.fill_null(0).to_numpy()


def people(frame: pl.DataFrame) -> pl.Series:
    """`person_label` for each row. An anonymous slate is a person of its own."""
    person = frame["user"]
    if person.has_nulls():
        event = frame["event_id"].fill_null(frame["row"].cast(pl.Int64))
        alone = pl.Series(mix(_bits(event), _bits(frame["time"])))
        by_session = pl.Series(mix(_bits(frame["session"])))
        person = person.fill_null(by_session.zip_with(frame["session"].is_not_null(), alone))
    return person.alias("person")


def starts(labels: np.ndarray) -> np.ndarray:
    """True where a run of equal labels begins."""
    first = np.ones(len(labels), bool)
    first[1:] = labels[1:] != labels[:-1]
    return first


def following(visit: np.ndarray) -> np.ndarray:
    """The row of the same visit's next slate, or -1. One user's visits may interleave."""
    order = np.argsort(visit, kind="stable").astype(np.int32)
    continues = ~starts(visit[order])[1:]
    after = np.full(len(visit), -1, np.int32)
    after[order[:-1][continues]] = order[1:][continues]
    return after


def with_visits(frame: pl.DataFrame, pause: float) -> pl.DataFrame:
    """Add `visit` and `next`, and complete `left`, in a frame sorted by person and time."""
    person, timed = frame["person"].to_numpy(), not frame["time"].has_nulls()
    clock = (frame["time"] if timed else frame["row"].cast(pl.Float64)).to_numpy()
    in_session = frame["session"].is_not_null().to_numpy()
    stated = frame["left"]
    said_left = stated.fill_null(False).to_numpy()

    opens = starts(person)
    opens[1:] |= said_left[:-1]
    if timed:
        opens[1:] |= np.diff(clock) > pause
    opened = np.maximum.accumulate(np.where(opens, np.arange(len(opens), dtype=np.int32), 0))
    visit = mix(person, np.where(in_session, _bits(frame["session"]), clock[opened].view(np.int64)))

    after = following(visit)
    after[said_left] = -1
    goes_on = after >= 0
    # A visit may still be going on if less than one of its ordinary gaps has passed since.
    gaps = clock[after[goes_on]] - clock[goes_on]
    patience = min(np.quantile(gaps, 0.99), pause if timed else np.inf) if len(gaps) else 0
    is_latest = np.roll(starts(person), -1)
    cut_off = is_latest & (clock.max(initial=0) - clock < patience)
    cut_off &= in_session | frame["user"].is_not_null().to_numpy()
    left = stated.fill_null(pl.Series(~goes_on & ~cut_off))
    return frame.with_columns(visit=visit, next=after, left=left)
