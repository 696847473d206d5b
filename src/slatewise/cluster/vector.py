"""A vector environment whose lanes live in Ray actors."""

from contextlib import closing
from copy import deepcopy
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from slatewise.cluster.connection import ATTEMPTS, connect, fetch
from slatewise.envs.lanes import Lanes
from slatewise.envs.registry import EnvLike, make_vector
from slatewise.envs.stack import Stack
from slatewise.errors import InputError

CLOSE_TIMEOUT_SECONDS = 30

Call = tuple[str, dict[str, Any]]


def remote_vector(env: EnvLike, lanes: int, workers: int) -> VectorEnv:
    """The same steps as `make_vector(env, lanes)`, taken by up to `workers` processes.

    An environment that is vectorised by itself draws all its lanes from one generator. It
    cannot be split without changing its steps, so one worker runs the whole of it.
    """
    if workers <= 1:
        return make_vector(env, lanes)
    if isinstance(env, Env | VectorEnv):
        raise InputError("workers need the environment's name or a factory, not an instance")
    with closing(make_vector(env, 2)) as sample:
        Lanes(sample)  # refuses unfit spaces before Ray starts
        splits = isinstance(sample, Stack) and sample.num_envs == 2
    return RemoteVector(env, lanes, min(workers, lanes) if splits else 1, connect(workers))


class Host:
    """The actor: some lanes of the environment."""

    def build(self, env: EnvLike, lanes: int, specs: dict[str, Any]) -> tuple[Any, ...]:
        gymnasium.registry.update(specs)
        self.env = made = make_vector(env, lanes)
        return made.num_envs, made.metadata, made.single_observation_space, made.single_action_space

    def close(self) -> None:
        self.env.close()

    def run(self, calls: list[Call]) -> Any:
        """The result of the last call. A catalogue that all lanes share travels once."""
        result: Any = None
        for method, arguments in calls:
            # Ray delivers read-only arrays, and an environment may write to its action.
            result = getattr(self.env, method)(**deepcopy(arguments))
        seen, *rest = result
        items = seen["items"]
        return {**seen, "items": items[:1] if items.strides[0] == 0 else items}, *rest


class Worker:
    """An actor, with the calls that bring a replacement to the same state."""

    def __init__(self, ray: Any, recipe: tuple[Any, ...]) -> None:
        self.ray, self.recipe = ray, recipe
        self.calls: list[Call] = []
        self._hire()

    def _hire(self) -> None:
        # Actors reserve no CPU: they idle during a refit, whose tasks would otherwise wait forever.
        self.actor = self.ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Host).remote()
        self.pending = self.actor.build.remote(*self.recipe)

    def send(self, method: str, **arguments: Any) -> None:
        if arguments.get("seed") is not None and not arguments["options"]:
            self.calls.clear()
        self.calls.append((method, arguments))
        self.pending = self.actor.run.remote(self.calls[-1:])

    def receive(self) -> Any:
        for _ in range(ATTEMPTS - 1):
            try:
                return fetch(self.ray, self.pending)
            except (self.ray.exceptions.RayActorError, self.ray.exceptions.ObjectLostError):
                self.ray.kill(self.actor)
                self._hire()
                if self.calls:
                    self.pending = self.actor.run.remote(self.calls)
        return fetch(self.ray, self.pending)


class RemoteVector(VectorEnv):
    def __init__(self, env: EnvLike, lanes: int, workers: int, ray: Any) -> None:
        # An id that the caller registered is unknown to a new process.
        name = env.partition("?")[0] if isinstance(env, str) else None
        specs = {key: spec for key, spec in gymnasium.registry.items() if key == name}
        shares = [len(share) for share in np.array_split(np.arange(lanes), workers)]
        self.workers = [Worker(ray, (env, share, specs)) for share in shares]
        counts, metadata, observed, acted = zip(*(w.receive() for w in self.workers), strict=True)
        self.spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *counts]).tolist())]
        self.num_envs = sum(counts)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP} | metadata[0]
        self.single_observation_space, self.single_action_space = observed[0], acted[0]
        self.observation_space = batch_space(observed[0], self.num_envs)
        self.action_space = batch_space(acted[0], self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is None and not self.workers[0].calls:
            seed = int(self.np_random.integers(1 << 30))  # a replay needs one
        for worker, span in zip(self.workers, self.spans, strict=True):
            chosen = options and {"reset_mask": options["reset_mask"][span].copy()}
            worker.send("reset", seed=None if seed is None else seed + span.start, options=chosen)
        return self._gather()

    def step(self, actions: np.ndarray) -> Any:
        for worker, span in zip(self.workers, self.spans, strict=True):
            worker.send("step", actions=np.array(actions[span]))
        return self._gather()

    def close_extras(self, **_: Any) -> None:
        ray = self.workers[0].ray
        # `wait` raises nothing for a dead actor, whose environments cannot be closed.
        calls = [worker.actor.close.remote() for worker in self.workers]
        ray.wait(calls, num_returns=len(calls), timeout=CLOSE_TIMEOUT_SECONDS)
        for worker in self.workers:
            ray.kill(worker.actor)

    def _gather(self) -> tuple[Any, ...]:
        results = [worker.receive() for worker in self.workers]
        sizes = [span.stop - span.start for span in self.spans]
        for (seen, *_), size in zip(results, sizes, strict=True):
            seen["items"] = np.broadcast_to(seen["items"], (size, *seen["items"].shape[1:]))
        return tuple(_joined(parts, sizes) for parts in zip(*results, strict=True))


def _joined(parts: Any, sizes: list[int]) -> Any:
    """Arrays end to end, through nested dicts. Lanes that lack a key get zeros for it."""
    if len(parts) == 1:
        return parts[0]
    some = next(part for part in parts if part is not None)
    if isinstance(some, dict):
        keys = {key: None for part in parts for key in part or ()}
        return {key: _joined([(part or {}).get(key) for part in parts], sizes) for key in keys}
    return np.concatenate(
        [
            np.zeros((size, *some.shape[1:]), some.dtype) if part is None else part
            for part, size in zip(parts, sizes, strict=True)
        ]
    )
