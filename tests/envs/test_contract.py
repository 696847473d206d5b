"""What every environment that we ship must do."""

import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import slatewise  # noqa: F401  (registers the ids)
from slatewise.envs import recsim, sardine
from slatewise.envs.lanes import Lanes
from slatewise.envs.registry import SIMULATORS, make_vector
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import Player, RandomPolicy

OUTSIDE = [*(f"recsim:{t}" for t in recsim.TASKS), *(f"sardine:{t}" for t in sardine.TASKS)]


def lanes_of(name, count):
    try:
        return Lanes(make_vector(name, count))
    except InputError as error:
        if "is not installed" in str(error):
            pytest.skip(str(error))
        raise


def play(lanes, seed, turns=25):
    player = Player(lanes, RandomPolicy(), seed)
    return [player.play()[1] for _ in range(turns)]


@pytest.mark.parametrize("title", SIMULATORS.values())
def test_gymnasiums_checker_has_no_complaint(title):
    with warnings.catch_warnings(action="error"):
        check_env(gymnasium.make(f"slatewise/{title}-v0").unwrapped)


@pytest.mark.parametrize("title", SIMULATORS.values())
def test_single_and_vector_forms_take_the_same_steps(title):
    single = Lanes(make_vector(gymnasium.make(f"slatewise/{title}-v0", k=2), 1))
    vector = Lanes(gymnasium.make_vec(f"slatewise/{title}-v0", 1, k=2))
    np.testing.assert_equal(play(single, 1, 100), play(vector, 1, 100))


@pytest.mark.parametrize("name", [*SIMULATORS, *OUTSIDE])
def test_the_seed_alone_decides_the_steps(name):
    lanes = lanes_of(name, 3)
    first = play(lanes, seed=1)
    other = play(lanes, seed=2)
    np.random.seed(99)
    np.testing.assert_equal(play(lanes, seed=1), first)
    assert np.random.random() == np.random.RandomState(99).random()
    with pytest.raises(AssertionError):
        np.testing.assert_equal(other, first)


@pytest.mark.parametrize("name", OUTSIDE[:4])
def test_an_adapted_lane_does_not_depend_on_its_neighbours(name):
    alone, crowded = lanes_of(name, 1), lanes_of(name, 3)
    alone.reset(5), crowded.reset(5)
    for _ in range(70):
        one, many = (e.step(np.tile(np.arange(e.k), (e.count, 1))) for e in (alone, crowded))
        assert one.reward[0] == many.reward[0]
        np.testing.assert_equal(one.observation.items[0], many.observation.items[0])


@pytest.mark.parametrize("name", SIMULATORS)
def test_units_change_what_is_reported_and_nothing_else(name):
    plain = play(lanes_of(name, 4), 0)
    scaled = play(lanes_of(f"{name}?scale=50&offset=-7&reward_scale=3", 4), 0)
    for a, b in zip(plain, scaled, strict=True):
        np.testing.assert_allclose(b.reached_users, 50 * a.reached_users - 7, atol=1e-3)
        np.testing.assert_allclose(b.observation.items, 50 * a.observation.items - 7, atol=1e-3)
        np.testing.assert_allclose(b.reward, 3 * a.reward)


@pytest.mark.parametrize("name", SIMULATORS)
def test_world_draws_another_task_and_clicks_can_be_hidden(name):
    plain, other = (play(lanes_of(n, 8), 0) for n in (name, f"{name}?world=1&hidden_clicks=true"))
    assert all(step.clicks is None for step in other)
    assert any((a.reward != b.reward).any() for a, b in zip(plain, other, strict=True))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lokc", "unknown environment 'lokc'"),
        ("lock?dept=3", "no option 'dept'; it has: .*depth"),
        ("lock?depth=0", "depth"),
        ("lock?depth=deep", "depth"),
        ("lowrank?scale=NaN", "scale"),
        ("lowrank?items=3&k=4", "k = 4 is above the 3 candidates"),
        ("recsim:videos", "there are: interest_evolution"),
        ("recsim:interest_evolution?k=11", "above the 10 candidates"),
        ("sardine:Nope", "there are: SingleItem-Static"),
        ("no.such.module:make", "cannot load"),
        ("os:getcwd", "gives a str, not a Gymnasium environment"),
        ("os.path:join", "cannot call"),
        ("CartPole-v1", "observation space must be"),
    ],
)
def test_a_bad_name_says_why(name, message):
    with pytest.raises(InputError, match=message):
        Lanes(make_vector(name, 2))


@pytest.mark.parametrize(
    ("name", "module", "install"),
    [
        ("recsim:interest_evolution", "recsim.environments.interest_evolution", recsim.INSTALL),
        ("sardine:SlateTopK-Bored", "sardine", sardine.INSTALL),
    ],
)
def test_a_missing_suite_gives_its_install_command(name, module, install, monkeypatch):
    recsim._module.cache_clear()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=install):
        make_vector(name, 1)


def test_a_factory_in_the_working_directory_takes_options(tmp_path, monkeypatch):
    (tmp_path / "my_shop.py").write_text(
        "from slatewise.envs.registry import single\n"
        "def make(depth): return single('lock', depth=depth)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    lanes = Lanes(make_vector("my_shop:make?depth=5", 3))
    assert (lanes.count, lanes.user_width) == (3, 9)
