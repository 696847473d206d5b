"""Policy iteration in the learned model, on a sample of stored states.

V(s) = w[latent of s] + v·(s − that latent's centre), so E[V(s′) | s, i] = φ(s,i)ᵀw + v·drift(s,i).
The second term sees steps that are too small to change the latent.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from slatewise.model.model import Model, Prediction, Users
from slatewise.model.network import HIDDEN
from slatewise.slates.arrays import Array, pick

MOST_ROUNDS = 15
SLOPE_RIDGE = 0.02


class Plan(NamedTuple):
    values: Float[Array, " rank+width"]
    """w, then v."""
    ahead: Float[Array, " rank+hidden+width"]
    """γ E[V(s′)] as a linear function of φ, the hidden units and s."""
    share: float
    """Where slates get several clicks, the part of its lone effect that each is credited with."""

    def after(self, users: Users, items: Prediction, no_click: Array) -> Float[Array, "users n"]:
        """The later value to credit to each item, given the value that follows no click."""
        return no_click + self.share * (self.later(users, items) - no_click)

    def later(self, users: Users, prediction: Prediction) -> Float[Array, "users n"]:
        """The discounted value of the rest of the visit, after each item."""
        rank = prediction.phi.shape[-1]
        value = prediction.phi @ self.ahead[:rank]
        value = value + prediction.hidden @ self.ahead[rank : rank + HIDDEN]
        return (1 - prediction.leave) * (value + users.state[:, None] @ self.ahead[rank + HIDDEN :])


class Dynamics(NamedTuple):
    expectation: Float[np.ndarray, "rank+hidden+width rank+width"]
    """The map from a plan's `values` to its `ahead`."""
    discount: float
    share: float

    @staticmethod
    def of(drift: np.ndarray, rank: int, discount: float, share: float) -> "Dynamics":
        return Dynamics(discount * np.hstack([np.eye(len(drift), rank), drift]), discount, share)

    def plan(self, values: np.ndarray) -> Plan:
        ahead = self.expectation @ values
        return Plan(values.astype(np.float32), ahead.astype(np.float32), self.share)


class Anchors(NamedTuple):
    """Stored states with their candidates, and what the model predicts for them."""

    users: Users
    items: Prediction
    idle: Prediction
    mask: Bool[np.ndarray, "states n"] | None
    inputs: Float[np.ndarray, "states n inputs"]


Chooser = Callable[[np.ndarray], tuple[Int[np.ndarray, "states k"], np.ndarray | float]]
"""From each candidate's gain to the best slates, and any bonus that the whole slate earns."""


def plan(
    model: Model,
    anchors: Anchors,
    dynamics: Dynamics,
    bonus: np.ndarray | float,
    choose: Chooser,
    start: Plan,
) -> Plan:
    """The optimal plan of the learned model under reward + bonus."""
    users, items, idle = anchors[:3]
    rank, choice = model.mixture.rank, model.choice()
    expectation, discount, share = dynamics
    basis = np.hstack(
        [np.eye(rank)[users.latent], users.state - model.mixture.centres[users.latent]]
    )
    projection = _projection(basis, rank)
    gain_now = items.reward + bonus - idle.reward
    each, none = (np.concatenate([part.phi, part.hidden], -1) for part in (items, idle))
    current = start
    for _ in range(MOST_ROUNDS):
        no_click = current.later(users, idle)
        gain = gain_now + current.after(users, items, no_click) - no_click
        slates, slate_bonus = choose(gain)
        chances = choice.slate_chances(items.attraction, slates)
        reward = idle.reward[:, 0] + (chances * pick(gain_now, slates)).sum(1) + slate_bonus

        chances = share * chances / (share * chances.sum(1, keepdims=True)).clip(1)
        stays = chances * (1 - pick(items.leave, slates))
        stays_idle = (1 - chances.sum(1, keepdims=True)) * (1 - idle.leave)
        expected = np.hstack(
            [
                (stays[:, None] @ pick(each, slates))[:, 0] + stays_idle * none[:, 0],
                (stays.sum(1, keepdims=True) + stays_idle) * users.state,
            ]
        )
        values = _evaluate(projection @ expected @ expectation, projection @ reward, rank, discount)
        settled = np.abs(values - current.values).max() <= 1e-3 * np.ptp(gain)
        current = dynamics.plan(values)
        if settled:
            break
    return current


def _projection(basis: np.ndarray, rank: int) -> np.ndarray:
    """The map from the anchors' values to (w, v). A latent with no anchor gets their mean."""
    ridge = np.where(np.arange(basis.shape[1]) < rank, 1e-9, SLOPE_RIDGE * len(basis))
    ridge[rank:] *= basis[:, rank:].var(0) + 0.01
    projection = np.linalg.solve(basis.T @ basis + np.diag(ridge), basis.T)
    projection[:rank][basis[:, :rank].sum(0) == 0] = 1 / len(basis)
    return projection


def _evaluate(step: np.ndarray, reward: np.ndarray, rank: int, discount: float) -> np.ndarray:
    """Solve values = reward + step @ values.

    φ alone is a contraction, but drift need not be: it is damped until the backups converge.
    """
    for damping in (1, 0.9, 0.5, 0):
        damped = step * np.where(np.arange(len(step)) < rank, 1, damping)
        power = damped
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(int(np.log2(8 / (1 - discount))) + 1):
                power = power @ power
                power[np.abs(power) < 1e-30] = 0
        if not damping or np.abs(power).max() < 0.5:
            return np.linalg.solve(np.eye(len(step)) - damped, reward)
    raise AssertionError("unreachable")
