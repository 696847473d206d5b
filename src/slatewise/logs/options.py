"""How to read a log. The commands' options and the keywords of `fit` and `evaluate` are these."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from slatewise.errors import InputError

# ruff: noqa: RUF009  (`_option` is a `field`)

Names = str | Sequence[str]
"""Column names: a list, or one text with commas between them."""


def _option(meaning: str, metavar: str = "COL", default: Any = None) -> Any:
    return field(default=default, metadata={"help": meaning, "metavar": metavar})


@dataclass(frozen=True)
class LogOptions:
    """A column that no option points at is looked for under the option's own name."""

    shown: str | None = _option("The item ids, in display order.")
    clicked: str | None = _option("The clicked id or ids; empty for no click.")
    clicks: str | None = _option("0/1 flags, one per position, in place of --clicked.")
    user: str | None = _option("Who saw the slate.")
    session: str | None = _option("The visit. Without it, visits are split at long pauses.")
    time: str | None = _option("A date-time or an epoch number. Without it, the file's order.")
    reward: str | None = _option("What the outcome was worth. Without it, the number of clicks.")
    probability: str | None = _option("The logging policy's chance of showing this slate.")
    candidates: str | None = _option("The ids that could have been shown.")
    left: str | None = _option("Whether the user left after this slate; empty where unknown.")
    user_features: Names | None = _option("Columns that describe the user then.", "A,B,C")
    items: Any = _option("A table of item ids and features.", "FILE")
    item_id: str | None = _option("The id column of --items.")
    item_features: Names | None = _option(
        "The features to take from --items, or from a log with one row per item.", "A,B,C"
    )
    slate: Names | None = _option("With one row per item: what groups rows into a slate.", "A,B")
    position: str | None = _option("With one row per item: what orders a slate's rows.")
    columns: Names | None = _option("Names for the columns of a file with no header.", "A,B,C")
    time_format: str | None = _option("How times are written, such as '%d/%m/%Y %H:%M'.", "FORMAT")
    decimal: str | None = _option("The decimal mark, '.' or ',', where it is ambiguous.", "MARK")
    pause: float = _option("A pause longer than this ends a visit.", "SECONDS", 1800.0)

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.type == str | None and not isinstance(value, str | None):
                raise InputError(f"{option.name} must be a string, not {value!r}")
            if option.type == Names | None and not _is_name_list(value):
                raise InputError(f"{option.name} must be a list of column names, not {value!r}")
        if self.clicked and self.clicks:
            raise InputError("give --clicked (ids) or --clicks (flags), not both")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}; it must be '.' or ','")
        if not (isinstance(self.pause, Real) and self.pause > 0):
            raise InputError(f"--pause is {self.pause!r}; it must be a positive number of seconds")

    @staticmethod
    def from_keywords(keywords: dict[str, Any]) -> "LogOptions":
        known = [option.name for option in fields(LogOptions)]
        if unknown := sorted(set(keywords) - set(known)):
            raise InputError(f"unknown option {unknown[0]!r}; the log options are {known}")
        return LogOptions(**keywords)


def _is_name_list(value: Any) -> bool:
    return value is None or (
        isinstance(value, Collection) and all(isinstance(n, str) for n in value)
    )


def split_names(names: Names | None) -> list[str]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return [] if names is None else list(names)
