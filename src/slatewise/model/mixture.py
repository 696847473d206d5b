"""μ: a mixture of Gaussians over user states, one per latent, whose rank follows the data."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from slatewise.slates.arrays import Array

MIN_RANK = 8
MAX_RANK = 256
MANY_LATENTS = 24
"""Past this rank states are many and distinct, and much rests on a few rare steps."""
VARIANCE_FLOOR = 0.01
POINTS_PER_LATENT = 200
FREE_RANK = 16
RANK_PER_PURE_LATENT = 1.5
"""Past FREE_RANK, latents must be earned by others that are pure: the state before tells nothing
more about a state in them. States that drift have no pure latents, and more would not help."""

States = Float[np.ndarray, "states width"]


class Mixture(NamedTuple):
    centres: Float[Array, "rank width"]
    variance: Float[Array, " width"]
    """Shared by all latents, so that a latent seen once already has a usable width."""

    @property
    def rank(self) -> int:
        return len(self.centres)

    def log_density(self, states: Array) -> Array:
        """ln μ_z(s) for each latent z, up to a term that is the same for all of them."""
        weighted = self.centres / self.variance
        return states @ weighted.T - 0.5 * (weighted * self.centres).sum(-1)

    def latent(self, states: Array) -> Array:
        return self.log_density(states).argmax(-1)

    def distance(self, states: States, latents: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance of each state from its latent's centre."""
        return (states - self.centres[latents]) ** 2 @ (1 / self.variance)


def single_latent(width: int) -> Mixture:
    return Mixture(np.zeros((1, width), np.float32), np.ones(width, np.float32))


def maximise(mixture: Mixture, states: States, shares: Float[np.ndarray, "states rank"]) -> Mixture:
    """The M step: the μ of highest likelihood, given each latent's share in each state."""
    mass = shares.sum(0)[:, None]
    fitted = (shares.T @ states) / mass.clip(1e-6)
    centres = np.where(mass > 0.5, fitted, mixture.centres)
    squares = (states**2).sum(0) - (mass * fitted**2).sum(0)
    variance = squares / max(len(states) - (mass > 0.5).sum(), 1)
    return Mixture(centres.astype(np.float32), variance.clip(VARIANCE_FLOOR).astype(np.float32))


