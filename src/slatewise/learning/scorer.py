"""The hot path: each candidate's attraction and gain, with the model and a plan folded together.

`Policy.score` is the plain form of the same sums. Here what depends on neither user nor item is
multiplied out once per model, and the network's linear units are folded into its outputs once per
user. An item then costs two small matrix products. Items lie along the last axis, so that every
other step runs over contiguous memory.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.learning.critic import CLICK, IDLE, ITEM, Critic
from slatewise.learning.planning import Plan
from slatewise.model.model import Model, Users
from slatewise.model.network import BENT, CHOICE, HIDDEN, LEAVE, PHI, REWARD
from slatewise.slates.arrays import Array, sigmoid
from slatewise.slates.choice import CHOICE_MODELS

_REWARD, _DRIFT, _CHOICE, _LEAVE, _PHI = range(5)


class Folded(NamedTuple):
    """The network for some users, as maps from an item's inputs to the scorer's own outputs."""

    first: Float[Array, "users bent+outputs inputs+1"]
    """Its last column is what the first layer gives for no click."""
    floor: Float[Array, "users bent 1"]
    bias: Float[Array, "users outputs 1"]


class Scorer:
    def __init__(self, model: Model, plan: Plan, critic: Critic, inputs: int) -> None:
        self._critic = critic
        net, (rank, width) = model.net, model.mixture.centres.shape
        self._attraction: Callable = CHOICE_MODELS[model.choice_index].attraction
        self._wears = bool(len(model.wear))
        trust, by_click, by_latent, by_state = model.leaving

        picks = np.zeros((PHI + rank, _PHI + rank), np.float32)
        picks[REWARD, _REWARD] = model.reward_spread
        picks[CHOICE + model.choice_index, _CHOICE] = 1
        picks[LEAVE, _LEAVE] = 0 if self._wears else trust
        picks[PHI:, _PHI:] = np.eye(rank)
        out = net.out @ picks
        out[:, _DRIFT] = plan.share * plan.ahead[rank : rank + HIDDEN]
        self._second = out[:BENT].T.copy()
        self._means = np.array([np.ones(rank), plan.share * plan.ahead[:rank], by_latent], "f")

        self._fold = np.zeros((BENT + _PHI + rank, HIDDEN), np.float32)
        self._fold[:BENT, :BENT], self._fold[BENT:, BENT:] = np.eye(BENT), out[BENT:].T
        self._added = self._fold @ np.vstack([net.item_added[:inputs], net.idle[:1]]).T
        self._gated = np.vstack([net.item_gated[:inputs], net.idle[1:]]).T.copy()

        # max(a + shift, 0) = max(a, −shift) + shift, so every shift passes through to the outputs.
        self._by_shift, self._by_offset = out, picks
        self._by_state = np.zeros((width, _PHI + rank), np.float32)
        self._by_state[:, _DRIFT] = plan.share * plan.ahead[rank + HIDDEN :]
        self._bias = np.zeros(_PHI + rank, np.float32)
        if self._wears:
            self._bias[_LEAVE], by_click = model.wear[:2].sum(), model.wear[1]
            self._added[BENT + _LEAVE, :inputs] = model.wear[2 : 2 + inputs]
        else:
            self._bias[_LEAVE], self._by_state[:, _LEAVE] = by_click, by_state
        self._added[BENT + _LEAVE, inputs] -= by_click

    def fold(self, users: Users) -> Folded:
        gain, shift, offset = users.context
        bias = shift[:, 0] @ self._by_shift + offset[:, 0] @ self._by_offset
        bias += users.state @ self._by_state + self._bias
        first = self._fold @ (self._gated * gain.mT) + self._added
        if self._critic.exists:
            near = self._critic(users.state)
            bias[:, _DRIFT] += near[:, IDLE] + near[:, CLICK]
            first[:, BENT + _DRIFT, :-1] += near[:, ITEM : ITEM + first.shape[-1] - 1]
            first[:, BENT + _DRIFT, -1] -= near[:, CLICK]
        return Folded(first, -shift[..., :BENT].mT, bias[..., None])

    def __call__(
        self, users: Folded, items: Float[Array, "*users n inputs"]
    ) -> tuple[Float[Array, "users n"], Float[Array, "users n"]]:
        """Attraction, and gain = Q(s, i) − Q(s, no click). Runs on NumPy or JAX."""
        xp = items.__array_namespace__()
        active = xp.concatenate([users.first[..., :-1] @ items.mT, users.first[..., -1:]], -1)
        out = self._second @ xp.maximum(active[:, :BENT], users.floor)
        out += active[:, BENT:]
        out += users.bias
        logits = out[:, _PHI:]
        sums = self._means @ xp.exp(logits - logits.max(1, keepdims=True))
        if self._wears:
            stays = 1 - xp.minimum(xp.maximum(out[:, _LEAVE], 0), 1)
        else:
            stays = sigmoid(sums[:, 2] / -sums[:, 0] - out[:, _LEAVE])
        value = (sums[:, 1] / sums[:, 0] + out[:, _DRIFT]) * stays + out[:, _REWARD]
        return self._attraction(out[:, _CHOICE, :-1]), value[:, :-1] - value[:, -1:]

    def on_device(self, users: Folded, items: Array) -> tuple[Array, Array]:
        """The same, compiled by JAX, for items that lie on its device. The scores stay there."""
        import jax

        # A GPU would otherwise round products to 10 bits, and rank close items differently.
        with jax.default_matmul_precision("highest"):
            return self._compiled(users, items)

    @cached_property
    def _compiled(self) -> Callable:
        import jax

        def user_by_user(users: Folded, items: Array) -> tuple[Array, Array]:
            """So that only one user's hidden units are held at a time."""
            alone = jax.tree.map(lambda part: part[:, None], users)
            attraction, gain = jax.lax.map(lambda user: self(user, items), alone)
            return attraction[:, 0], gain[:, 0]

        return jax.jit(user_by_user)
