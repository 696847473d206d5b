"""Attention falls down a slate, unless the clicks clearly show otherwise.

The best item goes to the position with the most attention. Where positions hardly differ, the
noise in their estimates would otherwise decide the order of the slate.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from slatewise.model.model import Model
from slatewise.model.transitions import Transitions
from slatewise.slates.choice import Cascade, compute_position_offsets, compute_position_parameters

MIN_Z_SCORE = 3.5
MIN_LOG_RATIO = 0.1
"""Gradient descent leaves noise of a few percent, however many clicks there are."""


def regularize_position_effects(model: Model, data: Transitions) -> Model:
    """The model with non-increasing position effects, except for significant departures."""
    choice, width = model.choice(), data.shown.shape[1]
    if isinstance(choice, Cascade):
        return model
    click_counts = data.clicks.sum(0) + 1.0

    def fit_monotone(values: np.ndarray) -> np.ndarray:
        return isotonic_regression(values, weights=click_counts, increasing=False).x

    log_effects = np.log(choice.position_effects(width))
    tolerance = np.maximum(MIN_Z_SCORE / np.sqrt(click_counts), MIN_LOG_RATIO)
    is_significant = np.abs(log_effects - fit_monotone(log_effects)) > tolerance
    positions = model.net.positions.copy()
    parameters = positions[model.choice_index]
    offsets = compute_position_offsets(parameters)[:width]
    offsets = np.where(is_significant, offsets, fit_monotone(offsets))
    parameters[1:width] = compute_position_parameters(offsets)
    return model._replace(net=model.net._replace(positions=positions))
