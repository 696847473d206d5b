"""How each item has done so far, and with whom. Of a sparse id, little else is known.

A learned vector needs many clicks for each id, while "what was clicked is clicked again" is
learned once for all ids. Each step sees only the record from before its period of the log, so the
model trusts a record just as far as records held up afterwards.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from slatewise.logs.columns import flat
from slatewise.logs.encoder import Encoder
from slatewise.logs.reading import Log
from slatewise.logs.visits import starts
from slatewise.model.transitions import NONE, Features, Transitions

PERIODS = 10
AUDIENCE_WIDTH = 12
ENOUGH_CLICKS = 50
"""With this many, an item's own vector tells all that its record could."""
_COUNTS = 6


class _Period(NamedTuple):
    steps: np.ndarray
    rows: np.ndarray
    """The rows of the log's items that it showed."""
    records: np.ndarray


class TrackRecord:
    """A record is six counts and rates, then the mean taste of the users who clicked the item."""

    def __init__(self, encoder: Encoder, log: Log, usable: np.ndarray) -> None:
        frame, count = log.frame, len(encoder.ids) + 1
        item_of = np.array([encoder.rows.get(each, count - 1) for each in log.items["id"]])
        clock = frame["time"].fill_null(frame["row"]).to_numpy()
        order = np.flatnonzero(usable)[np.argsort(clock[usable], kind="stable")]
        periods = [np.sort(steps) for steps in np.array_split(order, min(PERIODS, len(order)))]
        user_of = np.cumsum(starts(frame["person"].to_numpy())) - 1
        rates, shape = _click_rates(log), (count, int(user_of[-1]) + 1)

        tallies, audiences, shown_rows = [], [], []
        for steps in periods:
            slates = frame.select("shown", "clicks")[steps]
            rows, clicks = flat(slates["shown"]), flat(slates["clicks"])
            lengths = slates["shown"].list.len().to_numpy()
            items, weights = item_of[rows], (None, clicks, rates[_positions(lengths)])
            tallies.append(sparse.csr_array([np.bincount(items, w, count) for w in weights]))
            pairs = items[clicks], np.repeat(user_of[steps], lengths)[clicks]
            audiences.append(sparse.csr_array((np.ones(clicks.sum(), np.float32), pairs), shape))
            shown_rows.append(np.flatnonzero(np.bincount(rows)))

        tastes = _user_tastes(sum(audiences[1:], audiences[0]), shape)
        totals, taste_sums = np.zeros((4, count)), np.zeros((count, tastes.shape[1]), np.float32)
        self.periods = []
        for steps, tally, audience, rows in zip(
            periods, tallies, audiences, shown_rows, strict=True
        ):
            at = item_of[rows]
            self.periods.append(
                _Period(steps, rows, _records(totals[:, at], taste_sums[at], rates))
            )
            totals[:3] += (tally := tally.toarray())
            totals[3] = tally[0]
            taste_sums += audience @ tastes
            totals[:, -1] = taste_sums[-1] = 0
        self.latest = _records(totals, taste_sums, rates)
        showings, clicked = totals[:2]
        self.is_sparse = showings @ (clicked < ENOUGH_CLICKS) > 0.2 * showings.sum()

    def added_to(self, encoder: Encoder) -> Encoder:
        """The encoder whose items end with their latest records, and whose histories use them."""
        values, tokens = encoder.catalogue
        audience = np.eye(self.latest.shape[1], dtype=np.float32)[:, _COUNTS:]
        return replace(
            encoder,
            catalogue=Features(np.hstack([values, self.latest]), tokens),
            centre=np.pad(encoder.centre, (0, len(audience))),
            basis=sparse.block_diag([encoder.basis, audience]).toarray(),
        )

    def at_the_time(self, data: Transitions) -> Transitions:
        """Rewrites `data.shown` to point at copies of the items with their records of then."""
        start = len(data.items.values)
        items = data.items.at(np.concatenate([np.arange(start), *(p.rows for p in self.periods)]))
        moved = np.full(start + 1, NONE, np.int32)
        for steps, rows, records in self.periods:
            moved[rows] = np.arange(start, start + len(rows))
            items.values[start : start + len(rows), -records.shape[1] :] = records
            data.shown[steps] = moved[data.shown[steps]]
            start += len(rows)
        return data._replace(items=items)


def _records(totals: np.ndarray, taste_sums: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """`expected` is the clicks that any item would have had in the same positions."""
    showings, clicks, expected, _lately = totals
    lift = np.log((clicks + 0.2) / (expected + 0.2))
    prominence = np.log((expected + 0.05) / (showings * rates[:10].mean() + 0.05))
    audience = taste_sums / (clicks[:, None] + 3)
    return np.column_stack([*np.log1p(totals), lift, prominence, audience]).astype(np.float16)


def _positions(lengths: np.ndarray) -> np.ndarray:
    lengths = lengths.astype(np.int64)
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _click_rates(log: Log) -> np.ndarray:
    """The share of slates clicked at each position."""
    clicks = log.frame["clicks"]
    sample = clicks.gather_every(1 + log.slates // 200_000)
    positions, longest = (
        _positions(sample.list.len().to_numpy()),
        clicks.list.len().to_numpy().max(),
    )
    hits = flat(sample)
    showings = np.bincount(positions, minlength=longest)
    return (np.bincount(positions, hits, longest) + 10 * hits.mean()) / (showings + 10)


def _user_tastes(clicks: sparse.csr_array, shape: tuple[int, int]) -> np.ndarray:
    """The main ways in which users differ in what they click, as far as they exceed chance."""
    rng = np.random.default_rng(0)
    items, users = clicks[:-1].nonzero()
    vectors, sizes = _spectrum(items, users, shape, rng)
    by_chance = _spectrum(rng.permutation(items), users, shape, rng)[1]
    tastes = vectors[:, sizes > 1.03 * by_chance[0]]
    return tastes * np.float32(np.sqrt(len(tastes)))


def _spectrum(
    items: np.ndarray, users: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The leading user vectors and singular values, after the one that only tells popularity."""
    # The added counts keep a few rare items and their users from claiming a direction.
    weights = ((np.bincount(items)[items] + 10) * (np.bincount(users)[users] + 3)) ** -0.5
    matrix = sparse.csr_array((weights.astype(np.float32), (items, users)), shape)
    basis = rng.standard_normal((shape[0], AUDIENCE_WIDTH + 6), np.float32)
    for _ in range(8):
        basis = np.linalg.qr(matrix @ (matrix.T @ (matrix @ (matrix.T @ basis))))[0]
    projected = matrix.T @ basis
    squares, turn = np.linalg.eigh(projected.T @ projected)
    kept = np.arange(len(squares))[::-1][1 : AUDIENCE_WIDTH + 1]
    sizes = np.sqrt(squares[kept].clip(1e-12))
    return projected @ turn[:, kept] / sizes, sizes
