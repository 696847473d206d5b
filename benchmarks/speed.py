"""Time what users call, beside Vowpal Wabbit: python benchmarks/speed.py [PART ...]

The parts are decide, catalogue, train and commands. Needs RecSim, Vowpal Wabbit and FAISS.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import slatewise
from slatewise.bench.baselines.vowpal import as_text
from slatewise.devices import device_name
from slatewise.envs.registry import make_vector
from slatewise.model.transitions import Features

WIDTH, K = 20, 10
rng = np.random.default_rng(0)


class Shop(gymnasium.Env):
    """Users with 20 tastes, which clicks move, and items with 20 features."""

    observation_space = spaces.Dict(
        user=spaces.Box(-9, 9, (WIDTH,)), items=spaces.Box(-9, 9, (40, WIDTH))
    )
    action_space = spaces.MultiDiscrete([40] * K)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.taste = self.np_random.standard_normal(WIDTH, np.float32)
        return self.restock(), {}

    def restock(self) -> dict:
        self.items = self.np_random.standard_normal((40, WIDTH), np.float32)
        return {"user": self.taste, "items": self.items}

    def step(self, slate: np.ndarray) -> tuple:
        appeal = np.append(0.3 * self.items[slate] @ self.taste - 3, 0)
        clicks = np.arange(K) == (appeal + self.np_random.gumbel(size=K + 1)).argmax()
        taken = self.items[slate][clicks].sum(0)
        self.taste = 0.95 * self.taste + 0.2 * taken
        left = self.np_random.random() < 0.1 + 0.05 * np.tanh(taken[0])
        reward = clicks.any() * (1 + 0.3 * np.tanh(taken[0]))
        return self.restock(), reward, left, False, {"clicks": clicks}


def medians(*calls: object, seconds: float = 2.0) -> list[float]:
    """Each call's median time. They take turns, so that a busy machine slows all alike."""
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while len(times[0]) < 5 or time.perf_counter() < end:
        for call, own in zip(calls, times, strict=True):
            for _ in range(5):
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [float(np.median(own)) for own in times]


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def decide(agent: slatewise.Agent) -> None:
    import vowpalwabbit

    peer = vowpalwabbit.Workspace("--cb_explore_adf -q UI --epsilon 0.1 --quiet")
    for _ in range(200):
        (user,), (first, second) = as_text(normal(1, WIDTH)), as_text(normal(2, WIDTH))
        peer.learn([f"shared |U {user}", f"0:{-rng.random()}:0.5 |I {first}", f"|I {second}"])

    def compare(n: int) -> None:
        user, items = normal(WIDTH), normal(n, WIDTH)
        text = [f"shared |U {as_text(user[None])[0]}", *(f"|I {row}" for row in as_text(items))]
        parsed = peer.parse(text)
        ours, exploring, ready, from_text = medians(
            lambda: agent.recommend(user, items),
            lambda: agent.recommend(user, items, explore=True),
            lambda: np.argpartition(peer.predict(parsed), -K),
            lambda: np.argpartition(peer.predict(text), -K),
        )
        print(
            f"{n:>6} candidates: {1e3 * ours:.3f} ms, exploring {1e3 * exploring:.3f}; "
            f"VW parsed {1e3 * ready:.3f} ({ready / ours:.1f}x), "
            f"from text {1e3 * from_text:.3f} ({from_text / ours:.1f}x)"
        )

    for n in (100, 1000, 3000, 10_000):
        compare(n)


def catalogue(agent: slatewise.Agent) -> None:
    users, items = normal(30, WIDTH), normal(1_000_000, WIDTH)
    fixed, indexed = agent.catalogue(items), agent.catalogue(items, index=True)
    start = time.perf_counter()
    agent.recommend(users[0], indexed)
    print(f"index built in {time.perf_counter() - start:.1f} s")
    small, large, exact, quick = medians(
        *(
            lambda given=given: agent.recommend(users[rng.integers(30)], given)
            for given in (items[:10_000], items, fixed, indexed)
        )
    )
    print(f"ns an item: {small * 1e5:.0f} at 10k, {large * 1e3:.0f} at 1M")
    print(
        f"1M catalogue: exact {1e3 * exact:.1f} ms, index {1e3 * quick:.1f} ({exact / quick:.0f}x)"
    )

    def gains(given: object) -> np.ndarray:
        """Each slate's value above that of no click, which a slate of any items would earn."""
        shown = Features.dense(items[agent.recommend_batch(users, given).slates])
        scores = agent.policy.score(Features.dense(users), shown)
        chances = agent.policy.click_chances(scores, np.tile(np.arange(K), (len(users), 1)))
        return (chances * scores.gain).sum(1)

    print(f"the index keeps {gains(indexed).sum() / gains(fixed).sum():.2%} of the slates' gain")
    many, few = normal(20_000, WIDTH), items[:100]
    (batch,) = medians(lambda: agent.recommend_batch(many, few))
    print(f"batch, 100 candidates: {len(many) / batch:,.0f} users a second")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


def train(_: slatewise.Agent) -> None:
    name = "recsim:interest_evolution"
    env = make_vector(name, 32)
    env.reset(seed=0)
    start = time.perf_counter()
    for _step in range(50_000 // 32):
        env.step(np.tile([0, 1, 2], (32, 1)))
    alone = time.perf_counter() - start
    for state in ("cold", "compiled"):
        start = time.perf_counter()
        slatewise.train(name, 50_000)
        took = time.perf_counter() - start
        print(f"RecSim 50k, {state}: {took:.1f} s, {took / alone:.1f}x the simulator's {alone:.1f}")
    for name, steps in (("lowrank", 30_000), ("lowrank", 1_000_000), ("interest", 300_000)):
        start = time.perf_counter()
        slatewise.train(name, steps)
        print(f"{name}, {steps:,}: {steps / (time.perf_counter() - start):,.0f} steps a second")


def commands(agent: slatewise.Agent) -> None:
    def run(*args: str, given: str = "") -> None:
        program = str(Path(sys.executable).with_name("slatewise"))
        subprocess.run([program, *args], input=given, text=True, check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        agent.save(folder)
        user, *rows = ({"features": {"vector": row}} for row in normal(101, WIDTH).tolist())
        items = [{"id": at} | row for at, row in enumerate(rows)]
        line = json.dumps({"user": user, "items": items}) + "\n"
        helping, first, many = medians(
            lambda: run("--help"),
            lambda: run("recommend", folder, given=line),
            lambda: run("recommend", folder, given=line * 1001),
            seconds=0,
        )
    print(f"--help {helping:.2f} s; first recommendation {first:.2f} s")
    print(f"recommend, 100 candidates as JSON: {1000 / (many - first):,.0f} requests a second")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decide, catalogue, train, commands)}
    trained = slatewise.train(Shop, 20_000)
    print(f"device: {device_name()}")
    for chosen in sys.argv[1:] or parts:
        parts[chosen](trained)
