"""Change detection on the share of slates that get a response, such as feedback or a click.

A one-sided CUSUM test adds `threshold * baseline rate - response` for each slate and is floored at
zero. The sum counts the responses that are missing even at the reduced rate, so one limit suits
every rate and traffic volume. A second CUSUM test, in the other direction, detects the recovery.
Slates are processed one at a time, so the result does not depend on how they are batched.
"""

import math
from typing import NamedTuple

from msgspec import Struct, field

ALARM_LIMIT, RECOVERY_LIMIT = 15, 10
"""In responses. At the baseline rate, the sum passes `ALARM_LIMIT` with probability under 1e-11."""
SUSPICION_LIMIT = 2
"""Above this sum, slates are not learned from until it is back there or passes `ALARM_LIMIT`."""
RECOVERY_MARGIN = 0.25
"""Hysteresis: the recovery threshold is this fraction of the way from the alarm threshold to 1."""
BASELINE_STD_ERRORS = 2.5
BASELINE_SECONDS, BASELINE_RESPONSES = 6 * 3_600, 500
"""The baseline is a moving average over the longer of these two spans."""
WARMUP_RESPONSES = 20
MIN_SUSPECT_GAP, MIN_CONFIRMED_GAP, SUSPECT_GAP_RATIO = 50, 3_000, 15
"""For runs of slates with no response during the warm-up: two lengths, and a multiple of the mean
length of the other runs."""
MIN_HELD_GAP = 10
"""From this length, such a run is not learned from until a response ends it."""
ACCEPT_SECONDS, ACCEPT_RESPONSES, ACCEPT_RATE_RATIO = 86_400, 100, 0.05
"""A lower rate becomes the baseline once it has this duration, count and share of the old rate."""


class Outage(NamedTuple):
    signal: str
    start_time: float
    end_time: float | None
    """None while the outage is ongoing."""
    expected_rate: float | None
    """None if there was no baseline yet."""
    observed_rate: float
    is_confirmed: bool
    """False for a lack of responses at the start of a store that a very low rate could explain."""


class Span(Struct):
    """Consecutive slates."""

    slate_count: float = 0
    response_count: float = 0
    start_time: float = 0
    end_time: float = 0

    @property
    def rate(self) -> float:
        return self.response_count / self.slate_count if self.slate_count else 0.0

    @property
    def min_rate(self) -> float:
        """A lower confidence bound, so that a baseline of few responses raises no alarm."""
        std_error = math.sqrt(self.response_count * max(1 - self.rate, 0) + 1)
        count = self.response_count - BASELINE_STD_ERRORS * std_error
        return count / self.slate_count if count > 0 else 0.0

    def add(self, time: float, response_count: float, slate_count: float = 1) -> None:
        if not self.slate_count or time < self.start_time:
            self.start_time = time
        self.end_time = max(self.end_time, time)
        self.slate_count += slate_count
        self.response_count += response_count

    def extend(self, other: "Span") -> None:
        self.add(other.end_time, other.response_count, other.slate_count)


