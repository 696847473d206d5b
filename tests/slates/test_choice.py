import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise.slates.choice import CHOICE_MODELS, Cascade, Independent, Logit

every_model = pytest.mark.parametrize("kind", CHOICE_MODELS)


def drawn_case(kind, seed, n):
    rng = np.random.default_rng(seed)
    model = kind.from_parameters(rng.normal(0, 0.5, 8))
    return rng, model, kind.attraction(rng.normal(0, 1.5, (3, n))), rng.normal(0, 1, (3, n))


def value(model, attraction, gain, slate):
    slate = list(slate)
    return model.click_chances(attraction[slate]) @ gain[slate]


@every_model
@given(seed=st.integers(0, 10**6), n=st.integers(1, 6), k=st.integers(1, 4), masked=st.booleans())
def test_solver_matches_brute_force(kind, seed, n, k, masked):
    rng, model, attraction, gain = drawn_case(kind, seed, n)
    mask = rng.random((3, n)) < 0.7 if masked else None
    slates = model.best_slates(attraction, gain, k, mask)
    gains = model.slate_gains(attraction, gain, slates)
    for user, slate in enumerate(slates):
        allowed = np.flatnonzero(mask[user]) if masked else np.arange(n)
        size = min(k, len(allowed))
        assert set(slate[:size]) <= set(allowed) and len(set(slate[:size])) == size
        assert (slate[size:] == -1).all()
        if size:
            values = [
                value(model, attraction[user], gain[user], order)
                for order in itertools.permutations(allowed, size)
            ]
            found = value(model, attraction[user], gain[user], slate[:size])
            assert found == pytest.approx(max(values), abs=1e-9)
            assert gains[user] == pytest.approx(found, abs=1e-9)


@every_model
@given(seed=st.integers(0, 10**6), shift=st.sampled_from([-2, 0, 2]))
def test_no_single_swap_improves_a_slate_of_many_candidates(kind, seed, shift):
    _, model, attraction, gain = drawn_case(kind, seed, 300)
    gain = gain + shift
    slate = model.best_slates(attraction[:1], gain[:1], 3)[0]
    best = value(model, attraction[0], gain[0], slate)
    for position, other in itertools.product(range(3), np.setdiff1d(range(300), slate)):
        swapped = slate.copy()
        swapped[position] = other
        assert value(model, attraction[0], gain[0], swapped) <= best + 1e-9


@every_model
@given(seed=st.integers(0, 10**6), size=st.integers(1, 4))
def test_likelihood_agrees_with_click_chances(kind, seed, size):
    rng = np.random.default_rng(seed)
    model, logits = kind.from_parameters(rng.normal(0, 0.5, 8)), rng.normal(0, 1.5, 4)
    filled = np.arange(4) < size
    patterns = np.array(list(itertools.product([False, True], repeat=4)))
    patterns = patterns[(patterns <= filled).all(1)]
    if kind is Logit:
        patterns = patterns[patterns.sum(1) <= 1]
    each = (len(patterns), 1)
    chance = np.exp(model.log_likelihood(np.tile(logits, each), patterns, np.tile(filled, each)))
    attraction = kind.attraction(logits) * filled
    assert chance.sum() == pytest.approx(1, abs=1e-4)
    assert chance @ patterns == pytest.approx(model.click_chances(attraction), abs=1e-4)
    assert chance[0] == pytest.approx(model.no_click_chance(attraction), abs=1e-4)


@every_model
@given(seed=st.integers(0, 10**6), target=st.integers(0, 4))
def test_a_probe_gives_its_target_the_best_possible_chance(kind, seed, target):
    _, model, attraction, _ = drawn_case(kind, seed, 5)
    is_target = (np.arange(5) == target).astype(float)
    probe = model.probe_slates(attraction[:1], np.array([target]), 3)[0]
    best = max(
        value(model, attraction[0], is_target, s) for s in itertools.permutations(range(5), 3)
    )
    assert value(model, attraction[0], is_target, probe) == pytest.approx(best)


def test_click_chances_by_hand():
    pull = np.array([0.5, 0.25])
    assert Logit(np.array([2.0, 4.0])).click_chances(pull) == pytest.approx([1 / 3, 1 / 3])
    assert Independent(np.array([1.0, 0.5])).click_chances(pull) == pytest.approx([0.5, 0.125])
    assert Cascade(0.2, 0.8).click_chances(pull) == pytest.approx([0.5, 0.125])
