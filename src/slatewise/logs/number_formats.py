"""Numbers as spreadsheets and locales format them."""

from collections.abc import Iterable

import polars as pl

from slatewise.errors import InputError
from slatewise.logs.series import apply_expression
from slatewise.logs.text_formats import (
    ACCOUNTING_NEGATIVE,
    MARK_GROUPED,
    SPACE_GROUPED,
    THOUSANDS_MARKS,
    TextFormat,
)

_CELL = pl.first()
_CURRENCY = (
    r"(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR"
    r"|\b(?:SEK|NOK|DKK|PLN|CZK|BRL|MXN|kr|zł|Kč|Rs)\b\.?"
)
_UNIT = r"\d\)?\s*([km]?g|lbs?|oz|[kcm]?m|mi|ft|in|m?s|sec|min|h|m?[lL]|[kKMGT]B|k?Wh?|°[CF])$"
_DECIMALS = {
    ",": r"^[-+]?[\d.]*,\d+(?:[eE][-+]?\d+)?$",
    ".": r"^[-+]?[\d,]*\.\d+(?:[eE][-+]?\d+)?$|,\d{3},",
}
_AMBIGUOUS_MARK = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def normalize_numbers(cells: pl.Series, decimal: str | None) -> tuple[pl.Series, TextFormat | None]:
    """Rewrite formatted numbers as float literals. Other text stays unparsable.

    The format is None if the cells are plain numbers.
    """
    is_plain = cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
    if is_plain and decimal != ",":
        return cells, None
    cells = cells.str.normalize("NFKC")
    is_percentage = cells.str.ends_with("%")
    cells, unit = _strip_unit(cells.str.strip_suffix("%"))
    cells = apply_expression(cells, _as_plain_number(_CELL))
    mark = decimal or (_decimal_mark(cells) if cells.str.contains(",", literal=True).any() else ".")
    ungrouped = _CELL.str.replace_all(THOUSANDS_MARKS[mark], "", literal=True)
    literal = pl.when(_CELL.str.contains(MARK_GROUPED[mark])).then(ungrouped).otherwise(_CELL)
    cells = apply_expression(cells, literal.str.replace(mark, ".", literal=True))
    cells = apply_expression(cells, pl.when(is_percentage).then(_CELL + "e-2").otherwise(_CELL))
    return cells, TextFormat(mark, unit)


def infer_decimal_mark(columns: Iterable[pl.Series], separator: str | None) -> str | None:
    """Return the decimal mark that a table's columns agree on. It decides a column of `1.200`."""
    texts = [column.alias("cell") for column in columns if column.dtype == pl.String]
    if not any(text.str.contains(",", literal=True).any() for text in texts):
        return None
    counts = _count_decimal_marks(pl.concat(texts))
    marks = [mark for mark, count in counts.items() if count]
    # In JSON or between commas, "1,2" is more likely a list than a sign of the file's locale.
    if marks == [","] and separator in (None, ","):
        return None
    return marks[0] if len(marks) == 1 else None


def _strip_unit(cells: pl.Series) -> tuple[pl.Series, str]:
    """Remove a currency, or a unit that most cells have. Several of them are not one scale."""
    currencies = cells.str.extract(f"({_CURRENCY})").drop_nulls()
    if currencies.n_unique() == 1:
        return cells.str.replace(rf"\s*(?:{_CURRENCY})\s*", "").str.strip_chars(), currencies[0]
    units = cells.str.extract(_UNIT).drop_nulls()
    unit = units[0] if units.n_unique() == 1 and 2 * len(units) > cells.count() else ""
    return cells.str.strip_suffix(unit).str.strip_chars(), unit


def _as_plain_number(cell: pl.Expr) -> pl.Expr:
    """Undo a spreadsheet's formats: −1, (1) and 1- are negative, and 1 000 is a thousand."""
    cell = cell.str.replace("−", "-", literal=True).str.replace(ACCOUNTING_NEGATIVE, "-${1}${2}")
    spaced = cell.str.contains(SPACE_GROUPED)
    return pl.when(spaced).then(cell.str.replace_all("[ ']", "")).otherwise(cell)


def _count_decimal_marks(cells: pl.Series) -> dict[str, int]:
    """Count the cells that can have only one of the marks as their decimal mark."""
    cells = cells.filter(~cells.str.contains(_AMBIGUOUS_MARK))
    return {mark: int(cells.str.contains(pattern).sum()) for mark, pattern in _DECIMALS.items()}


def _decimal_mark(cells: pl.Series) -> str:
    counts, ambiguous = (
        _count_decimal_marks(cells),
        cells.filter(cells.str.contains(_AMBIGUOUS_MARK)),
    )
    if counts[","] == counts["."] and len(ambiguous):
        raise InputError(
            f"column {cells.name!r} holds {ambiguous[0]!r}, which may have a decimal "
            "mark or a thousands mark; say which mark is decimal with --decimal"
        )
    return "," if counts[","] > counts["."] else "."
