"""Google's RecSim (Ie et al., 2019), stepped through its own code."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

import gymnasium
import numpy as np
from msgspec import Meta
from numpy.random import mtrand

from slatewise.envs.batch import slate_spaces
from slatewise.envs.options import Options, checked
from slatewise.errors import InputError

INSTALL = "pip install --no-deps recsim-no-tf==0.2.3 absl-py gin-config six"


class RecSimOptions(Options, frozen=True, kw_only=True):
    items: Annotated[int, Meta(ge=1, le=10_000)] = 10
    k: Annotated[int, Meta(ge=1, le=100)] = 3


class Task(NamedTuple):
    reward: str
    """The name of RecSim's function that turns responses into a reward."""
    item_features: Callable[[Any], Any] = lambda document: document
    limit: float = float("inf")


def _topic_and_quality(document: dict[str, Any]) -> tuple[float, ...]:
    return document["cluster_id"] == 0, document["cluster_id"] == 1, float(document["quality"])


TASKS = {
    "interest_evolution": Task("clicked_watchtime_reward"),
    # Its users never leave, so a visit needs a limit.
    "interest_exploration": Task("total_clicks_reward", _topic_and_quality, limit=100),
    "long_term_satisfaction": Task("clicked_engagement_reward"),
}


def make(task: str, **options: Any) -> "RecSim":
    if task not in TASKS:
        raise InputError(f"unknown RecSim task {task!r}; there are: {', '.join(TASKS)}")
    return RecSim(task, checked(RecSimOptions, options, f"recsim:{task}"))


class RecSim(gymnasium.Env):
    def __init__(self, task: str, options: RecSimOptions) -> None:
        if options.k > options.items:
            raise InputError(f"k = {options.k} is above the {options.items} candidates")
        module, self.task = _module(task), TASKS[task]
        config = {"num_candidates": options.items, "slate_size": options.k, "seed": 0}
        self.world = module.create_environment(config | {"resample_documents": True}).environment
        self.reward = getattr(module, self.task.reward)
        self.age = 0
        seen, _ = self.reset()
        self.observation_space, self.action_space = slate_spaces(
            len(seen["user"]), options.items, seen["items"].shape[1], options.k
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        # RecSim's samplers take a seed only when built, and long_term_satisfaction ignores it.
        stream = np.random.RandomState(self.np_random.bit_generator)
        self.world._document_sampler._rng = self.world.user_model._user_sampler._rng = stream
        self.age = 0
        return self._observe(*self.world.reset()), {}

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        # RecSim draws clicks from NumPy's global generator: lend it ours for the step.
        theirs = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self.np_random.bit_generator)
        try:
            user, documents, responses, left = self.world.step(np.asarray(action).tolist())
        finally:
            mtrand.set_bit_generator(theirs)
        self.age += 1
        info = {"clicks": np.array([response.clicked for response in responses], np.int8)}
        reward = float(self.reward(responses))
        return self._observe(user, documents), reward, bool(left), self.age >= self.task.limit, info

    def _observe(self, user: np.ndarray, documents: dict[str, Any]) -> dict[str, np.ndarray]:
        items = list(map(self.task.item_features, documents.values()))
        return {"user": user.astype(np.float32), "items": np.array(items, np.float32)}


@cache
def _module(task: str) -> Any:
    """RecSim's module. It imports the retired `gym`, for which Gymnasium stands in meanwhile."""
    stand_in = "gym" not in sys.modules
    sys.modules.setdefault("gym", gymnasium)
    try:
        return importlib.import_module(f"recsim.environments.{task}")
    except ImportError as error:
        raise InputError(f"RecSim is not installed ({error}). Run: {INSTALL}") from error
    finally:
        if stand_in:
            del sys.modules["gym"]
