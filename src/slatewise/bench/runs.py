"""One cell of a benchmark: training it, scoring it, and keeping its raw result."""

import hashlib
import re
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from slatewise.bench import oracles
from slatewise.bench.methods import BASELINES, role, trainer
from slatewise.bench.representation import explained_phi
from slatewise.envs.options import split_name
from slatewise.envs.oracle import Oracle
from slatewise.envs.registry import make_vector
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import LANES, rollout
from slatewise.files import replacing

FORMAT = 1
MARKS = (1 / 16, 1 / 8, 1 / 4, 0.35, 0.6)
"""The shares of a run after which it is scored: at the first refit past each."""
CHEAP_MARKS = tuple(np.geomspace(1 / 32, 1, 16)[:-1])
"""The same for built-in simulators, where scoring costs next to nothing."""
SCORING_SEED = 1000


class Cell(msgspec.Struct, frozen=True):
    task: str
    method: str
    seed: int
    steps: int
    visits: int

    def path(self, out: Path) -> Path:
        key = f"{self.task}--{self.method}--{self.steps}--{self.seed}"
        digest = hashlib.sha256(key.encode()).hexdigest()[:8]
        return out / "runs" / f"{re.sub(r'[^A-Za-z0-9.=-]', '_', key)[-150:]}--{digest}.json"


class Run(msgspec.Struct, frozen=True):
    cell: Cell
    curve: list[tuple[int, float]]
    """Steps, and the mean greedy return on fresh users then. Empty if the method does not learn."""
    returns: list[float]
    """Of each visit at the end, or the one expected return where that is known exactly."""
    cpu_seconds: float
    """Scoring included."""
    measures: dict[str, float] = {}
    format: int = FORMAT

    @property
    def final(self) -> float:
        return float(np.mean(self.returns))

    def save(self, out: Path) -> None:
        with replacing(self.cell.path(out)) as scratch:
            scratch.write_bytes(msgspec.json.encode(self))


def load_runs(out: Path) -> list[Run]:
    runs = []
    for path in sorted((out / "runs").glob("[!.]*.json")):
        try:
            fields = msgspec.json.decode(path.read_bytes(), type=dict)
            if fields.get("format") != FORMAT:
                raise InputError(
                    f"{path} has format {fields.get('format')}; this slatewise reads {FORMAT}"
                )
            runs.append(msgspec.convert(fields, Run))
        except msgspec.DecodeError as error:
            raise InputError(f"{path} is damaged ({error}); delete it to run it again") from None
    return runs


def run_cell(cell: Cell) -> Run:
    started = time.process_time()
    if role(cell.method) == "reference":
        return Run(cell, [], _reference(cell), time.process_time() - started)
    (task, options), (method, _) = split_name(cell.task), split_name(cell.method)
    # A greedy slate that depends only on a noiseless state has an exact value.
    exact = task == "lowrank" and not options.get("noise")
    oracle = Oracle(cell.task) if exact and method in ("slatewise", *BASELINES) else None

    def returns(policy: Any, visits: int) -> list[float]:
        if oracle:
            return [oracle.of_policy(policy)]
        return rollout(cell.task, policy, visits, SCORING_SEED + cell.seed).tolist()

    curve: list[tuple[int, float]] = []
    marks = [share * cell.steps for share in (MARKS if ":" in task else CHEAP_MARKS)]

    def checkpoint(steps: int, policy: Any) -> None:
        if marks and marks[0] <= steps < cell.steps:
            marks[:] = [mark for mark in marks if mark > steps]
            curve.append((steps, float(np.mean(returns(policy, -(-cell.visits // 4))))))

    policy = trainer(cell.method)(cell.task, cell.steps, cell.seed, checkpoint)
    final = returns(policy, cell.visits)
    if curve:
        curve.append((cell.steps, float(np.mean(final))))
    measures = {}
    if oracle and method == "slatewise":
        measures = explained_phi(oracle, policy, cell.seed)
    return Run(cell, curve, final, time.process_time() - started, measures)


def _reference(cell: Cell) -> list[float]:
    rule = oracles.rule_for(cell.method, cell.task)
    if rule is None:
        oracle = Oracle(cell.task)
        return [oracle.optimum() if cell.method == "oracle" else oracle.myopic()]
    with closing(make_vector(cell.task, min(cell.visits, LANES))) as env:
        policy = oracles.Peeking(env, rule)
        return rollout(env, policy, cell.visits, SCORING_SEED + cell.seed).tolist()
