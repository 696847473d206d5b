"""Each simulator poses the problem that it claims to."""

from itertools import permutations

import numpy as np
import pytest

from slatewise.bench.learner import Choice
from slatewise.bench.runs import Cell, run_cell
from slatewise.envs.oracle import Oracle
from slatewise.evaluation.rollouts import Memoryless, RandomPolicy, rollout


def mean_return(task, method, visits):
    return run_cell(Cell(task, method, 0, 1000, visits)).final


def assert_mean(returns, expected):
    assert abs(returns.mean() - expected) < 4 * returns.std() / len(returns) ** 0.5


class Table(Memoryless):
    def __init__(self, users, slates):
        self.slates = {user.tobytes(): slate for user, slate in zip(users, slates, strict=True)}

    def recommend_batch(self, users, *_, **__):
        return Choice(np.array([self.slates[user.tobytes()] for user in users]))


def test_lowrank_has_exactly_its_rank():
    oracle = Oracle("lowrank?rank=5")
    moves = (oracle.phi @ oracle.task.mu).reshape(-1, len(oracle.users))
    np.testing.assert_allclose(moves.sum(1), 1)
    assert np.linalg.matrix_rank(moves) == 5


def test_exact_returns_match_the_simulator():
    name = "lowrank?world=3&items=12&k=2&reward_scale=2"
    oracle = Oracle(name)
    best = Table(oracle.users, oracle.optimal_slates())
    assert oracle.of_policy(best) == oracle.optimum()
    assert_mean(rollout(name, best, 6000), oracle.optimum())
    assert_mean(rollout(name, RandomPolicy(), 6000), oracle.random())


def test_no_single_change_improves_the_optimum_or_the_myopic_slate():
    oracle = Oracle("lowrank?items=5&k=3")
    every = [oracle.chances(np.tile(s, (len(oracle.users), 1))) for s in permutations(range(5), 3)]
    values = oracle.state_values(oracle.chances(oracle.optimal_slates()))
    worth = oracle.reward + (1 - oracle.task.leave) * (oracle.phi @ oracle.task.mu @ values)
    np.testing.assert_allclose((every * worth).sum(2).max(0), values)
    myopic = oracle.chances(oracle.best_slates(oracle.reward))
    best_now = (every * oracle.reward).sum(2).max(0)
    np.testing.assert_allclose((myopic * oracle.reward).sum(1), best_now)
    np.testing.assert_allclose(oracle.uniform_chances(), np.mean(every, 0), atol=2e-3)


@pytest.mark.parametrize("options", ["", "world=1", "items=10&k=1", "items=200&k=10"])
def test_lowrank_rewards_planning(options):
    oracle = Oracle(f"lowrank?{options}")
    assert oracle.optimum() > 1.7 * oracle.myopic()


@pytest.mark.parametrize("task", ["lock", "lock?depth=50&k=1", "lock?depth=6&k=5&topics=4"])
def test_the_lock_opens_for_the_right_topics_and_otherwise_pays_the_bait(task):
    assert mean_return(task, "oracle", 100) == 1
    assert mean_return(task, "random", 100) == pytest.approx(0.1, abs=0.02)


def test_interest_rewards_planning():
    random, myopic, planned = (
        mean_return("interest", method, 1000) for method in ("random", "myopic-oracle", "oracle")
    )
    assert 1.2 * random < myopic < planned / 1.4


def test_recsim_pays_for_quality():
    pytest.importorskip("gin")
    task = "recsim:interest_evolution"
    assert mean_return(task, "random", 40) == pytest.approx(161, abs=8)
    assert mean_return(task, "oracle", 40) == pytest.approx(265, abs=20)


def test_sardine_gives_its_known_returns():
    pytest.importorskip("sardine")
    task = "sardine:SlateTopK-Bored"
    assert mean_return(task, "random", 30) == pytest.approx(44, abs=6)
    assert mean_return(task, "myopic-oracle", 30) == pytest.approx(149, abs=10)
