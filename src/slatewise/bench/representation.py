"""How much of `lowrank`'s true φ a learned φ holds."""

from typing import Any

import numpy as np

from slatewise.envs.oracle import Oracle
from slatewise.model.transitions import Features


def explained_phi(oracle: Oracle, agent: Any, seed: int) -> dict[str, float]:
    """R² of the best linear map onto the true φ, from the agent's and from random features.

    Latents have no fixed order and may be split, so φ is only defined up to such a map.
    """
    learned = agent.policy.phi(Features.dense(oracle.users), Features.dense(oracle.items))
    states, items, rank = learned.shape
    pairs = np.hstack([oracle.users.repeat(items, 0), np.tile(oracle.items, (states, 1))])
    pairs = (pairs - pairs.mean(0)) / pairs.std(0)
    rng = np.random.default_rng(seed)
    random = np.tanh(pairs @ rng.normal(0, pairs.shape[1] ** -0.5, (pairs.shape[1], rank)))
    truth = oracle.phi[:, :-1].reshape(len(pairs), -1)
    half = rng.random(len(pairs)) < 0.5
    return {
        "learned_features": explained(learned.reshape(len(pairs), rank), truth, half),
        "random_features": explained(random, truth, half),
    }


def explained(features: np.ndarray, truth: np.ndarray, fitted: np.ndarray) -> float:
    """The R² on the rows that the map was not fitted on."""
    features = np.column_stack([features, np.ones(len(features))])
    weights = np.linalg.lstsq(features[fitted], truth[fitted], rcond=1e-3)[0]
    error = features[~fitted] @ weights - truth[~fitted]
    return float(1 - (error**2).mean(0).sum() / truth[~fitted].var(0).sum())
