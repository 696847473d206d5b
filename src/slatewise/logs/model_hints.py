"""What a fitted model knows about a log, so that the log is read as the model's own was."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from slatewise.logs.fields import Category, Field

if TYPE_CHECKING:
    from slatewise.logs.encoder import Encoder


class ModelHints(NamedTuple):
    user_features: Sequence[str] = ()
    """Columns of these names need no option."""
    user_categories: Collection[str] = ()
    """These features stay text, even if this log's values look like numbers or dates."""
    item_categories: Collection[str] = ()
    item_ids: Sequence[str] = ()
    """These ids keep their spelling: a model of format 1 may hold `101.0`."""
    people: Mapping[int, bytes] = {}
    """The labels of the users and sessions whose ids keep their spelling."""


NO_HINTS = ModelHints()


def build_hints(encoder: "Encoder") -> ModelHints:
    schema = encoder.schema
    return ModelHints(
        user_features=[field.name for field in schema.user_fields],
        user_categories=_get_category_names(schema.user_fields),
        item_categories=_get_category_names(schema.item_fields),
        item_ids=schema.ids,
        people=encoder.known,
    )


def _get_category_names(fields: Sequence[Field]) -> set[str]:
    return {field.name for field in fields if isinstance(field, Category) and not field.is_numeric}
