"""Write a click log from an environment, under a policy whose probabilities are known."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from slatewise import inputs
from slatewise.envs.lanes import Lanes, Observation
from slatewise.envs.registry import EnvLike, open_vector
from slatewise.errors import InputError
from slatewise.evaluation.loggers import logger
from slatewise.evaluation.rollouts import Player
from slatewise.files import replacing
from slatewise.logs.requests import VECTOR
from slatewise.probabilities import MIN_PROBABILITY

_START, _SECONDS_APART = 1_767_225_600, 20  # 2026-01-01
_FRESH = 1 << 65
"""Added to the seed, so that a log shares no users with training or scoring."""
_IDS = pl.List(pl.String)
_COLUMNS = {
    "user": pl.String,
    "session": pl.String,
    "time": pl.Int64,
    "shown": _IDS,
    "clicked": _IDS,
    "reward": pl.Float64,
    "probability": pl.Float64,
    "log_probability": pl.Float64,
    "left": pl.Boolean,
    "clicks_hidden": pl.Boolean,
    "candidates": _IDS,
    "user_features": pl.String,
    "item_features": pl.String,
}
_FORMATS = (".parquet", ".csv", ".tsv", ".jsonl")


def simulate(
    env: EnvLike,
    slates: int = 20_000,
    policy: Any = "biased",
    epsilon: float = 0.3,
    seed: int = 0,
    out: str | Path | None = None,
) -> pl.DataFrame:
    """A log that `fit` and `evaluate` read with no options; with `out`, it is also written there.

    `policy` is `random`, `biased`, `myopic`, an agent or a saved model. The last three show a
    uniform slate with chance `epsilon`.
    """
    slates, seed = inputs.whole("slates", slates, 1), inputs.whole("seed", seed, 0)
    if out is not None and inputs.validate_path("out", out).suffix.lower() not in _FORMATS:
        raise InputError(f"--out is {out}; its name must end in one of {', '.join(_FORMATS)}")
    chosen = logger(policy, env, epsilon, seed)
    # Few lanes for a short log, so that most visits end within it.
    with open_vector(env, int(np.clip(slates // 500, 1, 64))) as vector_env:
        rows = _rows(Player(Lanes(vector_env), chosen, _FRESH + seed), seed)
        columns = zip(*(next(rows) for _ in range(slates)), strict=True)
    as_text = {name: pl.String if kind == _IDS else kind for name, kind in _COLUMNS.items()}
    text = pl.DataFrame(dict(zip(_COLUMNS, columns, strict=True)), as_text)
    if text["log_probability"].is_null().all():
        text = text.drop("log_probability")
    log = text.with_columns(pl.col("shown", "clicked", "candidates").str.split(" "))
    log = log.with_columns(pl.col("clicked").fill_null([]))
    if out is not None:
        with replacing(out) as scratch:
            match scratch.suffix.lower():
                case ".parquet":
                    log.write_parquet(scratch)
                case ".jsonl":
                    log.write_ndjson(scratch)
                case suffix:
                    text.write_csv(scratch, separator="\t" if suffix == ".tsv" else ",")
    return log


def _rows(player: Player, seed: int) -> Iterator[tuple[Any, ...]]:
    """Without end. Lists of ids are joined by spaces, which Polars splits quickly."""
    lanes = player.lanes.count
    visit, time, catalogue = np.arange(lanes), _START, _Catalogue()
    while True:
        seen = player.observation
        decisions, step = player.play()
        for lane in np.flatnonzero(step.live).tolist():
            ids, offered, described = catalogue.describe(seen, lane)
            shown = [ids[row] for row in decisions.slates[lane] if row >= 0]
            taken = [] if step.clicks is None else np.flatnonzero(step.clicks[lane, : len(shown)])
            user, probability = seen.users[lane], float(decisions.probability[lane])
            yield (
                f"u{seed}-{visit[lane]}",
                f"v{seed}-{visit[lane]}",
                time,
                " ".join(shown),
                " ".join(shown[place] for place in taken) or None,
                float(step.reward[lane]),
                probability,
                float(decisions.log_probability[lane]) if probability <= MIN_PROBABILITY else None,
                bool(step.left[lane]),
                bool(step.clicks_unobserved[lane]),
                offered,
                _json({VECTOR: user.tolist()}) if len(user) else None,
                described,
            )
        visit += lanes * (step.left | step.cut)
        time += _SECONDS_APART


class _Catalogue:
    """Names a lane's items. A catalogue that never changes is described only in the first row."""

    def __init__(self) -> None:
        self.items, self.ids, self.changes = None, [], False

    def describe(self, seen: Observation, lane: int) -> tuple[list[str], str, str | None]:
        """All ids, the allowed ones joined, and the features if they are needed."""
        items, described = seen.items[lane], None
        if self.changes or self.items is None or not np.array_equal(items, self.items):
            self.changes = self.items is not None
            self.items, self.ids = items, _item_ids(items)
            pairs = zip(self.ids, items.tolist(), strict=True)
            described = _json([{"id": id_, "features": {VECTOR: row}} for id_, row in pairs])
        allowed = self.ids if seen.mask is None else np.compress(seen.mask[lane], self.ids)
        return self.ids, " ".join(allowed), described


def _item_ids(items: np.ndarray) -> list[str]:
    """An environment's items have no ids. Their place and features name them alike in any run."""
    rows = np.ascontiguousarray(items, np.float32)
    return [f"i{place}-{zlib.crc32(row) >> 8:06x}" for place, row in enumerate(rows)]


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
