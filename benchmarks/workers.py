"""Training with one process and with Ray workers, on a simulator that is slow to step.

python benchmarks/workers.py [--workers 2] [--steps 12000] [--milliseconds 10]
"""

import argparse
import time
from functools import partial
from typing import Any

import gymnasium

import slatewise
from slatewise.cluster.connection import connect
from slatewise.envs.oracle import Oracle
from slatewise.envs.registry import single


class Slow(gymnasium.Wrapper):
    """`lowrank`, with real work on a core at every step."""

    def __init__(self, seconds: float) -> None:
        super().__init__(single("lowrank"))
        self.seconds = seconds

    def step(self, action: Any) -> Any:
        until = time.thread_time() + self.seconds
        while time.thread_time() < until:
            pass
        return super().step(action)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--milliseconds", type=float, default=10)
    options = parser.parse_args()

    slatewise.train(partial(Slow, 0), steps=options.steps)  # compiles, for both runs alike
    seconds = []
    for workers in (1, options.workers):
        started = time.perf_counter()
        if workers > 1:
            connect(workers)
            print(f"Starting Ray took {time.perf_counter() - started:.1f} s, counted below")
        env = partial(Slow, options.milliseconds / 1000)
        agent = slatewise.train(env, steps=options.steps, workers=workers)
        seconds.append(time.perf_counter() - started)
        print(f"workers={workers}: {seconds[-1]:.1f} s, return {Oracle().of_policy(agent):.6f}")
    print(f"Speed-up: {seconds[0] / seconds[1]:.2f}x")


if __name__ == "__main__":
    main()
