"""Gradient descent on the likelihood. This is the only part of learning that needs JAX."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from slatewise.model import network
from slatewise.model.likelihood import Batch, losses
from slatewise.model.model import Model
from slatewise.model.network import HIDDEN, PHI, Network
from slatewise.slates.arrays import IMPOSSIBLE, Array
from slatewise.slates.choice import CHOICE_MODELS

UPDATES_PER_CALL = 25
LEARNING_RATE = 6e-3
TOKEN_LEARNING_RATE = 0.2
RIVAL_WEIGHT = 0.2
"""The choice models not in use keep training at this weight, so that one can take over."""

_ADAM = optax.chain(optax.clip_by_global_norm(2.0), optax.scale_by_adam(b2=0.99))
_DECAYS = Network(*[1.0] * len(Network._fields))._replace(
    bias=0.0, user_bias=0.0, positions=0.0, reward_noise=0.0
)
_LAST_LAYER = ("out", "bias", "positions", "reward_noise")


class _State(NamedTuple):
    net: Network
    average: Network
    adam: optax.OptState
    tokens: Array
    token_squares: Array
    updates: Array


class _Penalties(NamedTuple):
    decay: Network
    per_token_use: Array
    choice_weights: Array
    pace: Array
    trainable: Network


class Descent:
    """A run of AdamW from a model's weights. Shapes are padded so that few need compiling."""

    def __init__(
        self, model: Model, decay: float, token_uses: np.ndarray, any_hidden: bool, frozen: bool
    ) -> None:
        """With `frozen`, only the last layer learns, on features that stay random."""
        self.start, self._any_hidden = model, any_hidden
        rank = model.mixture.rank
        self._rank = next(size for size in (16, 48, 128, 256) if size >= rank)
        net = network.with_latents(model.net, np.arange(self._rank) % rank)
        net.bias[2 * HIDDEN + PHI + rank :] = -1e4
        spare = _padded_vocabulary(len(model.tokens)) - len(model.tokens)
        tokens = np.pad(model.tokens, ((0, spare), (0, 0)))
        self._state = _begin(net, tokens)
        chosen = np.arange(len(CHOICE_MODELS)) == model.choice_index
        self._penalties = _Penalties(
            Network(*(np.float32(decay * share) for share in _DECAYS)),
            jnp.asarray(np.pad(30 * decay / token_uses.clip(1), (0, spare)), jnp.float32),
            np.where(chosen, 1, RIVAL_WEIGHT).astype(np.float32),
            np.float32(1),
            Network(*(np.float32(not frozen or name in _LAST_LAYER) for name in Network._fields)),
        )

    def run(self, batch: Batch, pace: float) -> None:
        """Take UPDATES_PER_CALL steps through the rows, at `pace` times the learning rate."""
        spare = ((0, 0), (0, self._rank - batch.log_mu.shape[1]))
        batch = batch._replace(log_mu=np.pad(batch.log_mu, spare, constant_values=IMPOSSIBLE))
        rows = len(batch.reward) // UPDATES_PER_CALL
        stacked = Batch(*(x.reshape(UPDATES_PER_CALL, rows, *x.shape[1:]) for x in batch))
        penalties = self._penalties._replace(pace=np.float32(pace))
        self._state = _descend(self._state, stacked, penalties, self._any_hidden)

    def model(self) -> Model:
        """The model with an average of the recent weights."""
        net = Network(*map(np.array, self._state.average))
        return self.start._replace(
            net=network.with_latents(net, np.arange(self.start.mixture.rank)),
            tokens=np.asarray(self._state.tokens)[: len(self.start.tokens)].copy(),
        )


def _padded_vocabulary(size: int) -> int:
    return max(1024, 1 << (size - 1).bit_length())


@jax.jit
def _begin(net: Network, tokens: Array) -> _State:
    squares = jnp.full(len(tokens), 0.01, jnp.float32)
    return _State(net, net, _ADAM.init(net), tokens, squares, jnp.float32(0))


@partial(jax.jit, static_argnums=3, donate_argnums=0)
def _descend(state: _State, batches: Batch, penalties: _Penalties, any_hidden: bool) -> _State:
    def objective(net: Network, vectors: tuple[Array, Array], batch: Batch) -> Array:
        users = network.with_tokens(batch.users, vectors[0])
        items = network.with_tokens(batch.items, vectors[1])
        choice, outcome, transition = losses(net, users, items, batch, any_hidden)
        return (choice @ penalties.choice_weights + outcome + transition).mean()

    def update(state: _State, batch: Batch) -> tuple[_State, None]:
        bags = (batch.user_tokens, batch.item_tokens)
        vectors = (state.tokens[bags[0]], state.tokens[bags[1]])
        slope, vector_slopes = jax.grad(objective, (0, 1))(state.net, vectors, batch)
        direction, adam = _ADAM.update(slope, state.adam)
        updates = state.updates + 1
        rate = LEARNING_RATE * penalties.pace * jnp.minimum(updates / 20, 1)
        net = jax.tree.map(
            lambda weight, step, decays, trainable: (
                weight - trainable * rate * (step + decays * weight)
            ),
            state.net,
            direction,
            penalties.decay,
            penalties.trainable,
        )
        average = optax.incremental_update(net, state.average, jnp.maximum(3 / (updates + 2), 0.01))
        tokens, squares = _move_tokens(state, bags, vectors, vector_slopes, penalties)
        return _State(net, average, adam, tokens, squares, updates), None  # pyright: ignore

    return jax.lax.scan(update, state, batches)[0]


def _move_tokens(
    state: _State, bags: tuple, vectors: tuple, slopes: tuple, penalties: _Penalties
) -> tuple[Array, Array]:
    """Adagrad on only the rows that the batch used, so a step's cost ignores the vocabulary."""
    rows = jnp.concatenate([bag.ravel() for bag in bags])
    if not rows.size:
        return state.tokens, state.token_squares

    def flat(parts: tuple) -> Array:
        return jnp.concatenate([part.reshape(-1, network.TOKEN_WIDTH) for part in parts])

    slope = len(bags[0]) * flat(slopes) + penalties.per_token_use[rows, None] * flat(vectors)
    squares = state.token_squares.at[rows].add((slope**2).mean(-1))
    rate = TOKEN_LEARNING_RATE * penalties.pace * (rows > 0) / jnp.sqrt(squares[rows])
    return state.tokens.at[rows].add(-rate[:, None] * slope), squares
