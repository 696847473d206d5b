"""What the contextual bandits share: an item's reward is userᵀ W item, and a slate the top k."""

from abc import abstractmethod

import numpy as np
from jaxtyping import Float

from slatewise.bench.learner import Experience, Learner, Sizes, match

REFIT_EVERY = 32
"""In steps of all lanes."""


class Bandit(Learner):
    def __init__(self, sizes: Sizes, seed: int) -> None:
        super().__init__(sizes, seed)
        self.weights = np.zeros((self.state_width + 1, sizes.item_width + 1), np.float32)
        self._waiting: list[tuple[np.ndarray, ...]] = []

    @abstractmethod
    def refit(
        self, states: np.ndarray, shown: np.ndarray, rewards: np.ndarray
    ) -> Float[np.ndarray, "width+1 f+1"]:
        """The new W, given one more row for each item that was shown."""

    @abstractmethod
    def explored(
        self, scores: np.ndarray, users: np.ndarray, items: np.ndarray, mask: np.ndarray | None
    ) -> np.ndarray:
        """The slates to show while learning."""

    def choose(
        self, states: np.ndarray, items: np.ndarray, mask: np.ndarray | None, explore: bool
    ) -> np.ndarray:
        users, items = with_one(states), with_one(items)
        scores = match(users @ self.weights, items)
        if not self.weights.any():
            return self.best(self.rng.random(scores.shape), mask)
        return self.explored(scores, users, items, mask) if explore else self.best(scores, mask)

    def observe(self, experience: Experience) -> None:
        at = np.nonzero((experience.slates >= 0) & experience.step.live[:, None])
        rows = experience.states[at[0]], experience.shown[at], experience.item_rewards()[at]
        self._waiting.append(rows)
        if len(self._waiting) == REFIT_EVERY:
            self.weights[:] = self.refit(*map(np.concatenate, zip(*self._waiting, strict=True)))
            self._waiting.clear()


def with_one(features: np.ndarray) -> np.ndarray:
    return np.concatenate([features, np.ones((*features.shape[:-1], 1), np.float32)], -1)
