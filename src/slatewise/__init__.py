"""Learn which slate to show, for the whole visit and not only the next click."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slatewise.envs.registry import register
from slatewise.errors import InputError

if TYPE_CHECKING:
    from slatewise.agent import Agent
    from slatewise.decision import Decision
    from slatewise.evaluation.evaluating import evaluate
    from slatewise.evaluation.simulating import simulate
    from slatewise.learning.settings import Settings
    from slatewise.logs.fitting import fit
    from slatewise.saving import load
    from slatewise.training import train

__all__ = [
    "Agent",
    "Decision",
    "InputError",
    "Settings",
    "evaluate",
    "fit",
    "load",
    "simulate",
    "train",
]

_HOMES = {
    "Agent": "agent",
    "Decision": "decision",
    "Settings": "learning.settings",
    "evaluate": "evaluation.evaluating",
    "fit": "logs.fitting",
    "load": "saving",
    "simulate": "evaluation.simulating",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that each command pays only for what it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'slatewise' has no attribute {name!r}")
    return getattr(import_module(f"slatewise.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register()
