"""Vowpal Wabbit's contextual bandit learner, with user-by-item interactions and ε-greedy slates.

Calling it once per decision would spend a benchmark's time on parsing. So it trains on files of
recent examples, and the bilinear function that it learned is read back and evaluated in NumPy.
"""

import importlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from slatewise.bench.baselines.bandit import Bandit
from slatewise.bench.learner import Sizes
from slatewise.envs.options import Options
from slatewise.errors import InputError


class VowpalOptions(Options, frozen=True, kw_only=True):
    epsilon: Annotated[float, Meta(ge=0, le=1)] = 0.3
    rate: Annotated[float, Meta(gt=0)] = 0.5


class Vowpal(Bandit):
    def __init__(self, sizes: Sizes, seed: int, options: VowpalOptions) -> None:
        super().__init__(sizes, seed)
        try:
            self.library: Any = importlib.import_module("vowpalwabbit")
        except ImportError as error:
            raise InputError("vw needs Vowpal Wabbit. Run: pip install vowpalwabbit") from error
        self.options, self.model = options, b""

    def explored(
        self, scores: np.ndarray, users: np.ndarray, items: np.ndarray, mask: np.ndarray | None
    ) -> np.ndarray:
        slates = self.best(scores, mask)
        return self.sometimes_uniform(slates, self.options.epsilon, scores.shape[1], mask)

    def refit(self, states: np.ndarray, shown: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        examples = zip(as_text(states), as_text(shown), (-rewards).tolist(), strict=True)
        text = "".join(f"shared |U {u}\n0:{cost:.6g}:1 |I bias {i}\n\n" for u, i, cost in examples)
        with TemporaryDirectory() as folder:
            data, model = Path(folder, "examples"), Path(folder, "model")
            data.write_text(text)
            model.write_bytes(self.model)
            start = ["-i", str(model)] if self.model else ["--cb_adf", "-q", "UI", "-b", "18"]
            settings = ["--quiet", "-l", str(self.options.rate), "-d", str(data), "-f", str(model)]
            unclipped = ["--min_prediction", "-1e30", "--max_prediction", "1e30"]
            workspace = self.library.Workspace(arg_list=[*start, *settings, *unclipped])
            weights = self._read_back(workspace)
            workspace.finish()
            self.model = model.read_bytes()
        return weights

    def _read_back(self, workspace: Any) -> np.ndarray:
        """The weights, from predictions for each unit vector and for zero on both sides."""
        users, items = (np.eye(width, width - 1) for width in self.weights.shape)
        weights = predicted_rewards(workspace, users, items)
        weights[:-1] -= weights[-1]
        weights[:, :-1] -= weights[:, -1:]
        return weights


def predicted_rewards(workspace: Any, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    actions = [f"|I bias {item}" for item in as_text(items)]
    return -np.array([workspace.predict([f"shared |U {u}", *actions]) for u in as_text(users)])


def as_text(rows: np.ndarray) -> list[str]:
    """Each row as named features. Rows repeat a great deal, and are formatted once."""
    known: dict[bytes, str] = {}
    template = " ".join(f"f{column}:%.5g" for column in range(rows.shape[1]))
    keys = [row.tobytes() for row in rows]
    for key, row in zip(keys, rows, strict=True):
        if key not in known:
            known[key] = template % tuple(row.tolist())
    return [known[key] for key in keys]
