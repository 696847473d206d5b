"""Exact answers for `lowrank`, by dynamic programming. The learner never imports this."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from slatewise.envs.lowrank import LowRank
from slatewise.envs.options import split_name
from slatewise.errors import InputError

Chances = Float[np.ndarray, "states items+1"]
"""The chance that each state consumes each item; the last column is no click."""


class Oracle:
    """Expected undiscounted returns on a task such as `lowrank?items=100&k=5`."""

    def __init__(self, name: str = "lowrank") -> None:
        bare, options = split_name(name)
        if bare != "lowrank":
            raise InputError(f"only lowrank has exact answers, not {name!r}")
        self.task = task = LowRank(**options)
        self.users = task.in_units(task.user_features)
        self.items = task.catalogue
        self.phi: Float[np.ndarray, "states items+1 rank"] = task.phi
        self.reward = task.reward * task.options.reward_scale
        self._onward = task.phi * (1 - task.leave[..., None])

    def optimum(self) -> float:
        return self.value(self.chances(self.optimal_slates()))

    def myopic(self) -> float:
        """The return of the slates with the best expected immediate reward."""
        return self.value(self.chances(self.best_slates(self.reward)))

    def random(self) -> float:
        return self.value(self.uniform_chances())

    def of_policy(self, policy: Any) -> float:
        """The return of an agent's greedy slates; exact where `noise` is 0."""
        histories = policy.start_histories(len(self.users))
        decisions = policy.recommend_batch(
            self.users, self.items, k=self.task.options.k, histories=histories
        )
        return self.value(self.chances(decisions.slates))

    def progress(self, value: float) -> float:
        """How far a return is on the way from the myopic policy (0) to the optimum (1)."""
        myopic = self.myopic()
        return (value - myopic) / (self.optimum() - myopic)

    def chances(self, slates: Int[np.ndarray, "states k"]) -> Chances:
        """What each state consumes from its slate. Mix these to describe a random policy."""
        states = np.arange(len(slates))[:, None]
        weights = np.zeros_like(self.reward)
        weights[states, slates] = self.task.appeal[states, slates] * self.task.position_weights
        weights[:, -1] = 1
        return weights / weights.sum(1, keepdims=True)

    def uniform_chances(self, draws: int = 2000) -> Chances:
        """The same for uniform slates, which are too many to list: a mean over seeded draws."""
        rng, (states, items) = np.random.default_rng(0), self.task.appeal.shape
        k = self.task.options.k
        # Every rotation of an order is used, so each item is in each position equally often.
        turns = (np.arange(items)[:, None] + np.arange(k)) % items
        total = np.zeros((states, items + 1))
        rounds = -(-draws * 10 // items)
        for _ in range(rounds):
            slates = rng.permutation(items)[turns]
            weights = self.task.appeal[:, slates] * self.task.position_weights
            mass = 1 + weights.sum(-1)
            for position in range(k):
                total[:, slates[:, position]] += weights[..., position] / mass
            total[:, -1] += (1 / mass).sum(1)
        return total / (rounds * items)

    def state_values(self, chances: Chances) -> Float[np.ndarray, " states"]:
        moves = np.einsum("si,siz->sz", chances, self._onward) @ self.task.mu
        return np.linalg.solve(np.eye(len(moves)) - moves, (chances * self.reward).sum(1))

    def value(self, chances: Chances) -> float:
        """The return of a new user's visit under any stationary policy."""
        return float(self.task.first @ self.state_values(chances))

    def optimal_slates(self) -> Int[np.ndarray, "states k"]:
        """Policy iteration, from the myopic policy."""
        values = np.zeros(len(self.users))
        while True:
            slates = self.best_slates(self.reward + self._onward @ (self.task.mu @ values))
            previous, values = values, self.state_values(self.chances(slates))
            if np.allclose(values, previous, rtol=1e-10, atol=0):
                return slates

    def best_slates(self, worth: Float[np.ndarray, "states items+1"]) -> np.ndarray:
        """By bisection on the slate's value, so as to share nothing with the solver it checks."""
        low, high = worth.min(1), worth.max(1)
        slates = np.empty(0, int)
        for _ in range(50):
            level = (low + high) / 2
            excess = self.task.appeal * (worth[:, :-1] - level[:, None])
            slates = np.argsort(-excess, axis=1)[:, : self.task.options.k]
            top = np.take_along_axis(excess, slates, 1) @ self.task.position_weights
            reached = top + worth[:, -1] >= level
            low, high = np.where(reached, level, low), np.where(reached, high, level)
        return slates
