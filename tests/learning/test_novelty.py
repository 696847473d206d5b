import numpy as np

import slatewise
from slatewise.learning.novelty import Novelty
from slatewise.model.network import TOKEN_WIDTH


def test_a_slate_is_as_new_as_its_newest_item_whatever_was_clicked():
    agent = slatewise.train("lock?depth=3", 1000)
    known, data = agent.policy.known, agent.memory
    model, novelty = known.model, known.novelty
    latents = model.mixture.latent(model.user_scaler(data.users.values))[data.state]

    found = novelty.of_slates(model, data._replace(clicks=None, reward=None), latents)

    plain = np.array(
        [
            novelty.of_items(latent[None], model.see_items(data.items.at(shown))).max()
            for latent, shown in zip(latents, data.shown, strict=True)
        ]
    )
    means = [plain[latents == latent].mean() for latent in latents]
    assert found.std() > 0.1
    np.testing.assert_allclose(found, plain / means, rtol=1e-3)


def test_item_novelty_ignores_token_embeddings_that_it_was_not_fitted_on():
    rng = np.random.default_rng(0)
    novelty = Novelty(rng.normal(size=(2, 3, 3)) / 10, np.ones(2))
    items, latents = rng.normal(size=(5, 3 + TOKEN_WIDTH)), np.array([1])
    expected = novelty.of_items(latents, items[:, :3])
    np.testing.assert_array_equal(novelty.of_items(latents, items), expected)
