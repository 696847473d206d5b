"""Small environments of our own for the learner's tests, and agents trained on them once."""

from functools import cache

import gymnasium
import numpy as np
from gymnasium import spaces

import slatewise


class Shop(gymnasium.Env):
    """Users click what matches their taste. A masked shop refuses a slate with a masked item."""

    def __init__(self, masked=False, offset=0.0):
        self.masked, self.offset = masked, offset
        parts = {"user": spaces.Box(-1e9, 1e9, (3,)), "items": spaces.Box(-1e9, 1e9, (8, 3))}
        self.observation_space = spaces.Dict(
            parts | ({"mask": spaces.MultiBinary(8)} if masked else {})
        )
        self.action_space = spaces.MultiDiscrete([8, 8])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.taste = self.np_random.normal(size=3)
        return self.restock(), {}

    def restock(self):
        self.items = self.np_random.normal(size=(8, 3))
        self.mask = self.np_random.permutation(8) < (4 if self.masked else 8)
        seen = {"user": self.taste + self.offset, "items": self.items + self.offset}
        return seen | ({"mask": self.mask} if self.masked else {})

    def step(self, slate):
        assert self.mask[slate].all() and len(set(slate)) == 2
        appeal = np.append(2 * self.items[slate] @ self.taste - 2, 0)
        clicks = np.arange(2) == (appeal + self.np_random.gumbel(size=3)).argmax()
        left = self.np_random.random() < 0.2
        return self.restock(), float(clicks.sum()), left, False, {"clicks": clicks}


@cache
def shop_agent():
    return slatewise.train(Shop, 1500)


@cache
def lowrank_agent():
    return slatewise.train("lowrank", 8000)


def slate_gains(policy, scores, slates):
    """What each slate is worth above no click, bonus included."""
    return policy.choice.slate_gains(scores.attraction, scores.gain, slates)
