"""Single environments side by side, as one vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Env

from slatewise.envs.batch import Batch, Outcome
from slatewise.envs.contract import ACTION_MASK, MASK_KEYS, validate_observation_keys
from slatewise.errors import InputError


class Stack(Batch):
    """Like Gymnasium's SyncVectorEnv, but it leaves other info alone and shares a catalogue."""

    def __init__(self, envs: Sequence[Env]) -> None:
        super().__init__(len(envs), envs[0].observation_space, envs[0].action_space)
        self.envs = envs
        self.seen: list[Any] = [None] * len(envs)

    def start(self, lanes: np.ndarray, seed: int | None) -> None:
        for lane in lanes.tolist():
            observation, info = self.envs[lane].reset(seed=None if seed is None else seed + lane)
            self.seen[lane] = _add_info_mask(observation, info)

    def advance(self, slates: np.ndarray) -> Outcome:
        steps = [env.step(slate) for env, slate in zip(self.envs, slates, strict=True)]
        seen, rewards, left, cut, infos = zip(*steps, strict=True)
        self.seen = list(map(_add_info_mask, seen, infos))
        reported = [info["clicks"] for info in infos if info.get("clicks") is not None]
        has_clicks, clicks = np.array([info.get("clicks") is not None for info in infos]), None
        if reported:
            values = _stacked('info["clicks"]', reported, np.float32)
            clicks = np.zeros((len(infos), *values.shape[1:]), np.float32)
            clicks[has_clicks] = values
        reward = _stacked("reward", rewards, np.float64)
        return Outcome(reward, clicks, np.array(left, bool), np.array(cut, bool), has_clicks)

    def observe(self) -> dict[str, np.ndarray]:
        observation, keys = {}, set().union(*self.seen)
        validate_observation_keys(keys)
        for key in keys:
            # A lane without a mask allows every item.
            default = np.ones(len(self.seen[0]["items"]), bool) if key in MASK_KEYS else None
            parts = [seen.get(key, default) for seen in self.seen]
            first = parts[0]
            frozen = isinstance(first, np.ndarray) and not first.flags.writeable
            if frozen and first.flags.owndata and all(part is first for part in parts):
                observation[key] = np.broadcast_to(first, (len(parts), *first.shape))
            else:
                observation[key] = _stacked(key, parts, bool if key in MASK_KEYS else np.float32)
        return observation

    def close_extras(self, **_: Any) -> None:
        for env in self.envs:
            env.close()


def _add_info_mask(observation: Any, info: dict[str, Any]) -> Any:
    """Gymnasium's own environments give their action mask in `info`."""
    if ACTION_MASK not in info:
        return observation
    return {ACTION_MASK: info[ACTION_MASK], **observation}


def _stacked(name: str, parts: Sequence[Any], dtype: type) -> np.ndarray:
    try:
        return np.array(parts, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"the environment's {name} is not numbers of one shape: {error}") from None
