"""The returns that really followed logged steps, to compare a plan's values with."""

import numpy as np
from jaxtyping import Float

from slatewise.learning.planning import Plan
from slatewise.model.model import Model
from slatewise.model.transitions import NONE, Transitions


def compute_state_values(
    value_function: Plan, model: Model, data: Transitions
) -> Float[np.ndarray, " states"]:
    """V(s) for each row of `data.users`."""
    states, mixture = model.user_scaler(data.users.values), model.mixture
    latents, values = mixture.latent(states), value_function.values
    return values[latents] + (states - mixture.centres[latents]) @ values[mixture.rank :]


def compute_future_returns(
    state_values: Float[np.ndarray, " states"],
    data: Transitions,
    discount: float,
    horizon: int,
    bootstrap_from_start: bool = False,
) -> Float[np.ndarray, " steps"]:
    """Each step's `horizon`-step return without its own reward, bootstrapped from V.

    With `bootstrap_from_start`, the rest of a visit is worth V of the step's own state, so the
    return depends on the step's action only through real rewards and terminations.
    """
    order = data.visit.argsort(kind="stable")
    continues = np.append(np.diff(data.visit[order]) == 0, False)

    def accumulate(reward: np.ndarray, final_values: np.ndarray | float) -> np.ndarray:
        returns = bootstrap = (discount * final_values * ~data.left)[order]
        reward = reward[order]
        for _ in range(horizon - 1):
            returns = np.where(continues, discount * np.roll(reward + returns, -1), bootstrap)
        return returns[order.argsort()]

    if bootstrap_from_start:
        survival = accumulate(np.zeros(data.steps), 1.0)
        return accumulate(data.impute_rewards(), 0.0) + survival * state_values[data.state]
    next_values = state_values[np.where(data.next_state == NONE, data.state, data.next_state)]
    return accumulate(data.impute_rewards(), next_values)
