"""How often `evaluate --log` says `better` of a model that is equal or worse per visit.

python benchmarks/verdicts.py [--logs 50]    # for each of four cases
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

import slatewise
from slatewise.envs.oracle import Oracle
from slatewise.serving.calls import read_feedback, read_rank
from slatewise.serving.deciding import Decider
from slatewise.serving.export import export
from slatewise.serving.ledger import Ledger
from slatewise.serving.refitting import refit_if_due
from slatewise.serving.store import Store
from slatewise.serving.versions import load_version

ENV, SLATE_COUNT, EPSILON = "lowrank", 4_000, 0.1
ITEMS = [f"item-{index}" for index in range(8)]
CLICK_RATE, FEEDBACK_WINDOW, USERS_PER_BATCH = 0.3, 1.0, 100

Trials = Iterator[tuple[slatewise.Agent, Any]]


def generate_planner_logs(model: slatewise.Agent, count: int, first_seed: int) -> Trials:
    planner = slatewise.train(ENV, 16_000)
    value = Oracle(ENV).of_policy(model)
    for seed in range(first_seed, first_seed + count):
        log = slatewise.simulate(ENV, SLATE_COUNT, planner, EPSILON, seed)
        assert value < log["reward"].sum() / log["left"].sum(), "the model must be the worse one"
        yield model, log


def generate_myopic_trials(count: int) -> Trials:
    """The model earns more on each slate than the logging policy, and less on each visit."""
    model = slatewise.fit(slatewise.simulate(ENV, 20_000), discount=0)
    return generate_planner_logs(model, count, first_seed=1)


def generate_short_horizon_trials(count: int) -> Trials:
    model = slatewise.fit(slatewise.simulate(ENV, 20_000), discount=0.7)
    return generate_planner_logs(model, count, first_seed=1_001)


def generate_equal_item_trials(count: int) -> Trials:
    """No item matters, so every policy is equal. Visits hold four slates on average."""

    def make_log(seed: int) -> pl.DataFrame:
        rng = np.random.default_rng(seed)
        shown = [rng.permutation(ITEMS)[:2].tolist() for _ in range(SLATE_COUNT)]
        return pl.DataFrame(
            {
                "user": seed * SLATE_COUNT + np.cumsum(rng.random(SLATE_COUNT) < 0.25),
                "shown": shown,
                "clicked": [slate[: int(rng.random() < CLICK_RATE)] for slate in shown],
                "probability": 1 / (len(ITEMS) * (len(ITEMS) - 1)),
            }
        )

    model = slatewise.fit(make_log(0))
    return ((model, make_log(seed)) for seed in range(1, count + 1))


def serve_equal_items(store: Store, visit_length: int, rng: np.random.Generator) -> None:
    controls, processor = store.controls(), Ledger(store, FEEDBACK_WINDOW)
    ranker = Decider(load_version(store, controls.serving), controls.serving)
    ranker.rng, items = rng, [{"id": item} for item in ITEMS]
    for _ in range(SLATE_COUNT // 4 // USERS_PER_BATCH // visit_length):
        users = rng.integers(2**60, size=USERS_PER_BATCH).tolist()
        for step in range(1, visit_length + 1):
            requests = ({"user": {"id": user}, "k": 2, "items": items} for user in users)
            calls = [read_rank(msgspec.json.encode(request)) for request in requests]
            feedback = []
            for result in processor.answer(calls, ranker, controls):
                reply = msgspec.json.decode(result.reply)
                clicked = reply["slate"][: int(rng.random() < CLICK_RATE)]
                outcome = {"clicked": clicked, "left": step == visit_length}
                body = msgspec.json.encode({"event_id": reply["event_id"], **outcome})
                feedback.append(read_feedback(body))
            processor.answer(feedback, ranker, controls)
    time.sleep(FEEDBACK_WINDOW)


def generate_server_trials(count: int) -> Trials:
    """A server's model on its own export, with events from before and after its refit."""
    for seed in range(count):
        rng, visit_length = np.random.default_rng(seed), (1, 5)[seed % 2]
        with tempfile.TemporaryDirectory() as directory, Store(directory, create=True) as store:
            serve_equal_items(store, visit_length, rng)
            refit_if_due(store, 0)
            serve_equal_items(store, visit_length, rng)
            export(store, path := Path(directory) / "log.parquet")
            yield load_version(store, store.controls().serving), path


CASES = {
    "a myopic model, on a planner's logs": generate_myopic_trials,
    "a model with a discount of 0.7, on a planner's logs": generate_short_horizon_trials,
    "equal items, on uniform logs": generate_equal_item_trials,
    "equal items, on the server's own export": generate_server_trials,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=50)
    arguments = parser.parse_args()
    for name, generate_trials in CASES.items():
        trials = generate_trials(arguments.logs)
        outcomes = Counter(slatewise.evaluate(model, log=log)["outcome"] for model, log in trials)
        print(f"{name}: {dict(outcomes)}", flush=True)
