"""`interest`: the simulator that Dai and Sun (2023) describe, with the interests hidden.

Items are noisy topic vectors, and a topic sets their quality. Users click what is near their
interest. Poor items, the majority, pay more at once but push the interest away; good ones draw
it closer. A user who finds nothing to click is more likely to leave.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from slatewise.envs.simulator import Noise, Simulator, SimulatorOptions

GOOD_SHARE = 0.3
DRIFT = 0.2
PICKINESS, EASY_DISTANCE = 3.0, 1.4
POOR_ITEM_PREMIUM = 0.4
LEAVE_AFTER_CLICK, LEAVE_AFTER_NONE = 0.01, 0.15


class InterestOptions(SimulatorOptions, frozen=True, kw_only=True):
    items: Annotated[int, Meta(ge=1, le=10_000)] = 20
    topics: Annotated[int, Meta(ge=2, le=1000)] = 10
    noise: Noise = 0.1


class Interest(Simulator):
    Options = InterestOptions

    def build(self, world: np.random.Generator) -> tuple[int, int, int]:
        topics = self.options.topics
        good = max(1, round(GOOD_SHARE * topics))
        qualities = np.r_[np.linspace(-1, -0.3, topics - good), np.linspace(1, 0.6, good)]
        self.quality = world.permutation(qualities)
        self.topic_features = np.eye(topics, dtype=np.float32)
        self.interest = np.zeros((self.num_envs, topics), np.float32)
        return 0, self.options.items, topics

    def arrive(self, lanes: np.ndarray) -> None:
        shares = np.full(self.options.topics, 0.3)
        self.interest[lanes] = self.np_random.dirichlet(shares, len(lanes))
        if len(lanes) == self.num_envs:
            self._deal()

    def attraction(self, slates: np.ndarray) -> np.ndarray:
        gaps = self.vectors[self.lanes[:, None], slates] - self.interest[:, None]
        return np.exp(PICKINESS * (EASY_DISTANCE - np.sqrt((gaps * gaps).sum(-1))))

    def consume(self, item: np.ndarray, clicked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        quality = self.quality[self.menu[self.lanes, item]] * clicked
        self.interest += DRIFT * quality[:, None] * (self.vectors[self.lanes, item] - self.interest)
        self._deal()
        leave = np.where(clicked, LEAVE_AFTER_CLICK, LEAVE_AFTER_NONE)
        return clicked - POOR_ITEM_PREMIUM * quality, self.np_random.random(self.num_envs) < leave

    def observe(self) -> dict[str, np.ndarray]:
        return {"user": np.zeros((self.num_envs, 0), np.float32), "items": self.items}

    def _deal(self) -> None:
        shape = self.num_envs, self.options.items
        self.menu = self.np_random.integers(self.options.topics, size=shape)
        exact = self.topic_features.take(self.menu, axis=0)
        self.vectors = exact + self.noise(self.options.noise, *exact.shape)
        self.items = self.in_units(self.vectors)
