"""Off-policy estimates against plain formulas and against worlds whose truth is known."""

from itertools import permutations

import numpy as np
import pytest
from evaluation.worlds import World
from scipy import stats

from slatewise.evaluation.logging_policy import item_chances, log_slate_chance
from slatewise.evaluation.offpolicy import Estimator
from slatewise.evaluation.replay import replay
from slatewise.evaluation.resampling import Resampler
from slatewise.evaluation.whole_visits import Visits, logged_value


def estimates(world, steps, probability):
    visits = Visits(steps.next_state, 0 * steps.state, steps.left)
    answers = replay(world.model, steps, probability)
    return Estimator(steps, visits).estimates(answers, world.model.choice, probability)


def test_on_slates_of_one_the_estimators_are_the_textbook_ones():
    world = World(n=4, k=1)
    steps, probability, _ = world.log(2_000, seed=1)
    found = estimates(world, steps, probability)
    scores = world.model.score(steps.users, steps.items)
    worth = scores.reward * scores.attraction / (1 + scores.attraction)
    weight = (worth.argmax(1) == steps.shown[:, 0]) / probability
    value = {name: each["estimate"] for name, each in found["estimators"].items()}
    assert value["direct"] == pytest.approx(worth.max(1).mean())
    assert value["importance_weighted"] == pytest.approx(weight @ steps.reward / weight.sum())
    assert found["effective_sample_size"] == pytest.approx(weight.sum() ** 2 / (weight @ weight))
    assert found["overlap"] == pytest.approx((weight > 0).mean())


@pytest.mark.parametrize(
    "world",
    [
        {"logger": "uniform", "error": 0.8},
        {"logger": "softmax", "error": 0.8},
        {"logger": "epsilon slates"},
        {"logger": "mixed", "hidden": 1},
        {"choice": "cascade", "believed_choice": "logit"},
        {"choice": "independent", "believed_fade": 1},
    ],
    ids=str,
)
def test_the_interval_holds_the_truth_though_the_model_is_wrong(world):
    world = World(**world, seed=3)
    steps, probability, truth = world.log(10_000, seed=1)
    result = estimates(world, steps, probability)
    found = result["reward_per_slate"]
    assert found["low"] < truth < found["high"]
    assert found["high"] - found["low"] < 0.25 * truth
    assert result["weights"]["used"] == "item"


def test_item_weights_with_unseen_positions_are_unbiased():
    world = World(choice="independent", logger="uniform", fade=1e-4, believed_fade=0.03, seed=3)
    steps, probability, expected = world.log(10_000, seed=1)
    result = estimates(world, steps, probability)
    assert result["weights"]["used"] == "item"
    assert result["reward_per_slate"]["estimate"] == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize(
    ("logger", "factor", "reason"),
    [("greedy", 1, "explored too little|rarely shows"), ("uniform", 0.1, "too small")],
)
def test_a_log_that_cannot_bear_an_estimate_gives_none(logger, factor, reason):
    world = World(logger=logger, error=1, n=6)
    steps, probability, _ = world.log(2_000, seed=1)
    found = estimates(world, steps, probability * factor)["reward_per_slate"]
    assert (found["estimate"], found["low"], found["high"]) == (None, None, None)
    assert any(part in found["reason"] for part in reason.split("|"))


def test_the_stand_ins_chances_against_every_slate():
    weights = np.exp(np.random.default_rng(0).normal(size=(1, 9)))
    slates = np.array(list(permutations(range(9), 3)))
    chance = np.exp(log_slate_chance(weights.repeat(len(slates), 0), slates))
    assert chance.sum() == pytest.approx(1)
    shown = np.bincount(slates.ravel(), chance.repeat(3))
    np.testing.assert_allclose(item_chances(weights, np.array([3]))[0], shown, rtol=0.06)


def test_rows_of_one_user_are_one_piece_of_evidence():
    values = np.random.default_rng(0).normal(size=200)
    resampler = Resampler(np.arange(200).repeat(50))
    _, low, high, _ = resampler.interval(resampler.average(values.repeat(50)))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (low, high) == pytest.approx(expected, abs=0.015)


def test_rare_clicks_get_about_the_exact_interval():
    resampler = Resampler(np.arange(1_000))
    _, low, high, _ = resampler.interval(resampler.average(1.0 * (np.arange(1_000) < 4)))
    expected = stats.binomtest(4, 1_000).proportion_ci()
    assert high == pytest.approx(expected.high, rel=0.15)
    assert 0 <= low <= expected.low * 1.15


def test_a_visit_that_the_log_cuts_off_has_not_ended():
    visits = Visits(np.array([1, -1, 3, -1]), np.array([0, 1, 0, 1]), np.arange(4) == 1)
    assert logged_value(np.ones(4), visits, Resampler(np.arange(4))).draws[0] == 3
