"""`lock`: a combination lock made of slates, which only directed exploration opens.

At each stage the user is in one of two good moods, or spoiled for good. One topic leads on to
a good mood. Any other spoils the visit and pays a bait. The end pays 1 if unspoiled.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from slatewise.envs.simulator import Noise, Simulator, SimulatorOptions, rotation

SPOILED = 2
BAIT = 0.1


class LockOptions(SimulatorOptions, frozen=True, kw_only=True):
    depth: Annotated[int, Meta(ge=1, le=1000)] = 12
    topics: Annotated[int, Meta(ge=2, le=1000)] = 10
    noise: Noise = 0.1


class Lock(Simulator):
    Options = LockOptions

    def build(self, world: np.random.Generator) -> tuple[int, int, int]:
        depth, topics, k = self.options.depth, self.options.topics, self.options.k
        self.limit = 10 * depth + 20
        self.right_topic = world.integers(topics, size=(depth, 3))
        self.right_topic[:, SPOILED] = -1
        axes = rotation(world, depth + 4)
        self.user_features = axes[: depth + 1, None] + axes[None, depth + 1 :]
        self.topic_features = np.eye(topics, dtype=np.float32)
        # About four slates in five get a click, whatever k is.
        self.appeal = 4 / self.position_weights.sum() * world.lognormal(0, 0.25, (3, topics))
        self.stage, self.mood = np.zeros((2, self.num_envs), int)
        # With k copies of each topic, a slate can hold nothing but the right one.
        self.menu = np.tile(np.arange(topics), (self.num_envs, k))
        self.users = np.zeros((self.num_envs, depth + 4), np.float32)
        return depth + 4, topics * k, topics

    def arrive(self, lanes: np.ndarray) -> None:
        self.stage[lanes] = 0
        self.mood[lanes] = self.np_random.integers(2, size=len(lanes))
        self._see_users(lanes)
        if len(lanes) == self.num_envs:
            self.menu.sort(1)  # so that a seeded reset forgets earlier shuffles
            self._deal()

    def attraction(self, slates: np.ndarray) -> np.ndarray:
        return self.appeal[self.mood[:, None], self.menu[self.lanes[:, None], slates]]

    def consume(self, item: np.ndarray, clicked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        depth = self.options.depth
        right = self.menu[self.lanes, item] == self.right_topic[self.stage, self.mood]
        baited = clicked & ~right & (self.mood != SPOILED)
        reward = baited * BAIT * (1 - self.stage / depth)
        good_mood = self.np_random.random(self.num_envs) < 0.5
        self.mood = np.where(clicked, np.where(right, good_mood, SPOILED), self.mood)
        self.stage = self.stage + clicked
        self._see_users(self.lanes)
        self._deal()
        finished = self.stage == depth
        return reward + (finished & (self.mood != SPOILED)), finished

    def observe(self) -> dict[str, np.ndarray]:
        return {"user": self.users.copy(), "items": self.items}

    def _see_users(self, lanes: np.ndarray) -> None:
        exact = self.user_features[self.stage[lanes], self.mood[lanes]]
        self.users[lanes] = self.in_units(exact + self.noise(self.options.noise, *exact.shape))

    def _deal(self) -> None:
        self.menu = self.np_random.permuted(self.menu, axis=1)
        exact = self.topic_features.take(self.menu, axis=0)
        self.items = self.in_units(exact + self.noise(self.options.noise, *exact.shape))
