"""The chance of leaving, as a function of where a step leads.

Few steps end a visit, so the network's own estimate for each item is noisy, and the planner
multiplies that noise by the value of a whole visit. φ learns from every step. So leaving is
regressed on φ, and the network's estimate is trusted only as far as held-out users bear it out.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from slatewise.slates.arrays import sigmoid

LATENT_RIDGES, STATE_RIDGES = (0.2, 1.0, 5.0, 25.0, 1000.0), (30.0, 300.0, 30_000.0)


class Leaving(NamedTuple):
    """The terms of the log-odds of leaving."""

    trust: float
    """The weight of the network's own log-odds."""
    by_click: float
    by_latent: Float[np.ndarray, " rank"]
    by_state: Float[np.ndarray, " width"]


def network_only(rank: int, width: int) -> Leaving:
    return Leaving(1.0, 0.0, np.zeros(rank, np.float32), np.zeros(width, np.float32))


def fit_leaving(
    network_chance: Float[np.ndarray, " steps"],
    clicked: Float[np.ndarray, " steps"],
    phi: Float[np.ndarray, "steps rank"],
    states: Float[np.ndarray, "steps width"],
    left: Bool[np.ndarray, " steps"],
    held_out: Bool[np.ndarray, " steps"],
    refit_on_all: bool = True,
) -> Leaving:
    """Without `refit_on_all`, the held-out steps set only the ridge and the network's weight."""
    rank, width = phi.shape[1], states.shape[1]
    terms = np.column_stack([np.ones_like(clicked), clicked, phi, states])
    ridges = [
        np.r_[0.01, 1.0, np.full(rank, by_latent), np.full(width, by_state)]
        for by_latent, by_state in product(LATENT_RIDGES, STATE_RIDGES)
    ]
    weights, precision = _logistic(terms, left, ridges[0])
    ridge = max(ridges, key=partial(_evidence, precision - np.diag(ridges[0]), precision @ weights))
    weights, _ = _logistic(terms[~held_out], left[~held_out], ridge, start=weights)

    plain, chance = terms[held_out] @ weights, network_chance[held_out].clip(1e-6, 1 - 1e-6)
    dissent = np.log(chance / (1 - chance)) - plain
    (trust,), ((certainty,),) = _logistic(dissent[:, None], left[held_out], np.ones(1), plain)
    # The network must beat the regression by more than chance would.
    trust = float(np.clip(trust - 6 / certainty / max(trust, 1e-6), 0, 1))
    if refit_on_all:
        weights = _logistic(terms, left, ridge, start=weights)[0]
    weights = (1 - trust) * weights.astype(np.float32)
    return Leaving(
        trust, float(weights[1]), weights[0] + weights[2 : 2 + rank], weights[2 + rank :]
    )


def _evidence(curvature: np.ndarray, pull: np.ndarray, ridge: np.ndarray) -> float:
    """Twice the log marginal likelihood under a ridge, by Laplace's method."""
    precision = curvature + np.diag(ridge)
    fit = pull @ np.linalg.solve(precision, pull)
    return fit + np.log(ridge).sum() - np.linalg.slogdet(precision)[1]


def _logistic(
    terms: np.ndarray,
    outcome: np.ndarray,
    ridge: np.ndarray,
    offset: np.ndarray | float = 0.0,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge logistic regression by Newton's method: the weights and their precision."""
    terms = terms.astype(np.float32, copy=False)
    weights, precision = np.zeros(len(ridge)) if start is None else start, np.diag(ridge)
    for _ in range(10):
        chance = sigmoid(terms @ weights.astype(np.float32) + offset).astype(np.float32)
        scaled = terms * np.sqrt(chance * (1 - chance) + 1e-4)[:, None]
        precision = scaled.T @ scaled + np.diag(ridge)
        step = np.linalg.solve(precision, (outcome - chance) @ terms - ridge * weights)
        weights = weights + step / max(1, np.abs(step).max() / 3)
        if np.abs(step).max() < 0.05:
            break
    return weights, precision
