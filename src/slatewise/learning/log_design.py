"""What is known about how logged slates were chosen, and what planning on them has earned."""

from typing import NamedTuple


class LogDesign(NamedTuple):
    """The defaults describe outcomes that a caller passes to `Agent.observe`."""

    is_randomized: bool = False
    """Whether probabilities show that the logging policy chose at random."""
    has_candidates: bool = True
    has_unclicked_slates: bool = True
    has_dense_catalogue: bool = False
    """Whether the average item was shown so often that all items may count as candidates."""


class PlanningState(NamedTuple):
    """Kept by an agent that learns from logs. One from `train` has none, and plans in full."""

    weight: float = 0.0
    """The factor on future values: 0 gives the myopic slate, and 1 the planned one."""
    evidence_step_count: int = 0
    """How many of the latest learned steps may test the next plan."""


class PlanningReport(NamedTuple):
    weight: float
    reason: str
    slope: float | None = None
    """Of realised returns on predicted item effects, for validation users."""
    standard_error: float | None = None
    is_identified: bool = True
    """False if the steps cannot separate an item's effect from the kind of user who took it."""
    changed_fraction: float = 0.0
    """The share of sampled states whose slate is not the myopic one."""

    def summarize(self) -> dict[str, float | str | None]:
        return {
            "weight": self.weight,
            "changed_fraction": self.changed_fraction,
            "slope": self.slope,
            "standard_error": self.standard_error,
            "reason": self.reason,
            "summary": self.format(),
        }

    def format(self) -> str:
        if not self.weight:
            return f"The policy is myopic: {self.reason}."
        return (
            f"Future value has weight {self.weight:.2f} and changes "
            f"{self.changed_fraction:.0%} of slates: {self.reason}."
        )


class PlanningCheck(NamedTuple):
    """What one refit needs in order to choose its planning weight."""

    design: LogDesign
    is_state_observed: bool
    """Whether users' features are their state, so that no history stands in for hidden tastes."""
    evidence_step_count: int
    inherited_weight: float
    """What earlier refits earned, scaled by the share of the data that they had seen."""
