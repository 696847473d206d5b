"""The baselines are real: each learns what it should be able to."""

import numpy as np
import pytest

from slatewise.bench.baselines.bandit import with_one
from slatewise.bench.baselines.linucb import LinUcb, LinUcbOptions
from slatewise.bench.baselines.vowpal import Vowpal, VowpalOptions, predicted_rewards
from slatewise.bench.learner import Sizes
from slatewise.bench.representation import explained
from slatewise.bench.runs import Cell, run_cell
from slatewise.envs.oracle import Oracle


def bilinear_rewards(count):
    rng = np.random.default_rng(0)
    users, items = (rng.standard_normal((count, width), np.float32) for width in (3, 2))
    weights = rng.standard_normal((4, 3))
    return (
        users,
        items,
        np.einsum("bu,uf,bf->b", with_one(users), weights, with_one(items)),
        weights,
    )


def test_linucb_matches_the_textbook_formulas():
    users, items, rewards, _ = bilinear_rewards(50)
    learner = LinUcb(Sizes(3, 2, 1), 0, LinUcbOptions())
    weights = learner.refit(users, items, rewards)
    rows = np.array([np.kron(*pair) for pair in zip(with_one(users), with_one(items), strict=True)])
    inverse = np.linalg.inv(np.eye(12) + rows.T @ rows)
    np.testing.assert_allclose(weights.ravel(), inverse @ rows.T @ rewards, atol=1e-5)
    errors = learner.errors(with_one(users), with_one(items)[:, None])[:, 0]
    expected = np.sqrt(np.diag(rows @ inverse @ rows.T) * np.mean(rewards**2))
    np.testing.assert_allclose(errors, expected, rtol=1e-4)


def test_weights_read_from_vowpal_wabbit_give_its_own_predictions(tmp_path):
    library = pytest.importorskip("vowpalwabbit")
    users, items, rewards, truth = bilinear_rewards(4000)
    learner = Vowpal(Sizes(3, 2, 1), 0, VowpalOptions(rate=4))
    learner.refit(users[:-5], items[:-5], rewards[:-5])
    weights = learner.refit(users[-5:], items[-5:], rewards[-5:])  # goes on from its saved model
    np.testing.assert_allclose(weights, truth, atol=0.05)
    (tmp_path / "model").write_bytes(learner.model)
    workspace = library.Workspace(arg_list=["--quiet", "-i", str(tmp_path / "model")])
    ours = with_one(users[:6]) @ weights @ with_one(items[:9]).T
    np.testing.assert_allclose(ours, predicted_rewards(workspace, users[:6], items[:9]), atol=2e-3)


@pytest.mark.parametrize("method", ["myopic", "linucb", "vw"])
def test_a_myopic_learner_finds_the_myopic_policy(method):
    if method == "vw":
        pytest.importorskip("vowpalwabbit")
    run = run_cell(Cell("lowrank?world=1", method, 0, 20_000, 2))
    assert run.final == pytest.approx(Oracle("lowrank?world=1").myopic(), rel=0.1)


@pytest.mark.parametrize(
    ("task", "method", "share"),
    [
        ("lowrank?scale=100&offset=500&reward_scale=0.01", "slateq", 0.3),
        ("lowrank", "slateq?explore=boltzmann", 0.3),
        ("lowrank?hidden_clicks=true", "slateq", 0.05),
    ],
)
def test_slateq_looks_ahead(task, method, share):
    assert Oracle(task).progress(run_cell(Cell(task, method, 0, 16_000, 2)).final) > share


def test_phi_is_explained_by_any_mixing_of_it_but_not_by_noise():
    rng = np.random.default_rng(0)
    phi, half = rng.dirichlet(np.ones(4), 600), np.arange(600) % 2 == 0
    assert explained(phi @ rng.standard_normal((4, 9)), phi, half) == pytest.approx(1)
    assert explained(rng.standard_normal((600, 100)), phi, half) < 0
