"""Parse the id columns of one batch with the rules of `id_rules`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from slatewise.errors import InputError
from slatewise.logs import cells, id_rules
from slatewise.logs.id_rules import IdEncoding
from slatewise.logs.labels import person_label
from slatewise.logs.notes import Notes
from slatewise.logs.series import build_list_column, flatten_lists, get_lengths

_ID_LISTS = pl.List(pl.String)
_ROUNDED_FLOAT = r"^[1-9]\.[0-9]+[eE]\+[1-9][0-9]$"


def parse_id_encoding(column: pl.Series | None) -> IdEncoding | None:
    declared = [] if column is None else cells.text(column).drop_nulls().unique().sort().to_list()
    if not declared:
        return None
    if len(declared) > 1 or declared[0] not in list(IdEncoding):
        raise InputError(
            f"column {id_rules.ID_ENCODING_COLUMN!r} holds {declared[:3]}; "
            f"it must be '{IdEncoding.EXACT}' in every row or '{IdEncoding.ESCAPED}' in every row"
        )
    return IdEncoding(declared[0])


@dataclass(frozen=True)
class IdParser:
    """Item ids keep their spelling here: `item_table` normalizes those of all batches together."""

    notes: Notes
    encoding: IdEncoding | None = None
    known_people: Mapping[int, bytes] = field(default_factory=dict)

    def parse_keys(self, column: pl.Series) -> pl.Series:
        """User, session and event ids, and slate keys."""
        ids = self._parse_scalars(column, allow_na=False)
        if self.encoding or column.dtype.is_integer():
            return ids
        ids = id_rules.normalize_ids(ids)
        return self._restore_known_spellings(column, ids) if self.known_people else ids

    def _restore_known_spellings(self, column: pl.Series, ids: pl.Series) -> pl.Series:
        """A model of format 1 knows `500.0` or `NULL` as a user, and its rows by that spelling."""
        literals = cells.text(cells.extract_object_ids(column))
        known = [
            literal
            for literal in literals.filter(literals.ne_missing(ids)).unique()
            if person_label(literal, None) in self.known_people
            or person_label(None, literal) in self.known_people
        ]
        return literals.zip_with(literals.is_in(known).fill_null(False), ids)

    def parse_item_ids(self, column: pl.Series) -> pl.Series:
        return self._parse_scalars(column, allow_na=True)

    def split_lists(self, column: pl.Series) -> cells.Parsed:
        """Lists of ids, with null markers left in."""
        if self.encoding and column.dtype == pl.String:
            column = column.replace("", None).str.json_decode(_ID_LISTS)
        if self.encoding and column.dtype == _ID_LISTS:
            return cells.Parsed(column, column.is_null() & False)
        return cells.lists(column)

    def parse_item_lists(self, column: pl.Series) -> cells.Parsed:
        """Lists of item ids. A missing element is null, so that the others keep their positions."""
        if column.dtype == pl.String and not self.encoding:
            column = self._replace_missing_cells(column)
        lists, unreadable = self.split_lists(column)
        if not self.encoding:
            ids = flatten_lists(lists).alias(column.name)
            ids = id_rules.replace_null_markers(ids, self.notes, allow_na=True)
            if ids.has_nulls():
                lists = build_list_column(ids, get_lengths(lists))
        return cells.Parsed(lists.alias(column.name), unreadable)

    def _replace_missing_cells(self, column: pl.Series) -> pl.Series:
        """Among lists of several ids, a cell that is just NA or none is a missing list."""
        column = id_rules.replace_null_markers(column, self.notes, allow_na=True)
        is_marker = column.str.to_lowercase().is_in(id_rules.LOWERCASE_MARKERS).fill_null(False)
        if is_marker.any() and column.str.contains(r"\S[\s,;|]+\S").any():
            return column.set(is_marker, None)
        return column

    def _parse_scalars(self, column: pl.Series, allow_na: bool) -> pl.Series:
        if self.encoding and column.dtype == pl.String:
            ids = column.replace("", None)
            return id_rules.unescape_ids(ids) if self.encoding == IdEncoding.ESCAPED else ids
        ids = cells.text(cells.extract_object_ids(column))
        if column.dtype.is_integer():
            return ids
        subject = f"ids of column {column.name!r} that are floats and may have lost digits"
        self.notes.add(subject, ids.str.contains(_ROUNDED_FLOAT).sum())
        return id_rules.replace_null_markers(ids, self.notes, allow_na)
