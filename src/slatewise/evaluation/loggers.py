"""Policies to write a log under. Each gives the true probability of its slates."""

from pathlib import Path
from typing import Any

import numpy as np

from slatewise import inputs
from slatewise.agent import Agent
from slatewise.envs.lanes import Lanes
from slatewise.envs.registry import EnvLike, open_vector
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import Memoryless, Player, RandomPolicy
from slatewise.learning.exploration import Decisions, Softmax, mix
from slatewise.saving import load

WARM_UP = 5_000
"""Steps from which `biased` and `myopic` learn what to favour."""
WARM_UP_ENVS = 32
SHARPNESS = 1.0
"""The spread of `biased`'s logits: a tenth of items get about a third of the showings."""
_FEATURES = 32


def logger(policy: Any, env: EnvLike, epsilon: float, seed: int) -> Any:
    if not 0 <= inputs.validate_float("epsilon", epsilon) <= 1:
        raise InputError(f"--epsilon is {epsilon}; it must be between 0 and 1")
    if policy == "random":
        return RandomPolicy(seed)
    if policy == "biased":
        return ClickChaser(env, seed)
    if policy == "myopic":
        from slatewise.training import train

        policy = train(env, WARM_UP, discount=0)
    elif not isinstance(policy, Agent):
        if not Path(policy).exists():
            raise InputError(f"--policy is {policy!r}: not random, biased, myopic or a saved model")
        policy = load(policy)
    return EpsilonGreedy(policy, epsilon, seed)


class ClickChaser(Memoryless):
    """A typical ranker: it draws items by a softmax of a click rate that is linear in user × item.

    The regression always sees the same warm-up, so logs of different seeds share one policy.
    """

    def __init__(self, env: EnvLike, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        with open_vector(env, WARM_UP_ENVS) as vector_env:
            users, shown, earned = _collect_warm_up(Player(Lanes(vector_env), RandomPolicy(), 0))
        self._users, self._items = _standardiser(users), _standardiser(shown)
        users, shown = self._users(users), self._items(shown)
        pairs = (users[:, None, :, None] * shown[:, :, None]).reshape(earned.size, -1)
        ridge = 100 * np.eye(pairs.shape[1])
        taste = np.linalg.solve(pairs.T @ pairs + ridge, pairs.T @ (earned - earned.mean()).ravel())
        taste = taste.reshape(users.shape[1], -1)[:, 1:]
        spread = (shown[..., 1:] @ (users @ taste)[..., None]).std()
        self._taste = taste * SHARPNESS / (spread + 1e-12)

    def recommend_batch(
        self, users: Any, items: Any, k: int, mask: Any = None, **_: Any
    ) -> Decisions:
        logits = self._items(items)[..., 1:] @ (self._users(users) @ self._taste)[..., None]
        softmax = Softmax(logits[..., 0].clip(-30, 30), mask)
        slates = softmax.draw(k, self.rng)
        return Decisions.from_samples(slates, softmax.compute_log_probability(slates))


class EpsilonGreedy:
    def __init__(self, policy: Any, epsilon: float, seed: int) -> None:
        self.policy, self.epsilon, self.rng = policy, epsilon, np.random.default_rng(seed)
        self.start_histories = policy.start_histories
        self.advance_histories = policy.advance_histories

    def recommend_batch(self, users: Any, items: Any, mask: Any = None, **request: Any) -> Any:
        greedy = self.policy.recommend_batch(users, items, mask=mask, **request).slates
        uniform = Softmax(np.zeros((len(users), items.shape[-2])), mask)
        return mix(greedy, [(self.epsilon, uniform)], self.rng)


def _collect_warm_up(player: Player) -> tuple[np.ndarray, ...]:
    """Users, shown items and each position's click; with hidden clicks, the slate's reward."""
    parts = []
    while len(parts) * player.lanes.count < WARM_UP:
        seen = player.observation
        decisions, step = player.play()
        shown = np.take_along_axis(seen.items, decisions.slates[..., None], 1)
        clicks = np.zeros(decisions.slates.shape) if step.clicks is None else step.clicks
        earned = np.where(step.clicks_unobserved[:, None], step.reward[:, None], clicks)
        parts.append([part[step.live] for part in (seen.users, shown, earned)])
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _standardiser(sample: np.ndarray) -> Any:
    """A function from features to a constant and the first few of them, standardised."""
    axes = tuple(range(sample.ndim - 1))
    sample = sample[..., :_FEATURES].astype(float)
    centre, scale = sample.mean(axes), sample.std(axes) + 1e-9
    return lambda values: np.insert((values[..., :_FEATURES] - centre) / scale, 0, 1, -1)
