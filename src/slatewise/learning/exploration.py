"""Ways to depart from the best slate, each with the exact probability of what it returns."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from slatewise.probabilities import MIN_PROBABILITY
from slatewise.slates.arrays import clip, pick, top
from slatewise.slates.choice import Candidates, ChoiceModel, Mask, Slates, allowed_only


class Decisions(NamedTuple):
    slates: Int[np.ndarray, "users k"]
    """Rows of the candidates in display order, padded with -1."""
    probability: Float[np.ndarray, " users"]
    """The probability that the call returned each slate, floored at `MIN_PROBABILITY`."""
    explored: Bool[np.ndarray, " users"]
    """Where the slate is not the greedy one."""
    log_probability: Float[np.ndarray, " users"]
    """The natural logarithm of the probability, with no floor."""
    probed: Bool[np.ndarray, " users"]
    """Where the slate is a probe and not the greedy one."""

    @staticmethod
    def from_greedy(slates: Slates) -> "Decisions":
        """Decisions that have probability 1."""
        log_probability, flags = np.zeros(len(slates)), np.zeros((2, len(slates)), bool)
        return Decisions(slates, np.exp(log_probability), flags[0], log_probability, flags[1])

    @staticmethod
    def from_samples(slates: Slates, log_probability: np.ndarray) -> "Decisions":
        """Decisions of a stochastic policy that has no greedy slate."""
        probability = np.maximum(np.exp(log_probability), MIN_PROBABILITY)
        explored = np.ones(len(slates), bool)
        return Decisions(slates, probability, explored, log_probability, ~explored)


def allowed_count(shape: tuple[int, ...], mask: Mask) -> np.ndarray:
    return np.full(shape[0], shape[1]) if mask is None else mask.sum(1)


class Softmax(NamedTuple):
    """Items drawn one by one in proportion to exp(score). Equal scores give uniform slates."""

    scores: Candidates
    mask: Mask

    def draw(self, k: int, rng: np.random.Generator) -> Slates:
        users, n = self.scores.shape
        noisy = allowed_only(self.scores + rng.gumbel(size=(users, n)), self.mask)
        slates = np.full((users, k), -1)
        slates[:, : min(k, n)] = top(noisy, min(k, n))
        return np.where(np.arange(k) < allowed_count((users, n), self.mask)[:, None], slates, -1)

    def chance(self, slates: Slates) -> np.ndarray:
        """Underflows to 0 for a long slate; `compute_log_probability` does not."""
        return self._compute_draw_probabilities(slates).prod(1)

    def compute_log_probability(self, slates: Slates) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._compute_draw_probabilities(slates)).sum(1)

    def _compute_draw_probabilities(self, slates: Slates) -> Float[np.ndarray, "users k"]:
        """The probability of each position's item, given the items before it."""
        rest = np.zeros((len(slates), self.scores.shape[1] + 1))  # the last column absorbs -1
        np.exp(allowed_only(self.scores, self.mask), out=rest[:, :-1], dtype=float)
        shown = pick(rest, slates)
        rest[np.arange(len(slates))[:, None], slates] = 0
        left_to_draw = rest.sum(1, keepdims=True) + np.cumsum(shown[:, ::-1], 1)[:, ::-1]
        return np.where(slates >= 0, shown / np.maximum(left_to_draw, MIN_PROBABILITY), 1)


class Probe(NamedTuple):
    """U(A): a uniform item, in the slate that makes the user most likely to take it."""

    choice: ChoiceModel
    attraction: Candidates
    mask: Mask

    def draw(self, k: int, rng: np.random.Generator) -> Slates:
        targets = allowed_only(rng.random(self.attraction.shape), self.mask).argmax(1)
        return self.choice.probe_slates(self.attraction, targets, k, self.mask)

    def _target_positions(self, slates: Slates) -> np.ndarray:
        effects = self.choice.position_effects(slates.shape[1])
        return np.where(slates >= 0, effects, -1).argmax(1)[:, None]

    def chance(self, slates: Slates) -> np.ndarray:
        """Each target has one slate, so a slate has the chance of its target or none."""
        targets = pick(slates, self._target_positions(slates))[:, 0]
        probes = self.choice.probe_slates(self.attraction, targets, slates.shape[1], self.mask)
        return (probes == slates).all(1) / allowed_count(self.attraction.shape, self.mask).clip(1)

    def reached(self, slates: Slates) -> np.ndarray:
        """The chance that the user takes each probe's target. The paper assumes 1/k or more."""
        chances = self.choice.slate_chances(self.attraction, slates)
        return pick(chances, self._target_positions(slates))[:, 0]


class Fixed(NamedTuple):
    slates: Slates

    def draw(self, k: int, rng: np.random.Generator) -> Slates:
        return self.slates

    def chance(self, slates: Slates) -> np.ndarray:
        return (slates == self.slates).all(1)


Part = tuple[np.ndarray | float, Softmax | Probe | Fixed]


def mix(greedy: Slates, parts: list[Part], rng: np.random.Generator) -> Decisions:
    """Draw from each part with its share, and show the greedy slate otherwise."""
    users, k = greedy.shape
    slates, lot = greedy.copy(), rng.random(users)
    for share, part in parts:
        taken = (lot >= 0) & (lot < share)
        if taken.any():
            slates[taken] = part.draw(k, rng)[taken]
        lot = lot - share
    explored = (slates != greedy).any(1)
    probability = ~explored * np.maximum(1 - sum(share for share, _ in parts), 0)
    probed = np.zeros(users, bool)
    for share, part in parts:
        term = share * part.chance(slates)
        probability = probability + term
        if isinstance(part, Probe):
            probed |= explored & (term > 0)
    underflows = probability < MIN_PROBABILITY
    probability = clip(probability, MIN_PROBABILITY, 1)
    log_probability = np.log(probability)
    if underflows.any():
        log_probability[underflows] = _sum_softmax_terms(parts, slates)[underflows]
    return Decisions(slates, probability, explored, log_probability, probed)


def _sum_softmax_terms(parts: list[Part], slates: Slates) -> np.ndarray:
    """ln Σ share × probability over the softmax parts, the only terms that can underflow."""
    total = np.full(len(slates), -np.inf)
    with np.errstate(divide="ignore"):
        for share, part in parts:
            if isinstance(part, Softmax):
                term = np.log(share, dtype=float) + part.compute_log_probability(slates)
                total = np.logaddexp(total, term)
    return total
