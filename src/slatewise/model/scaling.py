"""Bringing features of any scale and offset to the range that the network expects."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from slatewise.slates.arrays import Array

REACH = 10.0
"""Scaled features are cut off here, so that one wild value cannot wreck a fit or a slate."""


class Scaler(NamedTuple):
    mean: Float[Array, " width"]
    inverse_spread: Float[Array, " width"]

    def __call__(self, values: Array) -> Array:
        # Subtracting first, in the input's own precision, keeps features with a huge offset.
        scaled = np.subtract(values, self.mean).astype(np.float32, copy=False)
        scaled *= self.inverse_spread
        return scaled.clip(-REACH, REACH, out=scaled)


def fit_scaler(values: Float[np.ndarray, "rows width"]) -> Scaler:
    values = values[:: max(1, len(values) // 50_000)].astype(float)
    mean, spread = values.mean(0), values.std(0)
    varies = spread > 1e-7 * np.abs(mean)
    # A rare flag has a tiny spread; the floor keeps it within reach when it is set.
    spread = np.maximum(spread, np.abs(values - mean).max(0) / REACH)
    # A feature that has not varied yet most likely has the scale of its neighbours.
    spread[~varies] = np.median(spread[varies]) if varies.any() else 1.0
    return Scaler(mean.astype(np.float32), (1 / spread).astype(np.float32))
