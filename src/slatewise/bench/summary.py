"""From raw runs to what is reported: means, intervals, curves and steps to a return."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from slatewise.bench.methods import role
from slatewise.bench.presets import Plan, Target, Task
from slatewise.bench.runs import Run
from slatewise.evaluation.pages import number
from slatewise.evaluation.rollouts import Interval, interval

HEADER = ["method", "return", "95% interval", "seeds", "steps to target", "steps to best baseline"]


class Score(NamedTuple):
    """One method on one task."""

    final: Interval
    """Over seeds; with a single seed, over its visits, which leaves out the luck of training."""
    seeds: int
    curve: list[tuple[int, float, float, float]]
    """Steps, the mean over seeds, and the lowest and highest seed."""
    measures: dict[str, Interval]

    def steps_to(self, value: float | None) -> int | None:
        """The first scored step at which the mean return is at least `value`."""
        reached = (steps for steps, mean, *_ in self.curve if value is not None and mean >= value)
        return next(reached, None)


class Standings(NamedTuple):
    """Every method on one task."""

    task: Task
    scores: dict[str, Score]

    @property
    def title(self) -> str:
        return f"{self.task.name}, {self.task.steps:,} steps"

    @property
    def target(self) -> float | None:
        target: Target | None = self.task.target
        if target is None or target.ceiling is None:
            return target and target.value
        if any(end and end not in self.scores for end in (target.ceiling, target.floor)):
            return None
        floor = self.scores[target.floor].final.estimate if target.floor else 0
        return floor + target.value * (self.scores[target.ceiling].final.estimate - floor)

    @property
    def best_baseline(self) -> str | None:
        baselines = [method for method in self.scores if role(method) == "baseline"]
        return max(baselines, key=lambda method: self.scores[method].final.estimate, default=None)

    def milestones(self, method: str) -> dict[str, int | None]:
        """Steps to the target and to the best baseline's final return, where these apply."""
        score, rival = self.scores[method], self.best_baseline
        goals = {
            "steps_to_target": self.target if score.curve else None,
            "steps_to_best_baseline": (
                self.scores[rival].final.estimate if rival and role(method) == "ours" else None
            ),
        }
        return {name: score.steps_to(goal) for name, goal in goals.items() if goal is not None}

    def rows(self) -> list[list[str]]:
        """The cells under HEADER."""
        rows = []
        for method, score in self.scores.items():
            (mean, low, high), found = score.final, self.milestones(method)
            reached = {name: f"{at:,}" if at else "not reached" for name, at in found.items()}
            rows.append(
                [
                    method,
                    number(mean),
                    f"{number(low)} to {number(high)}" if high - low > 1e-9 * abs(mean) else "",
                    str(score.seeds),
                    reached.get("steps_to_target", ""),
                    reached.get("steps_to_best_baseline", ""),
                ]
            )
        return rows

    def as_json(self) -> dict[str, Any]:
        methods = {
            method: {
                "return": score.final._asdict(),
                "seeds": score.seeds,
                "curve": score.curve,
                **self.milestones(method),
                **{name: value._asdict() for name, value in score.measures.items()},
            }
            for method, score in self.scores.items()
        }
        return {
            "task": self.task.name,
            "steps": self.task.steps,
            "target": self.target,
            "best_baseline": self.best_baseline,
            "methods": methods,
        }


def summarise(plan: Plan, runs: Iterable[Run]) -> list[Standings]:
    """The plan's tasks and methods, from those of its seeds that there are runs for."""
    groups: dict[tuple[str, int, str], list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.cell.seed):
        groups[run.cell.task, run.cell.steps, run.cell.method].append(run)
    standings = []
    for task in plan.tasks:
        found = {
            method: [
                run for run in groups[task.name, task.steps, method] if run.cell.seed < task.seeds
            ]
            for method in plan.methods
        }
        if scores := {method: _score(runs) for method, runs in found.items() if runs}:
            standings.append(Standings(task, scores))
    return standings


def _score(runs: list[Run]) -> Score:
    final = interval([run.final for run in runs] if len(runs) > 1 else runs[0].returns)
    curve = []
    if all(run.curve for run in runs):
        steps = [steps for steps, _ in runs[0].curve]
        values = np.array([np.interp(steps, *np.transpose(run.curve)) for run in runs])
        columns = values.mean(0).tolist(), values.min(0).tolist(), values.max(0).tolist()
        curve = list(zip(steps, *columns, strict=True))
    measures = {name: interval([run.measures[name] for run in runs]) for name in runs[0].measures}
    return Score(final, len(runs), curve, measures)
