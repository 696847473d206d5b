import numpy as np

from slatewise.model.leaving import fit_leaving
from slatewise.slates.arrays import sigmoid

STEPS = 20_000


def fitted(network_is_right):
    rng = np.random.default_rng(0)
    phi, by_item = rng.dirichlet(np.ones(3) / 2, STEPS), rng.normal(size=STEPS)
    by_latent = phi @ [-1, -2, -4]
    left = rng.random(STEPS) < sigmoid(by_latent + by_item * network_is_right)
    clicked, states, held = np.ones(STEPS), rng.normal(size=(STEPS, 2)), rng.random(STEPS) < 0.12
    return fit_leaving(sigmoid(by_latent + by_item), clicked, phi, states, left, held)


def test_noise_in_the_network_is_ignored():
    leaving = fitted(network_is_right=False)
    assert leaving.trust < 0.05
    np.testing.assert_allclose(leaving.by_latent + leaving.by_click, [-1, -2, -4], atol=0.25)


def test_what_only_the_network_knows_is_kept():
    assert fitted(network_is_right=True).trust > 0.8


def test_latents_that_do_not_matter_get_one_chance():
    rng = np.random.default_rng(0)
    phi, states = rng.dirichlet(np.full(16, 0.1), STEPS), rng.normal(size=(STEPS, 2))
    left, held = rng.random(STEPS) < 0.01, rng.random(STEPS) < 0.12
    leaving = fit_leaving(np.full(STEPS, 0.01), np.ones(STEPS), phi, states, left, held)
    assert leaving.by_latent.std() < 0.1
