"""The JSON header of a model or checkpoint. Its field names are stored keys: do not rename them.

A field that is added within a format needs a default, so that earlier files still decode.
"""

from typing import Any

import msgspec

from slatewise.errors import InputError
from slatewise.learning import critic, history
from slatewise.model import network, scaling
from slatewise.slates.choice import CHOICE_MODELS, MAX_SLATE

DECAY_RATE_DECIMALS = 6
"""The rates are float32; rounding stores them as they are written in the source."""


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every part of the header."""


class Architecture(Section, frozen=True):
    """The constants that give the stored weights their meaning."""

    hidden_unit_count: int
    relu_unit_count: int
    user_hidden_unit_count: int
    embedding_width: int
    position_count: int
    output_slots: dict[str, int]
    critic_output_slots: dict[str, int]
    choice_models: list[str]
    history_decay_rates: list[float]
    clip_limit: float


class StoredSettings(Section, frozen=True):
    discount: float
    explore: str
    history: bool | None
    epsilon: float
    temperature: float
    optimism: float
    probes: bool
    time_budget: bool
    residual_dynamics: bool
    critic: bool
    learn_features: bool


class StoredSchedule(Section, frozen=True):
    trained_step_count: int
    refit_interval: int
    weight_decay: float
    last_tuning_step: int


class StoredPlanning(Section, frozen=True):
    weight: float
    evidence_step_count: int


class TrainingRun(Section, frozen=True):
    """With the settings and the widths, what a `train` call must repeat to resume a checkpoint."""

    env: str | None
    """The environment's name, or None for a factory or an instance."""
    factory: str | None
    """The qualified name of the factory or of the instance's class. Format 1 did not store it."""
    steps: int
    seed: int
    num_envs: int


class Header(Section, frozen=True):
    architecture: Architecture
    user_width: int
    item_width: int
    k: int
    settings: StoredSettings
    schedule: StoredSchedule
    planning: StoredPlanning | None
    served_time_span: tuple[float, float] | None
    observed_step_count: int
    rng_state: dict[str, Any]
    metadata: dict[str, Any]
    array_groups: list[str]
    """The key prefixes that the file holds. Every key of a listed group is required."""
    encoder: dict[str, Any] | None
    """Versioned and migrated by `Encoder.from_state`."""
    run: TrainingRun | None
    """None except in a checkpoint."""


def get_architecture() -> Architecture:
    return Architecture(
        hidden_unit_count=network.HIDDEN,
        relu_unit_count=network.BENT,
        user_hidden_unit_count=network.USER_HIDDEN,
        embedding_width=network.TOKEN_WIDTH,
        position_count=MAX_SLATE,
        output_slots={
            "reward": network.REWARD,
            "termination": network.LEAVE,
            "choice": network.CHOICE,
            "phi": network.PHI,
        },
        critic_output_slots={
            "value": critic.VALUE,
            "no_click": critic.IDLE,
            "click": critic.CLICK,
            "item": critic.ITEM,
        },
        choice_models=[choice_model.name for choice_model in CHOICE_MODELS],
        history_decay_rates=[
            round(float(rate), DECAY_RATE_DECIMALS) for rate in history.RATES.flat
        ],
        clip_limit=scaling.REACH,
    )


def encode_header(header: Header) -> dict[str, Any]:
    return msgspec.to_builtins(header, enc_hook=_convert_numpy_value)


def decode_header(fields: dict[str, Any], source: str) -> Header:
    """Raises `InputError` for a missing key, or weights of another architecture."""
    try:
        header = msgspec.convert(fields, Header)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} has an invalid header: {error}") from None
    expected = msgspec.structs.asdict(get_architecture())
    for key, value in msgspec.structs.asdict(header.architecture).items():
        if value != expected[key]:
            raise InputError(
                f"{source} was saved with {key} = {value}, but this slatewise uses {expected[key]}"
            )
    return header


def _convert_numpy_value(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InputError(f"agent.notes holds a {type(value).__name__}, which JSON cannot store")
    return value.tolist()
