"""A compact state built from what a user consumed, for users whose interests are hidden."""

import numpy as np
from jaxtyping import Bool, Float

RATES = np.array([[0.4], [0.06]], np.float32)
"""How much of each running average a step replaces: one follows mood, the other taste."""


def history_width(item_width: int) -> int:
    """The length of a history. A new user's is all zeros."""
    return len(RATES) * (item_width + 1)


def advance(
    history: Float[np.ndarray, "*users width"],
    shown: Float[np.ndarray, "*users k features"],
    clicks: Bool[np.ndarray, "*users k"],
) -> Float[np.ndarray, "*users width"]:
    """The history after one more slate: running averages of what was consumed, and whether.

    `shown` should be centred on the average item, so that no click reads as no news.
    """
    count = clicks.sum(-1, keepdims=True, dtype=np.float32)
    consumed = (shown * clicks[..., None]).sum(-2) / np.maximum(count, 1)
    news = np.concatenate([consumed, np.minimum(count, 1)], -1)[..., None, :]
    averages = history.reshape(*history.shape[:-1], len(RATES), news.shape[-1])
    return (averages + RATES * (news - averages)).reshape(history.shape).astype(np.float32)
