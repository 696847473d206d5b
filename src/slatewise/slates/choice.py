"""How users choose from a slate, and the exact best slate under each way of choosing.

Every model gives a slate the value Q(no click) + Σᵢ P(click i) gainᵢ, where
gainᵢ = Q(i) − Q(no click). Arrays have one row per user.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, final

import numpy as np
from jaxtyping import Bool, Float, Int

from slatewise.slates.arrays import (
    IMPOSSIBLE,
    Array,
    clip,
    log_sigmoid,
    log_sum_exp,
    pick,
    sigmoid,
    top,
)

MAX_SLATE = 1000
"""The longest slate. Each model has this many free parameters for position effects."""

Candidates = Float[np.ndarray, "users n"]
Mask = Bool[np.ndarray, "users n"] | None
Slates = Int[np.ndarray, "users k"]


class ChoiceModel(ABC):
    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_parameters(cls, free: Float[Array, " positions"]) -> Self:
        """The model for unconstrained parameters, of which zeros are a neutral start."""

    @staticmethod
    @abstractmethod
    def attraction(logits: Array) -> Array:
        """An item's pull on a user, from the network's unconstrained output."""

    @abstractmethod
    def log_likelihood(self, logits: Array, clicks: Array, filled: Array) -> Array:
        """ln P(clicks | slate), where `filled` marks the positions that held an item."""

    @abstractmethod
    def click_chances(self, attraction: Float[np.ndarray, "users k"]) -> np.ndarray:
        """P(click) at each position of a slate. An empty position has attraction 0."""

    @abstractmethod
    def position_effects(self, k: int) -> np.ndarray:
        """How much attention each position gets, relative to the first."""

    @abstractmethod
    def _solve(self, attraction: Candidates, gain: Candidates, k: int, mask: Mask) -> Slates:
        """The best slates, given that every user has at least k allowed candidates."""

    def slate_chances(self, attraction: Candidates, slates: Slates) -> Float[np.ndarray, "users k"]:
        """P(click) at each position of slates of these candidates, which may be padded with -1."""
        return self.click_chances(pick(attraction, slates) * (slates >= 0))

    def slate_gains(
        self, attraction: Candidates, gain: Candidates, slates: Slates
    ) -> Float[np.ndarray, " users"]:
        """What each slate is worth above no click."""
        return (self.slate_chances(attraction, slates) * pick(gain, slates)).sum(1)

    def no_click_chance(self, attraction: Float[np.ndarray, " k"]) -> float:
        return float(1 - self.click_chances(attraction).sum())

    def bar(self, attraction: Candidates, gain: Candidates, slates: Slates) -> np.ndarray | float:
        """The gain that an item must beat to improve each slate."""
        return 0.0

    def best_slates(
        self, attraction: Candidates, gain: Candidates, k: int, mask: Mask = None
    ) -> Slates:
        """The slates of highest value, padded with -1 where fewer than k items are allowed."""
        if mask is None and attraction.shape[1] >= k:
            return self._solve(attraction, gain, k, None)
        slates = np.full((len(attraction), k), -1)
        for size, rows in by_slate_size(attraction.shape, k, mask):
            allowed = None if mask is None else mask[rows]
            slates[rows, :size] = self._solve(attraction[rows], gain[rows], size, allowed)
        return slates

    def _placed(self, ranked: Slates) -> Slates:
        """Match items, best first, to positions, most seen first."""
        k = ranked.shape[1]
        if k not in self._seats:
            self._seats[k] = (-self.position_effects(k)).argsort(kind="stable").argsort()
        return ranked[:, self._seats[k]]

    @cached_property
    def _seats(self) -> dict[int, np.ndarray]:
        return {}

    def probe_slates(
        self, attraction: Candidates, targets: Int[np.ndarray, " users"], k: int, mask: Mask = None
    ) -> Slates:
        """U(A): each target in the most seen position, among the least attractive other items.

        This is the slate that makes the user most likely to take the target.
        """
        priority = allowed_only(-attraction, mask)
        priority[np.arange(len(targets)), targets] = np.inf
        slates = np.full((len(attraction), k), -1)
        for size, rows in by_slate_size(attraction.shape, k, mask):
            slates[rows, :size] = self._placed(top(priority[rows], size))
        return slates


@final
@dataclass(frozen=True, eq=False)
class Logit(ChoiceModel):
    """At most one click: P(i at position j) = θⱼvᵢ / (1 + Σ θv)."""

    name = "logit"
    position_weights: Array

    @classmethod
    def from_parameters(cls, free: Array) -> Self:
        xp = free.__array_namespace__()
        return cls(xp.exp(compute_position_offsets(free)))

    @staticmethod
    def attraction(logits: Array) -> Array:
        return logits.__array_namespace__().exp(clip(logits, -30, 30))

    def log_chances(self, logits: Array, filled: Array) -> Array:
        """ln P of no click, then of each position."""
        xp = logits.__array_namespace__()
        placed = logits + xp.log(self.position_weights[: logits.shape[-1]])
        options = xp.concatenate(
            [xp.zeros_like(logits[..., :1]), xp.where(filled, placed, IMPOSSIBLE)], -1
        )
        return options - log_sum_exp(options)[..., None]

    def log_likelihood(self, logits: Array, clicks: Array, filled: Array) -> Array:
        xp = logits.__array_namespace__()
        chances, count = self.log_chances(logits, filled), clicks.sum(-1)
        drawn = xp.where(count > 0, (chances[..., 1:] * clicks).sum(-1), chances[..., 0])
        # Further clicks are further draws, which this model holds to be very rare.
        return drawn - 7 * xp.maximum(count - 1, 0)

    def click_chances(self, attraction: np.ndarray) -> np.ndarray:
        weights = attraction * self.position_weights[: attraction.shape[-1]]
        return weights / (1 + weights.sum(-1, keepdims=True))

    def position_effects(self, k: int) -> np.ndarray:
        return self.position_weights[:k] / self.position_weights[0]

    def bar(self, attraction: Candidates, gain: Candidates, slates: Slates) -> np.ndarray:
        """The slate's own gain, since a new item takes its clicks from the others."""
        return self.slate_gains(attraction, gain, slates)[:, None]

    def _get_sorted_weights(self, k: int) -> np.ndarray:
        """The first k position weights, highest first."""
        if k not in self._sorted_weights:
            self._sorted_weights[k] = np.sort(self.position_weights[:k].astype(float))[::-1]
        return self._sorted_weights[k]

    @cached_property
    def _sorted_weights(self) -> dict[int, np.ndarray]:
        return {}

    def _solve(self, attraction: Candidates, gain: Candidates, k: int, mask: Mask) -> Slates:
        """Dinkelbach's iteration: take the top k of v(gain − t), set t to that slate's value."""
        seen = self._get_sorted_weights(k)
        ranked, level = top(allowed_only(attraction * gain, mask), k), -np.inf
        for _ in range(100):
            pull = pick(attraction, ranked)
            value = ((pull * seen * pick(gain, ranked)).sum(1) / (1 + pull @ seen))[:, None]
            # Rounding must not lower the level, or slates of equal value could take turns.
            level, before = np.maximum(value, level), ranked
            ranked = top(allowed_only(attraction * (gain - level), mask), k)
            if ranked.tobytes() == before.tobytes():
                break
        return self._placed(ranked)


