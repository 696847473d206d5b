"""How one named feature becomes values and tokens, for a log's column and a request alike."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from slatewise.logs.feature_values import hash_spellings, parse_number, parse_vector, round_vectors
from slatewise.logs.limits import LARGEST
from slatewise.logs.text_formats import TextFormat, convert_serials

Column = Sequence[Any] | np.ndarray
"""A feature's values, with the missing ones left out."""

_LINEAR_RANGE = 4
"""Beyond this many spreads from the centre, a number grows only by its logarithm."""
_MAX_OBSERVATION = 1e15
"""Unscaled values are clipped to this, so that their squares and sums fit a 32-bit float."""
_MAX_CACHED_VALUES, _MAX_CACHED_LENGTH = 2**14, 128
_NO_LEVEL = -1
_UNKNOWN_VALUE = (_NO_LEVEL, 0)


class EncodedColumn(NamedTuple):
    values: np.ndarray | None
    tokens: Sequence[int] | None
    mismatches: Sequence[int] = ()
    """Indices of the values that do not fit the field. They have no row in the other two."""


class Numbers(Struct, tag="numbers", dict=True):
    """A number or a vector. Missing, it is the centre, with a flag if the log had such gaps."""

    name: str
    size: int
    centre: list[float] = []
    """Empty for an environment's observation, which is required and is passed on as it is."""
    spread: list[float] = []
    flagged: bool = False
    text_format: TextFormat | None = None
    """None if the log had plain numbers."""

    bag = 0

    @property
    def width(self) -> int:
        return self.size + self.flagged

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.centre), 1 / (_LINEAR_RANGE * np.array(self.spread))

    def encode(self, column: Column) -> EncodedColumn:
        numbers, mismatches = self._convert_uniform(column), []
        if numbers is None:
            values = column.tolist() if isinstance(column, np.ndarray) else column
            vectors = [parse_vector(value, self.size, self.text_format) for value in values]
            mismatches = [index for index, vector in enumerate(vectors) if vector is None]
            numbers = np.array(list(filter(None, vectors)), np.float64).reshape(-1, self.size)
            if not self.centre:
                numbers = numbers.clip(-_MAX_OBSERVATION, _MAX_OBSERVATION)
        if not self.centre:
            return EncodedColumn(numbers, None, mismatches)
        if self.text_format and self.text_format.date_order:
            numbers = convert_serials(numbers)
        centre, gain = self._scaling
        scaled = np.ones((len(numbers), self.width), np.float32)
        scaled[:, : self.size] = _LINEAR_RANGE * np.arcsinh((numbers - centre) * gain)
        return EncodedColumn(scaled, None, mismatches)

    def _convert_uniform(self, column: Column) -> np.ndarray | None:
        """The fast path: return the column as a matrix if every value fits, else None."""
        if self.text_format and not isinstance(column, np.ndarray) and str in map(type, column):
            return None  # NumPy would read "1.200" with a decimal point
        has_lists = type(column[0]) is list
        try:
            if isinstance(column, np.ndarray) or (self.size == 1 and not has_lists):
                numbers = np.asarray(column, np.float64).reshape(len(column), self.size)
            elif set(map(type, column)) == {list} and set(map(len, column)) == {self.size}:
                flat = np.fromiter(chain.from_iterable(column), float, len(column) * self.size)
                numbers = flat.reshape(len(column), self.size)
            else:
                return None
        except (ValueError, TypeError, OverflowError):
            return None
        if not float(np.abs(numbers).max()) < (LARGEST if self.centre else _MAX_OBSERVATION):
            return None
        return round_vectors(numbers) if has_lists else numbers


class Category(Struct, tag="category", dict=True):
    """A token for each value that was seen often enough, and a 0/1 column for each of `levels`.

    Values may be personal data, so both hold their hashes: see `hash_spellings`.
    """

    name: str
    levels: list[int | None] = []
    """None stands for a deleted value, whose column is always 0."""
    tokens: dict[int, int] = {}
    is_numeric: bool = False
    """Whether it gives tokens to the integer values of the `Numbers` field of the same name."""
    text_format: TextFormat | None = None
    """That of the `Numbers` field."""

    bag = 1

    @property
    def width(self) -> int:
        return len(self.levels)

    @cached_property
    def _level_indices(self) -> dict[int | None, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def _one_hot(self) -> np.ndarray:
        return np.eye(self.width + 1, self.width, dtype=np.float32)

    @cached_property
    def _cache(self) -> dict[Any, tuple[int, int]]:
        """The level index and the token of recent values, so that they are not hashed again."""
        return {}

    def hash_value(self, value: Any) -> tuple[int, ...]:
        """Return the hashes under which `value` may be stored; none if it does not fit."""
        if self.is_numeric:
            value = parse_number(value, self.text_format)
            if value is not None and self.text_format and self.text_format.date_order:
                value = convert_serials(value).item()
        elif isinstance(value, float) and value - value != 0:  # NaN or infinite
            return ()
        return hash_spellings(value) if isinstance(value, str | int | float) else ()

    def encode(self, column: Column) -> EncodedColumn:
        if self.is_numeric and not self.tokens:
            return EncodedColumn(None, None)
        mismatches = []
        try:
            entries = list(map(self._cache.__getitem__, column))
        except (KeyError, TypeError):
            found = list(map(self._look_up, column))
            mismatches = [index for index, entry in enumerate(found) if entry is None]
            entries = list(filter(None, found))
        tokens = [entry[1] for entry in entries]
        if not self.levels:
            return EncodedColumn(None, tokens, mismatches)
        one_hot = self._one_hot.take([entry[0] for entry in entries], 0)
        return EncodedColumn(one_hot, tokens, mismatches)

    def _look_up(self, value: Any) -> tuple[int, int] | None:
        cache = self._cache
        is_cacheable = (
            len(value) <= _MAX_CACHED_LENGTH if type(value) is str else type(value) is not list
        )
        if is_cacheable and (entry := cache.get(value)):
            return entry
        if not (hashes := self.hash_value(value)):
            return None
        entry = _UNKNOWN_VALUE
        for value_hash in hashes:
            if value_hash in self.tokens or value_hash in self._level_indices:
                level_index = self._level_indices.get(value_hash, _NO_LEVEL)
                entry = level_index, self.tokens.get(value_hash, 0)
                break
        if is_cacheable:
            if len(cache) >= _MAX_CACHED_VALUES:
                cache.clear()
            cache[value] = entry
        return entry


Field = Numbers | Category


class Layout:
    """Where each field's values and token go in a row of `Features`."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.places: list[tuple[Field, slice, int]] = []
        self.width = self.bag = 0
        for field in fields:
            self.places.append((field, slice(self.width, self.width + field.width), self.bag))
            self.width += field.width
            self.bag += field.bag
        self.required = [f for f in fields if isinstance(f, Numbers) and not f.centre]
