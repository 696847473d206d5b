"""Which users judge a fit and never train it."""

import numpy as np


def scrambled(labels: np.ndarray) -> np.ndarray:
    """A number in [0, 1) that is fixed by each label and unrelated to its neighbours'."""
    mixed = (labels.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2.0**53


def is_held_out(person: np.ndarray) -> np.ndarray:
    return scrambled(person) < 0.12


def split(person: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps to train on and to judge by. With too few users, the latest steps judge."""
    held = is_held_out(person)
    if not 0.02 < held.mean() < 0.5:
        held = np.arange(len(person)) >= 0.88 * len(person)
    training = np.flatnonzero(~held)
    return training, np.flatnonzero(held) if held.any() else training
