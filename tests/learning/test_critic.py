import numpy as np
import pytest
from shops import lowrank_agent

import slatewise
from slatewise.evaluation.rollouts import rollout
from slatewise.learning.hindsight import LEAST_BORNE_OUT, borne_out, carried_over


def test_hindsight_keeps_a_sound_plan_and_belies_an_overblown_one():
    agent = lowrank_agent()
    model, (plan, _, critic) = agent.policy.known.model, agent.policy.known.greedy

    def share(made):
        return borne_out(made, model, agent.memory, 0.99, np.random.default_rng(0))

    assert not critic.exists and abs(carried_over(model, agent.memory)) < 0.1
    assert share(plan._replace(ahead=5 * plan.ahead)) < LEAST_BORNE_OUT < share(plan)


def test_the_critic_takes_over_where_users_get_bored(tmp_path):
    pytest.importorskip("sardine")
    name = "sardine:SingleItem-BoredInf"
    agent = slatewise.train(name, 24_000)
    agent.save(tmp_path)
    assert agent.policy.known.greedy.critic.exists
    returns = rollout(name, agent, 64)
    assert returns.mean() > 53  # the suite's greedy oracle gets 50
    assert np.array_equal(rollout(name, slatewise.load(tmp_path), 64), returns)
