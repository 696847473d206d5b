"""Names that carry options, such as `lock?depth=50&k=2`, and names of the user's own code."""

import importlib
import json
import re
import sys
from pathlib import Path
from typing import Any, TypeVar, get_type_hints
from urllib.parse import parse_qsl

import msgspec

from slatewise.errors import InputError

T = TypeVar("T")
_STRING_OR_CAPITAL = re.compile(r'("(?:\\.|[^"\\])*")|[A-Z]')


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The base of a set of options, whose annotations state the allowed ranges."""


def split_name(name: str) -> tuple[str, dict[str, Any]]:
    """The bare name and its options. A value that is not JSON stays text."""
    bare, _, query = name.partition("?")
    # In a URL's query a plus sign is a space, which would corrupt 1e+3 and "C++.csv".
    pairs = parse_qsl(query.replace("+", "%2B"), keep_blank_values=True)
    return bare, {key: _value(text) for key, text in pairs}


def _value(text: str) -> Any:
    try:
        # Python's True and False are accepted, so lower the case outside of JSON strings.
        return json.loads(_STRING_OR_CAPITAL.sub(lambda match: match[1] or match[0].lower(), text))
    except ValueError:
        return text


def checked(kind: type[T], options: dict[str, Any], owner: str) -> T:
    """The options as a struct or dataclass, or an error that names the one at fault."""
    known = [name for name in get_type_hints(kind) if not name.startswith("_")]
    if unknown := sorted(set(options) - set(known)):
        raise InputError(
            f"{owner} has no option {unknown[0]!r}; it has: {', '.join(known) or 'none'}"
        )
    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{owner}: {error}".replace("`$.", "option `")) from None


def imported(name: str) -> Any:
    """What `package.module:attribute` names. The working directory is searched last."""
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load {name!r}: {error}") from error
