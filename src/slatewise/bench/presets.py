"""The benchmarks that come with slatewise: which tasks, methods, budgets and targets."""

from dataclasses import fields
from typing import NamedTuple

from slatewise.bench.oracles import ORACLES
from slatewise.envs.sardine import TASKS as SARDINE
from slatewise.errors import InputError
from slatewise.learning.settings import Settings


class Target(NamedTuple):
    """A return, or with `ceiling`, that share of the way from one method's return to another's."""

    value: float
    ceiling: str | None = None
    floor: str | None = None


class Task(NamedTuple):
    name: str
    steps: int
    target: Target | None = None
    seeds: int = 2
    visits: int = 128
    """The new users that score a run."""


class Plan(NamedTuple):
    tasks: tuple[Task, ...]
    methods: tuple[str, ...]


def _of_the_gap(share: float) -> Target:
    return Target(share, "oracle", "myopic-oracle")


def _sardine(name: str) -> Task:
    # SlateTopK-Uncertain has boredom too, though its name does not say so.
    bored = "Bored" in name or name == "SlateTopK-Uncertain"
    target = Target(1 if bored else 0.95, "myopic-oracle")
    return Task(f"sardine:{name}", 100_000, target, 3, 1024 if "Rerank" in name else 256)


def _every_method(*slateq: str) -> tuple[str, ...]:
    return "slatewise", *slateq, "myopic", "linucb", "vw", "random", *ORACLES


EVERY_METHOD = _every_method("slateq", "slateq?explore=boltzmann")
LOWRANK = Task("lowrank", 30_000, _of_the_gap(0.97), 5, 1024)
LOCK = Task("lock", 60_000, Target(0.9), 5, 256)
SIMULATED = (
    LOWRANK,
    Task("lowrank?hidden_clicks=true", 60_000, _of_the_gap(0.6), 5, 1024),
    LOCK,
    Task("interest", 60_000, None, 5, 512),
)
RECSIM = (
    Task("recsim:interest_evolution", 100_000, Target(265), 5, 256),
    Task("recsim:interest_evolution?k=2", 12_000, Target(230), 5, 256),
    Task("recsim:interest_exploration", 30_000, None, 5),
    Task("recsim:long_term_satisfaction", 30_000, None, 5),
)
_SEEN = ("SingleItem-Static", "SingleItem-BoredInf", "SlateTopK-Bored", "SlateRerank-Static")
DEVELOPMENT = (*RECSIM[:3], *map(_sardine, _SEEN))
"""The outside tasks on which the defaults of slatewise and of the baselines are decided."""
HELD_OUT = (RECSIM[3], *(_sardine(name) for name in SARDINE if name not in _SEEN))
_BOLTZMANN = "explore=boltzmann&temperature"
TUNING_GRID = (
    "slateq",
    *(f"slateq?discount={discount}" for discount in (0.8, 0.9, 0.97)),
    *(f"slateq?{change}" for change in ("rate=0.0004", "rate=0.003", "epsilon=0.3", "passes=4")),
    *(f"slateq?{_BOLTZMANN}={heat}" for heat in (0.1, 1)),
    f"slateq?discount=0.8&{_BOLTZMANN}=0.1",
    *(f"slateq?rate=0.003&discount={discount}" for discount in (0.6, 0.8, 0.95)),
    *(
        f"slateq?rate=0.003&{change}"
        for change in ("decay=0.15", "decay=1.5", "lookahead=3", f"{_BOLTZMANN}=0.3")
    ),
    *(
        f"slateq?rate=0.003&discount=0.8&{change}"
        for change in ("passes=1", f"{_BOLTZMANN}=0.1", f"{_BOLTZMANN}=0.3")
    ),
    *(f"linucb?alpha={alpha}" for alpha in (0.3, 1, 3)),
    "vw",
    *(f"vw?rate={rate}&epsilon=0.1" for rate in (0.1, 0.5, 2, 8)),
)
TUNED_ON = (
    Task("lowrank", 24_000, None, 1),
    Task("interest", 24_000, None, 1, 400),
    *(
        Task(name, 24_000, None, 1, 64)
        for name in (RECSIM[0].name, *(f"sardine:{n}" for n in _SEEN))
    ),
)
SCALING = ((10, 1), (10, 3), (30, 3), (100, 1), (100, 3), (100, 10), (1000, 1), (1000, 10))
"""Pairs of |I| and k."""
DEPTHS = (1, 2, 4, 8)


def _ablations() -> tuple[str, ...]:
    """The published method, and the default with each of its switches thrown."""
    switches = [field for field in fields(Settings) if isinstance(field.default, bool)]
    thrown = (f"slatewise?{field.name}={str(not field.default).lower()}" for field in switches)
    return (
        "slatewise",
        "slatewise?explore=paper",
        "slatewise?explore=none",
        "slatewise?optimism=0",
        *thrown,
    )


_PRESETS = {
    "quick": lambda: Plan(
        tuple(Task(name, 16_000, visits=256) for name in ("lowrank", "lock?depth=4", "interest")),
        ("slatewise", "slateq", "linucb", "random", *ORACLES),
    ),
    "simulators": lambda: Plan(SIMULATED, EVERY_METHOD),
    "recsim": lambda: Plan(RECSIM, EVERY_METHOD),
    "sardine": lambda: Plan(
        tuple(map(_sardine, SARDINE)),
        _every_method("slateq?discount=0.8", "slateq?discount=0.8&explore=boltzmann"),
    ),
    "targets": lambda: Plan(
        (
            Task("recsim:interest_evolution", 50_000, Target(230), 5, 256),
            Task("lock?depth=50", 500_000, Target(0.9), 5),
        ),
        ("slatewise", "slateq", "random", *ORACLES),
    ),
    "tuning": lambda: Plan(TUNED_ON, TUNING_GRID),
    "scaling": lambda: Plan(
        tuple(Task(f"lowrank?items={n}&k={k}", 20_000, _of_the_gap(0.75)) for n, k in SCALING),
        ("slatewise", *ORACLES),
    ),
    "depth": lambda: Plan(
        tuple(Task(f"lock?depth={depth}", 5000 * depth, Target(0.9), 5) for depth in DEPTHS),
        ("slatewise", "slatewise?explore=epsilon", "slatewise?explore=boltzmann", "slateq"),
    ),
    "representation": lambda: Plan(
        (LOWRANK._replace(seeds=3),), ("slatewise", "slatewise?learn_features=false", *ORACLES)
    ),
    "ablations": lambda: Plan((LOWRANK, LOCK, RECSIM[1]), _ablations()),
}


def preset(name: str) -> Plan:
    if name not in _PRESETS:
        raise InputError(f"unknown preset {name!r}; there are: {', '.join(_PRESETS)}")
    return _PRESETS[name]()
