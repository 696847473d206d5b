"""Off-policy estimates of what a policy's slates would have earned on logged requests.

Every estimate has the form  mean(predicted) + Σ correction / Σ weight,  where the correction is
the model's weighted error on the logged slates. That is the self-normalised doubly robust
estimate. With a model that predicts zero, it is the self-normalised importance-weighted one.
"""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from slatewise.evaluation.resampling import Resampler
from slatewise.slates.arrays import pick
from slatewise.slates.choice import ChoiceModel

PerRow = Float[np.ndarray, " rows"]
PerSlot = Float[np.ndarray, "rows k"]

CONTEST_DOUBT = 0.12
"""The share of the competition between a slate's items that the choice model may have wrong.

A taste that the log does not record makes the model's items compete more than it predicts.
"""
MIN_RELATIVE_CLICK_RATE = 0.2
"""A position with less of the best position's click rate counts in proportion to its rate."""
_FEWEST_PAIRS = 50
_TINY = 1e-9


class Slates(NamedTuple):
    """One slate for each row, with the model's view of its clicks."""

    items: Int[np.ndarray, "rows k"]
    """Padded with -1."""
    attraction: PerSlot
    click: PerSlot
    no_click: PerRow

    @staticmethod
    def of(items: np.ndarray, attraction: PerSlot, choice: ChoiceModel) -> "Slates":
        attraction = np.where(items >= 0, np.maximum(attraction, _TINY), 0).astype(float)
        logits = logits_of(attraction, choice)
        no_click = np.exp(choice.log_likelihood(logits, np.zeros(items.shape, bool), items >= 0))
        return Slates(items, attraction, choice.click_chances(attraction), no_click)


class Outcome(NamedTuple):
    """Something that follows a slate, such as its reward, and the model's prediction of it."""

    actual: PerRow
    idle: PerRow
    """The prediction for no click."""
    logged: PerSlot
    """What a click adds to that, for each item of the logged slate."""
    target: PerSlot
    """The same for the slate of the policy under test."""

    def unmodelled(self) -> "Outcome":
        return Outcome(self.actual, 0 * self.idle, 0 * self.logged, 0 * self.target)


class Coverage(NamedTuple):
    """What a stand-in q for the logging policy p says of each row."""

    log_ratio: PerRow
    """log(q / p) of the logged slate."""
    item_chance: PerSlot
    """q's chance of showing each of the target's items."""


class Terms(NamedTuple):
    predicted: PerRow
    correction: PerRow


class Weighting(Protocol):
    weight: PerRow
    """How much each row counts. It averages 1 if the logging policy ruled nothing out."""

    def terms(self, outcome: Outcome) -> Terms: ...

    def doubt(self, outcome: Outcome, resampler: Resampler) -> float:
        """How far the estimate may be off because of what the weights assume."""
        ...


def logits_of(attraction: PerSlot, choice: ChoiceModel) -> PerSlot:
    """The inverse of `choice.attraction`, whatever its form."""
    grid = np.linspace(-21, 21, 4000)
    return np.interp(attraction, choice.attraction(grid), grid)


def predicted(slates: Slates, idle: PerRow, gains: PerSlot) -> PerRow:
    return idle + (slates.click * gains).sum(-1)


class SlateWeights:
    """Only rows that show the target's very slate count. This assumes nothing about users."""

    def __init__(self, logged: Slates, target: Slates, weight: PerRow) -> None:
        """`weight` is the target policy's chance of the logged slate over the logging policy's."""
        self._logged, self._target = logged, target
        self.weight = weight

    def terms(self, outcome: Outcome) -> Terms:
        error = outcome.actual - predicted(self._logged, outcome.idle, outcome.logged)
        return Terms(predicted(self._target, outcome.idle, outcome.target), self.weight * error)

    def doubt(self, outcome: Outcome, resampler: Resampler) -> float:
        return 0.0


