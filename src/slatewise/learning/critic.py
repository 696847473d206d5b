"""A network for the value of the next few steps, for states that latents are too coarse to hold."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.slates.arrays import Array

VALUE, IDLE, CLICK, ITEM = range(4)
"""The outputs: V(s), E[V(s′)] after no click, what any click adds, and a weight per item input."""


class Critic(NamedTuple):
    first: Float[Array, "width hidden"]
    first_bias: Float[Array, " hidden"]
    second: Float[Array, "hidden outputs"]
    direct: Float[Array, "width outputs"]
    bias: Float[Array, " outputs"]

    @property
    def exists(self) -> bool:
        return self.bias.size > 0

    def __call__(self, states: Float[Array, "users width"]) -> Float[Array, "users outputs"]:
        inner = states.__array_namespace__().maximum(states @ self.first + self.first_bias, 0)
        return inner @ self.second + states @ self.direct + self.bias

    def ahead(
        self, states: Float[Array, "users width"], items: Float[Array, "*users n inputs"]
    ) -> Float[Array, "users n"]:
        """E[V(s′)] after a click on each item."""
        out = self(states)
        by_item = (items @ out[:, ITEM : ITEM + items.shape[-1], None])[..., 0]
        return out[:, IDLE, None] + out[:, CLICK, None] + by_item

    def rescaled(self, stretch: float, move: float = 0.0) -> "Critic":
        """The critic whose values are `stretch` times this one's, plus `move`."""
        bias = stretch * self.bias
        bias[:CLICK] += move
        return self._replace(second=stretch * self.second, direct=stretch * self.direct, bias=bias)


NO_CRITIC = Critic(*(np.zeros(0, np.float32) for _ in Critic._fields))
