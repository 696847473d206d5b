"""A policy that learns as it plays: the base of the baselines, and of a user's own method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from slatewise.envs.lanes import Lanes, Step
from slatewise.envs.registry import make_vector
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import Player
from slatewise.learning.history import advance, history_width
from slatewise.slates.arrays import pick, top

LANES = 32


class Sizes(NamedTuple):
    user_width: int
    item_width: int
    k: int


class Choice(NamedTuple):
    slates: Int[np.ndarray, "users k"]


class Experience(NamedTuple):
    """One step on every lane. A state is the user's features, or their history if hidden."""

    states: Float[np.ndarray, "lanes width"]
    slates: Int[np.ndarray, "lanes k"]
    shown: Float[np.ndarray, "lanes k f"]
    next_states: Float[np.ndarray, "lanes width"]
    """What `step.observation` shows: a new user where a visit ended."""
    step: Step

    def item_rewards(self) -> Float[np.ndarray, "lanes k"]:
        """The reward, shared among the clicked items, or among all where clicks are hidden."""
        credited = self.slates >= 0 if self.step.clicks is None else self.step.clicks
        return credited * (self.step.reward / credited.sum(1).clip(1))[:, None]


class Learner(ABC):
    """Write `choose`, and `observe` to learn. Hidden users get the history that ours get."""

    def __init__(self, sizes: Sizes, seed: int) -> None:
        self.sizes, self.rng = sizes, np.random.default_rng(seed)
        self.state_width = sizes.user_width or history_width(sizes.item_width)

    @abstractmethod
    def choose(
        self,
        states: Float[np.ndarray, "users width"],
        items: Float[np.ndarray, "*users n f"],
        mask: Bool[np.ndarray, "users n"] | None,
        explore: bool,
    ) -> Int[np.ndarray, "users k"]:
        """Rows of `items` in display order. All users may share one table of items."""

    def observe(self, experience: Experience) -> None:  # noqa: B027
        """Learn from one step."""

    def best(self, scores: Float[np.ndarray, "users n"], mask: np.ndarray | None) -> np.ndarray:
        """The k allowed items of highest score, padded with -1."""
        return ranked(scores, self.sizes.k, mask)

    def sometimes_uniform(
        self, slates: np.ndarray, chance: float, candidates: int, mask: np.ndarray | None
    ) -> np.ndarray:
        """ε-greedy: each slate gives way to a uniform one with this chance."""
        rows = np.flatnonzero(self.rng.random(len(slates)) < chance)
        draws = self.rng.random((len(rows), candidates))
        slates[rows] = self.best(draws, None if mask is None else mask[rows])
        return slates

    def recommend_batch(
        self,
        users: np.ndarray,
        items: np.ndarray,
        *,
        histories: np.ndarray,
        mask: np.ndarray | None = None,
        explore: bool = False,
        **_: Any,
    ) -> Choice:
        return Choice(self.choose(np.hstack([users, histories]), items, mask, explore))

    def start_histories(self, users: int) -> np.ndarray:
        return np.zeros((users, self.state_width - self.sizes.user_width), np.float32)

    def advance_histories(
        self, histories: np.ndarray, shown: np.ndarray, clicks: np.ndarray | None
    ) -> np.ndarray:
        return advance(
            histories, shown, np.ones(shown.shape[:2], bool) if clicks is None else clicks
        )


def ranked(scores: Float[np.ndarray, "users n"], k: int, mask: np.ndarray | None) -> np.ndarray:
    if mask is None:
        return top(scores, k)
    slates = top(np.where(mask, scores, -np.inf), k)
    return np.where(pick(mask, slates), slates, -1)


def match(users: Float[Any, "users d"], items: Float[Any, "*users n d"]) -> Float[Any, "users n"]:
    """Each user's dot product with each of their items, in NumPy or JAX."""
    return users @ items.T if items.ndim == 2 else (items @ users[..., None])[..., 0]


def teach(
    factory: Callable[[Sizes, int], Any],
    task: str,
    steps: int,
    seed: int,
    progress: Callable[[int, Learner], None],
) -> Learner:
    """Build a learner for the task and let it play `steps` steps, if it learns at all."""
    with closing(make_vector(task, LANES)) as env:
        lanes = Lanes(env)
        learner = factory(Sizes(lanes.user_width, lanes.item_width, lanes.k), seed)
        if not isinstance(learner, Learner):
            raise InputError(
                f"a method must give a slatewise.bench.learner.Learner, not {type(learner)}"
            )
        if type(learner).observe is Learner.observe:
            return learner
        player = Player(lanes, learner, seed)
        for done in range(lanes.count, steps + 1, lanes.count):
            seen, states = player.observation, _states(player)
            (slates,), step = player.play(explore=True)
            shown = seen.items[np.arange(lanes.count)[:, None], slates]
            if step.clicks_unobserved.any():  # a learner takes clicks for all lanes or for none
                step = step._replace(clicks=None)
            learner.observe(Experience(states, slates, shown, _states(player), step))
            progress(done, learner)
    return learner


def _states(player: Player) -> np.ndarray:
    return np.hstack([player.observation.users, player.histories])
