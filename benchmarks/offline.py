"""How good a policy `fit` learns from 50,000 slates that a click-chasing ranker logged.

python benchmarks/offline.py [COLUMN ...]    # columns to remove, such as probability
"""

import sys

import slatewise
from slatewise.envs.oracle import Oracle
from slatewise.evaluation.rollouts import interval, rollout

shares = []
for seed in range(5):
    env = f"lowrank?world={seed}"
    log = slatewise.simulate(env, 50_000, seed=seed).drop(sys.argv[1:])
    agent, oracle = slatewise.fit(log, seed=seed), Oracle(env)
    # A policy that remembers has no value in closed form.
    value = rollout(env, agent, 5_000).mean() if agent.history_width else oracle.of_policy(agent)
    shares.append(oracle.progress(value))
    print(f"{env}: {shares[-1]:.0%}. {agent.notes['fit']['planning']['summary']}", flush=True)
print("{:.0%} of the way from myopic to optimal ({:.0%} to {:.0%})".format(*interval(shares)))
