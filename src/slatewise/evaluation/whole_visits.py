"""The value of a whole visit under the target policy, by doubly robust least-squares TD.

The value of a state is taken to be linear in a few of the model's own figures for it, ψ(s). The
weights on single slates say what reward and what next ψ the target's slate would have brought,
and the Bellman equation is solved for those. No product of weights along a visit is needed.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from slatewise.evaluation.estimators import Outcome, PerRow, Terms, Weighting, predicted
from slatewise.evaluation.recalibration import Recalibrated
from slatewise.evaluation.replay import Replay
from slatewise.evaluation.resampling import Measured, Resampler
from slatewise.evaluation.support import Support

FEWEST_ENDINGS = 30
_MOST_MISFIT = 0.25
_DOUBT = 0.15
"""The share of the estimated change that the linear values may have wrong."""


class Visits(NamedTuple):
    """How the rows hang together."""

    next: Int[np.ndarray, " rows"]
    """The row of the visit's next slate, or -1."""
    age: Int[np.ndarray, " rows"]
    """How many slates of the visit came before."""
    left: Bool[np.ndarray, " rows"]

    @property
    def known(self) -> Bool[np.ndarray, " rows"]:
        """Where the log says what came next. A visit that it cuts off has not ended."""
        return self.left | (self.next >= 0)


def logged_value(reward: PerRow, visits: Visits, resampler: Resampler) -> Measured | str:
    """Reward per visit that ended."""
    if not visits.left.any():
        return "no visit ends within the log"
    draws = resampler.total(reward * visits.known) / resampler.total(visits.left.astype(float))
    per_slate = resampler.average(reward)
    return per_slate._replace(draws=draws, events=per_slate.events / visits.left.mean())


def target_value(
    replay: Replay, mended: Recalibrated, support: Support, visits: Visits, per_slate: Measured
) -> Measured | str:
    known, resampler = visits.known, support.resampler
    if not (visits.next >= 0).any():
        return "no visit in the log has a second slate"
    if visits.left.sum() * support.effective_size / len(known) < FEWEST_ENDINGS:
        return (
            "too few visits end on slates like the model's to tell how long its visits would last"
        )
    state = _state_features(replay, visits)
    reached = np.where(visits.next[:, None] >= 0, state[visits.next], 0)
    if not _is_memoryless(state, reached, visits):
        return (
            "how long visits last depends on something that the model does not see, such as a "
            "user's time budget; only a live test can measure whole visits"
        )

    hints = [replay.reward, replay.leave, replay.later]
    hints += [_scaled(replay.leave, feature) for feature in state.T[1:]]
    outcomes = [mended.outcome(feature, hints, known) for feature in reached.T]
    equations = _moments(support.weighting, state * known[:, None], [*outcomes, mended.reward])
    moments = support.mean(equations)
    squares = resampler.total(state[:, :, None] * state[:, None] * known[:, None, None])
    squares /= resampler.total(np.ones(len(known)))[:, None, None]
    weights = np.linalg.solve(squares - moments[..., :-1], moments[..., -1:])[..., 0]
    first = resampler.total(state * (visits.age == 0)[:, None])
    draws = (first * weights).sum(-1) / first[:, 0]

    # Where a draw has users never leaving, the equation's solution is not a value at all.
    staying = np.linalg.eigvals(np.linalg.solve(squares, moments[..., :-1])).real.max(-1)
    if staying[0] >= 1 or (staying >= 1).mean() > 0.025:
        return (
            "users leave so rarely after slates like the model's that the log cannot bound how "
            "long its visits would last"
        )
    draws[staying >= 1] = np.sign(draws[0]) * np.abs(draws).max()
    length = known.sum() / visits.left.sum()
    logged = length * replay.reward.actual[known].mean()
    doubt = np.hypot(per_slate.doubt * length, _DOUBT * (draws[0] - logged))
    return Measured(
        draws, per_slate.events * length, doubt, per_slate.slack * length, per_slate.floor
    )


def _state_features(replay: Replay, visits: Visits) -> Float[np.ndarray, "rows features"]:
    """A constant, then uncorrelated mixes of the model's reward, leaving and later value."""
    outcomes = (replay.reward, replay.leave, replay.later)
    columns = [predicted(replay.target, each.idle, each.target) for each in outcomes]
    if (visits.age[visits.left] == visits.age.max()).mean() > 0.1:  # visits have a time limit
        columns += [visits.age * column for column in (1, *columns)]
    features = np.column_stack(columns)
    features = (features - features.mean(0)) / (
        features.std(0) + 1e-5 * np.abs(features).max(0) + 1e-30
    )
    mixes, sizes, _ = np.linalg.svd(features, full_matrices=False)
    mixes = mixes[:, sizes > 0.1 * np.sqrt(len(features))] * np.sqrt(len(features))
    return np.column_stack([np.ones(len(features)), mixes])


def _is_memoryless(state: np.ndarray, reached: np.ndarray, visits: Visits) -> bool:
    """Whether the same method predicts how much of the logged visits is still to come."""
    known = visits.known
    system = state[known].T @ (state - reached)[known]
    expected = (state @ np.linalg.lstsq(system, state[known].sum(0))[0]).mean()
    # A visit of n slates has n, n − 1, … 1 to come: on average what it has behind it.
    actual = (visits.age + 1).mean()
    noise = 3 / np.sqrt(visits.left.sum())
    return abs(np.log(max(expected, 1e-9) / actual)) < _MOST_MISFIT + noise


def _scaled(outcome: Outcome, by: PerRow) -> Outcome:
    """Staying, times a feature of the state: what that feature would be next if it stood still."""
    gains = (-by[:, None] * gain for gain in (outcome.logged, outcome.target))
    return Outcome(outcome.actual, by * (1 - outcome.idle), *gains)


def _moments(weighting: Weighting, state: np.ndarray, outcomes: list[Outcome]) -> Terms:
    """The terms of each outcome, times each feature of the state."""
    columns = zip(*(weighting.terms(outcome) for outcome in outcomes), strict=True)
    return Terms(*(state[:, :, None] * np.column_stack(column)[:, None] for column in columns))
