"""Leaving as wear: each step uses up a share of the visit, and the user goes when none is left.

Where visits end this way, the last item is not to blame for the end. A chance of leaving per
step learns from one step in a visit; the shares learn from all of them, and far sooner. In the
long run an item that uses up a share c of a visit ends visits at the rate c, so the planner
reads the shares as chances of leaving.
"""

import numpy as np
from scipy import sparse

from slatewise.model import holdout
from slatewise.model.model import Model
from slatewise.model.network import TOKEN_WIDTH
from slatewise.model.transitions import Transitions

MIN_VISITS = 20
MARGIN = 1.0
"""The nats per visit by which wear must beat the network on held-out visits to replace it."""


def fit_wear(
    model: Model, data: Transitions, is_training: np.ndarray, rng: np.random.Generator
) -> Model:
    """The model with wear fitted to whole visits, or with none where the network does as well."""
    if (data.left & is_training).sum() < MIN_VISITS or data.hidden.any():
        return model
    visit = np.unique(data.visit, return_inverse=True)[1]
    ended = np.unique(visit[data.left & is_training])
    length = np.bincount(visit)[ended].mean()
    if len(ended) < MIN_VISITS or length < 4:
        return model

    # The visit ran out at some point during its last step, so that step counts half.
    counted = np.where(data.left, 0.5, 1.0)
    step, position = np.nonzero(data.clicks)
    rows, item = np.unique(data.shown[step, position], return_inverse=True)
    consumed = sparse.csr_array((counted[step], (visit[step], item)), (visit.max() + 1, len(rows)))
    terms = np.column_stack(
        [
            np.bincount(visit, counted),
            consumed.sum(1),
            consumed @ model.see_items(data.items.at(rows)),
        ]
    )[ended]
    shares, error = _ridge_to_one(terms)
    wear_loss = np.log1p(np.sqrt(2 * np.pi * np.e) * error * length)
    if wear_loss + MARGIN > _network_loss(model, data, rng) * length:
        return model
    width = 2 + data.items.values.shape[1] + TOKEN_WIDTH
    return model._replace(wear=np.pad(shares, (0, width - len(shares))).astype(np.float32))


def _ridge_to_one(terms: np.ndarray) -> tuple[np.ndarray, float]:
    """Shares that make each visit sum to 1, and their error on a visit left out of the fit."""
    fits = []
    penalised = np.diag(np.arange(terms.shape[1]) >= 2) + 1e-6 * np.eye(terms.shape[1])
    for ridge in terms[:, 0].mean() * np.logspace(-2, 4, 7):
        solver = np.linalg.solve(terms.T @ terms + ridge * penalised, terms.T)
        shares, leverage = solver.sum(1), (terms * solver.T).sum(1)
        left_out = (1 - terms @ shares) / (1 - leverage).clip(1e-6)
        fits.append((shares, float(np.sqrt(np.mean(left_out**2)))))
    return min(fits, key=lambda fit: fit[1])


def _network_loss(model: Model, data: Transitions, rng: np.random.Generator) -> float:
    """The network's negative log-likelihood of leaving or staying, per held-out step."""
    held = holdout.split(data.person)[1]
    total = 0.0
    for left in (True, False):
        steps = rng.permutation(held[data.left[held] == left])[:1500]
        if not len(steps):
            return 0.0
        leave = model.consumed(model.batch(data, steps)).leave
        chance = leave if left else 1 - leave
        total -= np.log(chance + 1e-6).mean() * (data.left == left).mean()
    return total
