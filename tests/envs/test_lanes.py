import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import slatewise
from slatewise.collecting import Collector
from slatewise.envs.lanes import Lanes
from slatewise.envs.options import split_name
from slatewise.envs.registry import make_vector
from slatewise.envs.stack import Stack
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import RandomPolicy, rollout
from slatewise.probabilities import MIN_LOG_PROBABILITY, MIN_PROBABILITY


class Counter(gymnasium.Env):
    """The user's one feature counts steps; they leave at the third. It reuses its buffers."""

    observation_space = spaces.Dict(
        user=spaces.Box(0, 9, (1,)), items=spaces.Box(0, 9, (4, 2)), mask=spaces.MultiBinary(4)
    )
    action_space = spaces.MultiDiscrete([4, 4])

    def __init__(self, **faults):
        self.faults = faults
        self.seen = {"user": np.zeros(1), "items": np.ones((4, 2)), "mask": np.ones(4, np.int8)}

    def reset(self, *, seed=None, options=None):
        self.seen["user"][:] = 0
        return self.seen, {}

    def step(self, action):
        self.action = list(action)
        self.seen["user"] += 1
        age = self.seen["user"][0]
        seen = {key: np.array(self.faults.get(key, part)) for key, part in self.seen.items()}
        info = {"clicks": self.faults.get("clicks", [int(age % 2), 1])}
        return seen, self.faults.get("reward", age), age == 3, False, info


VECTORS = {
    "ours": lambda: make_vector(Counter, 2),
    **{
        mode.name: lambda mode=mode: SyncVectorEnv([Counter] * 2, autoreset_mode=mode)
        for mode in AutoresetMode
    },
}
SLATES = np.array([[0, 1], [2, 3]])


@pytest.mark.parametrize("vector", VECTORS.values(), ids=VECTORS)
def test_every_autoreset_mode_gives_the_same_visits(vector):
    lanes = Lanes(vector())
    lanes.reset(0)
    lanes.step(SLATES)
    seen = lanes.restart(np.array([True, False]))  # so that the lanes end at different times
    record = []
    while len(record) < 6:
        step = lanes.step(SLATES)
        if step.live[0]:
            parts = seen.users[0], step.reached_users[0], step.reward[:1], step.left[:1]
            record.append([*parts, step.clicks[0]])
        seen = step.observation
    visit = [[0, 1, 1, 0, 1, 1], [1, 2, 2, 0, 0, 1], [2, 3, 3, 1, 1, 1]]
    assert [np.concatenate(parts).tolist() for parts in record] == visit * 2


def test_a_short_slate_is_filled_but_the_filler_gets_no_click():
    env = Counter()
    lanes = Lanes(make_vector(env, 8))
    lanes.reset(0)
    step = lanes.step(np.array([[0, -1]]))
    assert env.action == [0, 1]
    assert step.clicks.tolist() == [[True, False]]


def test_a_catalogue_is_shared_only_when_lanes_agree():
    assert Lanes(make_vector(Counter, 3)).reset(0).distinct_items.shape == (4, 2)
    assert Lanes(make_vector("interest", 3)).reset(0).distinct_items.shape == (3, 20, 10)


def test_a_factory_that_repeats_one_instance_fills_one_lane():
    env = Counter()
    assert make_vector(lambda: env, 4).num_envs == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"user": [np.nan]}, "NaN or infinity in user"),
        ({"items": np.full((4, 2), np.inf)}, "NaN or infinity in items"),
        ({"reward": np.nan}, "NaN or infinity in reward"),
        ({"reward": "lots"}, "reward is not numbers"),
        ({"items": np.ones((5, 2))}, r"items of shape \(2, 5, 2\)"),
        ({"clicks": [1]}, "must be 2 values"),
        ({"clicks": [0, 3]}, "each 0 or 1"),
    ],
)
def test_a_faulty_environment_is_named(fault, message):
    lanes = Lanes(make_vector(lambda: Counter(**fault), 2))
    lanes.reset(0)
    with pytest.raises(InputError, match=message):
        lanes.step(SLATES)


@pytest.mark.parametrize("slate", [[1, 1], [0, 4]])
def test_a_policy_cannot_repeat_or_invent_an_item(slate):
    lanes = Lanes(make_vector(Counter, 1))
    lanes.reset(0)
    with pytest.raises(InputError, match="distinct rows below 4"):
        lanes.step(np.array([slate]))


