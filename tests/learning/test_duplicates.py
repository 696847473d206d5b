import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shops import shop_agent

from slatewise.learning.duplicates import DuplicateIndex, order_duplicates
from slatewise.model.transitions import Features


def order_with_loop(slate, items, allowed):
    rows = [(values.tolist(), tokens.tolist()) for values, tokens in zip(*items, strict=True)]
    unused, ordered = np.flatnonzero(allowed).tolist(), []
    for chosen in slate[slate >= 0]:
        ordered.append(next(row for row in unused if rows[row] == rows[chosen]))
        unused.remove(ordered[-1])
    return ordered + [-1] * (slate < 0).sum()


@settings(max_examples=200)
@given(
    seed=st.integers(0, 10**6),
    user_count=st.sampled_from([1, 2, 6]),
    n=st.sampled_from([1, 5, 90]),
    k=st.sampled_from([1, 4, 40]),
    is_shared=st.booleans(),
    is_masked=st.booleans(),
)
def test_order_duplicates_matches_a_plain_loop(seed, user_count, n, k, is_shared, is_masked):
    rng, shape = np.random.default_rng(seed), (n,) if is_shared else (user_count, n)
    # Zeros of both signs, which are equal but have different bits.
    values = rng.choice([0.0, -0.0, 1.0, -1.0], (*shape, rng.integers(4)))
    items = Features(values, rng.integers(3, size=(*shape, rng.integers(2)), dtype=np.int32))
    allowed = rng.random((user_count, n)) < (0.6 if is_masked else 1)
    slates = np.full((user_count, k), -1)
    for slate, row in zip(slates, allowed, strict=True):
        chosen = rng.permutation(np.flatnonzero(row))[:k]
        slate[: len(chosen)] = chosen
    expected = [
        order_with_loop(slates[user], items.at(... if is_shared else user), allowed[user])
        for user in range(user_count)
    ]
    mask = allowed if is_masked else None
    assert order_duplicates(slates, items, mask).tolist() == expected
    if is_shared:
        assert DuplicateIndex.build(items).order_slates(slates, mask).tolist() == expected


@pytest.mark.parametrize("n", [7, 40, 333, 5001])
def test_recommend_identical_items_keep_the_callers_order(n):
    agent, users, items = (
        shop_agent(),
        np.random.default_rng(0).normal(size=(9, 3)),
        np.ones((n, 3)),
    )
    mask = np.tile(np.arange(n) != 1, (len(users), 1))
    for candidates in (items, agent.catalogue(items)):
        assert agent.recommend(users[0], candidates, k=5).slate.tolist() == [0, 1, 2, 3, 4]
    for candidates in (items, agent.catalogue(items), np.tile(items, (len(users), 1, 1))):
        assert (agent.recommend_batch(users, candidates, 3, mask).slates == [0, 2, 3]).all()
    explored = agent.recommend_batch(users, items, explore=True)
    assert (explored.slates[~explored.explored] == [0, 1]).all()
