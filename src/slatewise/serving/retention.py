"""Which refitted models a store keeps: the latest ones, and older ones at growing intervals."""

from collections.abc import Mapping

LATEST_MODEL_COUNT = 10
_MINUTE, _HOUR, _DAY = 60, 3_600, 86_400
PERIOD_COUNTS = {10 * _MINUTE: 6, _HOUR: 6, 6 * _HOUR: 4, _DAY: 7, 7 * _DAY: 5}
"""For each period length in seconds, how many of the latest periods keep their first model."""


def select_retained_versions(times: Mapping[int, float]) -> set[int]:
    """The versions to keep, given the creation time of each.

    A period keeps its first model, so later refits, sound or not, never displace it. Periods with
    no model are not counted, so a pause in the refits deletes nothing.
    """
    versions = sorted(times)
    retained = set(versions[-LATEST_MODEL_COUNT:])
    for period_seconds, period_count in PERIOD_COUNTS.items():
        first_versions = {times[version] // period_seconds: version for version in versions[::-1]}
        retained.update(sorted(first_versions.values())[-period_count:])
    return retained
