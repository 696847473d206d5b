"""One recommendation, and why it was made."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from slatewise.errors import InputError
from slatewise.learning.exploration import Probe
from slatewise.learning.policy import Policy, Scores
from slatewise.model.transitions import Features


class Reason(NamedTuple):
    """What the model expects of one item of a slate. Values hold if the user takes the item."""

    item: int | None
    """The row of the candidates, or None for no click."""
    click_chance: float
    reward_now: float
    value_later: float
    bonus: float


@dataclass(eq=False, slots=True)
class Decision:
    slate: Int[np.ndarray, " k"]
    """Rows of the candidates, in display order."""
    probability: float
    """The probability that this call returned this slate, floored at `MIN_PROBABILITY`."""
    log_probability: float
    """The natural logarithm of the probability, with no floor."""
    explored: bool
    """Whether the slate is not the greedy one."""
    policy: Policy = field(repr=False)
    user: Features = field(repr=False)
    shown: Features = field(repr=False)
    """The slate's items. Like `user`, a copy, because the caller may reuse its arrays."""
    exploring: bool = field(repr=False)
    probed: bool = field(repr=False)

    def explain(self) -> list[Reason]:
        """A reason for each item in display order, and last for no click."""
        scores = self._compute_scores()
        chances = self.policy.click_chances(scores, np.arange(len(self.slate))[None])[0]
        columns = (chances, scores.reward[0], scores.later[0], scores.bonus[0])
        rows = zip(self.slate.tolist(), *(column.tolist() for column in columns), strict=True)
        no_click = self.policy.choice.no_click_chance(scores.attraction[0])
        idle = Reason(None, no_click, float(scores.idle_reward[0]), float(scores.idle_later[0]), 0)
        return [*(Reason(*row) for row in rows), idle]

    @property
    def probe_reached(self) -> float | None:
        """If the slate is a probe, the chance that the user takes the item being probed."""
        if not self.probed:
            return None
        probe = Probe(self.policy.choice, self._compute_scores().attraction, None)
        return float(probe.reached(np.arange(len(self.slate))[None])[0])

    def _compute_scores(self) -> Scores:
        if not self.policy.fitted:
            raise InputError("there is nothing to explain: the agent has not learned yet")
        return self.policy.score(self.user, self.shown, hopeful=self.exploring)
