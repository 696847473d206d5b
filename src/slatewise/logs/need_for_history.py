"""Whether a user's state should include their history, or is told by their features already.

Where the features are the state, a history only repeats them with noise, and the model of what
comes next spends its latents on that noise.
"""

import numpy as np

from slatewise.logs.encoder import Encoder
from slatewise.logs.experience import encode_log
from slatewise.logs.reading import Log
from slatewise.model.holdout import scrambled
from slatewise.model.transitions import NONE

_SAMPLE = 40_000
_WORTHWHILE = 0.15
"""History must explain this much on top of what the features do, as a share of that."""


def needs_history(encoder: Encoder, log: Log) -> bool:
    """Only features that change within visits can be the state; they are put to a quick test."""
    width = encoder.user_layout.width
    if not (width and encoder.schema.averages):
        return encoder.schema.averages
    draw = scrambled(~log.frame["person"].to_numpy())
    sampled = np.flatnonzero(draw <= np.quantile(draw, min(1, _SAMPLE / log.slates)))[: 2 * _SAMPLE]
    data = encode_log(encoder, log.take(sampled), menus=1).transitions
    features, history = np.hsplit(data.users.values, [width])
    moved = data.next_state != NONE
    if (
        not moved.any()
        or (features[moved] != features[data.next_state[moved]]).any(1).mean() < 0.05
    ):
        return True

    # What a state should foretell: whether they click, on what, for how much, and whether they go.
    shown = data.shown != NONE
    preference = data.clicks - shown * (data.clicks.sum(1) / shown.sum(1))[:, None]
    tastes = encoder.tastes(data.items.values)
    liked = sum(
        weight[:, None] * tastes[rows]
        for weight, rows in zip(preference.T, data.shown.T, strict=True)
    )
    reward = data.impute_rewards()
    outcomes = _standard(np.column_stack([liked, data.clicks.any(1), reward, data.left]))

    features, rng = _standard(features), np.random.default_rng(0)
    bends = np.maximum(features @ rng.standard_normal((width, 64)) / width**0.5, 0)
    tested = scrambled(data.visit) < 0.5
    by_features, left_over = _explained(np.hstack([features, bends]), outcomes, tested)
    by_history, _ = _explained(history, left_over, tested)
    return by_history > _WORTHWHILE * by_features


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-9)


def _explained(
    inputs: np.ndarray, targets: np.ndarray, tested: np.ndarray
) -> tuple[float, np.ndarray]:
    """The squared error that ridge regression saves on the tested rows, and what it leaves."""
    inputs = _standard(inputs)
    seen = inputs[~tested]
    gram, cross = seen.T @ seen, seen.T @ targets[~tested]
    penalties = 10.0 ** np.arange(1, 6)
    rests = (
        targets - inputs @ np.linalg.solve(gram + p * np.eye(len(gram)), cross) for p in penalties
    )
    rest = min(rests, key=lambda each: (each[tested] ** 2).sum())
    return max(0.0, float((targets[tested] ** 2 - rest[tested] ** 2).sum())), rest
