"""Which steps an agent keeps, to learn from again."""

import numpy as np

from slatewise.model.mixture import FREE_RANK
from slatewise.model.model import Model
from slatewise.model.transitions import Transitions

MEMORY = 200_000
FIRST_STEPS = 300


def remembered(data: Transitions, model: Model) -> Transitions:
    """At most MEMORY steps: the latest whole visits, and each latent's first steps.

    Those first steps are when the items were probed. Where states are many and distinct, no later
    step shows what the poor items do.
    """
    if data.steps <= MEMORY:
        return data
    cut, first = data.steps - MEMORY, np.zeros(0, int)
    if model.mixture.rank > 2 * FREE_RANK and not len(model.wear) and data.steps < 2 * MEMORY:
        latents = model.mixture.latent(model.user_scaler(data.users.values))[data.state]
        first = np.concatenate(
            [np.flatnonzero(latents == z)[:FIRST_STEPS] for z in range(model.mixture.rank)]
        )
        cut += len(first)
    whole = ~np.isin(data.visit[cut:], data.visit[max(0, cut - MEMORY) : cut])
    latest = cut + (np.flatnonzero(whole) if whole.mean() > 0.5 else np.arange(len(whole)))
    return data.take(np.union1d(first, latest))