def adapt_rank(
    mixture: Mixture,
    states: States,
    earlier: Int[np.ndarray, " states"],
    visits: np.ndarray,
    most: int,
    rng: np.random.Generator,
) -> tuple[Mixture, Int[np.ndarray, " rank"]]:
    """Merge, bear and split latents. Also gives the old latent that each new one descends from.

    `earlier` is the row of the state that led to each state, or -1.
    """
    parents = np.arange(mixture.rank)
    if states.shape[1] == 0:
        return mixture, parents
    latents = mixture.latent(states)
    sample = _evidence(mixture, states, latents, visits, rng)
    points = states[sample]
    kept = _survivors(mixture, np.bincount(latents[sample], minlength=mixture.rank))
    mixture, parents = mixture._replace(centres=mixture.centres[kept]), parents[kept]
    before, has_past = states[earlier[sample]], earlier[sample] >= 0
    verdicts: dict[int, _Verdict] = {}
    for _ in range(16):
        latents, spread = mixture.latent(points), np.sqrt(mixture.variance)
        for latent in sorted(set(range(mixture.rank)) - set(verdicts)):
            rows = rng.permutation(np.flatnonzero(latents == latent))
            verdicts[latent] = _judge(points[rows] / spread, before[rows] / spread, has_past[rows])
            verdicts[latent].halves[:] *= spread
        pure = sum(verdict.pure for verdict in verdicts.values())
        room = min(most, max(FREE_RANK, int(RANK_PER_PURE_LATENT * (pure + 8)))) - mixture.rank
        centres, born_from = _births(mixture, points, room if pure else room // 4)
        if not len(born_from):
            mixture, centres, born_from = _splits(mixture, verdicts, room)
        if not len(born_from):
            break
        parents = np.concatenate([parents, parents[born_from]])
        verdicts = {latent: v for latent, v in verdicts.items() if latent not in born_from}
        mixture = mixture._replace(centres=np.concatenate([mixture.centres, centres]))
        for _ in range(2):
            shares = np.eye(mixture.rank, dtype=np.float32)[mixture.latent(points)]
            mixture = maximise(mixture, points, shares)
    return mixture, parents


def spread_over(latents: np.ndarray, each: int, rng: np.random.Generator) -> np.ndarray:
    """A random sample of rows with at most `each` from any latent."""
    shuffled = rng.permutation(len(latents))
    order = shuffled[latents[shuffled].astype(np.int16).argsort(kind="stable")]
    counts = np.bincount(latents)
    place = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    return order[place < each]


def _evidence(
    mixture: Mixture,
    states: States,
    latents: np.ndarray,
    visits: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Rows to judge the rank by: one per visit and latent, and the worst explained.

    A visit's states resemble each other, so counting them all would give each user a latent.
    """
    each = max(POINTS_PER_LATENT, 3000 // mixture.rank)
    rows = spread_over(latents, 8 * each, rng)
    rows = rows[np.unique(visits[rows] * MAX_RANK + latents[rows], return_index=True)[1]]
    rows = rows[spread_over(latents[rows], each, rng)]
    worst = (-mixture.distance(states, latents)).argsort()[: min(400, len(rows) // 20)]
    return np.union1d(rows, worst[np.unique(visits[worst], return_index=True)[1]])


def _price(mixture: Mixture) -> float:
    """The nats of likelihood that a latent must earn to pay for its centre."""
    return mixture.centres.shape[1] + 8.0


def _survivors(mixture: Mixture, counts: np.ndarray) -> np.ndarray:
    """The latents left after dropping the smaller of each pair that one would explain as well."""
    whitened = mixture.centres / np.sqrt(mixture.variance)
    squares = (whitened**2).sum(1)
    apart = squares[:, None] + squares - 2 * whitened @ whitened.T
    own, other = counts[:, None] + 1e-9, counts + 1e-9
    both = own + other
    labelling = own * np.log(both / own) + other * np.log(both / other)
    surplus = own * other / both * apart / 2 - labelling - _price(mixture)
    np.fill_diagonal(surplus, np.inf)
    alive, heirs = np.ones(mixture.rank, bool), np.zeros(mixture.rank, bool)
    for latent in counts.argsort(kind="stable"):
        heir = np.where(alive & (counts > 0), surplus[latent], np.inf).argmin()
        if alive.sum() > MIN_RANK and surplus[latent, heir] < 0 and not heirs[latent]:
            alive[latent], heirs[heir] = False, True
    return np.flatnonzero(alive)


def _births(mixture: Mixture, points: States, room: int) -> tuple[States, np.ndarray]:
    """Centres for states that lie far outside every latent, and the latent nearest to each."""
    latents = mixture.latent(points)
    distance = mixture.distance(points, latents)
    median, high = np.quantile(distance, [0.5, 0.85])
    far = max(median + 5 * (high - median), 2 * _price(mixture) + 10)
    strays = np.flatnonzero(distance > far)
    centres, nearest = [], []
    while len(strays) and len(centres) < room:
        first = strays[0]
        apart = (points[strays] - points[first]) ** 2 @ (1 / mixture.variance)
        joins = apart < distance[strays]
        centres.append(points[strays[joins]].mean(0))
        nearest.append(latents[first])
        strays = strays[~joins]
    return np.array(centres, np.float32), np.array(nearest, int)


class _Verdict(NamedTuple):
    gain: float
    """The nats that splitting the latent earns on held-out states."""
    halves: States
    pure: bool


def _judge(points: States, before: States, has_past: np.ndarray) -> _Verdict:
    if len(points) < 10 or np.ptp(points, axis=0).max() < 1e-3:
        return _Verdict(-np.inf, np.zeros((2, points.shape[1])), len(points) >= 10)
    gain, halves = _best_halves(points)
    if has_past.sum() < 20:
        return _Verdict(gain, halves, False)
    pure = _foresight(points[has_past], before[has_past], halves[1] - halves[0]) < 3.5
    # Halves that nothing foretells are one latent, unless a wide gap lies between them.
    return _Verdict(min(gain, 0) if pure and gain < 0.6 * len(points) else gain, halves, pure)


def _foresight(points: States, before: States, direction: np.ndarray) -> float:
    """By how many standard errors the earlier states foretell where points lie along a line."""
    along, before = (points - points.mean(0)) @ direction, before - before.mean(0)
    fitting = before[::2]
    squares = fitting.T @ fitting
    ridge = (0.1 * squares.diagonal().mean() + 1e-6) * np.eye(len(squares))
    fitted = before[1::2] @ np.linalg.solve(squares + ridge, fitting.T @ along[::2])
    return max(
        float(guess @ truth / (guess.std() * truth.std() * len(truth) ** 0.5 + 1e-9))
        for guess, truth in ((fitted, along[1::2]), (before @ direction, along))
    )


def _splits(
    mixture: Mixture, verdicts: dict[int, _Verdict], room: int
) -> tuple[Mixture, States, np.ndarray]:
    """Halve the latents that gain most by it. Also gives the new centres and their parents."""
    offers = [latent for latent, verdict in verdicts.items() if verdict.halves.any()]
    offers.sort(key=lambda latent: -verdicts[latent].gain)
    earned = sum(verdicts[latent].gain > 4 for latent in offers)
    offers = offers[: max(0, min(max(earned, MIN_RANK - mixture.rank), room))]
    centres = mixture.centres.copy()
    for latent in offers:
        centres[latent] = verdicts[latent].halves[0]
    born = np.array([verdicts[latent].halves[1] for latent in offers], np.float32)
    return mixture._replace(centres=centres), born, np.array(offers, int)


def _best_halves(points: States) -> tuple[float, States]:
    """Two centres from half of the points, and the nats that they gain on the other half."""
    mean = points.mean(0)
    fitting, held = points[::2] - mean, points[1::2] - mean
    direction = fitting[(fitting**2).sum(1).argmax()]
    for _ in range(3):
        direction = (fitting @ direction) @ fitting
        direction /= np.linalg.norm(direction) + 1e-9
    along = fitting @ direction
    cut, halves = (along.max() + along.min()) / 2, np.zeros((2, len(mean)))
    for _ in range(4):
        side = fitting @ direction > cut
        if side.all() or not side.any():
            return -np.inf, mean + np.stack([0 * mean, fitting[0]])
        halves = np.stack([fitting[~side].mean(0), fitting[side].mean(0)])
        direction = (halves[1] - halves[0]) / np.linalg.norm(halves[1] - halves[0])
        cut = halves.mean(0) @ direction
    along = held @ direction
    side = along > cut
    if side.all() or not side.any():
        return -np.inf, mean + halves
    share = side.mean()
    within = share * along[side].var() + (1 - share) * along[~side].var()
    labelling = -share * np.log(share) - (1 - share) * np.log(1 - share)
    gain = 0.5 * np.log((along.var() + 0.1) / (within + 0.1)) - labelling
    return float(gain * len(held)), mean + (halves if share < 0.5 else halves[::-1])
