"""Infer the type of each feature column of a table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from slatewise.errors import InputError
from slatewise.logs import cells, id_rules
from slatewise.logs.feature_columns import FEATURES, PREFIX, VECTORS
from slatewise.logs.feature_values import BOOLEAN_TEXTS
from slatewise.logs.limits import LARGEST, MAX_FEATURES, MAX_WIDTH
from slatewise.logs.notes import Notes
from slatewise.logs.number_formats import normalize_numbers
from slatewise.logs.text_formats import ANY_ORDER, TextFormat

STRAY_SHARE = 0.1
"""A column of numbers may hold this share of words, such as "unknown". They count as missing."""
_VECTOR_TEXT = r"^[\[(]\s*(?:np\.|[-+.\d]|nan|inf)|^[-+]?[\d.][-+\deE.]*[\s|][-+\deE.\s|]+$"
_VERSION = r"^\d+\.[1-3]?\d$"
_QUANTITY = r"^\p{Sc}\s*\d|^[-+]?\d[\d.,]*(?:\s*\p{Sc}|\s+\p{L}+)$"

TextFormats = dict[str, TextFormat | None]
"""By name, the features whose type was inferred. None stands for plain numbers or categories."""


@dataclass(frozen=True)
class FeatureParser:
    """Types feature columns, and collects what it finds in `notes` and `formats`."""

    category_names: Collection[str] = ()
    notes: Notes = field(default_factory=Notes)
    formats: TextFormats = field(default_factory=dict)

    def parse_columns(self, columns: Sequence[pl.Series], decimal: str | None) -> list[pl.Series]:
        if len(columns) > MAX_FEATURES:
            raise InputError(f"there are {len(columns):,} features; the limit is {MAX_FEATURES:,}")
        return [
            _finite(self._parse_column(column, decimal)).alias(PREFIX + column.name)
            for column in columns
        ]

    def _parse_column(self, column: pl.Series, decimal: str | None) -> pl.Series:
        dtype = column.dtype
        if isinstance(dtype, pl.List | pl.Array):
            if dtype.inner.is_numeric() or dtype.inner == pl.Boolean:
                return column.cast(VECTORS)
            return cells.lists(column).values.list.join("|")
        if isinstance(dtype, pl.Struct):
            return column.struct.json_encode()
        if isinstance(dtype, pl.Datetime | pl.Date):
            self.formats[column.name] = TextFormat(date_order=ANY_ORDER)
            return column.cast(pl.Datetime("us")).dt.epoch("s").cast(pl.Float64)
        if dtype.is_numeric() or dtype in (pl.Boolean, pl.Duration):
            return cells.numbers(column).values
        text = cells.text(column).replace(BOOLEAN_TEXTS)
        if column.name in self.category_names:
            return text
        self.formats.setdefault(column.name, None)
        return self._parse_text(text, decimal)

    def _parse_text(self, text: pl.Series, decimal: str | None) -> pl.Series:
        filled = cells.present(text)
        if filled.null_count() == len(filled):
            # Only the other batches show whether NA is a category: see `resolve_na_batches`.
            is_na = text.eq_missing(id_rules.AMBIGUOUS_MARKER)
            return text.set(~is_na, None) if is_na.any() else filled.cast(pl.Float64)
        if not filled.str.contains(r"(?i)\d|^\[\]$|nan|inf").any():
            return _normalize_categories(text, self.notes)
        if (filled.str.contains(_VECTOR_TEXT) | (filled == "[]")).all():
            vectors = cells.lists(filled).values.cast(VECTORS, strict=False)
            if vectors.explode(keep_nulls=False).null_count() == 0:
                return vectors
        # A leading zero marks a code, and a float cannot hold a long id exactly.
        if filled.str.contains(r"^(?:0\d+|\d{16,})$").any() or _holds_versions(filled):
            return _normalize_categories(text, self.notes)
        literals, text_format = normalize_numbers(filled, decimal)
        numbers = literals.cast(pl.Float64, strict=False)
        words = filled.filter(numbers.is_null()).drop_nulls()
        subject = f"values of feature {text.name!r} that are not numbers"
        if len(words) <= STRAY_SHARE * filled.count():
            self.notes.add(f"{subject} and count as missing", len(words), next(iter(words), None))
            merge_formats(self.formats, {text.name: text_format})
            return numbers
        if numbers.is_finite().sum() >= len(words) or words.str.contains(_QUANTITY).all():
            self.notes.add(f"{subject} in one unit and make it a category", len(words), words[0])
        return _normalize_categories(text, self.notes)


def merge_formats(formats: TextFormats, batch_formats: TextFormats) -> None:
    """Add a batch's formats to `formats`. A batch may lack a unit or a mark that another shows."""
    for name, text_format in batch_formats.items():
        if formats.get(name) is None or text_format not in (None, TextFormat()):
            formats[name] = text_format


def _holds_versions(values: pl.Series) -> bool:
    """A number formatter writes 1.10 with 1.20, or 1.1 with 1.2, but never 1.10 with 1.2."""
    return (
        values.str.contains(_VERSION).all()
        and values.str.contains(r"\.\d0$").any()
        and values.str.contains(r"\.[1-9]$").any()
    )


def resolve_na_batches(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Where a batch has only NA in a feature that is numeric in others, make it missing."""
    numeric_names, category_names = set(), set()
    for frame in frames:
        for column in frame.select(FEATURES):
            if column.dtype != pl.String and column.count():
                numeric_names.add(column.name)
            elif column.dtype == pl.String and (column != id_rules.AMBIGUOUS_MARKER).any():
                category_names.add(column.name)
    names = numeric_names - category_names
    only_na = pl.selectors.by_name(names, require_all=False) & pl.selectors.string()
    return [frame.with_columns(only_na.cast(pl.Float64, strict=False)) for frame in frames]


def _normalize_categories(values: pl.Series, notes: Notes) -> pl.Series:
    return id_rules.normalize_ids(id_rules.replace_null_markers(values, notes, allow_na=True))


def _finite(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    numbers = column
    if column.dtype == VECTORS:
        column = column.zip_with(column.list.len() > 0, column.clear(1))
        numbers = column.explode(keep_nulls=False)
        if (column.list.len() > MAX_WIDTH).any():
            raise InputError(f"feature {column.name!r} is longer than the limit, {MAX_WIDTH:,}")
        if numbers.has_nulls():
            raise InputError(f"feature {column.name!r} has a gap, NaN or a word inside a vector")
    if len(wild := numbers.filter(~(numbers.abs() < LARGEST))):
        raise InputError(
            f"feature {column.name!r} holds {wild[0]}; "
            "leave the cell empty where a value is missing"
        )
    return column
