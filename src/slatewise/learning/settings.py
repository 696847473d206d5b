"""What a user may choose about learning. Everything else is set from the data."""

from dataclasses import dataclass, fields

from slatewise import inputs
from slatewise.defaults import DEFAULT_DISCOUNT, EXPLORATIONS
from slatewise.errors import InputError


@dataclass(frozen=True)
class Settings:
    discount: float = DEFAULT_DISCOUNT
    explore: str = "ucb"
    history: bool | None = None
    """Whether the state includes a summary of past clicks. None: only if users look all alike."""
    epsilon: float = 0.1
    """The share of uniform slates under `explore="epsilon"`."""
    temperature: float = 0.3
    """Under `explore="boltzmann"`, in units of the spread of a user's item scores."""

    # The rest switch off one part each, to measure what it is worth.
    optimism: float = 20.0
    """α, in units of the rewards' spread."""
    probes: bool = True
    wear: bool = True
    drift: bool = True
    critic: bool = True
    learn_features: bool = True

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is float:
                value = inputs.validate_float(field.name, value)
            elif field.type is bool or (field.type == bool | None and value is not None):
                value = inputs.validate_boolean(field.name, value)
            object.__setattr__(self, field.name, value)
        if not 0 <= self.discount < 1:
            raise InputError(f"discount must be at least 0 and below 1, not {self.discount}")
        if not isinstance(self.explore, str) or self.explore not in EXPLORATIONS:
            raise InputError(f"explore is {self.explore!r}; use one of {', '.join(EXPLORATIONS)}")
        if not 0 <= self.epsilon <= 1:
            raise InputError(f"epsilon must be between 0 and 1, not {self.epsilon}")
        if not self.temperature > 0:
            raise InputError(f"temperature must be above 0, not {self.temperature}")
