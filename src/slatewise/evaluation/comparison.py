"""An agent beside the myopic and random policies, on new users of an environment."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from slatewise import inputs
from slatewise.evaluation.rollouts import RandomPolicy, interval, rollout
from slatewise.evaluation.tables import Table, returns_table

if TYPE_CHECKING:
    from slatewise.agent import Agent

VISITS = 1000


class Comparison(NamedTuple):
    returns: dict[str, np.ndarray]
    """Each policy's return in every visit."""

    def summary(self) -> dict[str, Any]:
        return {
            "visits": len(self.returns["model"]),
            "return_per_visit": {name: interval(r)._asdict() for name, r in self.returns.items()},
        }

    def table(self) -> Table:
        return returns_table(self.summary())


def compare(agent: "Agent", env: Any, visits: int = VISITS, seed: int = 0) -> Comparison:
    visits = inputs.whole("visits", visits, 2)
    policies = {"model": agent, "myopic": agent.myopic(), "random": RandomPolicy(seed)}
    return Comparison({n: rollout(env, p, visits, seed) for n, p in policies.items()})
