"""Write the named features of users or items into rows of `Features`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from slatewise.errors import InputError
from slatewise.logs.fields import Column, Field, Layout, Numbers
from slatewise.logs.limits import LARGEST
from slatewise.model.transitions import Features

Given = tuple[slice | Sequence[int] | np.ndarray, Column, np.ndarray | slice]
"""The rows that have a feature, its values, and which of those values each of the rows has.

Values that several rows share must fit the field.
"""
FieldReader = Callable[[Field], Given | None]

ALL = slice(None)


def create_request_reader(feature_maps: Sequence[dict[str, Any] | None]) -> FieldReader:
    """Return a reader of the feature objects of a request."""

    def read_field(field: Field) -> Given | None:
        name = field.name
        column = [features.get(name) if features else None for features in feature_maps]
        if all(column):
            return (ALL, column, ALL) if column else None
        rows = [row for row, value in enumerate(column) if value is not None and value != ""]
        return (np.array(rows), [column[row] for row in rows], ALL) if rows else None

    return read_field if any(feature_maps) else lambda field: None


def write_fields(
    features: Features,
    layout: Layout,
    read_field: FieldReader,
    side: str,
    is_described: np.ndarray | None = None,
) -> list[int]:
    """Write each field, and return the row of each value that does not fit and is left missing.

    With `is_described`, the fields are required in each row for which it is False.
    """
    mismatched_rows: list[int] = []
    for field, columns, token_index in layout.places:
        if (given := read_field(field)) is None:
            continue
        rows, column, value_indices = given
        values, tokens, mismatches = field.encode(column)
        if mismatches:
            _check_finite(side, field, [column[index] for index in mismatches])
            if is_described is not None:
                _raise_required_error(side, layout.required[0])
            rows = np.arange(len(features.values))[rows]
            if isinstance(field, Numbers) or not field.is_numeric:  # else counted already
                mismatched_rows += rows[mismatches].tolist()
            rows = np.delete(rows, mismatches)
        if values is not None:
            features.values[rows, columns] = values[value_indices]
        if tokens is not None:
            features.tokens[rows, token_index] = np.array(tokens, np.int32)[value_indices]
        if is_described is not None:
            is_described[rows] = True
    if is_described is not None and not is_described.all():
        _raise_required_error(side, layout.required[0])
    return mismatched_rows


def _check_finite(side: str, field: Field, values: list[Any]) -> None:
    """JSON cannot hold NaN or infinity, so only a caller in Python gets this error."""
    for value in values:
        numbers = value if isinstance(value, list) else [value]
        if any(isinstance(number, float) and not math.isfinite(number) for number in numbers):
            raise InputError(f"{side} feature {field.name!r} is NaN or infinite")


def _raise_required_error(side: str, field: Numbers) -> NoReturn:
    raise InputError(
        f"this model was trained on an environment, so each {side} needs the feature "
        f"{field.name!r}, a list of {field.size} numbers within ±{LARGEST:g}"
    )
