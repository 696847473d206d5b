"""One checked way to step any vector environment of slates, however it resets."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from jaxtyping import Bool, Float, Int

from slatewise import inputs
from slatewise.envs import contract
from slatewise.errors import InputError


class Observation(NamedTuple):
    """Arrays that no later step changes."""

    users: Float[np.ndarray, "lanes u"]
    items: Float[np.ndarray, "lanes n f"]
    mask: Bool[np.ndarray, "lanes n"] | None

    @property
    def distinct_items(self) -> Float[np.ndarray, "*lanes n f"]:
        """The items, without the first axis where all lanes share one catalogue."""
        return self.items[0] if self.items.strides[0] == 0 else self.items


class Step(NamedTuple):
    observation: Observation
    """What to act on next: a new visit where one ended."""
    reward: Float[np.ndarray, " lanes"]
    clicks: Bool[np.ndarray, "lanes k"] | None
    left: Bool[np.ndarray, " lanes"]
    cut: Bool[np.ndarray, " lanes"]
    reached_users: Float[np.ndarray, "lanes u"]
    """The state that the step led to, before any reset."""
    live: Bool[np.ndarray, " lanes"]
    """False on a lane that spent this call resetting, and ignored its slate."""
    clicks_unobserved: Bool[np.ndarray, " lanes"]
    """True on a lane that reported no clicks. If no lane did, `clicks` is None."""

    @property
    def consumed(self) -> Bool[np.ndarray, "lanes k"] | None:
        """`clicks` as histories count them: where they are hidden, every position."""
        return None if self.clicks is None else self.clicks | self.clicks_unobserved[:, None]


class Lanes:
    def __init__(self, env: VectorEnv) -> None:
        self.env, self.count = env, env.num_envs
        self.user_width, self.candidates, self.item_width, self.k = contract.validate_spaces(
            env.single_observation_space, env.single_action_space
        )
        self._declared_keys = set(env.single_observation_space.keys())  # type: ignore[attr-defined]
        self._info_mask: np.ndarray | None = None
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", mode))
        self._resetting = np.zeros(self.count, bool)
        self._reports_clicks = False

    def reset(self, seed: int) -> Observation:
        """New visits everywhere. Nearby seeds share no users, though lane i adds i to its seed."""
        spread = int(np.random.SeedSequence(seed).generate_state(1)[0] >> 2)
        self._resetting = np.zeros(self.count, bool)
        return self._observation(*self.env.reset(seed=spread))

    def restart(self, lanes: Bool[np.ndarray, " lanes"]) -> Observation:
        """New visits on some lanes, of which there must be at least one."""
        self._resetting = self._resetting & ~lanes
        return self._observation(*self.env.reset(options={"reset_mask": lanes.copy()}), lanes)

    def step(self, slates: Int[np.ndarray, "lanes k"]) -> Step:
        """Show the slates. A short one, padded with -1, is filled with rows that it left out."""
        seen, reward, left, cut, info = self.env.step(self._action(slates))
        live = ~self._resetting
        left = np.asarray(left, bool) & live
        cut = np.asarray(cut, bool) & live & ~left
        ended = left | cut
        observation = self._observation(seen, info)
        reached = observation.users
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
        elif ended.any() and self._mode is AutoresetMode.DISABLED:
            observation = self.restart(ended)
        elif ended.any():
            reached = reached.copy()
            final = info["final_obs"]
            users = (
                final["user"][ended]
                if isinstance(final, dict)
                else [last["user"] for last in final[ended]]
            )
            reached[ended] = _finite("user", users, reached[ended].shape)
        clicks, clicks_unobserved = self._clicks(info, live, ended)
        if clicks is not None:
            clicks &= slates >= 0
        reward = _finite("reward", reward, (self.count,), np.float64)
        return Step(observation, reward, clicks, left, cut, reached, live, clicks_unobserved)

    def _action(self, slates: np.ndarray) -> np.ndarray:
        if slates.shape != (self.count, self.k):
            raise InputError(f"slates have shape {slates.shape}, not {(self.count, self.k)}")
        action = slates.astype(np.int64)
        if action.min() < 0:
            for slate in action:
                gaps = slate < 0
                slate[gaps] = np.setdiff1d(np.arange(self.k), slate)[: gaps.sum()]
        ordered = np.sort(action, axis=1)
        if ordered.max() >= self.candidates or (ordered[:, 1:] == ordered[:, :-1]).any():
            raise InputError(f"a slate must hold distinct rows below {self.candidates}")
        return contract.convert_to_actions(action, self.env.single_action_space)

    def _observation(self, seen: Any, info: dict, updated: np.ndarray | None = None) -> Observation:
        """`updated` marks the lanes that `info` is about, if not all."""
        if seen.keys() != self._declared_keys:
            contract.validate_observation_keys(seen, self._declared_keys)
        shape = self.count, self.candidates, self.item_width
        items = seen["items"]
        if np.shape(items) == shape and _is_shared(np.asarray(items)):
            items = np.broadcast_to(_finite("items", items[0], shape[1:]), shape)
        else:
            items = _finite("items", items, shape)
        return Observation(
            _finite("user", seen["user"], (self.count, self.user_width)),
            items,
            self._combine_masks(seen, info, updated),
        )

    def _combine_masks(
        self, seen: Any, info: dict, updated: np.ndarray | None
    ) -> np.ndarray | None:
        shape, key = (self.count, self.candidates), contract.ACTION_MASK
        if updated is None:
            self._info_mask = None
        elif self._info_mask is not None:
            self._info_mask = self._info_mask | updated[:, None]
        if key in info:
            reported, values = _select_info(info, key, np.ones(self.count, bool))
            if self._info_mask is None:
                self._info_mask = np.ones(shape, bool)
            expected_shape = len(values), self.candidates
            self._info_mask[reported] = _finite(f'info["{key}"]', values, expected_shape, bool)
        mask = self._info_mask
        for key in contract.MASK_KEYS:
            if key in seen:
                allowed = _finite(key, seen[key], shape, bool)
                mask = allowed if mask is None else mask & allowed
        return mask

    def _clicks(
        self, info: dict, live: np.ndarray, ended: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """The clicks, and the live lanes that reported none."""
        sources = [(info, live)]
        if self._mode is AutoresetMode.SAME_STEP and "clicks" in info.get("final_info", ()):
            sources = [(info, ~ended), (info["final_info"], ended)]
        clicks, unobserved = np.zeros((self.count, self.k), bool), live.copy()
        found = self._reports_clicks and not live.any()
        for source, lanes in sources:
            if "clicks" not in source:
                continue
            reported, given = _select_info(source, "clicks", lanes)
            if not len(given):
                continue
            given = given[:, None] if given.ndim == 1 else given
            flags = given != 0
            if given.shape[1:] != (self.k,) or (given != flags).any():
                raise InputError(f'info["clicks"] must be {self.k} values, each 0 or 1: {given}')
            clicks[reported], unobserved[reported], found = flags, False, True
        self._reports_clicks = found
        return clicks if found else None, unobserved


def _select_info(info: dict, key: str, lanes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `lanes` that reported `key`, by Gymnasium's `_key` mask, and their values."""
    reported = lanes & np.asarray(info.get(f"_{key}", True), bool)
    values = np.asarray(info[key])
    if values.dtype != object:
        return reported, values[reported]
    reported &= [value is not None for value in values]
    return reported, inputs.convert_to_array(f'info["{key}"]', values[reported].tolist())


def _is_shared(items: np.ndarray) -> bool:
    if items.strides[0] == 0:
        return True
    return items[0, 0].tobytes() == items[-1, 0].tobytes() and bool((items == items[0]).all())


def _finite(name: str, values: Any, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """A checked copy; environments are free to reuse their buffers."""
    try:
        array = np.array(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"the environment's {name} is not numbers of one shape: {error}") from None
    if array.shape != shape:
        raise InputError(f"the environment gave {name} of shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise InputError(f"the environment gave NaN or infinity in {name}")
    return array
