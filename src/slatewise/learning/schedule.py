"""When to refit, and when to question the weight decay or the weights themselves."""

from typing import TYPE_CHECKING, NamedTuple

from slatewise.model.mixture import MANY_LATENTS

if TYPE_CHECKING:
    from slatewise.learning.learner import Report

FIRST_ROUND = 500
GROWTH = 0.4
"""Refits come further apart as data grows, so their total cost grows with its logarithm."""
FRONTIER_VISITS = 40
"""While there are new states to explore, a refit comes after about this many visits."""


class Schedule(NamedTuple):
    learned: int = 0
    """The steps learned from so far."""
    due: int = FIRST_ROUND
    """The new steps that the next refit waits for."""
    decay: float = 0.05
    tuned_at: int = 0

    def restarts_after(self, fresh: int) -> bool:
        """True when the steps pass 4,000, 16,000, 64,000 and so on."""
        marks = (4000 * 4**power for power in range(12))
        return self.learned > 0 and any(self.learned < m <= self.learned + fresh for m in marks)

    def tunes_after(self, fresh: int) -> bool:
        return self.learned + fresh >= 2 * self.tuned_at

    def after(self, fresh: int, report: "Report", tuned: bool, visit_length: float) -> "Schedule":
        learned = self.learned + fresh
        due = min(GROWTH * learned, 100_000)
        if report.at_frontier:
            due = min(due, max(1000, FRONTIER_VISITS * visit_length, learned / 100))
        elif report.rank > MANY_LATENTS:
            # The last states were only just found, so for them the run is still young.
            due = min(due, (1 + GROWTH) * self.due)
        tuned_at = learned if tuned else self.tuned_at
        return Schedule(learned, max(FIRST_ROUND, int(due)), report.weight_decay, tuned_at)
