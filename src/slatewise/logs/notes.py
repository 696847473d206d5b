"""Counts of the input that the reader did not use, merged across batches.

Notes are saved with the model, so an example must never be a user's id or feature value.
"""

from collections import Counter
from typing import SupportsInt

_MAX_EXAMPLE_LENGTH = 200


class Notes:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str | None] = {}

    def add(self, subject: str, count: SupportsInt, example: str | None = None) -> None:
        """Add `count` occurrences of `subject`, a plural noun phrase. The first example is kept."""
        if int(count):
            self._counts[subject] += int(count)
            self._examples.setdefault(subject, example)

    def merge(self, other: "Notes", keep_examples: bool = True) -> None:
        for subject, count in other._counts.items():
            self.add(subject, count, other._examples[subject] if keep_examples else None)

    def format_lines(self) -> list[str]:
        lines = []
        for subject, count in self._counts.items():
            example = self._examples[subject]
            suffix = "" if example is None else f", such as {example[:_MAX_EXAMPLE_LENGTH]!r}"
            lines.append(f"{subject}: {count:,}{suffix}")
        return lines
