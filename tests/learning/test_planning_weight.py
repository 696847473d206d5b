"""Planning on a log counts only where held-out visits can confirm it, and do."""

import numpy as np
import polars as pl
import pytest
from shops import lowrank_agent

import slatewise
from slatewise.envs.oracle import Oracle
from slatewise.learning.returns import compute_future_returns
from slatewise.model.transitions import NONE

ITEM_COUNT = 12


def make_confounded_log(click_rate, is_targeted):
    """Users of a hidden type like the first half of the items, and stay longer regardless."""
    rng, rows = np.random.default_rng(0), []
    for user in range(1_200):
        stays = user % 2
        appeal = np.where((np.arange(ITEM_COUNT) < ITEM_COUNT // 2) == stays, 1.0, 0.1)
        exposure = appeal if is_targeted else np.ones(ITEM_COUNT)
        for _ in range(rng.geometric(0.12 if stays else 0.6)):
            shown = rng.choice(ITEM_COUNT, 3, replace=False, p=exposure / exposure.sum())
            clicked = rng.choice(shown, 1, p=appeal[shown] / appeal[shown].sum())
            clicked = clicked[: int(rng.random() < click_rate)]
            rows.append((user, shown.tolist(), clicked.tolist(), list(range(ITEM_COUNT))))
    return pl.DataFrame(rows, ["user", "shown", "clicked", "candidates"], orient="row")


@pytest.mark.parametrize(
    ("click_rate", "is_targeted", "dropped_columns", "reason"),
    [
        (1.0, False, [], "nearly every slate has a click"),
        (0.7, True, ["candidates"], "neither probabilities nor candidates"),
        (0.7, True, [], "something about the user that the model does not see"),
        (0.7, False, [], "do not confirm"),
    ],
)
def test_fit_is_myopic_where_items_only_reveal_the_user(
    click_rate, is_targeted, dropped_columns, reason
):
    agent = slatewise.fit(make_confounded_log(click_rate, is_targeted).drop(dropped_columns))
    planning, myopic = agent.notes["fit"]["planning"], agent.myopic()
    assert reason in planning["reason"]
    assert (planning["weight"], planning["changed_fraction"]) == (0, 0)
    for user in range(40):
        request = {"user": {"id": user}}
        assert agent.rank(request)["slate"] == myopic.rank(request)["slate"]


def test_fit_plans_for_real_effects_without_probabilities():
    env = "lowrank?items=12"
    agent = slatewise.fit(slatewise.simulate(env, 20_000).drop("probability"))
    oracle = Oracle(env)
    assert oracle.progress(oracle.of_policy(agent)) > 0.6


@pytest.mark.parametrize("horizon", [1, 4, 50])
@pytest.mark.parametrize("from_start", [False, True])
def test_compute_future_returns_equals_a_plain_loop(horizon, from_start):
    data, discount = lowrank_agent().memory.take(np.arange(400)), 0.9
    values = np.random.default_rng(0).normal(size=len(data.users.values))
    expected = []
    for step in range(data.steps):
        later = [row for row in range(step, data.steps) if data.visit[row] == data.visit[step]]
        later = later[:horizon]
        total = sum(discount**lag * data.reward[row] for lag, row in enumerate(later) if lag)
        last = later[-1]
        state = data.state[last] if data.next_state[last] == NONE else data.next_state[last]
        state = data.state[step] if from_start else state
        expected.append(total + discount ** len(later) * values[state] * (not data.left[last]))
    actual = compute_future_returns(values, data, discount, horizon, from_start)
    assert actual == pytest.approx(expected, abs=1e-5)
