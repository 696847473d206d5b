"""Turning steps, as they happen, into `Transitions`."""

import math
from typing import NamedTuple

import numpy as np

from slatewise.model.transitions import NONE, Features, Transitions, joined_features, stacked

MENU_NUMBERS = 400
"""The feature values kept per step, on average, of candidates that were not shown."""
LONGEST_MENU = 2000


class RecorderState(NamedTuple):
    """All that a `Recorder` with at least one step holds. The last eight have a row per step."""

    users: Features
    next_users: Features
    items: Features
    candidate_sets: np.ndarray
    last_candidate_sets: np.ndarray
    catalogue_start: int
    catalogue_size: int
    """With `catalogue_start`, the rows of `items` that repeated steps share; 0 if none."""
    storage_budget: float
    has_next_state: np.ndarray
    candidate_set_index: np.ndarray
    shown: np.ndarray
    clicks: np.ndarray
    clicks_unobserved: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    episode_id: np.ndarray

    def get_step_columns(self) -> tuple[np.ndarray, ...]:
        return (
            self.has_next_state,
            self.candidate_set_index,
            self.shown,
            self.clicks,
            self.clicks_unobserved,
            self.reward,
            self.terminated,
            self.episode_id,
        )


class CollectorState(NamedTuple):
    """What a checkpoint holds of `slatewise.collecting.Collector`."""

    step_count: int
    reset_count: int
    actions: np.ndarray
    """Since the last seeded reset: each slate, then a flag for a restart after it."""
    checksums: np.ndarray
    """Of what the environment returned to that reset and to each action. Empty if unknown."""
    recent_returns: np.ndarray
    episode_ids: np.ndarray
    episode_returns: np.ndarray
    probe_counts: np.ndarray
    histories: np.ndarray


class Recorder:
    def __init__(self) -> None:
        self._steps: list[tuple[np.ndarray, ...]] = []
        self._users: list[tuple[Features, Features]] = []
        self._items: list[Features] = []
        self._menus: list[np.ndarray] = []
        self._last_menus = np.zeros((0, 0), int)
        self._item_count = self._menu_count = self.count = 0
        self._catalogue: tuple[Features, int] | None = None
        self._savings = 0.0

    def add(
        self,
        users: Features,
        items: Features,
        mask: np.ndarray | None,
        slates: np.ndarray,
        clicks: np.ndarray | None,
        reward: np.ndarray,
        reached: Features | None,
        left: np.ndarray,
        visit: np.ndarray,
        clicks_unobserved: np.ndarray | bool = False,
    ) -> None:
        """One step for each of several users. `items` has one list per user, or one for all."""
        count, n = len(users.values), items.values.shape[-2]
        rows, menu = np.arange(count)[:, None], np.full(count, NONE)
        repeated = self._catalogue is not None and all(
            map(np.array_equal, items, self._catalogue[0])
        )
        cost = 0 if repeated else items.values.size
        if mask is not None or not repeated:
            cost += count * min(n, LONGEST_MENU)
        self._savings += count * MENU_NUMBERS
        if self._savings >= 0 or not cost:
            self._savings -= cost
            if items.values.ndim == 3:
                first = self._keep(items) + n * rows
            elif repeated and self._catalogue:
                first = self._catalogue[1]
            else:
                first = self._keep(items)
                self._catalogue = items, first
            shown = first + slates
            menu[:] = self._keep_menus(first, n, mask, reuse=not cost)
        else:
            chosen = items.at((rows, slates) if items.values.ndim == 3 else slates)
            shown = self._keep(chosen) + np.arange(slates.size).reshape(slates.shape)
        hidden = np.full(count, clicks is None) | clicks_unobserved
        clicks = np.zeros(slates.shape, bool) if clicks is None else clicks
        shown = np.where(slates < 0, NONE, shown)
        moved = ~left & (reached is not None)
        self._users.append((users, users if reached is None else reached))
        self._steps.append((moved, menu, shown, clicks, hidden, reward, left, visit))
        self.count += count

    def _keep(self, items: Features) -> int:
        rows = math.prod(items.values.shape[:-1])
        self._items.append(Features(*(part.reshape(rows, part.shape[-1]) for part in items)))
        self._item_count += rows
        return self._item_count - rows

    def _keep_menus(
        self, first: np.ndarray | int, n: int, mask: np.ndarray | None, reuse: bool
    ) -> np.ndarray:
        menus = np.atleast_2d(first + np.arange(n))
        if mask is not None:
            menus = -np.sort(-np.where(mask, menus, NONE), 1)
        menus = menus[:, :LONGEST_MENU] if mask is not None else menus[:, :: -(-n // LONGEST_MENU)]
        if not (reuse and np.array_equal(menus, self._last_menus)):
            self._menus.append(menus)
            self._last_menus = menus
            self._menu_count += len(menus)
        return self._menu_count - len(menus) + np.arange(len(menus))

    def get_state(self) -> RecorderState:
        users, next_users = map(joined_features, zip(*self._users, strict=True))
        catalogue, catalogue_start = self._catalogue or (None, 0)
        return RecorderState(
            users,
            next_users,
            joined_features(self._items),
            _padded(self._menus),
            self._last_menus,
            catalogue_start,
            0 if catalogue is None else len(catalogue.values),
            self._savings,
            *(_padded(column) for column in zip(*self._steps, strict=True)),
        )

    @staticmethod
    def from_state(state: RecorderState) -> "Recorder":
        recorder = Recorder()
        recorder._users, recorder._items = [(state.users, state.next_users)], [state.items]
        recorder._steps, recorder.count = [state.get_step_columns()], len(state.reward)
        recorder._menus, recorder._last_menus = [state.candidate_sets], state.last_candidate_sets
        recorder._item_count = len(state.items.values)
        recorder._menu_count = len(state.candidate_sets)
        recorder._savings = state.storage_budget
        if state.catalogue_size:
            rows = slice(state.catalogue_start, state.catalogue_start + state.catalogue_size)
            recorder._catalogue = state.items.at(rows), state.catalogue_start
        return recorder

    def transitions(self) -> Transitions:
        state = self.get_state()
        users, reached = state.users, state.next_users
        moved, menu, shown, clicks, hidden, reward, left, visit = state.get_step_columns()
        # Within a visit, one step's next state is the following step's state.
        order = visit.argsort(kind="stable")
        this, following = order[:-1], order[1:]
        joined = moved[this]
        for after, before in zip(reached, users, strict=True):
            joined &= (after[this] == before[following]).all(1)
        next_state = np.full(self.count, NONE, np.int32)
        next_state[this[joined]] = following[joined]
        loose = (next_state == NONE) & moved
        next_state[loose] = self.count + np.arange(loose.sum())
        return Transitions(
            users=joined_features([users, reached.at(loose)]),
            items=state.items,
            menus=state.candidate_sets.astype(np.int32),
            state=np.arange(self.count, dtype=np.int32),
            next_state=next_state,
            menu=menu.astype(np.int32),
            shown=shown.astype(np.int32),
            clicks=clicks,
            hidden=hidden,
            reward=reward.astype(np.float32),
            left=left,
            visit=visit,
            person=visit,
        )


def _padded(parts: "tuple[np.ndarray, ...] | list[np.ndarray]") -> np.ndarray:
    return stacked(parts, 0 if parts[0].dtype == bool else NONE)
