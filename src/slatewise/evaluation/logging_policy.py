"""A stand-in for the logging policy, to turn a slate's probability into its items' probabilities.

A log gives the chance p of the slate that was shown, but weights on items need the chance of
showing an item in any slate. The stand-in q has both. Weighting a row by q / p makes the log
look as if q had written it, so a poor stand-in costs variance and not bias.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import optimize

_LOWEST_LOGIT = -30.0


class Menus(NamedTuple):
    """What the logging policy may have looked at, and what it did."""

    users: Float[np.ndarray, "rows u"]
    items: Float[np.ndarray, "rows n f"]
    hints: Float[np.ndarray, "rows n h"]
    """Ready-made scores, such as the chance of a click, that rankers often follow."""
    allowed: Bool[np.ndarray, "rows n"]
    shown: Int[np.ndarray, "rows k"]
    """Indices along n, padded with -1."""


class StandIn(NamedTuple):
    """Draws items one by one in proportion to exp(userᵀ W item + hints · h): Plackett-Luce."""

    parameters: np.ndarray | None = None
    """None draws uniformly."""

    def weights(self, menus: Menus) -> Float[np.ndarray, "rows n"]:
        if self.parameters is None:
            return menus.allowed.astype(float)
        h, w = np.split(self.parameters.astype(np.float32), [menus.hints.shape[-1]])
        tastes = menus.users @ w.reshape(menus.users.shape[-1], -1)
        logits = (menus.items @ tastes[..., None])[..., 0] + menus.hints @ h
        logits = np.where(menus.allowed, logits, -np.inf).astype(float)
        logits = np.maximum(logits - logits.max(-1, keepdims=True), _LOWEST_LOGIT)
        return np.exp(logits) * menus.allowed


def fit_stand_in(menus: Menus, probability: Float[np.ndarray, " rows"]) -> StandIn:
    """Least squares of log q on log p. Each row gives an exact figure, so few rows are needed."""
    rows = np.arange(len(probability))[:, None]
    in_slate = menus.shown >= 0

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = StandIn(parameters).weights(menus)
        picked, remaining = _draws(weights, menus.shown)
        error = np.log(picked / remaining).sum(-1) - np.log(probability)
        exposure = np.cumsum(in_slate / remaining, -1)
        slope = np.pad(-weights * exposure[:, -1:], ((0, 0), (0, 1)))
        slope[rows, menus.shown] = 1 - picked * exposure
        slope = (slope[:, None, :-1] * error[:, None, None]).astype(np.float32)
        by_taste = menus.users.T @ (slope @ menus.items)[:, 0]
        gradient = np.concatenate([(slope @ menus.hints).sum((0, 1)), by_taste.ravel()])
        return (error @ error + parameters @ parameters) / 2, gradient + parameters

    start = np.zeros(menus.hints.shape[-1] + menus.users.shape[-1] * menus.items.shape[-1])
    options = {"maxiter": 80, "ftol": 1e-4}
    return StandIn(optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)


def log_slate_chance(
    weights: Float[np.ndarray, "rows n"], slates: Int[np.ndarray, "rows k"]
) -> Float[np.ndarray, " rows"]:
    picked, remaining = _draws(weights, slates)
    return np.log(picked / remaining).sum(-1)


def item_chances(
    weights: Float[np.ndarray, "rows n"], k: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows n"]:
    """Each item's chance of being among k draws: 1 − exp(−weight · t), with t set so they sum to k.

    This is Rosén's approximation for successive sampling; it is exact for equal weights.
    """
    time = (k / weights.sum(-1))[:, None]
    for _ in range(12):  # Newton's method climbs a concave function from below
        unseen = np.exp(-weights * time)
        missing = k - (1 - unseen).sum(-1)
        time = time + (missing / np.maximum((weights * unseen).sum(-1), 1e-30))[:, None].clip(0)
    return -np.expm1(-weights * time)


def _draws(weights: np.ndarray, slates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the weight that was picked and the weight left to pick from."""
    rows = np.arange(len(slates))[:, None]
    rest = np.pad(weights, ((0, 0), (0, 1)))  # the spare last column absorbs the padding
    picked = rest[rows, slates]
    rest[rows, slates] = 0
    remaining = rest.sum(-1, keepdims=True) + np.cumsum(picked[:, ::-1], -1)[:, ::-1]
    return np.where(slates < 0, 1, picked), np.where(slates < 0, 1, remaining)
