"""The loop: play an environment, refit in rounds, and keep a checkpoint."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slatewise import inputs, saving
from slatewise.agent import Agent
from slatewise.collecting import Collector
from slatewise.defaults import DEFAULT_DISCOUNT, DEFAULT_STEPS
from slatewise.envs.lanes import Lanes
from slatewise.envs.registry import EnvLike, open_vector
from slatewise.errors import InputError
from slatewise.learning.settings import Settings
from slatewise.persistence.header import TrainingRun

LANES, MOST_LANES = 32, 256
"""Copies of the environment played side by side: more are quicker, but they move in step, so a
run must hold many visits for each."""
CHECKPOINT_FILE = "checkpoint.safetensors"


class Progress(NamedTuple):
    steps: int
    recent_return: float
    """The mean return of the latest visits while exploring; NaN until one has ended."""
    agent: Agent


def train(
    env: EnvLike,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    discount: float = DEFAULT_DISCOUNT,
    explore: str = "ucb",
    out: str | Path | None = None,
    workers: int = 1,
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Agent:
    """Learn from `steps` interactions with an environment, given as an instance or a name.

    With `out`, every round leaves a checkpoint there, from which the same call resumes, and the
    agent is saved there at the end. Other keywords are fields of `Settings`.
    """
    steps, seed = inputs.whole("steps", steps, 1), inputs.whole("seed", seed, 0)
    if unknown := set(settings) - {field.name for field in fields(Settings)}:
        raise InputError(f"train has no option {min(unknown)!r}")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function, not {progress!r}")
    out = None if out is None else inputs.validate_path("out", out)
    chosen = Settings(discount, explore, **settings)
    num_envs = int(np.clip(steps // 1500, 4, max(LANES, min(steps // 16_000, MOST_LANES))))
    with _open_vector(env, num_envs, workers) as vector_env:
        lanes = Lanes(vector_env)
        agent = Agent(lanes.user_width, lanes.item_width, lanes.k, chosen, seed)
        collector = Collector(lanes, agent, seed)
        name, factory = (env, None) if isinstance(env, str) else (None, _get_factory_name(env))
        run = TrainingRun(env=name, factory=factory, steps=steps, seed=seed, num_envs=lanes.count)
        checkpoint = None if out is None else out / CHECKPOINT_FILE
        if checkpoint is not None and checkpoint.exists():
            agent = _resume(checkpoint, run, collector)

        while collector.steps < steps:
            remaining = steps - collector.steps
            due = agent.schedule.due
            data = collector.collect(remaining if remaining < 1.3 * due else due)
            if data is not None:
                agent.learn(data, last=collector.steps >= steps)
            curve = agent.notes.setdefault("curve", [])
            if np.isfinite(collector.recent_return):
                curve.append([collector.steps, collector.recent_return])
            if checkpoint is not None and collector.steps < steps:
                saving.save_checkpoint(
                    checkpoint, saving.Checkpoint(agent, run, collector.get_state())
                )
            if progress:
                progress(Progress(collector.steps, collector.recent_return, agent))
    if out is not None and checkpoint is not None:
        agent.save(out)
        checkpoint.unlink(missing_ok=True)
    return agent


def _open_vector(env: EnvLike, num_envs: int, workers: int) -> AbstractContextManager[Any]:
    if inputs.whole("workers", workers, 1) == 1:
        return open_vector(env, num_envs)
    from slatewise.cluster import remote_vector

    return closing(remote_vector(env, num_envs, workers))


def _get_factory_name(env: Any) -> str:
    """Without the module, which is `__main__` or not depending on how a script is started."""
    while isinstance(env, partial):
        env = env.func
    env = getattr(env, "unwrapped", env) if not callable(env) else env
    return getattr(env, "__qualname__", type(env).__qualname__)


def _describe_call(run: TrainingRun, agent: Agent) -> dict[str, Any]:
    return {
        "env": run.env,
        "factory": run.factory,
        "steps": run.steps,
        "seed": run.seed,
        "number of environments": run.num_envs,
        "(user_width, item_width, k)": (agent.user_width, agent.item_width, agent.k),
        **asdict(agent.settings),
    }


def _resume(path: Path, run: TrainingRun, collector: Collector) -> Agent:
    checkpoint = saving.load_checkpoint(path)
    expected = _describe_call(checkpoint.run, checkpoint.agent)
    actual = _describe_call(run, collector.agent)
    if checkpoint.run.factory is None:  # format 1 did not store it
        del expected["factory"]
    advice = "Repeat that run to finish it, or write to another directory"
    for name, value in expected.items():
        if actual[name] != value:
            raise InputError(
                f"{path} is from an unfinished run whose {name} was {value}, "
                f"not {actual[name]}. {advice}"
            )
    # A name includes its options. A factory's arguments show only in how its environment behaves.
    if not collector.resume(checkpoint.agent, checkpoint.collector, verify=run.env is None):
        raise InputError(
            f"{path} is from an unfinished run on another environment: the same seed and slates "
            f"gave other observations or rewards. {advice}"
        )
    return checkpoint.agent
