"""From each earlier format to the next.

A migration describes files that already exist, so it uses literals and imports nothing of the
model. Never change one after its target format is released.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

Content = tuple[dict[str, Any], dict[str, np.ndarray]]

V1_ARCHITECTURE = {
    "hidden_unit_count": 64,
    "relu_unit_count": 32,
    "user_hidden_unit_count": 64,
    "embedding_width": 32,
    "position_count": 1000,
    "output_slots": {"reward": 0, "termination": 1, "choice": 2, "phi": 5},
    "critic_output_slots": {"value": 0, "no_click": 1, "click": 2, "item": 3},
    "choice_models": ["logit", "independent", "cascade"],
    "history_decay_rates": [0.4, 0.06],
    "clip_limit": 10.0,
}
_V1_SCALER = {"inverse_spread": "inverse_std"}
_V1_Q_FUNCTION = {
    "plan": (
        "value_function",
        {"values": "value_weights", "ahead": "next_value_weights", "share": "click_credit_scale"},
    ),
    "critic": (
        "critic",
        {
            "first": "input_weights",
            "first_bias": "hidden_bias",
            "second": "output_weights",
            "direct": "skip_weights",
            "bias": "output_bias",
        },
    ),
}
_V1_MODEL = {
    "user_scaler": ("user_scaler", _V1_SCALER),
    "item_scaler": ("item_scaler", _V1_SCALER),
    "tokens": "embeddings",
    "net": (
        "network",
        {
            "user_in": "user_input_weights",
            "user_bias": "user_hidden_bias",
            "user_out": "user_output_weights",
            "user_direct": "user_skip_weights",
            "by_latent": "latent_weights",
            "bias": "context_bias",
            "item_added": "item_additive_weights",
            "item_gated": "item_gated_weights",
            "idle": "no_click_weights",
            "out": "output_weights",
            "positions": "position_parameters",
        },
    ),
    "mixture": ("mixture", {"centres": "means"}),
    "reward_spread": "reward_scale",
    "choice_index": "choice_model_index",
    "leaving": (
        "termination",
        {
            "trust": "network_logit_weight",
            "by_click": "click_weight",
            "by_latent": "latent_weights",
            "by_state": "state_weights",
        },
    ),
    "wear": "time_budget_weights",
}
V1_KEY_RENAMES: dict[str, Any] = {
    "knowledge": (
        "parameters",
        {
            "model": ("model", _V1_MODEL),
            "greedy": ("greedy", _V1_Q_FUNCTION),
            "hopeful": ("optimistic", _V1_Q_FUNCTION),
            "slate_bonus": ("slate_bonus", {"unit": "reward_range"}),
        },
    ),
    "centre": "item_mean",
    "memory": (
        "replay_buffer",
        {
            "menus": "candidate_sets",
            "state": "state_index",
            "next_state": "next_state_index",
            "menu": "candidate_set_index",
            "hidden": "clicks_unobserved",
            "left": "terminated",
            "visit": "episode_id",
            "person": "user_key",
        },
    ),
    "collector": (
        "collector",
        {
            "steps": "step_count",
            "resets": "reset_count",
            "played": "actions",
            "returns": "recent_returns",
            "visit": "episode_ids",
            "earned": "episode_returns",
            "probes": "probe_counts",
        },
    ),
}
"""Each component of a dotted key gives its new name, with the renames below it if it has any."""
V1_NO_ENCODER = {"lineage": "vectors-"}
"""A server gave this lineage prefix to the encoder of a model from `train`."""
V1_MIN_GENERATED_EPISODE_ID = -(2**40)
"""`observe` counted episode ids down from -1. Those of a log are 64-bit hashes."""


def migrate_v1_to_v2(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Content:
    arrays = {_rename_key(key, V1_KEY_RENAMES): array for key, array in arrays.items()}
    user_width, item_width, k = header["sizes"]
    settings, schedule, run = header["settings"], header["schedule"], header.get("run")
    if run is not None:
        arrays["collector.checksums"] = np.zeros(0, np.uint32)
        run = {
            "env": run["env"],
            "factory": None,
            "steps": run["steps"],
            "seed": run["seed"],
            "num_envs": run["sizes"][0],
        }
    groups = {key.partition(".")[0] for key in arrays} - {"encoder"}
    if schedule["learned"]:
        groups.add("parameters")
    # Format 1 stored pending outcomes in the replay buffer, and did not count them.
    episode_ids = arrays.get("replay_buffer.episode_id", np.zeros(0, np.int64))
    lowest_id = int(episode_ids[episode_ids > V1_MIN_GENERATED_EPISODE_ID].min(initial=0))
    is_fitted_to_log = not header.get("encoder", V1_NO_ENCODER)["lineage"].startswith("vectors-")
    migrated = {
        "architecture": V1_ARCHITECTURE,
        "user_width": user_width,
        "item_width": item_width,
        "k": k,
        # Format 1 did not validate the types of settings.
        "settings": {
            "discount": float(settings["discount"]),
            "explore": settings["explore"],
            "history": None if settings["history"] is None else bool(settings["history"]),
            "epsilon": float(settings["epsilon"]),
            "temperature": float(settings["temperature"]),
            "optimism": float(settings["optimism"]),
            "probes": bool(settings["probes"]),
            "time_budget": bool(settings["wear"]),
            "residual_dynamics": bool(settings["drift"]),
            "critic": bool(settings["critic"]),
            "learn_features": bool(settings["learn_features"]),
        },
        "schedule": {
            "trained_step_count": schedule["learned"],
            "refit_interval": schedule["due"],
            "weight_decay": schedule["decay"],
            "last_tuning_step": schedule["tuned_at"],
        },
        # A plan that was fitted to a log is kept, but a refit must test it before it counts again.
        "planning": {"weight": 0.0, "evidence_step_count": 0} if is_fitted_to_log else None,
        # Format 1 did not store which events a server had learned from: any earlier one may be.
        "served_time_span": (0.0, time.time()) if "serving" in header["notes"] else None,
        "observed_step_count": max(schedule["learned"], -lowest_id),
        "rng_state": header["rng"],
        "metadata": header["notes"],
        "array_groups": sorted(groups),
        "encoder": header.get("encoder"),
        "run": run,
    }
    return migrated, arrays


def _rename_key(key: str, renames: dict[str, Any]) -> str:
    component, _, rest = key.partition(".")
    match renames.get(component):
        case None:
            return key
        case (name, nested_renames):
            return f"{name}.{_rename_key(rest, nested_renames)}"
        case name:
            return name


MIGRATIONS: dict[int, Callable[[dict[str, Any], dict[str, np.ndarray]], Content]] = {
    1: migrate_v1_to_v2
}
"""By the version that each reads. They run after the checksum is verified."""
