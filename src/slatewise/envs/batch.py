"""The base of our vector environments: many visits stepped together, with same-step resets."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jaxtyping import Bool, Float, Int


class Outcome(NamedTuple):
    reward: Float[np.ndarray, " lanes"]
    clicks: Int[np.ndarray, "lanes k"] | None
    left: Bool[np.ndarray, " lanes"]
    cut: Bool[np.ndarray, " lanes"]
    has_clicks: Bool[np.ndarray, " lanes"] | None = None
    """Which rows of `clicks` were reported. None stands for all."""


def slate_spaces(user_width: int, candidates: int, item_width: int, k: int) -> tuple[Space, Space]:
    """The observation and action spaces of one lane."""
    bound = float(np.finfo(np.float32).max)
    user = spaces.Box(-bound, bound, (user_width,), np.float32)
    items = spaces.Box(-bound, bound, (candidates, item_width), np.float32)
    return spaces.Dict(user=user, items=items), spaces.MultiDiscrete([candidates] * k)


class Batch(VectorEnv, ABC):
    """A subclass says how visits start, advance and look; this class speaks Gymnasium."""

    def __init__(self, lanes: int, observation_space: Space, action_space: Space) -> None:
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.num_envs = lanes
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, lanes)
        self.action_space = batch_space(action_space, lanes)

    @abstractmethod
    def start(self, lanes: Int[np.ndarray, " some"], seed: int | None) -> None:
        """Begin a new visit on each of these lanes."""

    @abstractmethod
    def advance(self, slates: Int[np.ndarray, "lanes k"]) -> Outcome:
        """Show one slate on every lane."""

    @abstractmethod
    def observe(self) -> dict[str, np.ndarray]:
        """What every lane shows now, in arrays that no later call changes."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self.start(np.flatnonzero(chosen), seed)
        return self.observe(), {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        reward, clicks, left, cut, has_clicks = self.advance(np.asarray(actions))
        observation = self.observe()
        info: dict[str, Any] = {}
        if has_clicks is None:
            has_clicks = np.ones(self.num_envs, bool)
        if clicks is not None:
            info = {"clicks": clicks, "_clicks": has_clicks}
        ended = left | cut
        if ended.any():
            lanes = ended.nonzero()[0]
            final = np.full(self.num_envs, None, object)
            for lane in lanes.tolist():
                final[lane] = {key: part[lane] for key, part in observation.items()}
            info |= {"final_obs": final, "_final_obs": ended}
            final_clicks = {"clicks": clicks, "_clicks": ended & has_clicks}
            info["final_info"] = {} if clicks is None else final_clicks
            info["_final_info"] = ended
            self.start(lanes, None)
            observation = self.observe()
        return observation, reward, left, cut, info