class RateMonitor(Struct):
    signal: str
    gaps: list[Span] | None = field(default_factory=lambda: [Span()])
    """The runs of slates between responses. None once the warm-up has set the baseline."""
    baseline: Span = field(default_factory=Span)
    outage: Span | None = None
    cusum: float = 0
    excursion: Span = field(default_factory=Span)
    """The slates since `cusum` was last zero: not yet part of the baseline or of the outage."""

    def observe(self, time: float, has_response: bool, threshold: float) -> Outage | None:
        """Process one slate, and return the outage that it ends, if any.

        `threshold` is the fraction of the baseline rate below which a rate is an outage.
        """
        if self.gaps is not None:
            return self._warm_up(self.gaps, time, has_response, threshold)
        self.excursion.add(time, has_response)
        if self.outage is not None:
            return self._test_recovery(self.outage, has_response, threshold)
        self.cusum += threshold * self.baseline.min_rate - has_response
        if self.cusum <= 0:
            self._update_baseline(self._end_excursion())
        elif self.cusum > ALARM_LIMIT:
            self.outage = self._end_excursion()
        return None

    def get_open_outage(self, expects_responses: bool) -> Outage | None:
        """The outage whose extent can still change.

        With `expects_responses`, a long gap counts even before there is a baseline.
        """
        if self.outage is not None:
            return self._describe_outage(self.outage)._replace(end_time=None)
        if self.gaps is None or not expects_responses:
            return None
        gap = max(self.gaps, key=lambda span: span.slate_count)
        other_lengths = [span.slate_count + 1 for span in self.gaps[:-1] if span is not gap]
        mean_length = sum(other_lengths) / max(len(other_lengths), 1)
        if gap.slate_count < max(MIN_SUSPECT_GAP, SUSPECT_GAP_RATIO * mean_length):
            return None
        end_time = None if gap is self.gaps[-1] else gap.end_time
        is_confirmed = gap.slate_count >= MIN_CONFIRMED_GAP
        return Outage(self.signal, gap.start_time, end_time, None, 0.0, is_confirmed)

    def get_suspect_span(self, expects_responses: bool) -> Span | None:
        """The latest slates, if they may turn out to be the start of an outage."""
        if self.gaps is not None:
            is_suspect = expects_responses and self.gaps[-1].slate_count >= MIN_HELD_GAP
            return self.gaps[-1] if is_suspect else None
        return self.excursion if self.outage is None and self.cusum > SUSPICION_LIMIT else None

    def accept_rate(self, baseline: Span | None = None) -> Outage | None:
        """End and return the ongoing outage. Its rate, or that of `baseline`, is the new normal."""
        ended = self.outage and self._describe_outage(self.outage)
        self.baseline, self.outage, self.gaps = baseline or self.outage or Span(), None, None
        self._end_excursion()
        return ended

    def _warm_up(
        self, gaps: list[Span], time: float, has_response: bool, threshold: float
    ) -> Outage | None:
        """Set the first baseline, then test the longest gap against it in retrospect."""
        if not has_response:
            gaps[-1].add(time, 0)
            return None
        if len(gaps) < WARMUP_RESPONSES:
            gaps.append(Span())
            return None
        gap = max(gaps, key=lambda span: span.slate_count)
        slate_count = sum(span.slate_count for span in gaps if span is not gap) + len(gaps)
        self.gaps, self.baseline = None, Span(slate_count, len(gaps), time, time)
        if gap.slate_count * threshold * self.baseline.min_rate > ALARM_LIMIT:
            return self._describe_outage(gap)
        self.baseline.slate_count += gap.slate_count
        return None

    def _test_recovery(self, outage: Span, has_response: bool, threshold: float) -> Outage | None:
        threshold += RECOVERY_MARGIN * (1 - threshold)
        self.cusum += has_response - threshold * self.baseline.min_rate
        if self.cusum > RECOVERY_LIMIT:
            self.outage = None
            self._end_excursion()
            return self._describe_outage(outage)
        if self.cusum <= 0:
            outage.extend(self._end_excursion())
        if (
            outage.end_time - outage.start_time >= ACCEPT_SECONDS
            and outage.response_count >= ACCEPT_RESPONSES
            and outage.rate >= ACCEPT_RATE_RATIO * self.baseline.rate
        ):
            return self.accept_rate()
        return None

    def _update_baseline(self, span: Span) -> None:
        baseline = self.baseline
        elapsed = max(span.end_time - baseline.end_time, 0) / BASELINE_SECONDS
        decay = math.exp(-min(elapsed, span.slate_count * baseline.rate / BASELINE_RESPONSES))
        baseline.slate_count *= decay
        baseline.response_count *= decay
        baseline.extend(span)

    def _end_excursion(self) -> Span:
        excursion, self.excursion, self.cusum = self.excursion, Span(), 0
        return excursion

    def _describe_outage(self, span: Span) -> Outage:
        times = (span.start_time, span.end_time)
        return Outage(self.signal, *times, self.baseline.rate, span.rate, is_confirmed=True)
