"""What the built-in simulators share: options, the user's choice, units and a one-lane form."""

import math
from abc import abstractmethod
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
from gymnasium import Env
from jaxtyping import Bool, Float, Int
from msgspec import Meta

from slatewise.envs.batch import Batch, Outcome, slate_spaces
from slatewise.envs.options import Options, checked
from slatewise.errors import InputError

Scale = Annotated[float, Meta(ge=1e-9, le=1e9)]
Noise = Annotated[float, Meta(ge=0, le=10)]


class SimulatorOptions(Options, frozen=True, kw_only=True):
    k: Annotated[int, Meta(ge=1, le=100)] = 3
    world: Annotated[int, Meta(ge=0)] = 0
    """The seed that draws the task. The seed given to `reset` draws only the users."""
    scale: Scale = 1.0
    offset: Annotated[float, Meta(ge=-1e9, le=1e9)] = 0.0
    """Every feature is reported as `scale * feature + offset`."""
    reward_scale: Scale = 1.0
    hidden_clicks: bool = False


class Simulator(Batch):
    """Users who consume at most one item of a slate, by a logit model with a no-click option."""

    Options: ClassVar[type]
    position_decay = 0.8

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        name = type(self).__name__.lower()
        self.options: Any = checked(self.Options, options, name)
        self.num_envs, k = num_envs, self.options.k
        self.lanes = np.arange(num_envs)
        self.age = np.zeros(num_envs, int)
        self.position_weights = self.position_decay ** np.arange(k)
        self.limit = 1000
        user_width, candidates, item_width = self.build(np.random.default_rng(self.options.world))
        if k > candidates:
            raise InputError(f"{name}: k = {k} is above the {candidates} candidates")
        super().__init__(num_envs, *slate_spaces(user_width, candidates, item_width, k))

    @abstractmethod
    def build(self, world: np.random.Generator) -> tuple[int, int, int]:
        """Draw the task. Return the user's width, the number of candidates and their width."""

    @abstractmethod
    def arrive(self, lanes: Int[np.ndarray, " some"]) -> None:
        """Draw new users for these lanes."""

    @abstractmethod
    def attraction(self, slates: Int[np.ndarray, "lanes k"]) -> Float[np.ndarray, "lanes k"]:
        """Each shown item's weight in the choice, where no click weighs 1."""

    @abstractmethod
    def consume(
        self, item: Int[np.ndarray, " lanes"], clicked: Bool[np.ndarray, " lanes"]
    ) -> tuple[Float[np.ndarray, " lanes"], Bool[np.ndarray, " lanes"]]:
        """Move the users on. Return the rewards and who left. Without a click, ignore `item`."""

    def start(self, lanes: np.ndarray, seed: int | None) -> None:
        self.age[lanes] = 0
        self.arrive(lanes)

    def advance(self, slates: np.ndarray) -> Outcome:
        k = self.options.k
        reach = (self.attraction(slates) * self.position_weights).cumsum(1)
        draw = self.np_random.random(self.num_envs) * (reach[:, -1] + 1)
        position = (reach <= draw[:, None]).sum(1)
        reward, left = self.consume(slates[self.lanes, position % k], position < k)
        self.age += 1
        clicks = (position[:, None] == np.arange(k)).view(np.int8)
        return Outcome(
            reward * self.options.reward_scale,
            None if self.options.hidden_clicks else clicks,
            left,
            (self.age >= self.limit) & ~left,
        )

    def in_units(self, features: np.ndarray) -> np.ndarray:
        """A copy of the features as they are reported."""
        return (features * self.options.scale + self.options.offset).astype(np.float32, copy=False)

    def noise(self, size: float, *shape: int) -> np.ndarray:
        """Gaussian noise, cut from a long tape at a random place: drawing it took half a step."""
        count = math.prod(shape)
        tape = _tape(max(18, count.bit_length() + 2))
        start = int(self.np_random.random() * (len(tape) - count))
        return size * tape[start : start + count].reshape(shape)


@cache
def _tape(bits: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(1 << bits, np.float32)


def rotation(world: np.random.Generator, width: int) -> Float[np.ndarray, "width width"]:
    """A random orthogonal matrix, which leaves no feature meaning anything by itself."""
    return np.linalg.qr(world.standard_normal((width, width)))[0].astype(np.float32)


class Single(Env):
    """One lane of a simulator, as an ordinary Gymnasium environment."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.observation_space = simulator.single_observation_space
        self.action_space = simulator.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.simulator.np_random = self.np_random
        self.simulator.start(self.simulator.lanes, seed)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        reward, clicks, left, cut, _ = self.simulator.advance(np.asarray(action)[None])
        info = {} if clicks is None else {"clicks": clicks[0]}
        return self._observe(), float(reward[0]), bool(left[0]), bool(cut[0]), info

    def _observe(self) -> dict[str, np.ndarray]:
        return {key: part[0].copy() for key, part in self.simulator.observe().items()}
