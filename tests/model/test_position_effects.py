import numpy as np
import pytest
from shops import lowrank_agent

from slatewise.model.position_effects import regularize_position_effects
from slatewise.slates.choice import CHOICE_MODELS, Independent, Logit, compute_position_parameters


@pytest.mark.parametrize("choice_model", [Logit, Independent])
@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ([0, 0.03, 0.05], [0, 1, 2]),
        ([0, -0.5, -0.47], [0, 1, 2]),
        ([0, 1.5, 0], [1, 0, 2]),
        ([0, -1.5, -0.3], [0, 2, 1]),
    ],
    ids=["noise", "noise below the top", "the centre is best", "the end beats the centre"],
)
def test_best_slate_is_reordered_only_by_significant_position_effects(
    choice_model, offsets, expected
):
    agent, index = lowrank_agent(), CHOICE_MODELS.index(choice_model)
    model = agent.policy.known.model
    positions = np.zeros_like(model.net.positions)
    positions[index, 1:3] = compute_position_parameters(np.array(offsets))
    model = model._replace(choice_index=index, net=model.net._replace(positions=positions))
    choice = regularize_position_effects(model, agent.memory).choice()
    slates = choice.best_slates(np.array([[0.3, 0.2, 0.1]]), np.ones((1, 3)), 3)
    assert slates[0].tolist() == expected
