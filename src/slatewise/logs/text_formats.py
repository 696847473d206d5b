"""How a table wrote a numeric feature. A model reads a request's text in the same way."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache

import numpy as np
from msgspec import Struct

UNAMBIGUOUS_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %b %Y", "%d-%b-%Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%Y%m%d"),
)
DATES_BY_ORDER = {
    "day_first": ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"),
    "month_first": ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"),
}
ANY_ORDER = "unambiguous"
"""The `date_order` of a column in which no date depends on the order of day and month."""

ACCOUNTING_NEGATIVE = r"^(?:\(([\d., ']+)\)|([\d., ']+)-)$"
SPACE_GROUPED = r"^[-+]?[1-9]\d{0,2}(?:[ ']\d{3})+(?:[.,]\d*)?$"
MARK_GROUPED = {
    ".": r"^[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?$",
}
"""A number with thousands marks, by its decimal mark."""
THOUSANDS_MARKS = {".": ",", ",": "."}

SPREADSHEET_DAYS = 36_526, 73_050
"""The years 2000 to 2099, as the serial numbers of spreadsheets."""
SERIAL_1970 = 25_569

_CLOCK = re.compile(r"[T ](\d\d?):(\d\d[\d:.]*) ?([AP]M)?(Z|[-+][\d:]+)?(?: UTC)?$")
_MAX_DATE_LENGTH = 64


class TextFormat(Struct, frozen=True):
    decimal: str = "."
    unit: str = ""
    """A currency or a unit of measurement."""
    date_order: str | None = None
    """A key of `DATES_BY_ORDER` or `ANY_ORDER`, if the feature is a date."""

    def normalize_text(self, text: str) -> str | float:
        """Return a date's epoch seconds, or else `text` as a float literal if it is a number."""
        if self.date_order:
            seconds = parse_date(text, self.date_order)
            return text if seconds is None else seconds
        # `number_formats.normalize_numbers` takes the same steps on a column.
        text = unicodedata.normalize("NFKC", text).strip()
        exponent = "e-2" if text.endswith("%") else ""
        text = text.removesuffix("%")
        if self.unit:
            text = "".join(part.strip() for part in text.split(self.unit, 1))
        text = re.sub(ACCOUNTING_NEGATIVE, r"-\1\2", text.strip().replace("−", "-"))
        if re.match(SPACE_GROUPED, text):
            text = re.sub("[ ']", "", text)
        if re.match(MARK_GROUPED[self.decimal], text):
            text = text.replace(THOUSANDS_MARKS[self.decimal], "")
        return text.replace(self.decimal, ".") + exponent


def convert_serials(numbers: np.ndarray | float) -> np.ndarray:
    """Return a date feature's numbers as epoch seconds. As seconds, serials are all on one day."""
    is_serial = (numbers > 0) & (numbers <= SPREADSHEET_DAYS[1])
    return np.where(is_serial, np.round((numbers - SERIAL_1970) * 86_400), numbers)


def parse_date(text: str, date_order: str) -> float | None:
    """Return the whole epoch seconds of a date or date-time. With no time zone, it is in UTC."""
    text = text.strip().replace(", ", " ")
    if len(text) > _MAX_DATE_LENGTH or text.isdigit():
        return None
    try:
        moment = datetime.fromisoformat(text) if text[4:5] == "-" else None
    except ValueError:
        moment = None
    if (moment := moment or _parse_local_datetime(text, date_order)) is None:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() // 1


def _parse_local_datetime(text: str, date_order: str) -> datetime | None:
    clock = time()
    if match := _CLOCK.search(text):
        hour, minutes, half_day, zone = match.groups("")
        hour = int(hour) % 12 + 12 * (half_day == "PM") if half_day else int(hour)
        try:
            text, clock = text[: match.start()], time.fromisoformat(f"{hour:02}:{minutes}{zone}")
        except ValueError:
            return None
    day = _parse_day(text, date_order)
    return day and datetime.combine(day, clock)


@lru_cache(2**14)
def _parse_day(text: str, date_order: str) -> date | None:
    for date_format in UNAMBIGUOUS_DATES + DATES_BY_ORDER.get(date_order, ()):
        with suppress(ValueError):
            return datetime.strptime(text, date_format).date()
    return None
