"""What a log says of users' tastes that the model has missed: userᵀ W item, added to its logits.

Weights on items need a choice model that is roughly right, and the model under test may not be.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import optimize

from slatewise.evaluation.estimators import PerSlot
from slatewise.slates.choice import ChoiceModel

_STEP = 1e-5


class Pairs(NamedTuple):
    """Users, and the items of a slate for each. The first feature of either is a constant."""

    users: Float[np.ndarray, "rows u"]
    items: Float[np.ndarray, "rows k f"]

    def scores(self, taste: Float[np.ndarray, "u f"]) -> PerSlot:
        return (self.items @ (self.users @ taste)[..., None])[..., 0]


def fit_taste(
    pairs: Pairs,
    logits: PerSlot,
    clicks: Bool[np.ndarray, "rows k"],
    filled: Bool[np.ndarray, "rows k"],
    choice: ChoiceModel,
) -> Float[np.ndarray, "u f"]:
    """The likeliest W beside a free multiple of `logits`, if its scores vary by about 1."""
    pairs = Pairs(*(part.astype(float) for part in pairs))
    shape = pairs.users.shape[-1], pairs.items.shape[-1]
    precision = np.square(pairs.users).mean(0).sum() * np.square(pairs.items).mean((0, 1)).sum()
    logits = logits - (level := logits[filled].mean())

    def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
        taste = free[1:].reshape(shape)
        new = level + (1 + free[0]) * logits + pairs.scores(taste)
        likelihood = choice.log_likelihood(new, clicks, filled)
        # Differences give the slope for any choice model, with one more pass for each position.
        nudged = [choice.log_likelihood(new + n, clicks, filled) for n in _STEP * np.eye(k)]
        slope = (np.array(nudged) - likelihood).T / _STEP
        by_taste = pairs.users.T @ (slope[:, None] @ pairs.items)[:, 0] - precision * taste
        value = likelihood.sum() - precision * np.square(taste).sum() / 2
        return -value, -np.append((slope * logits).sum(), by_taste)

    k, start = clicks.shape[1], np.zeros(1 + shape[0] * shape[1])
    options = {"maxiter": 25, "ftol": 1e-4}
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    return best[1:].reshape(shape)
