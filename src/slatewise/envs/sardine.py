"""Naver Labs' SARDINE (Deffayet et al., 2024), on its observable state and item embeddings."""

import importlib
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from slatewise.envs.batch import slate_spaces
from slatewise.envs.options import Options, checked
from slatewise.errors import InputError

INSTALL = "pip install sardine-rec"
TASKS = (
    "SingleItem-Static",
    "SingleItem-BoredInf",
    "SingleItem-Uncertain",
    "SlateTopK-Bored",
    "SlateTopK-BoredInf",
    "SlateTopK-Uncertain",
    "SlateRerank-Static",
    "SlateRerank-Bored",
)


def make(task: str, **options: Any) -> "Sardine":
    task = task.removesuffix("-v0")
    if task not in TASKS:
        raise InputError(f"unknown SARDINE task {task!r}; there are: {', '.join(TASKS)}")
    checked(Options, options, f"sardine:{task}")
    return Sardine(task)


class Sardine(gymnasium.Env):
    def __init__(self, task: str) -> None:
        self.world = _world(task)
        self.catalogue = _catalogue(task)
        count, topics = self.catalogue.shape
        self.observation_space, self.action_space = slate_spaces(
            3 * topics, count, topics, self.world.slate_size
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.world.np_random = self.np_random
        _, info = self.world.reset()
        return {"user": info["user_state"], "items": self.catalogue}, {}

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        _, reward, over, _, info = self.world.step(np.asarray(action))
        seen = {"user": info["user_state"], "items": self.catalogue}
        # SARDINE's users never leave. What it calls termination is a clock they do not show.
        return seen, float(reward), False, over, {"clicks": info["clicks"]}


def _world(task: str) -> Any:
    try:
        importlib.import_module("sardine")
    except ImportError as error:
        raise InputError(f"SARDINE is not installed ({error}). Run: {INSTALL}") from error
    return gymnasium.make(f"sardine/{task}-v0", disable_env_checker=True).unwrapped


@cache
def _catalogue(task: str) -> np.ndarray:
    """One read-only array for all lanes, which lets them be stacked without copies."""
    catalogue = _world(task).item_embedd.astype(np.float32)
    catalogue.flags.writeable = False
    return catalogue
