"""Situations that break other recommenders, through the public interface."""

import copy
import math
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from shops import lowrank_agent, shop_agent, slate_gains

import slatewise
from slatewise import InputError
from slatewise.envs.oracle import Oracle
from slatewise.model.transitions import Features
from slatewise.probabilities import MIN_PROBABILITY

ITEMS = np.vstack([np.eye(3), -np.eye(3)]) * 1.5
USER = np.array([1.5, 0, 0])


@pytest.fixture
def agent():
    return copy.deepcopy(shop_agent())


def test_defaults_beat_the_random_and_myopic_policies():
    oracle, agent = Oracle("lowrank"), lowrank_agent()
    assert oracle.progress(oracle.of_policy(agent)) > 0.6
    assert oracle.random() < oracle.of_policy(agent.myopic()) < oracle.myopic() + 1.5


def test_new_users_get_the_new_items_that_suit_them(agent):
    assert [agent.recommend(taste, ITEMS, k=1).slate[0] for taste in ITEMS] == list(range(6))


def test_a_saved_model_recommends_without_a_simulator_or_jax(agent, tmp_path):
    agent.save(tmp_path)
    script = f"""
import sys, slatewise
print(slatewise.load({str(tmp_path)!r}).recommend({USER.tolist()}, {ITEMS.tolist()}).slate.tolist())
assert not {{"jax", "shops", "slatewise.envs.simulator"}} & set(sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (
        0,
        str(agent.recommend(USER, ITEMS).slate.tolist()),
    )


@pytest.mark.parametrize("explore", [False, True])
def test_too_few_candidates_give_a_shorter_slate(agent, explore):
    for who in (agent, slatewise.Agent(3, 3, 2)):
        assert who.recommend(USER, ITEMS[:1], explore=explore).slate.tolist() == [0]
        assert who.recommend(USER, ITEMS, 3, np.arange(6) == 4, explore).slate.tolist() == [4]
        for items, mask in ((ITEMS, np.zeros(6)), (ITEMS[:0], None), ([], None)):
            nothing = who.recommend(USER, items, mask=mask, explore=explore)
            assert (nothing.slate.tolist(), nothing.probability) == ([], 1)


def test_only_allowed_items_appear(agent):
    rng = np.random.default_rng(0)
    for n in rng.integers(1, 300, 150):
        mask = rng.random(n) < rng.choice([0.05, 0.5])
        slate = agent.recommend(USER, rng.normal(size=(n, 3)), mask=mask, explore=True).slate
        assert mask[slate].all() and len(set(slate)) == len(slate) == min(2, mask.sum())


@pytest.mark.parametrize("explore", ["ucb", "epsilon", "boltzmann", "unfitted"])
def test_probabilities_match_how_often_slates_come(agent, explore):
    if explore == "unfitted":
        agent = slatewise.Agent(3, 3, 2)
    else:
        agent.policy = type(agent.policy)(slatewise.Settings(explore=explore), agent.policy.known)
    draws = 20_000
    slates, chances, *_ = agent.recommend_batch(np.tile(USER, (draws, 1)), ITEMS, explore=True)
    stated = dict(zip(map(tuple, slates), chances, strict=True))
    for slate, count in Counter(map(tuple, slates)).items():
        assert abs(count - draws * stated[slate]) < 5 * np.sqrt(draws * stated[slate]) + 2
    if explore != "boltzmann":
        assert set(slates.ravel()) == set(range(6))
    if explore == "unfitted":
        assert chances == pytest.approx(1 / 30)


def test_many_candidates_need_little_memory(agent):
    items = np.random.default_rng(0).normal(size=(200_000, 3))
    tracemalloc.start()
    agent.recommend(USER, items, explore=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(items)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user": [1, np.nan, 0]}, r"user\[1\] is NaN"),
        ({"items": np.where(ITEMS < 0, np.inf, ITEMS)}, r"items\[3, 0\] is infinite"),
        ({"user": [1, 2]}, r"user has shape \(2,\)"),
        ({"items": ITEMS.T}, r"items has shape \(3, 6\)"),
        ({"items": [["a", "b", "c"]]}, "items must be an array of numbers"),
        ({"k": 7}, "k is 7, but there are only 6 items"),
        ({"k": 0}, "k must be at least 1"),
        ({"mask": [1, 0]}, "mask has shape"),
        ({"mask": [[1, 0], [1]]}, "mask must be a rectangular array"),
        ({"history": [[1, 0], [1]]}, "history must be an array of numbers"),
        ({"explore": "false"}, "explore must be True or False"),
    ],
)
def test_a_bad_request_is_named(agent, change, message):
    with pytest.raises(InputError, match=message):
        agent.recommend(**{"user": USER, "items": ITEMS} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": np.nan}, "reward is NaN"),
        ({"next_user": [0, 0, np.inf]}, r"next_user\[2\] is infinite"),
        ({"slate": [1, 1]}, "distinct rows"),
        ({"clicks": [1]}, "clicks has shape"),
        ({"clicks": [1, [0]]}, "clicks must be a rectangular array"),
        ({"slate": [1, [0]]}, "slate must be a rectangular array"),
        ({"left": "false"}, "left must be True or False"),
    ],
)
def test_a_bad_outcome_leaves_the_agent_untouched(agent, tmp_path, change, message):
    outcome = {"user": USER, "items": ITEMS, "slate": [0, 1], "clicks": [1, 0], "reward": 1}
    agent.save(tmp_path / "before")
    with pytest.raises(InputError, match=message):
        agent.observe(**outcome | change)
    agent.save(tmp_path / "after")
    before, after = (path.read_bytes() for path in tmp_path.glob("*/model.safetensors"))
    assert before == after


def test_an_explanation_adds_up(agent):
    *shown, no_click = agent.recommend(USER, ITEMS).explain()
    assert shown[0].item == 0 and no_click.item is None
    assert sum(reason.click_chance for reason in (*shown, no_click)) == pytest.approx(1)
    assert (shown[0].reward_now, no_click.reward_now) == pytest.approx((1, 0), abs=0.2)
    assert shown[0].bonus == 0 < agent.recommend(USER, ITEMS, explore=True).explain()[0].bonus


def test_a_probe_reports_the_chance_that_it_reached(agent):
    decisions = (agent.recommend(USER, ITEMS, explore=True) for _ in range(2000))
    probe = next(decision for decision in decisions if decision.probe_reached is not None)
    assert probe.probe_reached in [pytest.approx(r.click_chance, rel=1e-3) for r in probe.explain()]


def test_a_batch_equals_its_single_requests(agent):
    rng = np.random.default_rng(0)
    users, items = rng.normal(size=(600, 3)), rng.normal(size=(600, 9, 3))
    batch = agent.recommend_batch(users, items, progress=True).slates
    singly = np.array([agent.recommend(*one).slate for one in zip(users, items, strict=True)])
    scores = agent.policy.score(Features.dense(users), Features.dense(items))
    # Rounding depends on the size of the batch, and may break a tie the other way.
    assert (batch == singly).all(1).mean() > 0.98
    expected = slate_gains(agent.policy, scores, singly)
    assert slate_gains(agent.policy, scores, batch) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("explore", ["epsilon", "unfitted"])
def test_recommend_long_uniform_slate_has_exact_log_probability(agent, explore):
    if explore == "unfitted":
        agent = slatewise.Agent(3, 3, 2)
    else:
        settings = slatewise.Settings(explore=explore, epsilon=1)
        agent.policy = type(agent.policy)(settings, agent.policy.known)
    items = np.random.default_rng(0).normal(size=(2000, 3))
    decision = agent.recommend(USER, items, k=100, explore=True)
    assert decision.probability == MIN_PROBABILITY
    assert decision.log_probability == pytest.approx(-math.log(math.perm(2000, 100)))


def test_recommend_batch_log_probability_matches_probability(agent):
    decisions = agent.recommend_batch(np.tile(USER, (600, 1)), ITEMS, explore=True)
    assert decisions.explored.any()
    assert np.exp(decisions.log_probability) == pytest.approx(decisions.probability)


def test_rank_reports_log_probability_only_at_the_floor():
    agent = slatewise.Agent(0, 1, 2)
    items = [{"id": index, "features": {"vector": [index]}} for index in range(2000)]
    assert "log_probability" not in agent.rank({"items": items})
    reply = agent.rank({"items": items, "k": 100})
    assert reply["probability"] == MIN_PROBABILITY
    assert reply["log_probability"] == pytest.approx(-math.log(math.perm(2000, 100)))


def test_rank_unfitted_agent_follows_its_seed():
    request = {"items": [{"id": index, "features": {"vector": [index]}} for index in range(50)]}
    slates = [slatewise.Agent(0, 1, 5, seed=seed).rank(request)["slate"] for seed in (0, 0, 1)]
    assert slates[0] == slates[1] != slates[2]


def test_myopic_pessimistic_agent_keeps_its_penalty(agent):
    parameters = agent.policy.known
    parameters = parameters._replace(greedy=parameters.greedy._replace(alpha=-0.5))
    agent.policy = type(agent.policy)(agent.settings, parameters)
    planned, myopic = (
        each.recommend(USER, ITEMS[:1]).explain() for each in (agent, agent.myopic())
    )
    assert myopic[0].bonus == planned[0].bonus < 0
    assert myopic[0].value_later == 0 != planned[0].value_later


def test_decision_after_the_caller_reuses_its_arrays_is_unchanged(agent):
    user, items, mask = USER.copy(), ITEMS.copy(), np.ones(6, bool)
    decisions = (agent.recommend(user, items, mask=mask, explore=True) for _ in range(2000))
    probe = next(decision for decision in decisions if decision.probe_reached is not None)
    expected = probe.explain(), probe.probe_reached
    user[:], items[:], mask[:] = 7, -3, False
    assert (probe.explain(), probe.probe_reached) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("optimism", np.nan),
        ("temperature", np.inf),
        ("discount", "0.9"),
        ("epsilon", None),
        ("critic", "false"),
        ("history", 2),
        ("explore", ["ucb"]),
    ],
)
def test_settings_invalid_value_raises(name, value):
    with pytest.raises(InputError, match=name):
        slatewise.Settings(**{name: value})


@pytest.mark.parametrize("refit_fails", [False, True])
def test_observe_during_a_refit_loses_no_outcome(monkeypatch, refit_fails):
    agent, learned = slatewise.Agent(3, 3, 2), []
    started, released = threading.Event(), threading.Event()

    def learn(_, data):
        started.set()
        assert released.wait(60)
        if refit_fails and len(data.reward) == 10:
            raise MemoryError
        learned.extend(data.reward.tolist())

    def observe(rewards):
        for reward in rewards:
            agent.observe(USER, ITEMS, [0, 1], [1, 0], reward)

    monkeypatch.setattr(slatewise.Agent, "learn", learn)
    observe(range(10))
    with ThreadPoolExecutor(3) as pool:
        refit = pool.submit(agent.refit)
        assert started.wait(60)
        list(pool.map(observe, [range(10, 300), range(300, 600)]))
        released.set()
        assert isinstance(refit.exception(), MemoryError) == refit_fails
    agent.refit()
    assert sorted(learned) == list(range(600))
