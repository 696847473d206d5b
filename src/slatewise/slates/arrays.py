"""Array helpers that run on NumPy for deciding and on JAX for fitting."""

from typing import Any

import numpy as np

Array = Any
"""A NumPy or a JAX array; `array.__array_namespace__()` gives the library that made it."""

IMPOSSIBLE = -1e9
"""The logarithm of zero, kept finite so that gradients stay finite."""


def log_sum_exp(terms: Array) -> Array:
    """ln Σ exp over the last axis."""
    xp = terms.__array_namespace__()
    top = terms.max(-1)
    return top + xp.log(xp.exp(terms - top[..., None]).sum(-1))


def log_softmax(logits: Array) -> Array:
    return logits - log_sum_exp(logits)[..., None]


def softmax(logits: Array) -> Array:
    weights = logits.__array_namespace__().exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def log_sigmoid(logits: Array) -> Array:
    return -logits.__array_namespace__().logaddexp(0, -logits)


def clip(values: Array, low: float, high: float) -> Array:
    """NumPy's own `clip` spends longer on its arguments than on a small array."""
    xp = values.__array_namespace__()
    return xp.minimum(xp.maximum(values, low), high)


def sigmoid(logits: Array) -> Array:
    return 1 / (1 + logits.__array_namespace__().exp(-clip(logits, -30, 30)))


def top(scores: Array, k: int) -> np.ndarray:
    """The columns of each row's k highest scores, highest first."""
    if not isinstance(scores, np.ndarray):
        return np.array(_on_device().top(scores, min(k, scores.shape[1])), np.intp)
    if k == 1:
        return scores.argmax(1)[:, None]
    if scores.shape[1] <= max(2 * k, 64) or scores.size <= 200:
        return (-scores).argsort(1, kind="stable")[:, :k]
    best = scores.argpartition(-k, 1)[:, -k:]
    best.sort(1)
    return pick(best, (-pick(scores, best)).argsort(1, kind="stable"))


def pick(table: Array, columns: np.ndarray) -> np.ndarray:
    """`table[row, columns[row]]` for each row."""
    if not isinstance(table, np.ndarray):
        return np.array(_on_device().pick(table, columns))
    if len(table) == 1:
        return table[0][columns]
    return table[np.arange(len(table))[:, None], columns]


def put(table: Array, columns: np.ndarray, values: np.ndarray | bool) -> Array:
    """The table with `values` where `pick` reads. The one passed in must not be used again."""
    if not isinstance(table, np.ndarray):
        return _on_device().put(table, columns, values)
    table[np.arange(len(table))[:, None], columns] = values
    return table


def _on_device() -> Any:
    from slatewise.slates import on_device

    return on_device
