"""`lowrank`: a finite task whose transitions have exactly low rank, with clickbait and leaving.

P(s′|s,i) = (1 − leave(s,i)) φ(s,i)ᵀμ(s′). The latents are levels of goodwill. Clickbait draws
clicks and pays more at once, but lowers goodwill, and users with little of it leave sooner.
What raises it depends on the user, so no one slate is best for all.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from slatewise.envs.simulator import Noise, Simulator, SimulatorOptions, rotation

TASTES = 4
STATES_PER_LATENT = 20


class LowRankOptions(SimulatorOptions, frozen=True, kw_only=True):
    items: Annotated[int, Meta(ge=2, le=10_000)] = 30
    rank: Annotated[int, Meta(ge=2, le=32)] = 6
    noise: Noise = 0.0


class LowRank(Simulator):
    """The tables have a row per state and a column per item; their last column is no click."""

    Options = LowRankOptions

    def build(self, world: np.random.Generator) -> tuple[int, int, int]:
        count, rank = self.options.items, self.options.rank
        levels = np.linspace(0, 1, rank)
        latent = np.arange(rank).repeat(STATES_PER_LATENT)
        self.mu = (latent == np.arange(rank)[:, None]) / STATES_PER_LATENT
        self.first = self.mu.mean(0)
        goodwill = levels[latent, None]
        taste = world.standard_normal((rank, TASTES))[latent]
        taste += 0.4 * world.standard_normal(taste.shape)
        mood = np.eye(rank)[latent] * 2 + 0.2 * world.standard_normal((len(latent), rank))
        topic = world.standard_normal((count, TASTES))
        topic /= np.linalg.norm(topic, axis=1, keepdims=True)
        bait = world.permutation(np.linspace(-1, 1, count))

        liking = taste @ topic.T
        need = np.tanh(taste @ rotation(world, TASTES) @ topic.T)
        self.appeal = np.exp(0.6 * liking + 0.5 * bait) / self.position_weights.sum()
        self.reward = _with_no_click(1 + 0.4 * bait + 0.3 * np.tanh(liking), 0)
        target = goodwill + _with_no_click(0.2 * need - 0.3 * bait, -0.08)
        closeness = np.exp(-0.5 * ((target.clip(0, 1)[..., None] - levels) / 0.15) ** 2)
        self.phi = closeness / closeness.sum(-1, keepdims=True)
        self.leave = self.phi @ (0.2 * 0.1**levels)

        self.user_features = np.hstack([taste, mood]) @ rotation(world, TASTES + rank)
        self.catalogue = self.in_units(np.column_stack([topic, bait]) @ rotation(world, TASTES + 1))
        self.items = np.broadcast_to(self.catalogue, (self.num_envs, *self.catalogue.shape))
        self.state = np.zeros(self.num_envs, int)
        self.users = np.zeros((self.num_envs, TASTES + rank), np.float32)
        return TASTES + rank, count, TASTES + 1

    def arrive(self, lanes: np.ndarray) -> None:
        self._move(lanes, self.np_random.integers(len(self.first), size=len(lanes)))

    def attraction(self, slates: np.ndarray) -> np.ndarray:
        return self.appeal[self.state[:, None], slates]

    def consume(self, item: np.ndarray, clicked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = self.state.copy(), np.where(clicked, item, -1)
        draws = self.np_random.random((3, self.num_envs))
        latent = (self.phi[at][:, :-1].cumsum(1) <= draws[0, :, None]).sum(1)
        member = (draws[1] * STATES_PER_LATENT).astype(int)
        self._move(self.lanes, latent * STATES_PER_LATENT + member)
        return self.reward[at], draws[2] < self.leave[at]

    def observe(self) -> dict[str, np.ndarray]:
        return {"user": self.users.copy(), "items": self.items}

    def _move(self, lanes: np.ndarray, states: np.ndarray) -> None:
        self.state[lanes] = states
        seen = self.user_features[states]
        if self.options.noise:
            seen += self.noise(self.options.noise, *seen.shape)
        self.users[lanes] = self.in_units(seen)


def _with_no_click(table: np.ndarray, value: float) -> np.ndarray:
    return np.pad(table, ((0, 0), (0, 1)), constant_values=value)
