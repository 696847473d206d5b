"""From an environment's name to the environment. Importing this module is cheap."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium
from gymnasium import Env
from gymnasium.vector import VectorEnv

from slatewise.errors import InputError

if TYPE_CHECKING:
    from slatewise.envs.simulator import Single

EnvLike: TypeAlias = str | Env | VectorEnv | Callable[[], Any]

SIMULATORS = {"interest": "Interest", "lock": "Lock", "lowrank": "LowRank"}
"""Each short name is a module of this package, and gives the simulator's class."""
SUITES = ("recsim", "sardine")
"""Each prefix is a module of this package with a function `make(task, **options)`."""


def register() -> None:
    """Give each simulator a Gymnasium id, such as `slatewise/Lock-v0`."""
    for name, title in SIMULATORS.items():
        if f"slatewise/{title}-v0" not in gymnasium.registry:
            gymnasium.register(
                f"slatewise/{title}-v0",
                entry_point=partial(single, name),
                vector_entry_point=f"slatewise.envs.{name}:{title}",
            )


def single(name: str, **options: Any) -> "Single":
    """A built-in simulator as a single environment."""
    from slatewise.envs.simulator import Single

    return Single(_simulator(name)(**options))


def make_vector(env: EnvLike, lanes: int) -> VectorEnv:
    """`lanes` copies of a named environment or of a factory's. An instance is used as it is."""
    from slatewise.envs.stack import Stack

    if isinstance(env, VectorEnv):
        return env
    if isinstance(env, Env):
        return Stack([env])
    factory = _factory(env, lanes) if isinstance(env, str) else env
    first = factory() if callable(factory) else factory
    if isinstance(first, VectorEnv):
        return first
    if not isinstance(first, Env):
        raise InputError(f"{env!r} gives a {type(first).__name__}, not a Gymnasium environment")
    # Keyed by identity: a factory that returns the same instance each time fills only one lane.
    copies = {id(first.unwrapped): first}
    with ExitStack() as cleanup:
        cleanup.callback(first.close)
        for _ in range(lanes - 1):
            copy: Any = factory() if callable(factory) else first
            if id(copy.unwrapped) not in copies:
                cleanup.callback(copy.close)
            copies[id(copy.unwrapped)] = copy
        stack = Stack(list(copies.values()))
        cleanup.pop_all()
    return stack


@contextmanager
def open_vector(env: EnvLike, num_envs: int) -> Iterator[VectorEnv]:
    """`make_vector`, closed on exit unless `env` is an instance, which its caller owns."""
    vector_env = make_vector(env, num_envs)
    try:
        yield vector_env
    finally:
        if not isinstance(env, Env | VectorEnv):
            vector_env.close()


def _simulator(name: str) -> Any:
    from slatewise.envs.options import imported

    return imported(f"slatewise.envs.{name}:{SIMULATORS[name]}")


def _factory(name: str, lanes: int) -> Any:
    from slatewise.envs.options import imported, split_name

    bare, options = split_name(name)
    prefix, colon, rest = bare.partition(":")
    short = bare.removeprefix("slatewise/").removesuffix("-v0").lower()
    if short in SIMULATORS and (bare == short or bare.startswith("slatewise/")):
        return partial(_simulator(short), lanes, **options)
    if colon and prefix in SUITES:
        return partial(imported(f"slatewise.envs.{prefix}:make"), rest, **options)
    if not (colon and rest.isidentifier()):
        return partial(_from_gymnasium, bare, options)
    found = imported(bare)
    if not callable(found):
        return found
    try:
        inspect.signature(found).bind(**options)
    except TypeError as error:
        raise InputError(f"cannot call {bare!r}: {error}") from None
    return partial(found, **options)


def _from_gymnasium(name: str, options: dict[str, Any]) -> Env:
    try:
        return gymnasium.make(name, disable_env_checker=True, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise InputError(
            f"unknown environment {name!r} ({error}) Use {', '.join(SIMULATORS)}, recsim:NAME, "
            "sardine:NAME, a Gymnasium id or package.module:factory"
        ) from error
