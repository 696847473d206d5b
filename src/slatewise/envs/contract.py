"""The observation and action spaces that an environment must have."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from slatewise.errors import InputError

ACTION_MASK = "action_mask"
MASK_KEYS = ("mask", ACTION_MASK)
OBSERVATION_KEYS = frozenset({"user", "items", *MASK_KEYS})


class EnvSizes(NamedTuple):
    user_width: int
    candidate_count: int
    item_width: int
    k: int


def validate_observation_keys(keys: Iterable[str], required_keys: Iterable[str] = ()) -> None:
    if unknown := set(keys) - OBSERVATION_KEYS:
        raise InputError(
            f"the observation has the unknown key {min(map(str, unknown))!r}. The keys are user, "
            "items and optionally mask or action_mask; put any other feature in user or items"
        )
    if missing := set(required_keys) - set(keys):
        raise InputError(f"the observation lacks the key {min(missing)!r} of its space")


def validate_spaces(observation_space: Space, action_space: Space) -> EnvSizes:
    parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
    user, items = (getattr(parts.get(key), "shape", None) or () for key in ("user", "items"))
    if len(user) != 1 or len(items) != 2:
        raise InputError(
            "the observation space must be Dict(user=Box(u), items=Box(n, f)), "
            f"not {observation_space}"
        )
    validate_observation_keys(parts)
    candidate_count, sizes = items[0], []
    if isinstance(action_space, spaces.Discrete):
        sizes = [int(action_space.n)]
    elif isinstance(action_space, spaces.MultiDiscrete) and action_space.nvec.ndim == 1:
        sizes = action_space.nvec.tolist()
    if set(sizes) != {candidate_count}:
        raise InputError(
            f"the action space must be MultiDiscrete([{candidate_count}] * k) or "
            f"Discrete({candidate_count}), not {action_space}"
        )
    if len(sizes) > candidate_count:
        raise InputError(f"k = {len(sizes)} is above the {candidate_count} candidates")
    return EnvSizes(user[0], candidate_count, items[1], len(sizes))


def convert_to_actions(rows: np.ndarray, action_space: Any) -> np.ndarray:
    """Slates of rows counted from 0, as members of a space that `validate_spaces` accepted."""
    actions = (rows + action_space.start).astype(action_space.dtype, copy=False)
    return actions.reshape(len(rows), *action_space.shape)
