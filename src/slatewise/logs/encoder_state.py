"""The saved form of an encoder: a JSON header and named arrays.

The keys here are part of the file format. They do not follow the names in Python, and a change
to them needs a migration.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from slatewise.errors import InputError
from slatewise.logs.encoder import Encoder, Histories, Pools, Schema
from slatewise.logs.fields import Category, Field, Numbers
from slatewise.logs.labels import labels
from slatewise.logs.text_formats import TextFormat
from slatewise.logs.user_data import UNKNOWN_USER, ValueOwners, compute_value_keys
from slatewise.model.transitions import Features

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

_LINEAGE_CATALOGUE_ROWS = 1_000
_FORMAT_1_HEADER_KEYS = {
    "lineage": "lineage",
    "ids": "item_ids",
    "vocabulary": "vocabulary_size",
    "recent": "recent_click_count",
    "averages": "uses_moving_averages",
    "pooled_by": "pool_feature",
    "smallest_pool": "min_pool_size",
}
_FORMAT_1_ARRAY_KEYS = {
    "values": "catalogue.values",
    "tokens": "catalogue.tokens",
    "showings": "catalogue.impression_counts",
    "centre": "projection.mean",
    "basis": "projection.basis",
    "people": "histories.user_keys",
    "states": "histories.states",
    "times": "histories.last_seen_times",
    "contexts": "pools.context_hashes",
    "rows": "pools.catalogue_rows",
}


def serialize_encoder(encoder: Encoder) -> tuple[Header, Arrays]:
    arrays = {
        "catalogue.values": encoder.catalogue.values,
        "catalogue.tokens": encoder.catalogue.tokens,
        "catalogue.impression_counts": encoder.showings,
        "projection.mean": encoder.centre,
        "projection.basis": encoder.basis,
        "histories.user_keys": encoder.known.people,
        "histories.states": encoder.known.states,
        "histories.last_seen_times": encoder.known.times,
        "pools.context_hashes": encoder.pools.contexts,
        "pools.catalogue_rows": encoder.pools.rows,
        "owners.value_keys": encoder.owners.value_keys,
        "owners.user_keys": encoder.owners.user_keys,
    }
    if encoder.fingerprints is not None:
        arrays["fingerprints"] = encoder.fingerprints
    header = _serialize_schema(encoder.schema) | {"has_fingerprints": "fingerprints" in arrays}
    return header, {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def deserialize_encoder(header: Header, arrays: Mapping[str, np.ndarray]) -> Encoder:
    try:
        if "version" in header:
            header, arrays = migrate_format_1(header, arrays)
        return Encoder(
            schema=_deserialize_schema(header),
            catalogue=Features(arrays["catalogue.values"], arrays["catalogue.tokens"]),
            showings=arrays["catalogue.impression_counts"],
            centre=arrays["projection.mean"],
            basis=arrays["projection.basis"],
            known=Histories(
                arrays["histories.user_keys"],
                arrays["histories.states"],
                arrays["histories.last_seen_times"],
            ),
            pools=Pools(arrays["pools.context_hashes"], arrays["pools.catalogue_rows"]),
            fingerprints=arrays["fingerprints"] if header["has_fingerprints"] else None,
            owners=ValueOwners(arrays["owners.value_keys"], arrays["owners.user_keys"]),
        )
    except KeyError as error:
        raise InputError(f"the model is damaged: its encoder lacks the key {error}") from None


def compute_lineage(encoder: Encoder) -> str:
    """Hash what gives a history its meaning, in its saved form."""
    digest = hashlib.blake2b(digest_size=8)
    digest.update(msgspec.json.encode(_serialize_schema(encoder.schema), order="sorted"))
    digest.update(encoder.catalogue.values[:_LINEAGE_CATALOGUE_ROWS].tobytes())
    digest.update(encoder.basis.tobytes())
    return digest.hexdigest()


def _serialize_schema(schema: Schema) -> Header:
    return {
        "lineage": schema.lineage,
        "user_fields": list(map(_serialize_field, schema.user_fields)),
        "item_fields": list(map(_serialize_field, schema.item_fields)),
        "item_ids": schema.ids,
        "vocabulary_size": schema.vocabulary,
        "recent_click_count": schema.recent,
        "uses_moving_averages": schema.averages,
        "pool_feature": schema.pooled_by,
        "min_pool_size": schema.smallest_pool,
    }


def _deserialize_schema(header: Header) -> Schema:
    return Schema(
        lineage=header["lineage"],
        user_fields=list(map(_deserialize_field, header["user_fields"])),
        item_fields=list(map(_deserialize_field, header["item_fields"])),
        ids=header["item_ids"],
        vocabulary=header["vocabulary_size"],
        recent=header["recent_click_count"],
        averages=header["uses_moving_averages"],
        pooled_by=header["pool_feature"],
        smallest_pool=header["min_pool_size"],
    )


def _serialize_field(field: Field) -> Header:
    optional = {}
    if text_format := field.text_format:
        optional["text_format"] = {
            "decimal_mark": text_format.decimal,
            "unit": text_format.unit,
            "date_order": text_format.date_order,
        }
    if isinstance(field, Numbers):
        return {
            "type": "numeric",
            "name": field.name,
            "size": field.size,
            "offset": field.centre,
            "scale": field.spread,
            "has_missing_indicator": field.flagged,
            **optional,
        }
    return {
        "type": "category",
        "name": field.name,
        "level_hashes": field.levels,
        "token_hashes": list(field.tokens),
        "token_indices": list(field.tokens.values()),
        "is_numeric": field.is_numeric,
        **optional,
    }


def _deserialize_field(saved: Header) -> Field:
    text_format = None
    if keys := saved.get("text_format"):
        text_format = TextFormat(keys["decimal_mark"], keys["unit"], keys["date_order"])
    if saved["type"] == "numeric":
        scaling = saved["offset"], saved["scale"]
        return Numbers(
            saved["name"], saved["size"], *scaling, saved["has_missing_indicator"], text_format
        )
    if saved["type"] != "category":
        raise InputError(f"the model is damaged: its encoder has a field of type {saved['type']!r}")
    tokens = dict(zip(saved["token_hashes"], saved["token_indices"], strict=True))
    return Category(saved["name"], saved["level_hashes"], tokens, saved["is_numeric"], text_format)


def migrate_format_1(header: Header, arrays: Mapping[str, np.ndarray]) -> tuple[Header, Arrays]:
    """Rename the keys of format 1, and replace its category values by their hashes."""
    if header["version"] != 1:
        raise InputError(f"the model's encoder has the unknown version {header['version']!r}")
    new_header = {new: header[old] for old, new in _FORMAT_1_HEADER_KEYS.items()}
    new_arrays = {new: arrays[old] for old, new in _FORMAT_1_ARRAY_KEYS.items()}
    for key in "user_fields", "item_fields":
        numeric_names = {field["name"] for field in header[key] if field["type"] == "numbers"}
        new_header[key] = [_migrate_field(field, numeric_names) for field in header[key]]
    new_header["has_fingerprints"] = "fingerprints" in arrays
    if "fingerprints" in arrays:
        new_arrays["fingerprints"] = arrays["fingerprints"]

    # Format 1 has no owners, so any value of a user feature with many values may be rare.
    value_keys = [np.zeros(0, np.int64)]
    for field in new_header["user_fields"]:
        if field["type"] == "category" and not field["level_hashes"]:
            value_keys.append(compute_value_keys("user", field["name"], field["token_hashes"]))
            if field["name"] == header["pooled_by"]:
                value_keys.append(compute_value_keys("user", field["name"], arrays["contexts"]))
    rare_keys = np.unique(np.concatenate(value_keys))
    new_arrays["owners.value_keys"] = rare_keys
    new_arrays["owners.user_keys"] = np.full_like(rare_keys, UNKNOWN_USER)
    return new_header, new_arrays


def _migrate_field(field: Header, numeric_names: set[str]) -> Header:
    if field["type"] == "numbers":
        return {
            "type": "numeric",
            "name": field["name"],
            "size": field["size"],
            "offset": field["centre"],
            "scale": field["spread"],
            "has_missing_indicator": field["flagged"],
        }
    return {
        "type": field["type"],
        "name": field["name"],
        "level_hashes": labels(field["levels"]).tolist(),
        "token_hashes": labels(field["tokens"]).tolist(),
        "token_indices": list(field["tokens"].values()),
        "is_numeric": field["name"] in numeric_names,
    }
