"""The verdict and the page that `fit` ends with."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from slatewise.evaluation.evidence import Trial
from slatewise.evaluation.judging import FITTED, judge
from slatewise.evaluation.log_page import write_log_page

if TYPE_CHECKING:
    from slatewise.agent import Agent

_WORK = 4_000_000


def write_fit_page(path: str | Path, agent: "Agent", trial: Trial) -> dict[str, Any]:
    """Judge the model by the users that were set aside. Returns what to add to the summary."""
    summary = agent.notes["fit"]
    result = judge(agent, trial.sample, trial.unseen, work=_WORK)
    result |= {name: summary[name] for name in ("slates", "notes")}
    result["evidence"]["left_out"][FITTED] = summary["slates"] - int(trial.unseen.sum())
    write_log_page(path, "A model fitted to your log", result, summary)
    figures = ("reward_per_slate", "value_per_visit", "logging_policy", "difference", "evidence")
    return {"evaluation": {name: result[name] for name in figures}, "verdict": result["verdict"]}
