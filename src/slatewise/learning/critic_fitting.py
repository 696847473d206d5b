"""Fitted value iteration for the critic.

Choice, reward and leaving come from the model. Only E[V(s′)] is regressed, on the states that
steps really led to.
"""

from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float

from slatewise.learning.anchors import choose_anchors
from slatewise.learning.critic import IDLE, ITEM, VALUE, Critic
from slatewise.learning.planning import Anchors, Plan
from slatewise.learning.search import Stance
from slatewise.model.model import Model
from slatewise.model.transitions import NONE, Transitions
from slatewise.slates.arrays import Array

NEAR_DISCOUNT = 0.8
"""Regressed values are too noisy to look further ahead than this."""
ANCHORS = 4000
HIDDEN = 128
UPDATES, ROWS = 50, 256
"""The updates between two backups, and the steps in each."""
PASSES = 20
FEWEST_BACKUPS, MOST_BACKUPS = 15, 80

_OPTIMISER = optax.chain(optax.clip_by_global_norm(5), optax.adamw(1.5e-3, weight_decay=1.0))


class Moves(NamedTuple):
    """Steps whose clicks and next state are known, as the critic reads them."""

    states: Float[Array, "steps width"]
    taken: Float[Array, "steps 2+inputs"]
    """1, the number of clicks, and the sum of the clicked items' inputs."""
    next_states: Float[Array, "steps width"]

    @staticmethod
    def of(model: Model, data: Transitions, steps: np.ndarray) -> "Moves":
        clicks = data.clicks[steps]
        step, position = np.nonzero(clicks)
        items = model.see_items(data.items.at(data.shown[steps[step], position]))
        taken = np.zeros((len(steps), 2 + items.shape[-1]), np.float32)
        taken[:, 0], taken[:, 1] = 1, clicks.sum(1)
        np.add.at(taken[:, 2:], step, items)
        rows = data.state[steps], data.next_state[steps]
        states, next_states = (model.user_scaler(data.users.values[at]) for at in rows)
        return Moves(states, taken, next_states)


def critics_stance(
    before: Critic,
    made: Plan,
    model: Model,
    data: Transitions,
    latents: np.ndarray,
    k: int,
    discount: float,
    rng: np.random.Generator,
) -> Stance:
    """A stance that takes from the plan only its mean value, as the price of leaving."""
    rank, near = model.mixture.rank, min(discount, NEAR_DISCOUNT)
    flat = made._replace(ahead=np.zeros_like(made.ahead), share=1.0)
    anchors = choose_anchors(model, data, latents, Stance(flat, 0.0, before), k, rng, ANCHORS)
    moves = Moves.of(model, data, np.flatnonzero((data.next_state != NONE) & ~data.hidden))
    critic = fit_critic(before.rescaled(1 / near), model, moves, anchors, k, near, rng)
    critic, users = critic.rescaled(near), anchors.users
    # φ sums to 1, so a constant can ride on it.
    flat.ahead[:rank] = made.ahead[users.latent].mean() - critic(users.state)[:, IDLE].mean()
    return Stance(flat, 0.0, critic)


def fit_critic(
    start: Critic,
    model: Model,
    moves: Moves,
    anchors: Anchors,
    k: int,
    discount: float,
    rng: np.random.Generator,
) -> Critic:
    """The critic of the best policy at this discount, in the reward's units."""
    unit = 3 * model.reward_spread
    if not start.exists:
        start = _new_critic(moves.states.shape[1], len(model.net.item_added), rng)
    # The network holds only the differences, which weight decay would swamp in a large value.
    level = float(start(anchors.users.state)[:, VALUE].mean())
    net = average = start.rescaled(1 / unit, -level / unit)
    moments = _OPTIMISER.init(net)
    backups = PASSES * len(moves.states) // (UPDATES * ROWS)
    for done in range(int(np.clip(backups, FEWEST_BACKUPS, MOST_BACKUPS))):
        values = _backed_up(net.rescaled(unit, level), model, anchors, k, discount)
        level = float(values.mean())
        steps = rng.integers(len(moves.states), size=(UPDATES, ROWS))
        rows = rng.integers(len(values), size=(UPDATES, ROWS // 4))
        targets = anchors.users.state[rows], ((values[rows] - level) / unit).astype(np.float32)
        net, moments = _descend(net, moments, Moves(*(part[steps] for part in moves)), targets)
        net = jax.device_get(net)
        share = min(1, 3 / (done + 1))
        average = Critic(*(a + share * (b - a) for a, b in zip(average, net, strict=True)))
    return average.rescaled(unit, level)


def _new_critic(width: int, inputs: int, rng: np.random.Generator) -> Critic:
    first = rng.standard_normal((width, HIDDEN), np.float32) / width**0.5
    shapes = HIDDEN, (HIDDEN, ITEM + inputs), (width, ITEM + inputs), ITEM + inputs
    return Critic(first, *(np.zeros(shape, np.float32) for shape in shapes))


def _backed_up(
    critic: Critic, model: Model, anchors: Anchors, k: int, discount: float
) -> Float[np.ndarray, " anchors"]:
    """The value of each anchor's best slate."""
    users, items, idle, mask, inputs = anchors
    no_click = idle.reward + discount * (1 - idle.leave) * critic(users.state)[:, IDLE, None]
    gain = (
        items.reward + discount * (1 - items.leave) * critic.ahead(users.state, inputs) - no_click
    )
    choice = model.choice()
    slates = choice.best_slates(items.attraction, gain, k, mask)
    return no_click[:, 0] + choice.slate_gains(items.attraction, gain, slates)


@jax.jit
def _descend(
    start: Critic, moments: optax.OptState, moves: Moves, targets: tuple[Array, Array]
) -> tuple[Critic, optax.OptState]:
    def loss(net: Critic, moves: Moves, states: Array, values: Array) -> Array:
        ahead = (net(moves.states)[:, IDLE : IDLE + moves.taken.shape[1]] * moves.taken).sum(1)
        error = ahead - start(moves.next_states)[:, VALUE]
        return (error**2).mean() + ((net(states)[:, VALUE] - values) ** 2).mean()

    def update(carry: tuple, batch: tuple) -> tuple[tuple, None]:
        net, moments = carry
        change, moments = _OPTIMISER.update(jax.grad(loss)(net, *batch), moments, net)
        return (optax.apply_updates(net, change), moments), None

    return jax.lax.scan(update, (start, moments), (moves, *targets))[0]
