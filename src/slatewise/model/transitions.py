"""The one form in which simulators, logs and the server hand experience to the learner."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

NONE = -1
"""The row number that stands for no row."""


class Features(NamedTuple):
    """Users or items: finite numbers of any scale, and a bag of tokens for ids and categories.

    Each token gets a learned vector. Token 0 is padding, and a token never seen counts as 0.
    Users and items share one vocabulary.
    """

    values: Float[np.ndarray, "*rows width"]
    tokens: Int[np.ndarray, "*rows bag"]

    @staticmethod
    def dense(values: np.ndarray) -> "Features":
        return Features(values, np.zeros((*values.shape[:-1], 0), np.int32))

    def at(self, rows: Any) -> "Features":
        return Features(self.values[rows], self.tokens[rows])

    def copied(self) -> "Features":
        """A copy as experience keeps it, safe from a caller who fills the same array again."""
        return Features(self.values.astype(np.float32), self.tokens.astype(np.int32))


class Transitions(NamedTuple):
    """Steps (s, a, clicks, r, s′) that point into tables of user states and of items.

    The steps of one visit are in the order in which they happened; visits may interleave.
    """

    users: Features
    items: Features
    menus: Int[np.ndarray, "menus n"]
    """Sets of candidates, as rows of `items` padded with NONE at the end."""
    state: Int[np.ndarray, " steps"]
    """The row of `users` that saw the slate."""
    next_state: Int[np.ndarray, " steps"]
    """NONE where the user left or where nobody knows what came next."""
    menu: Int[np.ndarray, " steps"]
    """The row of `menus` that the slate was picked from, or NONE where it was not kept."""
    shown: Int[np.ndarray, "steps k"]
    """Rows of `items` in display order, padded with NONE at the end."""
    clicks: Bool[np.ndarray, "steps k"]
    hidden: Bool[np.ndarray, " steps"]
    """True where the clicks were not reported."""
    reward: Float[np.ndarray, " steps"]
    """NaN where the reward is unknown."""
    left: Bool[np.ndarray, " steps"]
    """True only where the user is known to have left, not where the record stops."""
    visit: Int[np.ndarray, " steps"]
    """Any 64-bit label that is unique to a visit and the same in every batch."""
    person: Int[np.ndarray, " steps"]
    """Likewise for the user. It decides who is held out."""

    @property
    def steps(self) -> int:
        return len(self.state)

    def impute_rewards(self) -> Float[np.ndarray, " steps"]:
        """The rewards, with each unknown one replaced by the mean of similar steps' rewards."""
        is_unknown = np.isnan(self.reward)
        if not is_unknown.any():
            return self.reward
        is_clicked = self.clicks.any(1) | self.hidden
        totals = np.bincount(is_clicked[~is_unknown], self.reward[~is_unknown], 2)
        means = totals / np.bincount(is_clicked[~is_unknown], minlength=2).clip(1)
        return np.where(is_unknown, means[is_clicked.astype(int)], self.reward).astype(np.float32)

    def take(self, steps: np.ndarray) -> "Transitions":
        """Some of the steps, with only the table rows that they use."""
        taken = self._replace(**{name: getattr(self, name)[steps] for name in _PER_STEP})
        menu_rows, (menu,) = _renumbered(len(self.menus), taken.menu)
        item_rows, (shown, menus) = _renumbered(
            len(self.items.values), taken.shown, self.menus[menu_rows]
        )
        user_rows, (state, next_state) = _renumbered(
            len(self.users.values), taken.state, taken.next_state
        )
        return taken._replace(
            users=self.users.at(user_rows),
            items=self.items.at(item_rows),
            menus=menus,
            menu=menu,
            shown=shown,
            state=state,
            next_state=next_state,
        )


_PER_STEP = Transitions._fields[3:]
_POINTS_INTO = {
    "menus": "items",
    "shown": "items",
    "state": "users",
    "next_state": "users",
    "menu": "menus",
}


def concatenate(batches: Sequence[Transitions]) -> Transitions:
    """One batch with the steps of all, in order."""
    sizes = {
        "users": [len(batch.users.values) for batch in batches],
        "items": [len(batch.items.values) for batch in batches],
        "menus": [len(batch.menus) for batch in batches],
    }

    def joined(name: str) -> Any:
        parts = [getattr(batch, name) for batch in batches]
        if isinstance(parts[0], Features):
            return joined_features(parts)
        if name not in _POINTS_INTO:
            return stacked(parts, 0)
        starts = np.cumsum([0, *sizes[_POINTS_INTO[name]][:-1]]).tolist()
        moved = [np.where(p == NONE, p, p + at) for p, at in zip(parts, starts, strict=True)]
        return stacked(moved, NONE)

    return Transitions(*map(joined, Transitions._fields))


def joined_features(tables: Sequence[Features]) -> Features:
    return Features(*(stacked(column, 0) for column in zip(*tables, strict=True)))


def stacked(parts: Sequence[np.ndarray], padding: int) -> np.ndarray:
    """The rows of all parts, padded to the widest."""
    if len({part.shape[1:] for part in parts}) > 1:
        width = max(part.shape[1] for part in parts)
        parts = [
            np.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=padding)
            for part in parts
        ]
    return np.concatenate(parts)


def _renumbered(rows: int, *pointers: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The rows in use, and the pointers into a table of only those."""
    used = np.zeros(rows + 1, bool)  # the spare last entry absorbs NONE
    for pointer in pointers:
        used[pointer] = True
    number = np.cumsum(used, dtype=np.int32) - 1
    number[NONE] = NONE
    return np.flatnonzero(used[:-1]), [number[pointer] for pointer in pointers]
