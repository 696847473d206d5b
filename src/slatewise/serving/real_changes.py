"""Whether a fall in clicks is real. Tastes may have changed, which is when refits matter most."""

from msgspec import Struct, field

from slatewise.serving.rate_monitor import Span

MIN_CLICK_COUNT, MIN_RATE_RATIO = 50, 0.02
"""With fewer clicks, or a lower share of the baseline rate, clicks may have stopped arriving."""


class ChangeEvidence(Struct):
    """The clicks on the latest slates of an ongoing outage."""

    slates: Span = field(default_factory=Span)
    explored_slates: Span = field(default_factory=Span)

    def add_slate(self, time: float, is_clicked: bool, is_explored: bool) -> None:
        self.slates.add(time, is_clicked)
        if is_explored:
            self.explored_slates.add(time, is_clicked)

    def is_conclusive(self, baseline_rate: float, has_usual_feedback: bool) -> bool:
        slates = self.slates
        if slates.response_count < MIN_CLICK_COUNT or slates.rate < MIN_RATE_RATIO * baseline_rate:
            return False
        # Lost feedback affects all slates alike, so it cannot make exploration beat the model.
        return has_usual_feedback or self.explored_slates.min_rate > slates.rate
