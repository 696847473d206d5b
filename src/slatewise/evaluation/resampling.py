"""95% intervals from resampling whole users."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import stdtrit

DRAWS = 2000
_BUNDLES = 1000
"""More users than this are dealt into bundles at random, which leaves a sum's spread as it is."""

Draws = Float[np.ndarray, "draws *shape"]
"""A statistic of the log itself, followed by the same statistic of each resampled log."""


class Estimate(NamedTuple):
    """A value with its interval, or the reason why there is none."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    def summary(self) -> dict[str, Any]:
        return {k: v for k, v in self._asdict().items() if k != "reason" or v is not None}


class Measured(NamedTuple):
    """A resampled statistic, and the errors that resampling cannot show."""

    draws: Draws
    events: Float[np.ndarray, "2"] = np.zeros(2)
    """How far one more rare event would move it down, and up. Each end of the interval allows
    for one, which for a count gives Clopper and Pearson's interval."""
    doubt: float = 0
    """A 95% bound on a further, independent error."""
    slack: float = 0
    """Added to both ends outright."""
    floor: float = -np.inf
    """What it cannot be less than."""

    def less(self, other: "Measured") -> "Measured":
        return self._replace(draws=self.draws - other.draws, floor=-np.inf)


class Resampler:
    """The Bayesian bootstrap (Rubin, 1981): each draw gives every user an exponential weight."""

    def __init__(self, user: Int[np.ndarray, " rows"], seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        labels, number = np.unique(user, return_inverse=True)
        bundle = rng.permutation(len(labels))[number] % _BUNDLES
        self.users = len(labels)
        self._bundles = sparse.csr_array((np.ones(len(user)), (bundle, np.arange(len(user)))))
        self._weights = rng.exponential(size=(DRAWS + 1, min(self.users, _BUNDLES)))
        self._weights[0] = 1
        self._unseen = rng.exponential(size=DRAWS)

    def total(self, terms: Float[np.ndarray, "rows *shape"]) -> Draws:
        totals = self._weights @ (self._bundles @ terms.reshape(len(terms), -1))
        return totals.reshape(DRAWS + 1, *terms.shape[1:])

    def mean(self, terms: Float[np.ndarray, " rows"]) -> Draws:
        return self.total(terms) / self.total(np.ones(len(terms)))

    def average(self, values: Float[np.ndarray, " rows"]) -> Measured:
        events = typical_events(values - values.mean()) / len(values)
        return Measured(self.mean(values), events, floor=floor_of(values))

    def interval(self, measured: Measured) -> Estimate:
        """Percentiles of the draws, stretched as Student's t is where users are few."""
        draws, (down, up), doubt, slack, floor = measured
        users = max(self.users, 2)
        stretch = stdtrit(users - 1, 0.975) / 1.96 * np.sqrt((users + 1) / (users - 1))
        errors = (draws[1:] - draws[0]) * stretch
        below = np.hypot(np.quantile(errors - down * self._unseen, 0.025), doubt) + slack
        above = np.hypot(np.quantile(errors + up * self._unseen, 0.975), doubt) + slack
        estimate, low, high = (draws[0] + np.array([0, -below, above])).clip(floor).tolist()
        return Estimate(estimate, low, high)


def floor_of(rewards: np.ndarray) -> float:
    return 0.0 if rewards.min() >= 0 else -np.inf


def typical_events(values: np.ndarray) -> Float[np.ndarray, "2"]:
    """The size of the values that make up most of the total, below zero and above it."""
    sides = np.stack([-values, values]).clip(0)
    return np.square(sides).sum(1) / np.maximum(sides.sum(1), 1e-300)
