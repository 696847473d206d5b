"""How often `evaluate --log` holds the true value, on simulated logs of 10,000 slates.

python benchmarks/intervals.py                  # 100 logs of the first case
python benchmarks/intervals.py --all --logs 20  # the awkward cases too
"""

import argparse
import json
from typing import NamedTuple

import numpy as np
import polars as pl

import slatewise
from slatewise.envs.oracle import Oracle
from slatewise.evaluation.rollouts import rollout
from slatewise.logs.experience import encode_log
from slatewise.logs.reading import read_log


class Case(NamedTuple):
    env: str = "lowrank"
    policy: str = "biased"
    without: tuple[str, ...] = ()
    """Columns that the logs lack."""
    fitted_slates: int = 20_000
    fitted_env: str | None = None
    epsilon: float = 0.3


CASES = {
    "a click-chasing logging policy": Case(),
    "uniform logging": Case(policy="random"),
    "myopic logging, 30% uniform": Case(policy="myopic"),
    "deterministic logging": Case(policy="myopic", epsilon=0),
    "10 of 100 items": Case("lowrank?items=100&k=10"),
    "a model fitted to 500 slates": Case(fitted_slates=500),
    "a model of another world": Case(fitted_env="lowrank?world=1"),
    "the logging policy saw what the log lacks": Case(without=("user_features",)),
    "no candidates, users or sessions": Case(without=("candidates", "user", "session", "left")),
}


def true_reward(agent: slatewise.Agent, log: pl.DataFrame, case: Case, oracle: Oracle) -> float:
    """The exact expected reward of the agent's slates, on the states that the log met."""
    assert agent.encoder is not None
    read = read_log(log.drop(case.without))
    steps = encode_log(agent.encoder, read).transitions
    seen = np.array([json.loads(user)["vector"] for user in log["user_features"]])
    state = (seen @ oracle.users.T - (oracle.users**2).sum(1) / 2).argmax(1)
    state = state[read.frame["row"].to_numpy()]
    item = np.array([int(name[1:].split("-")[0]) for name in read.items["id"]])
    slates = item[agent.policy.decide(steps.users, steps.items, agent.k).slates]
    task = oracle.task
    pull = task.appeal[state[:, None], slates] * task.position_weights
    return ((pull * oracle.reward[state[:, None], slates]).sum(1) / (1 + pull.sum(1))).mean()


def run(name: str, case: Case, logs: int) -> None:
    oracle = Oracle(case.env)
    policy = case.policy
    if policy == "myopic":
        policy = slatewise.train(case.env, 5_000, discount=0)
    first = slatewise.simulate(case.fitted_env or case.env, case.fitted_slates)
    agent = slatewise.fit(first.drop(case.without))
    # Without visits, the model has no histories and the log has no visits to value.
    playing = "session" not in case.without and case.fitted_env is None
    per_visit = rollout(case.env, agent, 4_000).mean() if playing else None
    scores = {"reward_per_slate": [], "value_per_visit": []}
    for seed in range(1, logs + 1):
        log = slatewise.simulate(case.env, 10_000, policy, case.epsilon, seed)
        result = slatewise.evaluate(agent, log=log.drop(case.without))
        truths = true_reward(agent, log, case, oracle), per_visit
        for (measure, scored), truth in zip(scores.items(), truths, strict=True):
            found = result[measure]
            if truth is not None and found["estimate"] is not None:
                holds, width = found["low"] <= truth <= found["high"], found["high"] - found["low"]
                scored.append([holds, width / truth, found["estimate"] / truth - 1])
    print(name)
    for measure, scored in scores.items():
        line = f"  {measure}: {len(scored)} of {logs} logs gave an interval"
        if scored:
            holds, width, error = np.array(scored).T
            line += (
                f"; {holds.sum():.0f} held the truth; width {width.mean():.0%} of it"
                f" (widest {width.max():.0%}); bias {error.mean():+.1%}, spread {error.std():.1%}"
            )
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    for name, case in list(CASES.items())[: None if arguments.all else 1]:
        run(name, case, arguments.logs)
