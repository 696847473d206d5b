"""The return of a policy on fresh users of an environment."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.envs.lanes import Lanes, Observation, Step
from slatewise.envs.registry import EnvLike, open_vector
from slatewise.errors import InputError
from slatewise.learning.exploration import Decisions

LANES = 64
LONGEST_VISIT = 2000
"""A visit that has not ended after this many slates is scored as it stands."""
FRESH = 1 << 64
"""Added to the seed, so that scoring never meets the users of a training run."""


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Memoryless:
    """A base for policies that keep no history of a user."""

    def start_histories(self, users: int) -> np.ndarray:
        return np.zeros((users, 0), np.float32)

    def advance_histories(self, histories: np.ndarray, shown: Any, clicks: Any) -> np.ndarray:
        return histories


class RandomPolicy(Memoryless):
    """Uniform slates of the allowed candidates, with their probability."""

    def __init__(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)

    def recommend_batch(
        self, users: np.ndarray, items: np.ndarray, k: int, mask: np.ndarray | None = None, **_: Any
    ) -> Decisions:
        shape = len(users), items.shape[-2]
        allowed = np.ones(shape, bool) if mask is None else mask
        order = np.argsort(self.rng.random(shape) - allowed, axis=1)[:, :k]
        choices = allowed.sum(1, keepdims=True) - np.arange(order.shape[1])
        log_probability = -np.log(choices.clip(1)).sum(1)
        return Decisions.from_samples(np.where(choices > 0, order, -1), log_probability)


class Player:
    """Plays a policy on lanes, keeping each user's history for it."""

    def __init__(self, lanes: Lanes, policy: Any, seed: int) -> None:
        self.lanes, self.policy = lanes, policy
        self.observation: Observation = lanes.reset(seed)
        self.histories = policy.start_histories(lanes.count)

    def play(self, explore: bool = False) -> tuple[Any, Step]:
        """One slate on every lane: the policy's decisions, and what came of them."""
        lanes, seen = self.lanes, self.observation
        decisions = self.policy.recommend_batch(
            seen.users,
            seen.distinct_items,
            k=lanes.k,
            mask=seen.mask,
            explore=explore,
            histories=self.histories,
        )
        slates = np.asarray(decisions.slates)
        step = lanes.step(slates)
        if self.histories.size:
            shown = seen.items[np.arange(lanes.count)[:, None], slates]
            self.histories = self.policy.advance_histories(self.histories, shown, step.consumed)
            self._forget(step.left | step.cut | ~step.live)
        self.observation = step.observation
        return decisions, step

    def restart(self, lanes: np.ndarray) -> None:
        self.observation = self.lanes.restart(lanes)
        self._forget(lanes)

    def _forget(self, lanes: np.ndarray) -> None:
        blank = self.policy.start_histories(len(lanes))
        self.histories = np.where(lanes[:, None], blank, self.histories)


def rollout(
    env: EnvLike, policy: Any, visits: int, seed: int = 0, longest: int = LONGEST_VISIT
) -> Float[np.ndarray, " visits"]:
    """The undiscounted return of each of `visits` visits, under the policy's greedy slates.

    Each lane owes a fixed number of visits. Taking the first to finish would favour short ones.
    """
    if visits < 1:
        raise InputError(f"visits must be at least 1, not {visits}")
    with open_vector(env, min(visits, LANES)) as vector_env:
        return _collect_returns(Player(Lanes(vector_env), policy, FRESH + seed), visits, longest)


def _collect_returns(player: Player, visits: int, longest: int) -> Float[np.ndarray, " visits"]:
    lanes = player.lanes
    returns = np.zeros(visits)
    slot = np.arange(lanes.count)
    total, age = np.zeros(lanes.count), np.zeros(lanes.count, int)
    while slot.min() < visits:
        _, step = player.play()
        total += step.reward * step.live
        age += step.live
        ended = step.left | step.cut
        endless = (age >= longest) & ~ended
        if endless.any():
            player.restart(endless)
        ended |= endless
        owed = ended & (slot < visits)
        returns[slot[owed]] = total[owed]
        slot[ended] += lanes.count
        total[ended], age[ended] = 0, 0
    return returns


def interval(values: Any) -> Interval:
    """The mean of independent values with Student's 95% interval; one value gives no width."""
    from scipy.special import stdtrit

    values = np.asarray(values, float)
    mean, count = float(values.mean()), len(values)
    half = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5) if count > 1 else 0.0
    return Interval(mean, mean - half, mean + half)
