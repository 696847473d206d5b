import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise.learning.exploration import Fixed, Probe, Softmax, mix
from slatewise.slates.choice import Logit

CHOICE = Logit(np.array([0.5, 1.0, 0.7]))


def parts_for(users, seed, allowed):
    rng = np.random.default_rng(seed)
    attraction, scores = np.tile(rng.random((2, 1, 5)), (1, users, 1))
    mask = np.tile(allowed, (users, 1))
    greedy, hopeful = (CHOICE.best_slates(attraction, g, 3, mask) for g in (scores, -scores))
    parts = [
        (0.2, Probe(CHOICE, attraction, mask)),
        (0.3, Softmax(2 * scores, mask)),
        (0.1, Fixed(hopeful)),
    ]
    return greedy, parts


@pytest.mark.parametrize("allowed", [[1, 1, 1, 1, 1], [1, 0, 1, 1, 1], [0, 1, 0, 1, 0]])
def test_stated_probabilities_match_frequencies(allowed):
    users = 40_000
    greedy, parts = parts_for(users, 0, np.array(allowed, bool))
    slates, probability, *_ = mix(greedy, parts, np.random.default_rng(1))
    _, first, counts = np.unique(slates, axis=0, return_index=True, return_counts=True)
    stated = probability[first]
    assert (np.abs(counts / users - stated) < 4.5 * np.sqrt(stated / users)).all()
    assert set(slates[slates >= 0]) == set(np.flatnonzero(allowed))


@given(seed=st.integers(0, 10**6), allowed=st.lists(st.booleans(), min_size=5, max_size=5))
def test_each_way_to_explore_is_a_distribution(seed, allowed):
    rows = np.flatnonzero(allowed)
    size = min(3, len(rows))
    slates = np.array(
        [[*order, *[-1] * (3 - size)] for order in itertools.permutations(rows, size)]
    )
    for _, part in parts_for(len(slates), seed, np.array(allowed))[1]:
        assert part.chance(slates).sum() == pytest.approx(1)


def test_a_probe_reports_the_chance_it_reached():
    probe = Probe(Logit(np.ones(2)), np.array([[0.1, 0.4, 9.0]]), None)
    slate = probe.choice.probe_slates(probe.attraction, np.array([0]), 2)
    assert slate.tolist() == [[0, 1]]
    assert probe.reached(slate) == pytest.approx(0.1 / 1.5)
