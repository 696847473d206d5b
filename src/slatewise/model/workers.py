"""How a fit shares out its work, without knowing what runs it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Workers(NamedTuple):
    size: int = 1
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]] = map
