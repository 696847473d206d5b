"""LinUCB (Li et al., 2010) on the products of user and item features, ranking by its index."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from slatewise.bench.baselines.bandit import Bandit, with_one
from slatewise.bench.learner import Sizes, match
from slatewise.envs.options import Options


class LinUcbOptions(Options, frozen=True, kw_only=True):
    alpha: Annotated[float, Meta(ge=0)] = 1.0
    """The bonus, in standard errors of a reward of typical size."""


class LinUcb(Bandit):
    def __init__(self, sizes: Sizes, seed: int, options: LinUcbOptions) -> None:
        super().__init__(sizes, seed)
        self.options = options
        self.gram, self.moments = np.eye(self.weights.size), np.zeros(self.weights.size)
        self.squares, self.count = 0.0, 0
        self.spread = np.zeros(2 * self.weights.shape, np.float32)

    def explored(
        self, scores: np.ndarray, users: np.ndarray, items: np.ndarray, mask: np.ndarray | None
    ) -> np.ndarray:
        return self.best(scores + self.options.alpha * self.errors(users, items), mask)

    def errors(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """σ√(xᵀA⁻¹x) for x = user ⊗ item, without ever forming x for every candidate."""
        per_user = np.einsum("bfug,bu->bfg", np.tensordot(users, self.spread, 1), users)
        squares = (items[..., None] * items[..., None, :]).reshape(*items.shape[:-1], -1)
        return np.sqrt(match(per_user.reshape(len(users), -1), squares).clip(0))

    def refit(self, states: np.ndarray, shown: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        products = with_one(states)[:, :, None] * with_one(shown)[:, None].astype(float)
        rows = products.reshape(len(rewards), self.weights.size)
        self.gram += rows.T @ rows
        self.moments += rewards @ rows
        self.squares += rewards @ rewards
        self.count += len(rewards)
        inverse = np.linalg.inv(self.gram)
        self.spread[:] = inverse.reshape(self.spread.shape) * self.squares / self.count
        return (inverse @ self.moments).reshape(self.weights.shape)
