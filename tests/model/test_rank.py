import numpy as np
import pytest

from slatewise.model.mixture import FREE_RANK, adapt_rank, single_latent
from slatewise.model.scaling import fit_scaler

VISITS, LENGTH = 600, 30


def adapted(paths):
    """The mixture after a few rounds on (visits, steps, width) states, and their latents."""
    states = paths.reshape(-1, paths.shape[-1])
    states = fit_scaler(states)(states)
    rows, rng = np.arange(len(states)), np.random.default_rng(0)
    earlier, mixture = np.where(rows % LENGTH, rows - 1, -1), single_latent(states.shape[1])
    for _ in range(5):
        mixture, _ = adapt_rank(mixture, states, earlier, rows // LENGTH, 256, rng)
    return mixture, mixture.latent(states)


@pytest.mark.parametrize("seed", range(3))
def test_each_distinct_stage_gets_a_latent(seed):
    noise = np.random.default_rng(seed).normal(0, 0.1, (VISITS, LENGTH, LENGTH))
    mixture, latents = adapted(np.eye(LENGTH) + noise)
    commonest = [np.bincount(stage).argmax() for stage in latents.reshape(VISITS, LENGTH).T]
    assert len(set(commonest)) == LENGTH and mixture.rank < 1.5 * LENGTH


def test_states_that_drift_do_not_inflate_the_rank():
    rng = np.random.default_rng(0)
    paths = rng.random((VISITS, 1, 4)) + rng.normal(0, 0.01, (VISITS, LENGTH, 4)).cumsum(1)
    assert adapted(paths)[0].rank <= FREE_RANK