class ItemWeights:
    """Every row that shows any of the target's items counts, for that item.

    A row tells how far off the model is about the item's attraction and about what consuming it
    pays. The choice model carries both errors over to the item's place in the target slate.
    """

    def __init__(
        self,
        logged: Slates,
        target: Slates,
        clicks: Bool[np.ndarray, "rows k"],
        choice: ChoiceModel,
        coverage: Coverage,
    ) -> None:
        self._logged, self._target, self._clicks = logged, target, clicks
        same = _same_items(target, logged)
        place, self._shared = same.argmax(-1), same.sum((1, 2))
        self._ratio = np.exp(coverage.log_ratio.clip(max=30))
        inverse = same.any(-1) * self._ratio[:, None] / np.maximum(coverage.item_chance, _TINY)
        inverse *= pick(_weigh_positions(clicks, logged.items >= 0), place)
        carried = inverse * target.click
        self.weight = carried.sum(-1) / np.maximum(target.click.sum(-1), _TINY)

        # The errors in log attraction that explain the clicks, and what they do to the target.
        surprise = (clicks - logged.click) / np.maximum(logged.click, _TINY)
        identity = np.eye(clicks.shape[1])
        response = _elasticity(choice, logged.attraction) + 1e-3 * identity
        misjudged = inverse * pick(np.linalg.solve(response, surprise[..., None])[..., 0], place)
        response = _elasticity(choice, target.attraction)
        self._extra_clicks = target.click * (response @ misjudged[..., None])[..., 0]
        self._contested = target.click * np.abs(response * (1 - identity)).sum(-1)

        consumed = clicks / np.maximum(logged.click * clicks.sum(-1, keepdims=True), _TINY)
        self._consumed = (carried * pick(consumed, place)).sum(-1)
        self._idle = ~clicks.any(-1) * (target.no_click + 1e-3) / (logged.no_click + 1e-3)

    def terms(self, outcome: Outcome) -> Terms:
        error = outcome.actual - outcome.idle - (self._clicks * outcome.logged).sum(-1)
        return Terms(
            predicted(self._target, outcome.idle, outcome.target) + self._idle * error,
            (self._extra_clicks * outcome.target).sum(-1) + self._consumed * error,
        )

    def doubt(self, outcome: Outcome, resampler: Resampler) -> float:
        """The target's items were seen mostly apart, and may do worse or better together."""
        contested = abs((self._contested * outcome.target).sum(-1).mean())
        # Rows that show several of them test this: the error should be linear in their number.
        shared, size = self._shared, (self._target.items >= 0).sum(-1)
        design = np.column_stack([np.ones(len(shared)), shared, shared * (shared - 1)])
        error = outcome.actual - predicted(self._logged, outcome.idle, outcome.logged)
        moments = design[:, :, None] * np.column_stack([design, error])[:, None]
        totals = resampler.total(self._ratio[:, None, None] * moments)
        per_pair = (np.linalg.pinv(totals[..., :3]) @ totals[..., 3:])[:, 2, 0]
        together = per_pair * np.mean(size * (size - 1))
        proven = max(abs(together[0]) - 3 * together.std(), 0)
        pairs = self._ratio[shared > 1]
        tested = pairs.sum() ** 2 > _FEWEST_PAIRS * (pairs @ pairs)
        return float(np.hypot(CONTEST_DOUBT * contested, 2 * proven * tested))


def _weigh_positions(clicks: np.ndarray, filled: np.ndarray) -> PerSlot:
    """Weights that average 1 over each slate. An item that nobody looks at was not rejected."""
    rates = clicks.sum(0) / filled.sum(0).clip(1)
    weights = filled * np.minimum(
        (rates + _TINY) / (MIN_RELATIVE_CLICK_RATE * rates.max() + _TINY), 1
    )
    return weights * (filled.sum(1) / weights.sum(1))[:, None]


def also_in(slates: Slates, others: Slates) -> Bool[np.ndarray, "rows k"]:
    rows = np.arange(len(slates.items))[:, None] << 32
    return np.isin(rows + slates.items, rows + others.items) & (slates.items >= 0)


def _same_items(slates: Slates, others: Slates) -> Bool[np.ndarray, "rows k k"]:
    return (slates.items[:, :, None] == others.items[:, None]) & (slates.items >= 0)[..., None]


def _elasticity(choice: ChoiceModel, attraction: PerSlot) -> Float[np.ndarray, "rows k k"]:
    """∂ log(chance of a click at i) / ∂ log(attraction at j), for any choice model."""
    chances, step = choice.click_chances(attraction), 1e-5
    lowered = 1 - step * np.eye(attraction.shape[-1])
    losses = np.stack([chances - choice.click_chances(attraction * each) for each in lowered], -1)
    return losses / (step * np.maximum(chances, _TINY)[..., None])
