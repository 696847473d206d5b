"""Every estimate that a log gives of a policy, beside the logging policy's own figures."""

from typing import Any

import numpy as np

from slatewise.evaluation.estimators import ItemWeights, PerRow, SlateWeights, predicted
from slatewise.evaluation.recalibration import Recalibrated
from slatewise.evaluation.replay import Replay
from slatewise.evaluation.resampling import Estimate, Measured, Resampler
from slatewise.evaluation.support import Support
from slatewise.evaluation.whole_visits import Visits, logged_value, target_value
from slatewise.model.transitions import Transitions
from slatewise.slates.choice import ChoiceModel

FEWEST_USERS = 20
"""With fewer, visits are resampled instead, and with fewer visits, slates."""
MENDING_DOUBT = 0.05
"""The share of the model's own error that may be left after weights on items correct it."""
NO_PROBABILITIES = (
    "the log has no probabilities, so nothing can be importance-weighted and the model's own "
    "prediction cannot be checked; record the chance of each slate and name it with --probability"
)

Finding = Measured | str
"""A measurement, or the reason why the log cannot support one."""


class Estimator:
    """Its results are parts of what `evaluate --log --json` prints."""

    def __init__(self, steps: Transitions, visits: Visits, seed: int = 0) -> None:
        self.steps, self.visits = steps, visits
        units = {"user": steps.person, "visit": steps.visit, "slate": np.arange(steps.steps)}
        enough = (unit for unit, labels in units.items() if len(np.unique(labels)) >= FEWEST_USERS)
        self.unit = next(enough, "slate")
        self.resampler = Resampler(units[self.unit], seed)

    def without_estimates(self, reason: str, direct: Finding | None = None) -> dict[str, Any]:
        return self._result(reason, reason, reason, direct or reason) | {"reason": reason}

    def estimates(
        self, replay: Replay, choice: ChoiceModel, probability: PerRow | None
    ) -> dict[str, Any]:
        own = predicted(replay.target, replay.reward.idle, replay.reward.target)
        direct = Measured(self.resampler.mean(own))
        if probability is None:
            return self.without_estimates(NO_PROBABILITIES, direct)

        mended = Recalibrated(
            replay, choice, None if self.steps.hidden.any() else self.steps.clicks
        )
        supports = self._supports(replay, mended, probability)
        # Weights on whole slates assume nothing, so those on items must be clearly sharper to win.
        used = min(supports, key=lambda name: supports[name].rank(1.5 if name == "item" else 1))
        support = supports[used]
        weights = {name: each.summary() for name, each in supports.items()}
        described = support.summary() | {"weights": {"used": used, **weights}}
        if support.reason:
            return self.without_estimates(support.reason, direct) | described

        per_slate = support.measure(mended.reward)
        if used == "item":
            left_over = MENDING_DOUBT * (per_slate.draws[0] - own.mean())
            per_slate = per_slate._replace(doubt=np.hypot(per_slate.doubt, left_over))
        weighted = support.measure(mended.reward.unmodelled())._replace(doubt=per_slate.doubt)
        per_visit = target_value(replay, mended, support, self.visits, per_slate)
        return self._result(per_slate, per_visit, weighted, direct) | described

    def _supports(
        self, replay: Replay, mended: Recalibrated, probability: PerRow
    ) -> dict[str, Support]:
        logged, target, steps = mended.logged, mended.target, self.steps
        exact = SlateWeights(logged, target, (logged.items == target.items).all(-1) / probability)
        supports = {"slate": Support(exact, self.resampler)}
        if replay.coverages:
            options = (
                ItemWeights(logged, target, steps.clicks, mended.choice, coverage)
                for coverage in replay.coverages
            )
            supports["item"] = min((Support(o, self.resampler) for o in options), key=Support.rank)
        return supports

    def _result(
        self, per_slate: Finding, per_visit: Finding, weighted: Finding, direct: Finding
    ) -> dict[str, Any]:
        reward = self.steps.reward.astype(float)
        model = {"reward_per_slate": per_slate, "value_per_visit": per_visit}
        logging = {
            "reward_per_slate": self.resampler.average(reward),
            "value_per_visit": logged_value(reward, self.visits, self.resampler),
        }
        difference = {name: _less(model[name], logging[name]) for name in model}
        estimators = {"direct": direct, "importance_weighted": weighted, "doubly_robust": per_slate}
        return self._intervals(model) | {
            "logging_policy": self._intervals(logging),
            "difference": self._intervals(difference),
            "estimators": self._intervals(estimators),
            "effective_sample_size": None,
            "overlap": None,
            "resampled_by": self.unit,
        }

    def _intervals(self, findings: dict[str, Finding]) -> dict[str, Any]:
        def estimate(found: Finding) -> Estimate:
            return (
                Estimate(reason=found) if isinstance(found, str) else self.resampler.interval(found)
            )

        return {name: estimate(found).summary() for name, found in findings.items()}


def _less(ours: Finding, theirs: Finding) -> Finding:
    if isinstance(ours, str):
        return ours
    return theirs if isinstance(theirs, str) else ours.less(theirs)
