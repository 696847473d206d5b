import numpy as np
from shops import shop_agent

from slatewise.slates.choice import CHOICE_MODELS, Logit


def test_a_hidden_click_has_the_likelihood_of_all_clicks_summed():
    agent = shop_agent()
    model = agent.policy.known.model
    batch = model.batch(agent.memory, np.arange(200))
    total = 0
    for clicks in ([0, 0], [1, 0], [0, 1]):
        losses = model.losses(batch._replace(clicks=np.tile(np.array(clicks, bool), (200, 1))))
        choice = losses.choice[:, CHOICE_MODELS.index(Logit)]
        total += np.exp(-(choice + losses.outcome + losses.transition).astype(float))
    hidden = model.losses(batch._replace(hidden=np.ones(200, bool)))
    np.testing.assert_allclose(hidden.outcome, -np.log(total), atol=1e-3)
