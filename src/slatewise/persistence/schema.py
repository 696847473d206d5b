"""The tables from stored keys to attributes.

Renaming an attribute changes only the right-hand side of a table. Adding, removing or renaming
an array's key needs a new format version and a migration.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slatewise.learning.critic import Critic
from slatewise.learning.novelty import Novelty
from slatewise.learning.paper import SlateBonus
from slatewise.learning.pending import OpenEpisode
from slatewise.learning.planning import Plan
from slatewise.learning.policy import Knowledge
from slatewise.learning.recording import CollectorState, RecorderState
from slatewise.learning.search import Stance
from slatewise.model.leaving import Leaving
from slatewise.model.mixture import Mixture
from slatewise.model.model import Model
from slatewise.model.network import Network
from slatewise.model.scaling import Scaler
from slatewise.model.transitions import Features, Transitions
from slatewise.persistence.container import Arrays

ARRAY = np.asarray


class Table(NamedTuple):
    """How one class is stored. Each key gives an attribute, and its table or its conversion."""

    constructor: Callable[..., Any]
    keys: dict[str, tuple[str, Any]]


SETTINGS_ATTRIBUTES = {
    "discount": "discount",
    "explore": "explore",
    "history": "history",
    "epsilon": "epsilon",
    "temperature": "temperature",
    "optimism": "optimism",
    "probes": "probes",
    "time_budget": "wear",
    "residual_dynamics": "drift",
    "critic": "critic",
    "learn_features": "learn_features",
}
SCHEDULE_ATTRIBUTES = {
    "trained_step_count": "learned",
    "refit_interval": "due",
    "weight_decay": "decay",
    "last_tuning_step": "tuned_at",
}

SCALER = Table(Scaler, {"mean": ("mean", ARRAY), "inverse_std": ("inverse_spread", ARRAY)})
NETWORK = Table(
    Network,
    {
        "user_input_weights": ("user_in", ARRAY),
        "user_hidden_bias": ("user_bias", ARRAY),
        "user_output_weights": ("user_out", ARRAY),
        "user_skip_weights": ("user_direct", ARRAY),
        "latent_weights": ("by_latent", ARRAY),
        "context_bias": ("bias", ARRAY),
        "item_additive_weights": ("item_added", ARRAY),
        "item_gated_weights": ("item_gated", ARRAY),
        "no_click_weights": ("idle", ARRAY),
        "output_weights": ("out", ARRAY),
        "position_parameters": ("positions", ARRAY),
        "reward_noise": ("reward_noise", ARRAY),
    },
)
MIXTURE = Table(Mixture, {"means": ("centres", ARRAY), "variance": ("variance", ARRAY)})
TERMINATION = Table(
    Leaving,
    {
        "network_logit_weight": ("trust", float),
        "click_weight": ("by_click", float),
        "latent_weights": ("by_latent", ARRAY),
        "state_weights": ("by_state", ARRAY),
    },
)
MODEL = Table(
    Model,
    {
        "user_scaler": ("user_scaler", SCALER),
        "item_scaler": ("item_scaler", SCALER),
        "embeddings": ("tokens", ARRAY),
        "network": ("net", NETWORK),
        "mixture": ("mixture", MIXTURE),
        "reward_mean": ("reward_mean", float),
        "reward_scale": ("reward_spread", float),
        "choice_model_index": ("choice_index", int),
        "termination": ("leaving", TERMINATION),
        "time_budget_weights": ("wear", ARRAY),
    },
)
VALUE_FUNCTION = Table(
    Plan,
    {
        "value_weights": ("values", ARRAY),
        "next_value_weights": ("ahead", ARRAY),
        "click_credit_scale": ("share", float),
    },
)
CRITIC = Table(
    Critic,
    {
        "input_weights": ("first", ARRAY),
        "hidden_bias": ("first_bias", ARRAY),
        "output_weights": ("second", ARRAY),
        "skip_weights": ("direct", ARRAY),
        "output_bias": ("bias", ARRAY),
    },
)
Q_FUNCTION = Table(
    Stance,
    {
        "value_function": ("plan", VALUE_FUNCTION),
        "alpha": ("alpha", float),
        "critic": ("critic", CRITIC),
    },
)
SLATE_BONUS = Table(
    SlateBonus,
    {"whitening": ("whitening", ARRAY), "alpha": ("alpha", float), "reward_range": ("unit", float)},
)
NOVELTY = Table(Novelty, {"whitening": ("whitening", ARRAY), "probe_rate": ("probe_rate", ARRAY)})
PARAMETERS = Table(
    Knowledge,
    {
        "model": ("model", MODEL),
        "greedy": ("greedy", Q_FUNCTION),
        "optimistic": ("hopeful", Q_FUNCTION),
        "whitening": ("whitening", ARRAY),
        "slate_bonus": ("slate_bonus", SLATE_BONUS),
        "novelty": ("novelty", NOVELTY),
    },
)
FEATURES = Table(Features, {"values": ("values", ARRAY), "tokens": ("tokens", ARRAY)})
TRANSITIONS = Table(
    Transitions,
    {
        "users": ("users", FEATURES),
        "items": ("items", FEATURES),
        "candidate_sets": ("menus", ARRAY),
        "state_index": ("state", ARRAY),
        "next_state_index": ("next_state", ARRAY),
        "candidate_set_index": ("menu", ARRAY),
        "shown": ("shown", ARRAY),
        "clicks": ("clicks", ARRAY),
        "clicks_unobserved": ("hidden", ARRAY),
        "reward": ("reward", ARRAY),
        "terminated": ("left", ARRAY),
        "episode_id": ("visit", ARRAY),
        "user_key": ("person", ARRAY),
    },
)
RECORDER = Table(
    RecorderState,
    {
        "users": ("users", FEATURES),
        "next_users": ("next_users", FEATURES),
        "items": ("items", FEATURES),
        "candidate_sets": ("candidate_sets", ARRAY),
        "last_candidate_sets": ("last_candidate_sets", ARRAY),
        "catalogue_start": ("catalogue_start", int),
        "catalogue_size": ("catalogue_size", int),
        "storage_budget": ("storage_budget", float),
        "has_next_state": ("has_next_state", ARRAY),
        "candidate_set_index": ("candidate_set_index", ARRAY),
        "shown": ("shown", ARRAY),
        "clicks": ("clicks", ARRAY),
        "clicks_unobserved": ("clicks_unobserved", ARRAY),
        "reward": ("reward", ARRAY),
        "terminated": ("terminated", ARRAY),
        "episode_id": ("episode_id", ARRAY),
    },
)
OPEN_EPISODE = Table(OpenEpisode, {"id": ("episode_id", int), "state": ("state", ARRAY)})
COLLECTOR = Table(
    CollectorState,
    {
        "step_count": ("step_count", int),
        "reset_count": ("reset_count", int),
        "actions": ("actions", ARRAY),
        "checksums": ("checksums", ARRAY),
        "recent_returns": ("recent_returns", ARRAY),
        "episode_ids": ("episode_ids", ARRAY),
        "episode_returns": ("episode_returns", ARRAY),
        "probe_counts": ("probe_counts", ARRAY),
        "histories": ("histories", ARRAY),
    },
)

ARRAY_GROUPS = {
    "parameters": PARAMETERS,
    "item_mean": ARRAY,
    "replay_buffer": TRANSITIONS,
    "pending": RECORDER,
    "open_episode": OPEN_EPISODE,
    "collector": COLLECTOR,
}
"""The optional parts of a file, by key prefix."""


def flatten_value(key: str, kind: Any, value: Any) -> Arrays:
    """The arrays of `value` under dotted keys that start with `key`."""
    if not isinstance(kind, Table):
        return {key: np.asarray(value)}
    arrays: Arrays = {}
    for suffix, (attribute, attribute_kind) in kind.keys.items():
        arrays |= flatten_value(f"{key}.{suffix}", attribute_kind, getattr(value, attribute))
    return arrays


def pop_value(key: str, kind: Any, arrays: Arrays) -> Any:
    """The inverse of `flatten_value`. It removes what it reads, or raises `KeyError`."""
    if not isinstance(kind, Table):
        return kind(arrays.pop(key))
    attributes = {
        attribute: pop_value(f"{key}.{suffix}", attribute_kind, arrays)
        for suffix, (attribute, attribute_kind) in kind.keys.items()
    }
    return kind.constructor(**attributes)


def get_stored_fields(table: dict[str, str], value: Any) -> dict[str, Any]:
    """The attributes of `value`, by header key."""
    return {key: getattr(value, attribute) for key, attribute in table.items()}


def get_attributes(table: dict[str, str], section: Any) -> dict[str, Any]:
    """The fields of a header section, by attribute."""
    return {attribute: getattr(section, key) for key, attribute in table.items()}
