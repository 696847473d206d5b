"""Running a benchmark: only the cells that its folder lacks."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from slatewise import cluster
from slatewise.bench import oracles
from slatewise.bench.methods import trainer
from slatewise.bench.presets import Plan, Task
from slatewise.bench.runs import Cell, load_runs, run_cell
from slatewise.envs.lanes import Lanes
from slatewise.envs.options import Options, checked, split_name
from slatewise.envs.registry import make_vector
from slatewise.errors import InputError

STEPS = 30_000
"""For a task that the preset does not have."""


def adjusted(
    plan: Plan,
    tasks: Sequence[str] = (),
    methods: Sequence[str] = (),
    steps: int | None = None,
    seeds: int | None = None,
    visits: int | None = None,
) -> Plan:
    """The plan with whatever is given in place of its own."""
    known = {task.name: task for task in plan.tasks}
    chosen = (known.get(name, Task(name, STEPS)) for name in dict.fromkeys(tasks or known))
    given = {"steps": steps, "seeds": seeds, "visits": visits}
    changes = {name: value for name, value in given.items() if value}
    return Plan(
        tuple(task._replace(**changes) for task in chosen),
        tuple(dict.fromkeys(methods or plan.methods)),
    )


def _cells(plan: Plan) -> list[Cell]:
    """Seed by seed, so that a benchmark stopped early still has every task and method."""
    cells = [
        Cell(task.name, method, seed, task.steps, task.visits)
        for task in plan.tasks
        for method in plan.methods
        for seed in range(task.seeds)
        if method not in oracles.ORACLES or oracles.exists(method, task.name)
    ]
    return sorted(cells, key=lambda cell: cell.seed)


def missing_cells(plan: Plan, out: Path) -> list[Cell]:
    scored = {run.cell.path(out): run.cell.visits for run in load_runs(out)}
    return [cell for cell in _cells(plan) if scored.get(cell.path(out), 0) < cell.visits]


def check(plan: Plan) -> None:
    """Try every name now, so that a slip does not surface hours into a benchmark."""
    for task in plan.tasks:
        with closing(make_vector(task.name, 1)) as env:
            Lanes(env)
    for method in plan.methods:
        name, options = split_name(method)
        if name in oracles.ORACLES:
            checked(Options, options, name)
        else:
            trainer(method)
    if not _cells(plan):
        raise InputError("there is no oracle for these tasks")


def run_cells(
    cells: list[Cell], out: Path, workers: int, progress: Callable[[int, Cell], None]
) -> None:
    """Run each cell, and store it as it finishes."""
    (out / "runs").mkdir(parents=True, exist_ok=True)
    for done, (_, run) in enumerate(cluster.completed(run_cell, cells, workers), 1):
        run.save(out)
        progress(done, run.cell)
