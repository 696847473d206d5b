"""Outlying rewards, the bound on one user's weight, and logs without impressions."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slatewise
from slatewise.logs.reward_outliers import find_reward_outliers
from slatewise.logs.user_limits import (
    MAX_MEAN_MULTIPLE,
    MAX_USER_SHARE,
    MIN_CLICK_LIMIT,
    compute_reward_factors,
    compute_user_limit,
    select_within_limits,
)

SLATE_COUNT = 10_000
REWARD_SAMPLERS = {
    "clicks": lambda rng, size: rng.integers(1, 3, size).astype(float),
    "lognormal": lambda rng, size: rng.lognormal(3, 2, size),
    "pareto": lambda rng, size: 1 + rng.pareto(1.5, size),
    "rare purchases": lambda rng, size: 1 + (rng.random(size) < 0.02) * rng.lognormal(9, 1, size),
    "one price": lambda rng, size: 1 + 999.0 * (rng.random(size) < 0.01),
}


def sample_rewards(name, seed):
    rng = np.random.default_rng(seed)
    is_clicked = rng.random(SLATE_COUNT) < 0.3
    return REWARD_SAMPLERS[name](rng, SLATE_COUNT) * is_clicked, is_clicked


@pytest.mark.parametrize("name", REWARD_SAMPLERS)
@given(
    count=st.sampled_from([0, 1, 6, 50, 500]),
    unit=st.sampled_from([1, 1e3, -1]),
    seed=st.integers(0, 99),
)
def test_find_reward_outliers_finds_exactly_the_timestamps(name, count, unit, seed):
    rewards, is_clicked = sample_rewards(name, seed)
    rewards[:count] = unit * (1.78e9 + 60 * np.arange(count))
    actual = find_reward_outliers(rewards, is_clicked, np.arange(SLATE_COUNT))
    assert np.flatnonzero(actual).tolist() == list(range(count))


def test_find_reward_outliers_finds_sentinels_and_one_users_rewards():
    rewards, is_clicked = sample_rewards("clicks", 0)
    user_keys = np.arange(SLATE_COUNT)
    rewards[:40], rewards[40:80], user_keys[40:80] = 999_999, np.linspace(500, 900, 40), -1
    assert find_reward_outliers(rewards, is_clicked, user_keys).sum() == 80


def test_find_reward_outliers_keeps_clicks_beside_tiny_impression_rewards():
    is_clicked = np.arange(SLATE_COUNT) % 50 == 0
    rewards = np.where(is_clicked, 1, 1e-8)
    assert not find_reward_outliers(rewards, is_clicked, np.arange(SLATE_COUNT)).any()


@given(st.lists(st.integers(1, 300), min_size=1, max_size=400), st.integers(1, 50))
def test_compute_user_limit_equals_brute_force(counts, minimum):
    counts = np.array(counts)
    share = max(MAX_USER_SHARE, MAX_MEAN_MULTIPLE / len(counts))
    limits = range(counts.max() + 1)
    allowed = [limit for limit in limits if limit <= share * np.minimum(counts, limit).sum()]
    assert -1e-6 < compute_user_limit(counts, minimum) - max(*allowed, minimum) < 1 + 1e-6


def test_select_within_limits_keeps_a_clicking_bots_latest_slates():
    user_keys = np.repeat(np.arange(1_001), [10] * 500 + [90] + [10] * 500)
    is_bot = user_keys == 500
    is_kept = select_within_limits(user_keys, is_bot | (np.arange(len(user_keys)) % 50 == 0))
    assert is_kept[~is_bot].all()
    assert is_kept[is_bot].tolist() == [False] * (90 - MIN_CLICK_LIMIT) + [True] * MIN_CLICK_LIMIT


@pytest.mark.parametrize("name", REWARD_SAMPLERS)
def test_compute_reward_factors_scales_bots_and_keeps_heavy_tails(name):
    rewards, _ = sample_rewards(name, 0)
    user_keys = np.arange(SLATE_COUNT) % 200
    is_bot, median = user_keys < 8, np.median(rewards[rewards > 0])
    rewards[is_bot] = 90 * median
    factors = compute_reward_factors(pl.DataFrame({"person": user_keys, "reward": rewards}))
    scaled = rewards * factors.to_numpy()
    assert scaled[is_bot].max() < 5 * median
    assert scaled[~is_bot].sum() > 0.97 * rewards[~is_bot].sum()


def test_fit_with_a_bot_outliers_and_unknown_rewards_ranks_by_revenue():
    rng, rows = np.random.default_rng(0), []
    prices = {"cheap": 2.0, "costly": 40.0, "medium": 15.0, "spam": 1.0}
    for index in range(3_000):
        shown = rng.permutation(list(prices))[:2].tolist()
        is_bot = index % 3 == 0
        clicked = [item for item in shown if (item == "spam" if is_bot else rng.random() < 0.25)]
        reward = 90.0 * len(clicked) if is_bot else sum(prices[item] for item in clicked)
        is_unknown = "costly" in clicked and rng.random() < 0.8
        reward = 1.78e9 if index % 300 == 1 else None if is_unknown else reward
        rows.append(("bot" if is_bot else f"user-{index % 700}", shown, clicked, reward))
    agent = slatewise.fit(pl.DataFrame(rows, ["user", "shown", "clicked", "reward"], orient="row"))
    assert agent.rank({"k": 1})["slate"] == ["costly"]
    assert agent.notes["fit"]["reward_outliers"] == 10
    assert agent.notes["fit"]["surplus_slates"] > 900


def test_fit_refuses_a_log_of_clicked_items_only():
    items = [[f"item-{index % 9}"] for index in range(90)]
    with pytest.raises(slatewise.InputError, match="interaction log without impressions"):
        slatewise.fit(pl.DataFrame({"shown": items, "clicked": items}))
