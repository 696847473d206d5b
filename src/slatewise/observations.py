"""From a caller's arrays to the model's features, with a history if the state includes one."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from slatewise import inputs
from slatewise.errors import InputError
from slatewise.learning.history import advance, history_width
from slatewise.model.transitions import Features


class ArrayEncoder(ABC):
    """Validates and encodes the arguments of `Agent`'s array methods."""

    history_width: int

    @abstractmethod
    def encode_user(self, name: str, user: Any, history: Any) -> Features:
        """One user, as one row that shares no memory with the arguments."""

    @abstractmethod
    def users(self, given: Any, histories: Any = None) -> Features: ...

    @abstractmethod
    def items(self, given: Any, *axes: int) -> Features:
        """`axes` are the allowed numbers of axes of the result."""

    @abstractmethod
    def advance_encoded(self, histories: Any, shown: Features, clicks: Any) -> np.ndarray:
        """The histories after slates of encoded items. Hidden clicks are None."""

    def advance(self, histories: Any, shown: Any, clicks: Any) -> np.ndarray:
        if not self.history_width:
            return histories
        return self.advance_encoded(histories, self.items(shown, 3), clicks)

    def validate_histories(self, histories: Any, user_count: int) -> np.ndarray:
        """None stands for new users."""
        if histories is None:
            return np.zeros((user_count, self.history_width), np.float32)
        histories = inputs.features("history", histories, self.history_width, 2).values
        if len(histories) != user_count:
            raise InputError(f"there are {user_count} users but {len(histories)} histories")
        return histories

    @staticmethod
    def validate_clicks(clicks: Any, shape: tuple[int, ...]) -> np.ndarray:
        """With hidden clicks, every shown item counts as consumed."""
        return np.ones(shape, bool) if clicks is None else inputs.flags("clicks", clicks, shape)


class PlainObservations(ArrayEncoder):
    """For a model that learned from arrays. `slatewise.logs.observations` does this for a log's."""

    def __init__(self, user_width: int, item_width: int, item_centre: np.ndarray | None) -> None:
        self.user_width, self.item_width, self.item_centre = user_width, item_width, item_centre
        self.history_width = 0 if item_centre is None else history_width(item_width)

    def encode_user(self, name: str, user: Any, history: Any) -> Features:
        users = Features.dense(inputs.vector(name, user, self.user_width)[None].copy())
        histories = None if history is None else inputs.numbers("history", history)[None]
        return self._append_histories(users, histories)

    def users(self, given: Any, histories: Any = None) -> Features:
        return self._append_histories(inputs.features("user", given, self.user_width, 2), histories)

    def _append_histories(self, users: Features, histories: Any) -> Features:
        if not self.history_width:
            return users
        histories = self.validate_histories(histories, len(users.values))
        return users._replace(values=np.hstack([users.values, histories]))

    def items(self, given: Any, *axes: int) -> Features:
        return inputs.features("items", given, self.item_width, *axes)

    def advance_encoded(self, histories: Any, shown: Features, clicks: Any) -> np.ndarray:
        if self.item_centre is None:
            return histories
        histories = self.validate_histories(histories, len(shown.values))
        clicks = self.validate_clicks(clicks, shown.values.shape[:-1])
        return advance(histories, shown.values - self.item_centre, clicks)
