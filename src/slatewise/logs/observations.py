"""A caller's arrays, such as an environment's observations, for a model with an encoder."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from slatewise import inputs
from slatewise.errors import InputError
from slatewise.learning.history import advance
from slatewise.logs.encoder import ALL, Encoder, Given
from slatewise.logs.feature_values import parse_number
from slatewise.logs.fields import Category, Field, Numbers
from slatewise.model.transitions import Features
from slatewise.observations import ArrayEncoder

_SAME_ITEM = 1e-3
"""Features nearer than this many spreads are those of one item."""


class RowLayout(NamedTuple):
    """A row holds the log's features in their order. A category takes one cell, for its value."""

    columns: dict[str, slice]
    width: int

    @staticmethod
    def build(fields: Sequence[Field]) -> "RowLayout":
        columns, width = {}, 0
        for field in fields:
            if field.name not in columns:
                size = field.size if isinstance(field, Numbers) else 1
                columns[field.name], width = slice(width, width + size), width + size
        return RowLayout(columns, width)

    def validate_rows(self, name: str, rows: np.ndarray, *axes: int) -> np.ndarray:
        try:
            if rows.dtype != object:
                return inputs.features(name, rows, self.width, *axes).values
            inputs.features(name, np.zeros(rows.shape, np.float32), self.width, *axes)
            return rows
        except InputError as error:
            names = ", ".join(self.columns) or "nothing"
            raise InputError(f"{error}; a row holds {names}") from None

    def create_reader(self, name: str, rows: np.ndarray) -> Callable[[Field], Given | None]:
        def read(field: Field) -> Given | None:
            cells, present = rows[:, self.columns[field.name]], ALL
            if cells.dtype == object:
                present = np.flatnonzero([cell is not None for cell in cells[:, 0]])
                cells = cells[present]
            if not len(cells):
                return None
            if cells.dtype == object and field.text_format:
                cells = np.array(
                    [[_parse_formatted_cell(cell, field)] for cell in cells[:, 0]], object
                )
            if not isinstance(field, Numbers):
                return present, [_convert_scalar(cell) for cell in cells[:, 0].tolist()], ALL
            if cells.dtype == object:
                cells = inputs.numbers(f"{name} feature {field.name!r}", cells.tolist())
            return present, cells, ALL

        return read


class Observations(ArrayEncoder):
    """An item is given by its id, or by its features. With no features, its row holds its id.

    A history is its running averages and then its tokens, all as float32.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._user_layout = RowLayout.build(encoder.schema.user_fields)
        self._item_layout = RowLayout.build(encoder.schema.item_fields)
        self.history_width = encoder.history_bytes // 4

    def encode_user(self, name: str, user: Any, history: Any) -> Features:
        row = _convert_cells(name, user)
        if row.ndim != 1:
            raise InputError(f"{name} has shape {row.shape}, but the model needs one row")
        histories = None if history is None else inputs.numbers("history", history)[None]
        return self.users(row[None], histories, name)

    def users(self, given: Any, histories: Any = None, name: str = "users") -> Features:
        rows = self._user_layout.validate_rows(name, _convert_cells(name, given), 2)
        histories = self.validate_histories(histories, len(rows))
        averages, recent = np.hsplit(histories, [self.encoder.averages_width])
        return self.encoder.users(averages, recent, self._user_layout.create_reader(name, rows))

    def items(self, given: Any, *axes: int) -> Features:
        cells = _convert_cells("items", given)
        if cells.ndim == min(axes) - 1:
            return self._encode_ids(cells)
        if not self._item_layout.width:
            if cells.ndim not in axes or cells.shape[-1] != 1:
                raise InputError(
                    f"items has shape {cells.shape}, but the model has no item features: "
                    "give each item's id"
                )
            return self._encode_ids(cells[..., 0])
        cells = self._item_layout.validate_rows("items", cells, *axes)
        rows = cells.reshape(-1, self._item_layout.width)
        items = self.encoder.items([""] * len(rows), self._item_layout.create_reader("item", rows))
        # Of several items with these features one stands for all. As a new item, the row would
        # lose whatever the vectors of their ids have learned about the features.
        tree = self._catalogue_tree
        keys = self._get_feature_keys(items)
        nearest = np.asarray(tree.query(keys, distance_upper_bound=_SAME_ITEM)[1])
        found = nearest < tree.n
        items.values[found], items.tokens[found] = self.encoder.catalogue.at(nearest[found])
        return _reshape_rows(items, cells.shape[:-1])

    def _encode_ids(self, ids: np.ndarray) -> Features:
        texts = [_convert_id(item_id) for item_id in ids.ravel().tolist()]
        return _reshape_rows(self.encoder.items(texts, lambda field: None), ids.shape)

    @cached_property
    def _catalogue_tree(self) -> KDTree:
        return KDTree(self._get_feature_keys(self.encoder.catalogue.at(slice(-1))))

    def _get_feature_keys(self, items: Features) -> np.ndarray:
        """The values and tokens that come from an item's features, and not from its id."""
        layout = self.encoder.item_layout
        token_indices = [
            index
            for field, _, index in layout.places
            if isinstance(field, Category) and not field.is_numeric
        ]
        return np.hstack([items.values[:, : layout.width], items.tokens[:, token_indices]])

    def advance_encoded(self, histories: Any, shown: Features, clicks: Any) -> np.ndarray:
        """`Encoder.advance` for many users."""
        tokens = shown.tokens[..., -1]
        after = self.validate_histories(histories, len(tokens)).astype(np.float32)
        clicks = self.validate_clicks(clicks, tokens.shape)
        averages, recent = np.hsplit(after, [self.encoder.averages_width])
        if self.encoder.schema.averages:
            averages[:] = advance(averages, self.encoder.tastes(shown.values), clicks)
        kept = np.hstack([np.ones(recent.shape, bool), clicks & (tokens > 0)])
        newest = kept.argsort(1, kind="stable")[:, tokens.shape[1] :]
        recent[:] = np.take_along_axis(np.hstack([recent, tokens]), newest, 1)
        return after


def _convert_cells(name: str, value: Any) -> np.ndarray:
    """An array of numbers, or else of objects, so that numbers beside text stay numbers."""
    array = inputs.convert_to_array(name, value)
    return array if array.dtype.kind in "biuf" else inputs.convert_to_array(name, value, object)


def _parse_formatted_cell(cell: Any, field: Field) -> Any:
    """A cell that is not in the field's format is returned unchanged, to be refused by name."""
    is_text = isinstance(cell, str | date | np.datetime64)
    number = parse_number(str(cell), field.text_format) if is_text else None
    return cell if number is None else number


def _convert_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _convert_id(value: Any) -> str:
    value = _convert_scalar(value)
    if isinstance(value, str):
        return value
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    raise InputError(f"items must be rows of features, or ids as text or integers, not {value!r}")


def _reshape_rows(items: Features, shape: tuple[int, ...]) -> Features:
    return Features(*(part.reshape(*shape, part.shape[1]) for part in items))