@final
@dataclass(frozen=True, eq=False)
class Independent(ChoiceModel):
    """Any number of clicks: item i at position j is clicked with probability θⱼaᵢ."""

    name = "independent"
    seen: Array

    @classmethod
    def from_parameters(cls, free: Array) -> Self:
        return cls(sigmoid(1 + 3 * free[0] + 2 * compute_position_offsets(free)))

    @staticmethod
    def attraction(logits: Array) -> Array:
        return sigmoid(logits)

    def log_likelihood(self, logits: Array, clicks: Array, filled: Array) -> Array:
        xp = logits.__array_namespace__()
        clicked = log_sigmoid(logits) + xp.log(self.seen[: logits.shape[-1]])
        skipped = xp.log1p(-0.99999 * xp.exp(clicked))
        return (xp.where(clicks, clicked, skipped) * filled).sum(-1)

    def click_chances(self, attraction: np.ndarray) -> np.ndarray:
        return attraction * self.seen[: attraction.shape[-1]]

    def no_click_chance(self, attraction: np.ndarray) -> float:
        return float(np.prod(1 - self.click_chances(attraction)))

    def position_effects(self, k: int) -> np.ndarray:
        return self.seen[:k] / self.seen[0]

    def _solve(self, attraction: Candidates, gain: Candidates, k: int, mask: Mask) -> Slates:
        return self._placed(top(allowed_only(attraction * gain, mask), k))


