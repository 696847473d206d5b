"""Identical items keep the caller's order.

Their scores cannot decide it: a matrix product rounds a row differently depending on its index
and on the processor. So a slate is chosen first, and each of its items is then replaced by the
first allowed row with the same features that the slate has not used. Its value is unchanged.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from slatewise.model.transitions import Features
from slatewise.slates.arrays import pick
from slatewise.slates.choice import Mask, Slates

MAX_PREFILTERED_K = 32
"""For a longer slate, comparing every item with every position costs more than hashing them."""
MAX_PREFILTERED_USERS = 4
"""For more users of one list of items, it is cheaper to hash the list once."""
MAX_SET_SIZE = 64
"""Up to this many keys, a Python set finds a repeated one sooner than NumPy does."""
ROWS_PER_CHUNK = 16_384
USER_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class DuplicateIndex(NamedTuple):
    """The duplicates of a fixed list of items, so that a decision need not search for them."""

    hashes: Int[np.ndarray, " n"]
    has_duplicate: Bool[np.ndarray, " n"]
    rows: Int[np.ndarray, " duplicates"]
    """The rows that have a duplicate, sorted by hash and then by row."""
    sorted_hashes: Int[np.ndarray, " duplicates"]

    @staticmethod
    def build(items: Features) -> "DuplicateIndex":
        hashes = hash_rows(items)
        ordered = np.sort(hashes)
        has_duplicate = np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])
        rows = np.flatnonzero(has_duplicate)
        rows = rows[hashes[rows].argsort(kind="stable")]
        return DuplicateIndex(hashes, has_duplicate, rows, hashes[rows])

    def order_slates(self, slates: Slates, mask: Mask) -> Slates:
        if not len(self.rows):
            return slates
        is_affected = self.has_duplicate[slates] & (slates >= 0)
        if not is_affected.any():
            return slates
        slates = slates.copy()
        users, positions = is_affected.nonzero()
        hashes = self.hashes[slates[users, positions]]
        offsets = _count_earlier_occurrences(_mix_in_users(hashes, users))
        starts = self.sorted_hashes.searchsorted(hashes)
        if mask is not None:
            # Masks differ by user, so count the allowed rows in each user's own copy of `rows`.
            affected_users, user_indices = np.unique(users, return_inverse=True)
            allowed = np.flatnonzero(mask[affected_users].take(self.rows, 1))
            first = allowed.searchsorted(user_indices * len(self.rows) + starts)
            starts, offsets = allowed[first + offsets] % len(self.rows), 0
        slates[users, positions] = self.rows[starts + offsets]
        return slates


def order_duplicates(slates: Slates, items: Features, mask: Mask) -> Slates:
    """`slates`, with identical items in the caller's order. `items` may be shared or per user."""
    user_count, k = slates.shape
    keys = _compute_prefilter_keys(items)
    if keys.size <= MAX_SET_SIZE and len(set(keys.ravel().tolist())) == keys.size:
        return slates
    if keys.ndim == 1 and user_count > MAX_PREFILTERED_USERS:
        return DuplicateIndex.build(items).order_slates(slates, mask)
    n = keys.shape[-1]
    keys = keys.reshape(-1, n)
    if k <= MAX_PREFILTERED_K:
        matches = keys[:, None] == pick(keys, slates)[..., None]
        if np.count_nonzero(matches) == slates.size:
            return slates
        is_candidate = matches.any(1)
    else:
        is_candidate = np.ones((user_count, n), bool)
    candidates = np.flatnonzero(is_candidate if mask is None else is_candidate & mask)
    users, rows = np.divmod(candidates, n)
    hashes = hash_rows(items.at(rows if items.values.ndim == 2 else (users, rows)))
    hashes = _mix_in_users(hashes, users)
    order = hashes.argsort(kind="stable")
    sorted_hashes = hashes[order]
    if not (sorted_hashes[1:] == sorted_hashes[:-1]).any():
        return slates
    is_filled = slates >= 0
    chosen = hashes[
        candidates.searchsorted((slates + n * np.arange(user_count)[:, None])[is_filled])
    ]
    slates = slates.copy()
    indices = sorted_hashes.searchsorted(chosen) + _count_earlier_occurrences(chosen)
    slates[is_filled] = rows[order[indices]]
    return slates


def hash_rows(items: Features) -> Int[np.ndarray, " n"]:
    """A 64-bit hash of each row's values and tokens. Integer sums do not depend on their order."""
    hashes = np.empty(len(items.values), np.uint64)
    for start in range(0, len(hashes), ROWS_PER_CHUNK):
        values, tokens = items.at(slice(start, start + ROWS_PER_CHUNK))
        # Adding 0.0 turns -0.0 into 0.0.
        bits = np.add(values, 0.0, order="C").view(np.uint32)
        words = np.concatenate([bits, tokens], 1, dtype=np.uint64, casting="unsafe")
        hashes[start : start + ROWS_PER_CHUNK] = words @ _get_multipliers(words.shape[1])
    return hashes


def _compute_prefilter_keys(items: Features) -> np.ndarray:
    """One number per item, equal for identical items and seldom for others."""
    values, tokens = items
    if not values.shape[-1]:
        return tokens.sum(-1)
    keys = values[..., 0] + values[..., -1]
    return keys + tokens[..., -1] if tokens.shape[-1] else keys


@cache
def _get_multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def _mix_in_users(hashes: np.ndarray, users: np.ndarray) -> np.ndarray:
    return hashes + users.astype(np.uint64) * USER_HASH_MULTIPLIER


def _count_earlier_occurrences(hashes: np.ndarray) -> np.ndarray:
    order = hashes.argsort(kind="stable")
    sorted_hashes, counts = hashes[order], np.empty(len(hashes), np.intp)
    counts[order] = np.arange(len(hashes)) - sorted_hashes.searchsorted(sorted_hashes)
    return counts
