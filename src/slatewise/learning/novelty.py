"""Which items are still untried in each latent, and so how often to probe there.

The novelty of an item x is xᵀΣ⁻¹x, where Σ sums the items taken in that latent alone. For one-hot
items this is 1 / (the times that the item was taken).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from slatewise.learning.covariance import uncertainty
from slatewise.model.mixture import spread_over
from slatewise.model.model import Model
from slatewise.model.transitions import Transitions

PROBES_PER_VISIT = 0.15
WIDTH = 32
"""Wider items are projected to this many features."""
STEPS_PER_LATENT = 1500
MOST = 2.0


class Novelty(NamedTuple):
    whitening: Float[np.ndarray, "rank inputs width"]
    probe_rate: Float[np.ndarray, " rank"]

    def of_items(
        self, latents: Int[np.ndarray, " users"], items: Float[np.ndarray, "*users n inputs"]
    ) -> Float[np.ndarray, "users n"]:
        # Token embeddings follow the values, and either side may lack them: a model trained on
        # arrays gets items with tokens once it ranks by id.
        width = min(items.shape[-1], self.whitening.shape[1])
        whitening = self.whitening[latents, :width]
        return np.minimum(uncertainty(items[..., :width], whitening) ** 2, MOST)

    def of_slates(
        self, model: Model, data: Transitions, latents: Int[np.ndarray, " steps"]
    ) -> Float[np.ndarray, " steps"]:
        """How new the newest item of each step's slate is, beside the other steps of its latent."""
        newest = np.ones(data.steps)
        for latent in np.unique(latents)[:, None]:
            steps = np.flatnonzero(latents == latent)
            shown = data.shown[steps]
            each = self.of_items(latent, model.see_items(data.items.at(shown)))
            own = (each * (shown >= 0)).max(1) + 1e-9
            newest[steps] = own / own.mean()
        return newest


def measure_novelty(
    model: Model,
    data: Transitions,
    latents: Int[np.ndarray, " steps"],
    anchor_latents: Int[np.ndarray, " anchors"],
    candidates: Float[np.ndarray, "anchors n inputs"],
    moves: Float[np.ndarray, "rank rank"],
    rng: np.random.Generator,
) -> Novelty:
    """`moves` is where the hopeful plan leads from each latent."""
    rank, inputs = model.mixture.rank, candidates.shape[-1]
    steps = spread_over(latents, STEPS_PER_LATENT, rng)
    clicks, shown = data.clicks[steps], data.shown[steps]
    # An item that was passed over counts a little, or one that nobody wants would stay new.
    weight = np.where(clicks, 1, 0.1 * ~clicks.any(1, keepdims=True)) * (shown >= 0)
    weight[data.hidden[steps]] *= 3 / shown.shape[1]
    step, position = np.nonzero(weight)
    narrow = np.eye(inputs, dtype=np.float32)
    if inputs > WIDTH:
        narrow = np.linalg.qr(rng.standard_normal((inputs, WIDTH), np.float32))[0]
    taken = model.see_items(data.items.at(shown[step, position])) @ narrow
    taken *= np.sqrt(weight[step, position], dtype=np.float32)[:, None]
    counts, sampled = np.bincount(latents, minlength=rank), latents[steps][step]
    ridge = (0.01 * ((candidates[:50] @ narrow) ** 2).sum(-1).mean() + 1e-6) * np.eye(len(narrow.T))

    novelty, newest = Novelty(np.zeros((rank, *narrow.shape), np.float32), np.ones(rank)), []
    for latent in range(rank):
        own = taken[sampled == latent].astype(float)
        squares = own.T @ own * max(1, counts[latent] / STEPS_PER_LATENT) + ridge
        novelty.whitening[latent] = narrow @ np.linalg.inv(np.linalg.cholesky(squares)).T
        offered = candidates[anchor_latents == latent][:8]
        each = novelty.of_items(np.array([latent]), offered) if len(offered) else np.array(MOST)
        # A high power, so that one untried item among many tried ones still counts.
        newest.append(np.mean(each**4) ** 0.25)
    visit_length = data.steps / len(np.unique(data.visit))
    return novelty._replace(probe_rate=_probe_rates(np.array(newest), moves, visit_length))


def _probe_rates(
    novelty: Float[np.ndarray, " rank"], moves: Float[np.ndarray, "rank rank"], visit_length: float
) -> Float[np.ndarray, " rank"]:
    """Probe every step in a latent that is new, and hardly at all on the way to it.

    Once the plan leads on to somewhere still newer, most visits are sent there.
    """
    rates = np.minimum((1.5 * novelty) ** 3, 1)
    onward = moves * (1 - np.eye(len(moves)))
    newer = (rates > 0.5) & (novelty >= novelty[:, None])
    leads_on = (onward * newer).sum(1) / onward.sum(1).clip(1e-6)
    return np.maximum(
        rates * (1 - 0.9 * np.minimum(2 * leads_on, 1)), PROBES_PER_VISIT / visit_length
    )
