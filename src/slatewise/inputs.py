"""Checks on the arrays that callers pass in. Each failure names the argument and the cause."""

import operator
import os
from pathlib import Path
from typing import Any

import numpy as np

from slatewise.errors import InputError
from slatewise.model.transitions import Features
from slatewise.slates.choice import MAX_SLATE


def numbers(name: str, given: Any) -> np.ndarray:
    try:
        array = np.asarray(given)
        array = array if array.dtype.char in "fd" else array.astype(np.float32, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers ({error})") from None
    # A sum of squares is finite only if every term is, and is the quickest pass there is.
    if not np.vdot(array, array) < 1e36 and not (np.abs(array) < 1e18).all():
        where = tuple(np.argwhere(~(np.abs(array) < 1e18))[0].tolist())
        cause = "NaN" if np.isnan(array[where]) else f"infinite or too large ({array[where]})"
        raise InputError(f"{name}{list(where) or ''} is {cause}")
    return array


def convert_to_array(name: str, value: Any, dtype: Any = None) -> np.ndarray:
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array ({error})") from None


def features(name: str, given: Any, width: int, *axes: int) -> Features:
    """`given` as features with `width` values a row, in one of the allowed numbers of axes."""
    tokens = given.tokens if isinstance(given, Features) else None
    values = numbers(name, given if tokens is None else given.values)
    if values.shape == (0,) and 2 in axes:
        values = values.reshape(0, width)
    if values.ndim not in axes or values.shape[-1] != width:
        shapes = {2: f"(n, {width})", 3: f"(users, n, {width})"}
        expected = " or ".join(shapes[count] for count in axes)
        raise InputError(f"{name} has shape {values.shape}, but the model needs {expected}")
    return Features.dense(values) if tokens is None else Features(values, tokens)


def vector(name: str, given: Any, width: int) -> np.ndarray:
    array = numbers(name, given)
    if array.shape != (width,):
        raise InputError(f"{name} has shape {array.shape}, but the model needs ({width},)")
    return array


def flags(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = convert_to_array(name, given)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, not {shape}")
    if array.dtype != bool and not ((array == 0) | (array == 1)).all():
        raise InputError(f"{name} must hold only 0 and 1")
    return array.astype(bool, copy=False)


def whole(name: str, given: Any, least: int, most: int = 2**62) -> int:
    try:
        value = operator.index(given)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {given!r}") from None
    if not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise InputError(f"{name} must be {bound}, not {value}")
    return value


def validate_float(name: str, value: Any) -> float:
    """A finite real number. Text and booleans are refused."""
    number = convert_to_array(name, value)
    if number.shape or number.dtype.kind not in "iuf" or not np.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(number)


def validate_boolean(name: str, value: Any) -> bool:
    """True, False, 1 or 0. Text is refused, because "false" would count as true."""
    if value is True or value is False:
        return value
    flag = convert_to_array(name, value)
    if flag.size != 1 or flag.dtype.kind not in "biuf" or flag.item() not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(flag.item())


def validate_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path, not {value!r}")
    return Path(value)


def slate_size(given: Any) -> int:
    return whole("k", given, 1, MAX_SLATE)


def slate(given: Any, candidates: int) -> np.ndarray:
    rows = convert_to_array("slate", given)
    if rows.ndim != 1 or not 0 < len(rows) <= MAX_SLATE or rows.dtype.kind not in "iu":
        raise InputError(f"slate must list 1 to {MAX_SLATE} row numbers, not {given!r}")
    if rows.min() < 0 or rows.max() >= candidates or len(set(rows.tolist())) < len(rows):
        raise InputError(f"slate must hold distinct rows from 0 to {candidates - 1}, not {rows}")
    return rows.astype(int)
