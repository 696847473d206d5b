"""A fixed list of items, for which what depends on the item alone is worked out once per model."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from slatewise import devices
from slatewise.errors import InputError
from slatewise.learning.duplicates import DuplicateIndex
from slatewise.model.model import Model
from slatewise.model.transitions import Features
from slatewise.slates.arrays import Array

BLOCK = 2048
"""Items are scored this many at a time, so that their hidden units stay in the cache."""
SMALLEST_INDEXED = 50_000
"""Below this size the exact pass is as quick as the index."""
CELL_SIZE = 250
SMALLEST_ON_DEVICE = 50_000


class Cells(NamedTuple):
    """A FAISS inverted file: items grouped around centres, which the model scores as items."""

    centres: Float[np.ndarray, "cells inputs"]
    starts: Int[np.ndarray, " cells+1"]
    rows: Int[np.ndarray, " n"]
    """The catalogue's rows, cell by cell."""
    inputs: Float[np.ndarray, "n inputs"]
    """In the order of `rows`."""


class Catalogue:
    """Stands in for `Features`. Its arrays must not change."""

    def __init__(self, items: Features, index: bool = False) -> None:
        self.values, self.tokens = items
        self.indexed = index and len(self.values) >= SMALLEST_INDEXED
        self._kept: dict[Callable, tuple[Model, Any]] = {}

    @property
    def accelerated(self) -> bool:
        return len(self.values) >= SMALLEST_ON_DEVICE and devices.has_accelerator()

    @cached_property
    def duplicates(self) -> DuplicateIndex:
        return DuplicateIndex.build(self.at(...))

    def at(self, rows: Any) -> Features:
        return Features(self.values[rows], self.tokens[rows])

    def blocks(self, model: Model) -> list[np.ndarray]:
        return self._prepared(model, _listed_blocks)

    def on_device(self, model: Model) -> Array:
        return self._prepared(model, _on_device)

    def cells(self, model: Model) -> Cells:
        return self._prepared(model, _grouped)

    def _prepared(self, model: Model, prepare: Callable[[Model, Features], Any]) -> Any:
        kept = self._kept.get(prepare)
        if kept is None or kept[0] is not model:
            self._kept[prepare] = kept = model, prepare(model, self.at(...))
        return kept[1]


Items = Features | Catalogue


def in_blocks(model: Model, items: Features) -> Iterator[np.ndarray]:
    """The model's inputs for BLOCK items at a time."""
    for at in range(0, max(items.values.shape[-2], 1), BLOCK):
        yield model.see_items(items.at((..., slice(at, at + BLOCK), slice(None))))


def _listed_blocks(model: Model, items: Features) -> list[np.ndarray]:
    return list(in_blocks(model, items))


def _on_device(model: Model, items: Features) -> Array:
    import jax

    return jax.device_put(model.see_items(items))


def _grouped(model: Model, items: Features) -> Cells:
    try:
        import faiss
    except ImportError:
        raise InputError("an index needs FAISS: install slatewise with its `index` extra") from None
    inputs = np.ascontiguousarray(model.see_items(items))
    count = min(len(inputs) // CELL_SIZE, 8192)
    means: Any = faiss.Kmeans(
        inputs.shape[1], count, niter=6, max_points_per_centroid=40, min_points_per_centroid=1
    )
    means.train(inputs)
    cell = means.assign(inputs)[1]
    rows = cell.argsort(kind="stable")
    return Cells(means.centroids, cell[rows].searchsorted(np.arange(count + 1)), rows, inputs[rows])
