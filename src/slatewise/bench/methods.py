"""From a method's name, such as `slateq?explore=boltzmann`, to a function that trains it."""

import inspect
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from slatewise.bench.learner import Sizes, teach
from slatewise.bench.oracles import ORACLES
from slatewise.envs.options import Options, checked, imported, split_name
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import RandomPolicy
from slatewise.learning.settings import Settings
from slatewise.training import train

Checkpoint = Callable[[int, Any], None]
"""Called with the steps so far and the policy as it stands."""
Trainer = Callable[[str, int, int, Checkpoint], Any]
"""From a task, steps, a seed and a checkpoint to the trained policy."""

BASELINES = {
    "slateq": "slateq:SlateQ",
    "myopic": "myopic:Myopic",
    "linucb": "linucb:LinUcb",
    "vw": "vowpal:Vowpal",
}
"""Each is a class in `baselines`, beside a struct of the same name plus `Options`."""
BUILT_IN = ("slatewise", "random", *BASELINES, *ORACLES)


def trainer(method: str) -> Trainer:
    """Checks the name and the options, but trains nothing yet."""
    name, options = split_name(method)
    if name == "slatewise":
        return partial(_slatewise, checked(Settings, options, name))
    if name in BASELINES:
        path = f"slatewise.bench.baselines.{BASELINES[name]}"
        settings = checked(imported(f"{path}Options"), options, name)
        factory = partial(imported(path), options=settings)
        factory(Sizes(1, 1, 1), 0)  # a missing library says so here
        return partial(teach, factory)
    if name == "random":
        checked(Options, options, name)
        return lambda task, steps, seed, checkpoint: RandomPolicy(seed)
    if ":" not in name:
        known = ", ".join(BUILT_IN)
        raise InputError(f"unknown method {method!r}. Use {known} or package.module:factory")
    factory = imported(name)
    try:
        inspect.signature(factory).bind("sizes", "seed", **options)
    except TypeError as error:
        raise InputError(f"cannot call {name}(sizes, seed, ...): {error}") from None
    return partial(teach, partial(factory, **options))


def role(method: str) -> str:
    """Whether a method is `ours`, a `reference` that sees hidden state, or a `baseline`."""
    name, _ = split_name(method)
    return "ours" if name == "slatewise" else "reference" if name in ORACLES else "baseline"


def _slatewise(settings: Any, task: str, steps: int, seed: int, checkpoint: Checkpoint) -> Any:
    def progress(now: Any) -> None:
        checkpoint(now.steps, now.agent)

    return train(task, steps=steps, seed=seed, progress=progress, **asdict(settings))
