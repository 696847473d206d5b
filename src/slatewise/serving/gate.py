"""Whether a refitted model may replace the one being served."""

from typing import NamedTuple

import numpy as np

from slatewise.learning.policy import Policy
from slatewise.model import holdout
from slatewise.model.transitions import NONE, Transitions
from slatewise.statistics import compute_clustered_error

JUDGED_STEPS = 6_000


class Verdict(NamedTuple):
    passed: bool
    note: str


def judge(
    candidate: Policy,
    seen_by_candidate: Transitions,
    incumbent: Policy | None,
    seen_by_incumbent: Transitions,
    allowance: float,
) -> Verdict:
    """Compare two models on the events of users that gave neither a gradient.

    Each sees the same events through its own encoder. The candidate's loss may be higher by
    `allowance` standard errors; a negative allowance demands a clear win.
    """
    held = holdout.split(seen_by_candidate.person)[1]
    held = held[:: 1 + len(held) // JUDGED_STEPS]
    loss = candidate.loss(seen_by_candidate.take(held))
    if not (np.isfinite(loss).all() and _scores_are_finite(candidate, seen_by_candidate)):
        return Verdict(False, "it gave NaN or infinity")
    if incumbent is None:
        return Verdict(True, f"held-out loss {loss.mean():.3f}")
    change = loss - incumbent.loss(seen_by_incumbent.take(held))
    error = compute_clustered_error(change, seen_by_candidate.person[held])
    worse = change.mean() > allowance * error
    note = f"held-out loss {loss.mean():.3f}, a change of {change.mean():+.3f} ± {error:.3f}"
    return Verdict(not worse, note)


def _scores_are_finite(policy: Policy, data: Transitions) -> bool:
    """The loss says nothing of the plan or the bonus."""
    steps = np.flatnonzero(data.shown[:, 0] != NONE)[-200:]
    users, items = data.users.at(data.state[steps]), data.items.at(data.shown[steps, :1])
    scores = [policy.score(users, items, hopeful) for hopeful in (False, True)]
    return all(np.isfinite(part).all() for each in scores for part in each)
