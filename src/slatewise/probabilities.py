"""Slate probabilities that are too small for a 64-bit float."""

import math

MIN_PROBABILITY = 1e-300
"""A smaller probability is reported as this value, together with its exact logarithm."""
MIN_LOG_PROBABILITY = math.log(MIN_PROBABILITY)
