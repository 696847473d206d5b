"""The messages that `slatewise recommend`, `agent.rank` and the server exchange."""

import math
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from slatewise.errors import InputError
from slatewise.logs.limits import MAX_CANDIDATES, MAX_FEATURES, MAX_ID_LENGTH, MAX_SLATE, MAX_WIDTH

VECTOR = "vector"
"""The name of the feature that holds an environment's observation."""

if TYPE_CHECKING:
    # As they are once a message is built: a whole number has become text, and null the default.
    Id = str
    Excluded = list[str]
    Clicked = list[str]
    Flag = bool
else:
    Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
    Excluded = Annotated[list[Id], Meta(max_length=MAX_CANDIDATES)] | None
    Clicked = Annotated[list[Id], Meta(max_length=MAX_SLATE)] | None
    Flag = bool | None

Category = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
Vector = Annotated[list[float], Meta(max_length=MAX_WIDTH)]
FeatureMap = Annotated[
    dict[Category, bool | int | float | Category | Vector | None], Meta(max_length=MAX_FEATURES)
]


def _format_id(identifier: str | int) -> str:
    """An integer id must fit the limit as text, since it is stored and read back as text."""
    text = str(identifier)
    if type(identifier) is int and len(text) > MAX_ID_LENGTH:
        raise InputError(f"an id has {len(text):,} characters; the limit is {MAX_ID_LENGTH:,}")
    return text


def _text(identifier: str | int | None) -> str | None:
    return None if identifier is None else _format_id(identifier)


class User(Struct, forbid_unknown_fields=True, omit_defaults=True):
    id: Id | None = None
    session: Id | None = None
    features: FeatureMap | None = None

    def __post_init__(self) -> None:
        self.id, self.session = _text(self.id), _text(self.session)


class Item(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    id: Id
    features: FeatureMap | None = None


class RankRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Whatever is left out comes from the model: the items, their features and `k`."""

    event_id: Id | None = None
    k: Annotated[int, Meta(ge=1, le=MAX_SLATE)] | None = None
    exclude: Excluded = []
    user: User | None = None
    items: Annotated[list[Item], Meta(max_length=MAX_CANDIDATES)] | None = None

    def __post_init__(self) -> None:
        self.event_id = _text(self.event_id)
        self.exclude = list(map(str, self.exclude or ()))
        for item in self.items or ():
            if type(item.id) is not str:
                item.id = _format_id(item.id)


class RankReply(Struct, omit_defaults=True):
    event_id: str
    slate: list[str]
    probability: float
    model: str
    log_probability: float | None = None
    """Present only where `probability` is `MIN_PROBABILITY`, an upper bound of the true value."""


class Feedback(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What became of a slate. Without a `reward`, it is worth its number of clicks."""

    event_id: Id
    clicked: Clicked = []
    reward: float | None = None
    left: Flag = False

    def __post_init__(self) -> None:
        self.event_id = str(self.event_id)
        self.clicked, self.left = list(map(str, self.clicked or ())), bool(self.left)
        if self.reward is not None and not math.isfinite(self.reward):
            raise InputError(f"reward is {self.reward}; it must be a finite number")


Message = TypeVar("Message", RankRequest, Feedback)


def parse(message: bytes | str | dict[str, Any] | Message, kind: type[Message]) -> Message:
    """A checked message, from JSON text or from Python objects such as NumPy vectors."""
    if isinstance(message, kind):
        return message
    try:
        if isinstance(message, bytes | str):
            return msgspec.json.decode(message, type=kind)
        return msgspec.convert(msgspec.to_builtins(message, enc_hook=_plain), kind)
    except (msgspec.DecodeError, UnicodeError, TypeError) as error:
        raise InputError(str(error)) from None


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a request cannot hold a {type(value).__name__}")
    return value.tolist()