class Configurable(gymnasium.Env):
    """Allows rows 1 and 3, by a mask under `mask_key`. Episodes last two steps."""

    def __init__(self, action_space=None, mask_key="mask", declares=True, reports_clicks=True):
        self.action_space = action_space or spaces.MultiDiscrete([4, 4])
        self.mask_key, self.reports_clicks = mask_key, reports_clicks
        parts = {"user": spaces.Box(0, 9, (1,)), "items": spaces.Box(0, 9, (4, 2))}
        if declares and mask_key != "info":
            parts[mask_key] = spaces.MultiBinary(4)
        self.observation_space = spaces.Dict(parts)
        self.is_closed = False

    def get_observation(self):
        observation = {"user": np.zeros(1, np.float32), "items": np.eye(4, 2, dtype=np.float32)}
        mask = np.array([0, 1, 0, 1], np.int8)
        if self.mask_key == "info":
            return observation, {"action_mask": mask}
        return observation | {self.mask_key: mask}, {}

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self.get_observation()

    def step(self, action):
        assert action in self.action_space
        assert set(np.ravel(action - self.action_space.start)) <= {1, 3}
        self.step_count += 1
        observation, info = self.get_observation()
        if self.reports_clicks:
            info["clicks"] = np.ones(self.action_space.shape)
        return observation, 1.0, self.step_count == 2, False, info

    def close(self):
        self.is_closed = True


def create_vector_envs(*options):
    """Our vector environment, and Gymnasium's in each autoreset mode."""
    factories = [lambda each=each: Configurable(**each) for each in options]
    return [
        Stack([factory() for factory in factories]),
        *(SyncVectorEnv(factories, autoreset_mode=mode) for mode in AutoresetMode),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"mask_key": "action_mask"},
        {"mask_key": "info"},
        {"action_space": spaces.MultiDiscrete([4, 4], np.int32, start=[1, -7])},
        {"action_space": spaces.Discrete(4)},
        {"action_space": spaces.Discrete(4, start=5)},
    ],
)
def test_rollout_with_each_mask_and_action_space_plays_valid_actions(options):
    for env in create_vector_envs(options, options):
        assert rollout(env, RandomPolicy(), 8).tolist() == [2] * 8


def test_rollout_undeclared_mask_is_applied():
    assert rollout(lambda: Configurable(declares=False), RandomPolicy(), 8).tolist() == [2] * 8


@pytest.mark.parametrize("declares", [True, False])
def test_rollout_unknown_observation_key_raises(declares):
    with pytest.raises(InputError, match="unknown key 'available'"):
        rollout(lambda: Configurable(mask_key="available", declares=declares), RandomPolicy(), 2)


def test_collector_lane_without_clicks_records_them_as_hidden():
    for env in create_vector_envs({}, {"reports_clicks": False}):
        agent = slatewise.Agent(1, 2, 2)
        data = Collector(Lanes(env), agent, seed=0).collect(12)
        assert (data.hidden == (data.visit % 2 == 1)).all()
        assert (data.clicks.all(1) == ~data.hidden).all()


def test_simulate_lane_without_clicks_logs_them_as_hidden():
    for env in create_vector_envs({}, {"reports_clicks": False}):
        assert slatewise.simulate(env, 8, "random")["clicks_hidden"].to_list() == [False, True] * 4


@pytest.mark.parametrize(
    "run",
    [
        lambda env: rollout(env, RandomPolicy(), 4),
        lambda env: slatewise.evaluate(slatewise.Agent(1, 2, 2), env, visits=2),
        lambda env: slatewise.simulate(env, 4),
    ],
    ids=["rollout", "evaluate", "simulate"],
)
def test_entry_point_closes_environments_of_a_factory_but_not_an_instance(run):
    envs, instance = [], Configurable()
    run(lambda: envs.append(Configurable()) or envs[-1])
    run(instance)
    assert envs and all(env.is_closed for env in envs) and not instance.is_closed


def test_train_after_an_error_closes_environments():
    envs = []
    with pytest.raises(InputError, match="unknown key"):
        slatewise.train(lambda: envs.append(Configurable(mask_key="other")) or envs[-1], 10)
    assert envs and all(env.is_closed for env in envs)


def test_split_name_keeps_the_case_of_strings():
    name = 'shop:Shop?files=["Shop.CSV", "a\\"B"]&map={"Key": True}&flag=False&text=Plain'
    expected = {"files": ["Shop.CSV", 'a"B'], "map": {"Key": True}, "flag": False, "text": "Plain"}
    assert split_name(name) == ("shop:Shop", expected)


def test_split_name_with_plus_signs_keeps_them():
    assert split_name("shop?file=C++.csv&scale=1e+3")[1] == {"file": "C++.csv", "scale": 1000}


@pytest.mark.parametrize("policy", ["random", "biased"])
def test_simulate_long_slates_logs_the_exact_log_probability(policy, monkeypatch):
    monkeypatch.setattr("slatewise.evaluation.loggers.WARM_UP", 1)
    log = slatewise.simulate("lowrank?items=2000&k=100", 2, policy)
    assert (log["probability"] == MIN_PROBABILITY).all()
    assert log["log_probability"].is_between(-2000, MIN_LOG_PROBABILITY).all()
