from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from scipy import stats

from slatewise.envs.batch import slate_spaces
from slatewise.evaluation.rollouts import RandomPolicy, interval, rollout


class Visits(gymnasium.Env):
    """Pays 1 a step. A visit's length is drawn from `lengths`, and its age is on show."""

    observation_space, action_space = slate_spaces(1, 2, 1, 1)

    def __init__(self, lengths=(1, 20)):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length = 0, self.np_random.choice(self.lengths)
        return self.seen(), {}

    def step(self, action):
        self.age += 1
        return self.seen(), 1.0, self.age == self.length, False, {"clicks": np.ones(1)}

    def seen(self):
        return {"user": np.array([self.age]), "items": np.zeros((2, 1))}


class Counting(RandomPolicy):
    """Its history counts steps, so it should always equal the visit's age."""

    def start_histories(self, users):
        return np.zeros((users, 1))

    def advance_histories(self, histories, shown, clicks):
        return histories + 1

    def recommend_batch(self, users, items, histories, **options):
        in_visit = users[:, 0] == histories[:, 0]
        assert (in_visit | (histories[:, 0] == 0)).all()  # a lane that is resetting starts over
        assert (histories[users == 0] == 0).all()
        return super().recommend_batch(users, items, **options)


@pytest.mark.parametrize("env", [Visits, Visits(), SyncVectorEnv([Visits] * 50)])
def test_long_visits_count_as_often_as_short_ones(env):
    returns = rollout(env, Counting(), 150)
    assert set(returns) == {1, 20}
    assert 0.38 < np.mean(returns == 20) < 0.62


def test_a_visit_that_never_ends_is_capped():
    returns = rollout(lambda: Visits((3, -1)), Counting(), 200, longest=10)
    assert set(returns) == {3, 10}


def test_random_slates_are_allowed_and_as_likely_as_they_say():
    mask = np.tile([[True, False, True, True], [False, True, False, False]], (3000, 1))
    slates, chance, *_ = RandomPolicy().recommend_batch(
        np.zeros((6000, 0)), np.zeros((4, 1)), 2, mask
    )
    assert (slates[1::2] == [1, -1]).all()
    np.testing.assert_allclose(chance[:2], [1 / 6, 1])
    counts = Counter(map(tuple, slates[::2].tolist()))
    assert len(counts) == 6
    assert all(abs(count - 500) < 80 and 1 not in slate for slate, count in counts.items())


def test_the_interval_is_students():
    values = [1.0, 4.0, 2.0, 8.0]
    assert interval(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
