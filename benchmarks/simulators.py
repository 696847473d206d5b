"""Steps per second of one core in each kind of environment, with every check on.

python benchmarks/simulators.py
"""

import time

from slatewise.envs.lanes import Lanes
from slatewise.envs.registry import SIMULATORS, make_vector
from slatewise.errors import InputError
from slatewise.evaluation.rollouts import RandomPolicy

LANES = 32

for name in (*SIMULATORS, "recsim:interest_evolution", "sardine:SlateTopK-Bored"):
    try:
        lanes = Lanes(make_vector(name, LANES))
    except InputError as error:
        print(f"{name:28}{error}")
        continue
    seen = lanes.reset(0)
    slates = RandomPolicy().recommend_batch(seen.users, seen.items, lanes.k).slates
    started, steps = time.process_time(), 0
    while time.process_time() - started < 1:
        lanes.step(slates)
        steps += LANES
    print(f"{name:28}{steps / (time.process_time() - started):>9,.0f} steps a second")
