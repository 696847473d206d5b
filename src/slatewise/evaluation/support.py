"""Whether a log can bear an estimate under some weighting, and the interval if it can."""

from typing import Any

import numpy as np

from slatewise.evaluation.estimators import Outcome, Terms, Weighting
from slatewise.evaluation.resampling import Draws, Measured, Resampler, floor_of, typical_events

FEWEST_SLATES = 30
"""The smallest effective sample size that gives an estimate."""
MOST_UNREACHED = 0.2
"""The largest share of the policy's choices that the logging policy may have ruled out."""


class Support:
    def __init__(self, weighting: Weighting, resampler: Resampler) -> None:
        self.weighting, self.resampler = weighting, resampler
        weight = weighting.weight
        self.effective_size = float(weight.sum() ** 2 / max(weight @ weight, 1e-300))
        self.overlap = float((weight != 0).mean())
        reach = resampler.mean(weight)
        self.mean_weight = float(reach[0])
        least, most = np.quantile(reach, [0.025, 0.975])
        self.unreached = max(0.0, 1 - float(most))
        self.reason = self._objection(least)

    def _objection(self, least_reach: float) -> str | None:
        if least_reach > 1.25:
            return (
                f"the weights average {self.mean_weight:.3g} and should average 1, so the "
                "probabilities are too small to be those of whole slates from these candidates"
            )
        if self.effective_size < FEWEST_SLATES:
            return (
                f"the log rarely shows what the model would: it is worth {self.effective_size:.0f} "
                f"slates of evidence, and an estimate needs {FEWEST_SLATES}"
            )
        if self.unreached > MOST_UNREACHED:
            return (
                f"the logging policy explored too little: it reached only {self.mean_weight:.0%} "
                "of what the model would show"
            )
        return None

    def rank(self, handicap: float = 1) -> tuple[bool, float]:
        """Lower promises a narrower interval. It looks at no outcome, so it cannot favour luck."""
        width = 2 / np.sqrt(max(self.effective_size, 1e-9)) + self.unreached
        return self.reason is not None, handicap * width

    def mean(self, terms: Terms) -> Draws:
        """Terms may have further axes after their rows."""
        total = self.resampler.total
        rows, weight = total(np.ones(len(terms.predicted))), total(self.weighting.weight)
        return (total(terms.predicted).T / rows + total(terms.correction).T / weight).T

    def measure(self, outcome: Outcome) -> Measured:
        """The outcome's mean under the target policy."""
        terms = self.weighting.terms(outcome)
        draws = self.mean(terms)
        doubt = self.weighting.doubt(outcome, self.resampler)
        events = np.maximum(
            typical_events(outcome.actual - outcome.actual.mean()) / self.effective_size,
            typical_events(terms.correction) / self.weighting.weight.sum(),
        )
        slack = self.unreached * max(abs(draws[0]), np.abs(outcome.actual).mean())
        return Measured(draws, events, doubt, slack, floor_of(outcome.actual))

    def summary(self) -> dict[str, Any]:
        return {
            "effective_sample_size": self.effective_size,
            "overlap": self.overlap,
            "mean_weight": self.mean_weight,
        }
