"""Which events the outage detector counts, so that a few heavy users cannot move its rates."""

from collections import Counter, deque
from collections.abc import Iterable

RECENT_EVENT_COUNT, MAX_RECENT_EVENTS_PER_USER = 20, 3
"""A user with this many of the preceding events is skipped: one bot or visit is not an outage."""
COUNTED_EVENT_COUNT, MAX_MEAN_MULTIPLE = 1_000, 3
"""So is one with this multiple of the mean user's share of the latest counted events: a slow bot
that clicks would raise the baseline, and its departure would be an outage."""
USER_BUCKET_COUNT = 4_093
"""Only a bucket of each user is kept, so `forget` has nothing to erase from the saved state."""


class UserSampler:
    """The user buckets of the latest events. An anonymous event has None, and always counts."""

    def __init__(self, recent: Iterable[int | None], counted: Iterable[int | None]) -> None:
        self.recent, self.counted = deque(recent, RECENT_EVENT_COUNT), deque(counted)
        self._event_counts = Counter(self.counted)

    def admit_event(self, user_key: int | None) -> bool:
        """Record an event, and return whether it counts."""
        bucket = None if user_key is None else user_key % USER_BUCKET_COUNT
        is_admitted = bucket is None or not self._is_over_limit(bucket)
        self.recent.append(bucket)
        if is_admitted:
            self.counted.append(bucket)
            self._event_counts[bucket] += 1
        if len(self.counted) > COUNTED_EVENT_COUNT:
            self._event_counts[oldest := self.counted.popleft()] -= 1
            if not self._event_counts[oldest]:
                del self._event_counts[oldest]
        return is_admitted

    def _is_over_limit(self, bucket: int) -> bool:
        counts = self._event_counts
        mean_count = (len(self.counted) - counts[None]) / max(len(counts) - (None in counts), 1)
        return (
            self.recent.count(bucket) >= MAX_RECENT_EVENTS_PER_USER
            or counts[bucket] > MAX_MEAN_MULTIPLE * mean_count
        )