@final
@dataclass(frozen=True, eq=False)
class Cascade(ChoiceModel):
    """The user reads from the top, clicks item i with probability aᵢ, and may then read on."""

    name = "cascade"
    after_click: Array
    after_skip: Array

    @classmethod
    def from_parameters(cls, free: Array) -> Self:
        return cls(sigmoid(5 * free[0] - 2), sigmoid(5 * free[1] + 2))

    @staticmethod
    def attraction(logits: Array) -> Array:
        return sigmoid(logits)

    def log_likelihood(self, logits: Array, clicks: Array, filled: Array) -> Array:
        """Sums over the position at which the user stopped reading."""
        xp = logits.__array_namespace__()
        goes_on = xp.where(clicks, self.after_click, self.after_skip).clip(1e-6, 1 - 1e-6)
        outcome = log_sigmoid(xp.where(clicks, logits, -logits))
        read = xp.cumsum(outcome + xp.log(goes_on), -1) - xp.log(goes_on)
        is_last = xp.cumsum(filled, -1) == filled.sum(-1, keepdims=True)
        saw_every_click = xp.cumsum(clicks, -1) == clicks.sum(-1, keepdims=True)
        stopped = read + xp.where(is_last, 0, xp.log1p(-goes_on))
        return log_sum_exp(xp.where(filled & saw_every_click, stopped, IMPOSSIBLE))

    def _reads_on(self, attraction: np.ndarray) -> np.ndarray:
        return attraction * self.after_click + (1 - attraction) * self.after_skip

    def click_chances(self, attraction: np.ndarray) -> np.ndarray:
        reached = np.ones_like(attraction)
        reached[..., 1:] = np.cumprod(self._reads_on(attraction[..., :-1]), -1)
        return reached * attraction

    def no_click_chance(self, attraction: np.ndarray) -> float:
        first_click_only = Cascade(np.float32(0), self.after_skip)
        return float(1 - first_click_only.click_chances(attraction).sum())

    def position_effects(self, k: int) -> np.ndarray:
        return float(self.after_skip) ** np.arange(k)

    def _solve(self, attraction: Candidates, gain: Candidates, k: int, mask: Mask) -> Slates:
        """Any set is best shown by falling a·gain / P(stop); a dynamic program picks the set."""
        attraction, gain = np.asarray(attraction, float), np.asarray(gain)
        worth, reads_on = attraction * gain, self._reads_on(attraction).clip(1e-12)
        order = (-worth / (1 - reads_on).clip(1e-12)).argsort(1, kind="stable")
        worth, reads_on = pick(allowed_only(worth, mask), order), pick(reads_on, order)
        users, n = order.shape
        best_after, starting_at = np.zeros((users, n)), []
        for _ in range(k):
            starting_at.append(worth + reads_on * best_after)
            best_after = np.full((users, n), -np.inf)
            best_after[:, :-1] = np.maximum.accumulate(starting_at[-1][:, :0:-1], 1)[:, ::-1]
        chosen = [np.full(users, -1)]
        for values in reversed(starting_at):
            chosen.append(np.where(np.arange(n) > chosen[-1][:, None], values, -np.inf).argmax(1))
        return pick(order, np.stack(chosen[1:], 1))


CHOICE_MODELS: tuple[type[ChoiceModel], ...] = (Logit, Independent, Cascade)
"""In order of preference, where the data cannot tell them apart."""


def allowed_only(scores: Candidates, mask: Mask) -> Candidates:
    return scores if mask is None else scores.__array_namespace__().where(mask, scores, -np.inf)


def by_slate_size(shape: tuple[int, ...], k: int, mask: Mask) -> list[tuple[int, np.ndarray]]:
    """The users grouped by how long a slate they can get, leaving out those who get none."""
    users, n = shape
    if mask is None:
        return [(min(n, k), np.arange(users))] if users and n else []
    sizes = np.minimum(mask.sum(1), k)
    return [(size, np.flatnonzero(sizes == size)) for size in set(sizes.tolist()) - {0}]


def compute_position_offsets(steps: Array) -> Array:
    """Effects as sums of steps, so that a position never logged inherits the one above it."""
    xp = steps.__array_namespace__()
    damping = xp.arange(1, len(steps) + 1, dtype=steps.dtype) ** -0.5
    return (xp.cumsum(steps * damping) - steps[0]).clip(-12, 12)


def compute_position_parameters(offsets: np.ndarray) -> np.ndarray:
    """The inverse of `compute_position_offsets`, for every position but the first."""
    return np.diff(offsets) * np.arange(2, len(offsets) + 1) ** 0.5
