"""The quick ways to a slate, against the plain scores."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shops import shop_agent, slate_gains

from slatewise import Settings, devices
from slatewise.learning.catalogue import Catalogue
from slatewise.learning.critic import ITEM, Critic
from slatewise.learning.paper import NO_BONUS
from slatewise.learning.planning import Plan
from slatewise.learning.policy import Knowledge, Policy
from slatewise.learning.search import Search, Stance
from slatewise.model import network
from slatewise.model.leaving import Leaving
from slatewise.model.mixture import Mixture
from slatewise.model.model import Model
from slatewise.model.scaling import Scaler
from slatewise.model.transitions import Features

RANK, WIDTH = 5, 4


def random_policy(rng, alpha=0.0):
    def drawn(*shape):
        return 0.2 * rng.standard_normal(shape, np.float32)

    shapes = network.with_latents(network.new_network(WIDTH, WIDTH, rng), np.zeros(RANK, int))
    scaler = Scaler(drawn(WIDTH), 1 + drawn(WIDTH))
    model = Model(
        scaler,
        scaler,
        drawn(9, network.TOKEN_WIDTH),
        network.Network(*(drawn(*part.shape) for part in shapes)),
        Mixture(drawn(RANK, WIDTH), np.ones(WIDTH, np.float32)),
        reward_mean=2.0,
        reward_spread=3.0,
        choice_index=int(rng.integers(3)),
        leaving=Leaving(0.5, -1.0, drawn(RANK), drawn(WIDTH)),
        wear=drawn(rng.integers(2) * (2 + WIDTH + network.TOKEN_WIDTH)),
    )
    size = RANK + network.HIDDEN
    plan = Plan(drawn(RANK + WIDTH), 5 * drawn(size + WIDTH), rng.choice([0.5, 1]).item())
    outputs = ITEM + WIDTH + network.TOKEN_WIDTH
    critic = Critic(
        drawn(WIDTH, 6), drawn(6), drawn(6, outputs), drawn(WIDTH, outputs), drawn(outputs)
    )
    stance = (
        Stance(plan._replace(share=1.0), alpha, critic) if rng.integers(2) else Stance(plan, alpha)
    )
    known = Knowledge(model, stance, stance, drawn(size, size), NO_BONUS, None)
    return Policy(Settings(), known)


def features(rng, *rows, bag=0):
    return Features(rng.standard_normal((*rows, WIDTH)), rng.integers(12, size=(*rows, bag)))


def search_of(policy):
    return Search(policy.known.model, policy.known.greedy, policy.known.whitening)


@given(st.integers(0, 10**6), st.sampled_from([1, 7, 900, 4500]), st.booleans(), st.booleans())
def test_the_folded_scorer_equals_the_plain_one(seed, n, shared, tokens):
    rng = np.random.default_rng(seed)
    policy, users = random_policy(rng), features(rng, 3, bag=2 * tokens)
    items = features(rng, *([] if shared else [3]), n, bag=2 * tokens)
    plain = policy.score(users, items)
    for form in (items, Catalogue(items)) if shared else (items,):
        attraction, gain = search_of(policy).gains(policy.known.model.see_users(users), form)
        np.testing.assert_allclose(attraction, plain.attraction, rtol=1e-3, atol=1e-6)
        np.testing.assert_allclose(gain, plain.gain, rtol=1e-3, atol=1e-3)


@given(st.integers(0, 10**6), st.sampled_from([0.002, 0.5, 1]))
def test_penalties_worked_out_lazily_give_the_best_slate(seed, allowed):
    rng = np.random.default_rng(seed)
    policy, users, items = random_policy(rng, alpha=-1.0), features(rng, 2), features(rng, 2500)
    mask = rng.random((2, 2500)) < allowed
    plain = policy.score(users, items)
    expected = slate_gains(policy, plain, policy.best_slates(plain, 4, mask))
    found = slate_gains(policy, plain, policy.decide(users, items, 4, mask).slates)
    np.testing.assert_allclose(found, expected, 1e-3, 1e-3)


def test_the_accelerator_path_agrees_with_numpy(monkeypatch):
    rng = np.random.default_rng(0)
    policy, items = random_policy(rng), Catalogue(features(rng, 60_000))
    users = policy.known.model.see_users(features(rng, 2))
    expected = search_of(policy).gains(users, items)
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    monkeypatch.delattr(Catalogue, "blocks")
    np.testing.assert_allclose(search_of(policy).gains(users, items), expected, 1e-3, 1e-3)


@pytest.mark.parametrize("choice", range(3))
@pytest.mark.parametrize("alpha", [0.0, -1.0])
def test_slates_solved_on_the_accelerator_are_those_of_numpy(monkeypatch, choice, alpha):
    rng = np.random.default_rng(choice)
    known = random_policy(rng, alpha).known
    policy = Policy(Settings(), known._replace(model=known.model._replace(choice_index=choice)))
    users, items = features(rng, 3), Catalogue(features(rng, 50_001))
    few = np.isin(np.arange(50_001), [5, 50_000])
    masks = None, np.stack([few, ~few, rng.random(50_001) < 0.01])
    expected = [policy.decide(users, items, 4, mask).slates for mask in masks]
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    monkeypatch.delattr(Catalogue, "blocks")
    for mask, slates in zip(masks, expected, strict=True):
        assert np.array_equal(policy.decide(users, items, 4, mask).slates, slates)


@pytest.mark.parametrize("explore", ["ucb", "boltzmann"])
def test_exploring_on_the_accelerator_draws_what_numpy_draws(monkeypatch, explore):
    rng, known = np.random.default_rng(0), shop_agent().policy.known
    users, items = (Features.dense(rng.normal(size=(n, 3))) for n in (4, 50_000))

    def drawn():
        policy = Policy(Settings(explore=explore), known)
        return policy.decide(users, Catalogue(items), 2, rng=np.random.default_rng(1))

    expected = drawn()
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    monkeypatch.delattr(Catalogue, "blocks")
    found = drawn()
    assert np.array_equal(found.slates, expected.slates)
    np.testing.assert_allclose(found.probability, expected.probability, rtol=0.05)


def test_a_catalogue_follows_the_model():
    rng = np.random.default_rng(0)
    users, items = features(rng, 2), features(rng, 50)
    catalogue, policy = Catalogue(items), random_policy(rng)
    for each in (policy, replace(policy, knowledge=random_policy(rng).known)):
        assert np.array_equal(each.decide(users, catalogue, 3)[0], each.decide(users, items, 3)[0])


def test_an_index_keeps_nearly_all_of_the_value_and_obeys_the_mask():
    pytest.importorskip("faiss")
    agent, rng = shop_agent(), np.random.default_rng(0)
    users, items = rng.normal(size=(20, 3)), rng.normal(size=(80_000, 3))
    indexed, scores = (
        agent.catalogue(items, index=True),
        agent.policy.score(*map(Features.dense, (users, items))),
    )

    def worth(given):
        return slate_gains(agent.policy, scores, agent.recommend_batch(users, given).slates).sum()

    assert worth(indexed) > 0.97 * worth(items) > 0
    assert sorted(agent.recommend(users[0], indexed, mask=np.arange(80_000) < 2).slate) == [0, 1]
