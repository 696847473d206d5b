"""The planner in the true model against dynamic programming, and Σ against its formula."""

from types import SimpleNamespace

import numpy as np
import pytest

from slatewise.envs.oracle import Oracle
from slatewise.learning import covariance
from slatewise.learning.planning import Anchors, Dynamics, plan
from slatewise.model.mixture import Mixture
from slatewise.model.model import Prediction, Users
from slatewise.model.network import HIDDEN
from slatewise.model.workers import Workers
from slatewise.slates.choice import Logit


@pytest.mark.parametrize("name", ["lowrank", "lowrank?world=1&k=5&rank=4"])
def test_planning_in_the_true_model_finds_the_optimum(name):
    oracle = Oracle(name)
    task = oracle.task
    rank, states = task.mu.shape
    choice = Logit(task.position_weights)
    model = SimpleNamespace(
        mixture=Mixture(np.zeros((rank, 0)), np.zeros(0)), choice=lambda: choice
    )

    def truth(columns):
        reward = task.reward[:, columns]
        hidden = np.zeros((*reward.shape, HIDDEN))
        return Prediction(task.appeal, reward, task.leave[:, columns], task.phi[:, columns], hidden)

    users = Users(np.zeros((states, 0)), task.mu.argmax(0), None)
    anchors = Anchors(users, truth(slice(-1)), truth(slice(-1, None)), None, None)
    dynamics = Dynamics.of(np.zeros((rank + HIDDEN, 0)), rank, 1 - 1e-7, 1.0)

    def choose(gain):
        return choice.best_slates(task.appeal, gain, task.options.k), 0.0

    made = plan(model, anchors, dynamics, 0.0, choose, dynamics.plan(np.zeros(rank)))
    best = oracle.state_values(oracle.chances(oracle.optimal_slates()))
    np.testing.assert_allclose(made.values, task.mu @ best, rtol=1e-3)


@pytest.mark.parametrize("shards", [1, 3])
def test_the_bonus_is_the_elliptical_norm_however_the_rows_are_shared(shards):
    rng = np.random.default_rng(0)
    phi, weight = rng.dirichlet(np.ones(5), 40), rng.integers(1, 4, 40)
    rows = covariance.Rows(phi, np.zeros((40, 2)), rng.random(40) < 0.8, weight)
    whitening = covariance.whitener(covariance.summed_moments(rows, Workers(shards)).squares)
    sigma = sum(np.outer(row, row) for row in phi.repeat(weight, 0)) + np.eye(5)
    expected = [np.sqrt(row @ np.linalg.inv(sigma) @ row) for row in phi]
    np.testing.assert_allclose(covariance.uncertainty(phi, whitening), expected, rtol=1e-5)
