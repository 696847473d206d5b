"""The network that maps a user and an item to choice, reward, leaving and φ.

A user sets a gain and a shift for each hidden unit, so an item costs one matrix product.
"No click" is one more item. The same functions run on NumPy to decide and on JAX to fit.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from slatewise.slates.arrays import Array
from slatewise.slates.choice import CHOICE_MODELS, MAX_SLATE

HIDDEN = 64
USER_HIDDEN = 64
TOKEN_WIDTH = 32

REWARD, LEAVE, CHOICE = 0, 1, 2
PHI = CHOICE + len(CHOICE_MODELS)
"""The network's outputs: reward, leaving, one logit per choice model, then one per latent."""

BENT = HIDDEN // 2
"""The units from here on stay linear, which makes any bilinear taste exact."""
_FLOOR = np.where(np.arange(HIDDEN) < BENT, 0, -np.inf).astype(np.float32)


class Network(NamedTuple):
    """`context` stands for 2 × hidden + outputs: a user's gains, shifts and output offsets."""

    user_in: Float[Array, "user_inputs user_hidden"]
    user_bias: Float[Array, " user_hidden"]
    user_out: Float[Array, "user_hidden context"]
    user_direct: Float[Array, "user_inputs context"]
    by_latent: Float[Array, "rank context"]
    bias: Float[Array, " context"]
    item_added: Float[Array, "item_inputs hidden"]
    item_gated: Float[Array, "item_inputs hidden"]
    idle: Float[Array, "2 hidden"]
    out: Float[Array, "hidden outputs"]
    positions: Float[Array, "choice_models positions"]
    reward_noise: Float[Array, " 1"]


class Context(NamedTuple):
    """All that the network needs to know of a user."""

    gain: Float[Array, "users 1 hidden"]
    shift: Float[Array, "users 1 hidden"]
    offset: Float[Array, "users 1 outputs"]


def with_tokens(values: Array, vectors: Float[Array, "*rows bag token_width"]) -> Array:
    """A user's or item's input: scaled values, then the sum of its tokens' vectors."""
    if vectors.shape[-2] == 0:
        return values
    return values.__array_namespace__().concatenate([values, vectors.sum(-2)], -1)


def user_context(net: Network, users: Array, latents: Int[Array, " users"]) -> Context:
    xp, width = users.__array_namespace__(), users.shape[-1]
    inner = xp.maximum(users @ net.user_in[:width] + net.user_bias, 0)
    context = inner @ net.user_out + users @ net.user_direct[:width]
    context = (context + net.by_latent[latents] + net.bias)[:, None]
    return Context(
        context[..., :HIDDEN], context[..., HIDDEN : 2 * HIDDEN], context[..., 2 * HIDDEN :]
    )


def item_hidden(net: Network, user: Context, items: Float[Array, "*users n inputs"]) -> Array:
    """The hidden units for each user and item."""
    added, gated = net.item_added[: items.shape[-1]], net.item_gated[: items.shape[-1]]
    active = _product(items, added) + _product(items, gated) * user.gain
    return items.__array_namespace__().maximum(active + user.shift, _FLOOR)


def idle_hidden(net: Network, user: Context) -> Float[Array, "users 1 hidden"]:
    """The hidden units for no click."""
    active = net.idle[0] + net.idle[1] * user.gain + user.shift
    return active.__array_namespace__().maximum(active, _FLOOR)


def added_up(shown: Array, idle: Array, clicks: Array) -> Float[Array, "users 1 width"]:
    """A vector for all that was consumed, from one per position: the effects of clicks add up."""
    return idle + ((shown - idle) * clicks[..., None]).sum(-2, keepdims=True)


def outputs(net: Network, user: Context, hidden: Array) -> Float[Array, "users n outputs"]:
    return _product(hidden, net.out) + user.offset


def _product(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix` as one large product; NumPy would run one small product per user."""
    flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    return (flat @ matrix).reshape(*rows.shape[:-1], matrix.shape[1])


def new_network(user_width: int, item_width: int, rng: np.random.Generator) -> Network:
    """A network of rank 1 that predicts the same for every user and item."""
    context = 2 * HIDDEN + PHI + 1

    def drawn(rows: int, columns: int, spread: float) -> np.ndarray:
        return (rng.standard_normal((rows, columns)) * spread).astype(np.float32)

    def inputs(width: int, columns: int, spread: float) -> np.ndarray:
        values = drawn(width, columns, spread / max(width, 1) ** 0.5)
        return np.concatenate([values, drawn(TOKEN_WIDTH, columns, spread / TOKEN_WIDTH**0.5)])

    user_direct = inputs(user_width, context, 0.3)
    user_direct[:, 2 * HIDDEN :] = 0
    return Network(
        user_in=inputs(user_width, USER_HIDDEN, 0.7),
        user_bias=np.zeros(USER_HIDDEN, np.float32),
        user_out=np.zeros((USER_HIDDEN, context), np.float32),
        user_direct=user_direct,
        by_latent=np.zeros((1, context), np.float32),
        bias=np.zeros(context, np.float32),
        item_added=inputs(item_width, HIDDEN, 0.5),
        item_gated=inputs(item_width, HIDDEN, 0.5),
        idle=drawn(2, HIDDEN, 0.5),
        out=np.zeros((HIDDEN, PHI + 1), np.float32),
        positions=np.zeros((len(CHOICE_MODELS), MAX_SLATE), np.float32),
        reward_noise=np.zeros(1, np.float32),
    )


def with_latents(net: Network, parents: np.ndarray) -> Network:
    """The network for a new list of latents, each of which starts as a copy of its parent."""
    columns = np.concatenate([np.arange(2 * HIDDEN + PHI), 2 * HIDDEN + PHI + parents])
    return net._replace(
        user_out=net.user_out.take(columns, 1),
        user_direct=net.user_direct.take(columns, 1),
        by_latent=net.by_latent[parents].take(columns, 1),
        bias=net.bias[columns],
        out=net.out.take(columns[2 * HIDDEN :] - 2 * HIDDEN, 1),
    )


def with_reward_units(net: Network, stretch: float, move: float) -> Network:
    """The network whose reward output is `stretch` times this one's, plus `move`."""
    factor = np.ones(len(net.bias), np.float32)
    factor[2 * HIDDEN + REWARD] = stretch
    bias = net.bias * factor
    bias[2 * HIDDEN + REWARD] += move
    return net._replace(
        user_out=net.user_out * factor,
        user_direct=net.user_direct * factor,
        by_latent=net.by_latent * factor,
        bias=bias,
        out=net.out * factor[2 * HIDDEN :],
    )
