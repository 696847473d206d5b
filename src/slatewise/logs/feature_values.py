"""The conversions of one feature value. Training and ranking both use them, so they agree."""

from typing import Any

import numpy as np

from slatewise.logs.id_spellings import normalize_id
from slatewise.logs.labels import hash_text
from slatewise.logs.limits import LARGEST
from slatewise.logs.text_formats import TextFormat

BOOLEAN_TEXTS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}


def parse_number(value: Any, text_format: TextFormat | None = None) -> float | None:
    """Return the finite number that a scalar or a list of one number holds, or None."""
    if isinstance(value, list):
        return round_vectors(value).item() if len(value) == 1 and is_vector(value) else None
    if isinstance(value, str):
        value = BOOLEAN_TEXTS.get(value.strip(), value)
        value = text_format.normalize_text(value) if text_format else value
    try:
        number = float(value)
    except (ValueError, TypeError, OverflowError):
        return None
    return number if abs(number) < LARGEST else None


def parse_vector(
    value: Any, size: int, text_format: TextFormat | None = None
) -> list[float] | None:
    """Return `value` as a list of `size` finite numbers, or None."""
    if size == 1:
        number = parse_number(value, text_format)
        return None if number is None else [number]
    return round_vectors(value).tolist() if is_vector(value) and len(value) == size else None


def round_vectors(vectors: np.ndarray | list[float]) -> np.ndarray:
    """Round to 32 bits, the precision in which a log holds vectors."""
    return np.asarray(vectors, np.float64).astype(np.float32)


def is_vector(value: Any) -> bool:
    """Whether `value` is a non-empty list of numbers that fit a 32-bit float."""
    try:
        # The sum is the fast test, and unlike the maximum it propagates NaN.
        return (
            type(value) is list
            and len(value) > 0
            and (sum(map(abs, value)) < LARGEST or all(abs(each) < LARGEST for each in value))
        )
    except (TypeError, OverflowError):
        return False


def format_category(value: str | float) -> str:
    """Return a scalar as text: 7 and 7.0 are "7", and true is "1"."""
    if isinstance(value, str):
        return value
    if isinstance(value, int) or value.is_integer():
        return str(int(value))
    return repr(float(value))


def normalize_category(value: str | float) -> str:
    """Return one text for all the spellings that a value has in JSON and in a CSV file."""
    text = normalize_id(format_category(value))
    return BOOLEAN_TEXTS.get(text, text)


def hash_spellings(value: str | float) -> tuple[int, ...]:
    """Return the hashes under which a category may be stored, the normalized spelling last.

    New entries use only that one. A model of format 1 may hold the literal spelling.
    """
    literal, normalized = format_category(value), normalize_category(value)
    if literal == normalized:
        return (hash_text(normalized),)
    return hash_text(literal), hash_text(normalized)
