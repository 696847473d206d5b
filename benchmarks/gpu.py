"""The same work on this machine's CPU and on its GPU: python benchmarks/gpu.py [SLATES]

It prints both times, and how far the results agree. Needs the `cuda` extra.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from large_log import written_log
from speed import WIDTH, Shop

import slatewise
from slatewise.devices import device_name
from slatewise.envs.oracle import Oracle

ITEMS, USERS, COMPARED = 1_000_000, 2048, 128


def batch(folder: Path) -> None:
    """The CPU goes first, and leaves its model and its slates for the GPU to match."""
    first = not (folder / "shop").exists()
    if first:
        slatewise.train(Shop, 20_000).save(folder / "shop")
    agent, rng = slatewise.load(folder / "shop"), np.random.default_rng(0)
    catalogue = agent.catalogue(rng.standard_normal((ITEMS, WIDTH), np.float32))
    users = rng.standard_normal((COMPARED if first else USERS, WIDTH), np.float32)
    for state in ("first", "again"):
        start = time.perf_counter()
        slates = agent.recommend_batch(users, catalogue).slates[:COMPARED]
        took = time.perf_counter() - start
        print(f"  {len(users)} users, 1M items, {state}: {1e3 * took / len(users):.2f} ms a user")
    if first:
        np.save(folder / "slates.npy", slates)
    else:
        same = (slates == np.load(folder / "slates.npy")).all(1).sum()
        print(f"  {same} of {COMPARED} slates are the CPU's, in the same order")


def train() -> None:
    start, oracle = time.perf_counter(), Oracle("lowrank")
    agent = slatewise.train("lowrank", 30_000)
    took, share = time.perf_counter() - start, oracle.progress(oracle.of_policy(agent))
    print(f"  lowrank, 30,000 steps: {took:.0f} s, {share:.1%} of the way to the optimum")


def fit(log: Path) -> None:
    start = time.perf_counter()
    notes = slatewise.fit(log, user_features=["device", "age"]).notes["fit"]
    likelihood = notes["held_out_log_likelihood"][notes["choice_model"]]
    print(
        f"  fit, {notes['slates']:,} slates: {time.perf_counter() - start:.0f} s, "
        f"{notes['choice_model']} with a held-out log-likelihood of {likelihood:.4f}"
    )


if __name__ == "__main__":
    if log := os.environ.get("GPU_BENCHMARK_LOG"):
        print(device_name())
        batch(Path(log).parent)
        train()
        fit(Path(log))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            log = written_log(Path(scratch), int((sys.argv[1:] or [10**7])[0]), "parquet")
            for platform in ("cpu", "cuda"):
                own = {"JAX_PLATFORMS": platform, "GPU_BENCHMARK_LOG": str(log)}
                subprocess.run([sys.executable, "-u", __file__], env=os.environ | own, check=True)
