"""Recognising the rows that a model was fitted on, in any order, format or company."""

import numpy as np
import polars as pl

from slatewise.logs.cleaning import labelled
from slatewise.logs.columns import flat
from slatewise.logs.encoder import Encoder
from slatewise.logs.labels import mix
from slatewise.logs.reading import Log

_ROWS_OF_CONTEXT = 3
_TIME_PRECISION = 5e-4


def fingerprints(log: Log, fitted: np.ndarray) -> np.ndarray:
    """Four bytes for each of the slates that `fitted` marks, sorted."""
    return np.sort(_print(*_halves(log))[fitted])


def fitted_rows(encoder: Encoder, log: Log) -> np.ndarray:
    """True for each slate of the log that the model was fitted on."""
    known = encoder.fingerprints
    if known is None or not len(known) or not log.slates:
        return np.zeros(log.slates, bool)

    def matches(occasion: np.ndarray, event: np.ndarray) -> np.ndarray:
        prints = _print(occasion, event)
        return known[known.searchsorted(prints).clip(max=len(known) - 1)] == prints

    occasion, event = _halves(log)
    found = matches(occasion, event)
    # A fresh log that reuses user ids and times matches now and then by chance, mostly in its
    # commonest events. Leaving those out would bias estimates. Swapped events measure that chance.
    swapped = np.random.default_rng(0).permutation(event)
    differs = swapped != event
    chance = matches(occasion, swapped)[differs].mean() if differs.any() else 0
    if chance and found.mean() < 0.9:
        expected = chance * log.slates
        if found.sum() < 2 * expected + 4 * np.sqrt(expected):
            return np.zeros(log.slates, bool)
    return found


def find_served_rows(time_span: tuple[float, float] | None, log: Log) -> np.ndarray:
    """True for each slate that may be an event which a server's refits learned from.

    A span needs no space for each event, and also finds the events in the product's own log. A
    slate without a time may lie in it.
    """
    if time_span is None:
        return np.zeros(log.slates, bool)
    start, end = time_span
    # A time may have been rounded down to the second, or to the nearest millisecond.
    is_inside = log.frame["time"].is_between(np.floor(start), end + _TIME_PRECISION)
    return is_inside.fill_null(True).to_numpy()


def _print(occasion: np.ndarray, event: np.ndarray) -> np.ndarray:
    return mix(occasion, event).astype(np.uint32)


def _halves(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Labels for who and when, and for what was shown and clicked."""
    ids = labelled(log.items["id"]).to_numpy()
    event = np.concatenate([_events(piece, ids) for piece in log.frame.iter_slices(100_000)])
    frame = log.frame
    who = np.where(frame["anonymous"], 0, frame["person"])
    when = frame["time"].floor().fill_null(0).to_numpy()
    if not frame["time"].count() and frame["anonymous"].all():
        # Nothing names such a row, so it is known by the rows above it.
        order = frame["row"].arg_sort().to_numpy()
        above = np.append(np.zeros(_ROWS_OF_CONTEXT, np.int64), event[order])
        who[order] = mix(*(above[lag : lag + len(order)] for lag in range(_ROWS_OF_CONTEXT)))
    return mix(who, when), event


def _events(piece: pl.DataFrame, ids: np.ndarray) -> np.ndarray:
    lengths = piece["shown"].list.len().to_numpy().astype(np.int64)
    first = np.cumsum(lengths) - lengths
    positions = np.arange(lengths.sum()) - np.repeat(first, lengths)
    cells = mix(ids[flat(piece["shown"])] ^ (2 * positions + flat(piece["clicks"])))
    return np.add.reduceat(cells, first)
