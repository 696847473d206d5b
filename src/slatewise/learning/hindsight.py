"""Whether what followed a click bears out the value that the plan put on it."""

import numpy as np

from slatewise.learning.critic import Critic
from slatewise.learning.planning import Plan
from slatewise.learning.returns import compute_future_returns, compute_state_values
from slatewise.learning.settings import Settings
from slatewise.model.mixture import FREE_RANK
from slatewise.model.model import Model
from slatewise.model.transitions import NONE, Transitions

STEPS_AHEAD = 10
FEWEST_JUDGED, MOST_JUDGED = 5000, 8000
LEAST_BORNE_OUT = 0.8
LEAST_CARRIED_OVER = 0.3


def needs_critic(
    before: Critic,
    made: Plan,
    model: Model,
    data: Transitions,
    settings: Settings,
    rng: np.random.Generator,
) -> bool:
    """Whether visits clearly belie the plan."""
    wanted = settings.critic and settings.discount > 0 and settings.explore != "paper"
    if not wanted or ((data.next_state != NONE) & ~data.hidden).sum() < FEWEST_JUDGED:
        return False
    # Under a budget an item's worth lies at the visit's end, where the critic cannot see.
    if len(model.wear):
        return False
    # A critic stays, since it avoids the very steps that showed the need for it.
    if before.exists:
        return True
    # Only states that fall into distinct clusters earn many latents, which then lose nothing.
    if model.mixture.rank > 1.5 * FREE_RANK:
        return False
    return (
        carried_over(model, data) > LEAST_CARRIED_OVER
        and borne_out(made, model, data, settings.discount, rng) < LEAST_BORNE_OUT
    )


def carried_over(model: Model, data: Transitions) -> float:
    """How much of a state's offset from its latent outlasts a click: none, in a low-rank task."""
    steps = np.flatnonzero((data.next_state != NONE) & data.clicks.any(1))[-MOST_JUDGED:]
    states = model.user_scaler(data.users.values[np.r_[data.state[steps], data.next_state[steps]]])
    before, after = np.split(states - model.mixture.centres[model.mixture.latent(states)], 2)
    return float((before * after).sum() / ((before**2).sum() + 1e-9))


def borne_out(
    made: Plan, model: Model, data: Transitions, discount: float, rng: np.random.Generator
) -> float:
    """The most that the share of promised effects which came true can be, at two standard errors.

    It is the slope of what followed on what was promised, among steps from like states.
    """
    steps = rng.permutation(np.flatnonzero(data.next_state != NONE))[:MOST_JUDGED]
    users = model.see_users(data.users.at(data.state[steps]))
    consumed, idle = model.consumed(model.batch(data, steps)), model.predict_idle(users)
    idle = idle._replace(leave=np.zeros_like(idle.leave))
    taken = idle._replace(phi=consumed.phi[:, None], hidden=consumed.hidden[:, None])
    known = np.column_stack(
        [
            np.eye(model.mixture.rank)[users.latent],
            users.state,
            made.later(users, idle),
            data.clicks[steps].sum(1),
        ]
    )
    state_values = compute_state_values(made, model, data)
    returns = compute_future_returns(state_values, data, discount, STEPS_AHEAD)
    both = np.column_stack([returns[steps], made.later(users, taken)])
    squares = known.T @ known + 1e-6 * np.eye(known.shape[1])
    followed, promised = (both - known @ np.linalg.solve(squares, known.T @ both)).T
    size = np.linalg.norm(promised)
    if size < 0.05 * model.reward_spread * len(steps) ** 0.5:
        return np.inf  # next to nothing was promised
    slope = followed @ promised / size**2
    error = (followed - slope * promised).std() / size
    return float(slope + 2 * error)
