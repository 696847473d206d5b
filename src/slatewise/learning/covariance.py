"""Σ, the elliptical bonus, and the regression that shares their sums."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from slatewise.model.model import Prediction
from slatewise.model.workers import Workers
from slatewise.slates.arrays import Array

RIDGE = 1.0
"""λ."""


class Rows(NamedTuple):
    x: Float[np.ndarray, "steps x"]
    """[φ, hidden units, s]."""
    surprise: Float[np.ndarray, "steps width"]
    """s′ − the mean that φ and μ expect."""
    moved: Bool[np.ndarray, " steps"]
    weight: Float[np.ndarray, " steps"]
    """How many steps each of these stands for."""


class Moments(NamedTuple):
    """Weighted sums over rows. The sums of two shards add."""

    squares: Float[np.ndarray, "x x"]
    moved_squares: Float[np.ndarray, "x x"]
    """Like `squares`, over the steps whose next state is known."""
    surprise: Float[np.ndarray, "x width"]


def features(prediction: Prediction) -> Float[Array, "users n features"]:
    """φ says where a step leads; the hidden units say which item led there."""
    xp = prediction.phi.__array_namespace__()
    return xp.concatenate([prediction.phi, prediction.hidden], -1)


def moments(rows: Rows) -> Moments:
    root = np.sqrt(rows.weight)[:, None]
    x = rows.x * root
    moved, stopped = x[rows.moved], x[~rows.moved]
    squares = moved.T @ moved
    return Moments(
        squares + stopped.T @ stopped, squares, moved.T @ (rows.surprise * root)[rows.moved]
    )


def summed_moments(rows: Rows, workers: Workers) -> Moments:
    shards = [Rows(*(part[at :: workers.size] for part in rows)) for at in range(workers.size)]
    return Moments(*(np.sum(parts, 0) for parts in zip(*workers.map(moments, shards), strict=True)))


def whitener(squares: Float[np.ndarray, "d d"]) -> Float[np.ndarray, "d d"]:
    """L such that ‖φᵀL‖² = φᵀΣ⁻¹φ, where Σ = squares + λI."""
    lower = np.linalg.cholesky(squares + RIDGE * np.eye(len(squares)))
    return np.linalg.inv(lower).T.astype(np.float32)


def uncertainty(phi: Float[Array, "*rows d"], whitening: Float[Array, "d d"]) -> Array:
    """√(φᵀΣ⁻¹φ)."""
    white = phi @ whitening
    return phi.__array_namespace__().einsum("...d,...d->...", white, white) ** 0.5


def drift(sums: Moments) -> Float[np.ndarray, "x width"]:
    """The linear map from x to how far the next state will lie from its latent's centre."""
    ridge = 10 * RIDGE * np.eye(len(sums.moved_squares))
    return np.linalg.solve(sums.moved_squares + ridge, sums.surprise)
