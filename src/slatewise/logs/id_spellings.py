"""The spellings that one id can have. `id_rules` applies these patterns to whole columns."""

import re
import unicodedata
from collections.abc import Iterable

INTEGER_WITH_ZERO_FRACTION = re.compile(r"^(0|-?[1-9][0-9]*)\.0+$")
INTEGER_WITH_EXPONENT = re.compile(r"^-?[1-9](?:\.[0-9]+)?[eE]\+[0-9]{1,2}$")
VERSION_NUMBER = re.compile(r"^[0-9]+\.(?:0*[1-9][0-9]*$|[0-9]+\.[0-9])")
_NORMALIZABLE_CHARACTER = re.compile(r"[^!-*,\-/-~]")
"""A period, a plus sign, whitespace or anything beyond printable ASCII."""


def are_normalized(ids: Iterable[str]) -> bool:
    """A fast test for many ids. If True, `normalize_id` changes none of them."""
    return not _NORMALIZABLE_CHARACTER.search("".join(ids))


def normalize_id(identifier: str) -> str:
    """Return the spelling under which a log holds `identifier`, if its ids are not exact."""
    text = identifier.strip()
    if "." in text and (match := INTEGER_WITH_ZERO_FRACTION.match(text)):
        return match[1]
    if "+" in text and INTEGER_WITH_EXPONENT.match(text):
        number = float(text)
        return str(int(number)) if number.is_integer() and abs(number) < 2**63 else text
    return unicodedata.normalize("NFC", text)
