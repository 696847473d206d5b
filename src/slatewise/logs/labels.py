"""64-bit labels for users, visits and rows that are the same on every machine and in every run."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

_EMPTY_HASH = blake2b(digest_size=8)
"""A copy takes half the time of the constructor."""


def _compute_digest(text: str) -> bytes:
    state = _EMPTY_HASH.copy()
    state.update(text.encode("utf-8", "surrogatepass"))
    return state.digest()


def labels(texts: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(map(_compute_digest, texts)), "<i8")


def hash_text(text: str) -> int:
    """Return the label of one text."""
    return int.from_bytes(_compute_digest(text), "little", signed=True)


def mix(*parts: np.ndarray | int) -> np.ndarray:
    """One label from several, in order, by SplitMix64's finaliser. Numbers count by their bits."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = (state ^ np.asarray(part).view(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state.view(np.int64)


def person_label(user: str | None, session: str | None) -> int | None:
    """Whose history a slate belongs to: the user's, else the visit's, else nobody's."""
    if user is not None:
        return hash_text(user)
    return None if session is None else int(mix(labels([session]))[0])
