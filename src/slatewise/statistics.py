"""Statistics that several packages share."""

import numpy as np

MIN_CLUSTER_COUNT = 11


def compute_clustered_error(values: np.ndarray, cluster_keys: np.ndarray) -> float:
    """The standard error of the mean of `values`, clustered by key if there are enough keys."""
    keys, cluster = np.unique(cluster_keys, return_inverse=True)
    deviations = values - values.mean()
    sums = np.bincount(cluster, deviations) if len(keys) >= MIN_CLUSTER_COUNT else deviations
    return float(np.sqrt((sums**2).sum()) / len(values))
