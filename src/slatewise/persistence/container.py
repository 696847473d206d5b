"""One safetensors file: a JSON header and arrays, with a format version and a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from slatewise.errors import InputError
from slatewise.persistence.migrations import MIGRATIONS

FORMAT = 2
HEADER_KEY = "header"
METADATA_KEY = "slatewise"
LENGTH_PREFIX_BYTES = 8
"""A safetensors file starts with the length of its own JSON index."""

_PARSE_ERRORS = (safetensors.SafetensorError, KeyError, TypeError, ValueError)

Arrays = dict[str, np.ndarray]


class FileContent(NamedTuple):
    header: dict[str, Any]
    arrays: Arrays


def encode_content(content: FileContent) -> bytes:
    arrays = {key: np.asarray(array, order="C") for key, array in content.arrays.items()}
    # The header is stored as an array, because safetensors limits the size of its metadata.
    arrays[HEADER_KEY] = np.frombuffer(json.dumps(content.header).encode(), np.uint8)
    metadata = json.dumps({"format": FORMAT, "checksum": _compute_checksum(arrays)})
    return safetensors.numpy.save(arrays, {METADATA_KEY: metadata})


def decode_content(data: bytes, source: str) -> FileContent:
    """The content of `data`, in the current format. `source` names it in errors."""
    try:
        arrays = safetensors.numpy.load(data)
        index_end = LENGTH_PREFIX_BYTES + int.from_bytes(data[:LENGTH_PREFIX_BYTES], "little")
        metadata = json.loads(data[LENGTH_PREFIX_BYTES:index_end])["__metadata__"]
        return _verify_and_migrate(metadata, arrays, source)
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        raise _create_parse_error(source, error) from None


def read_content(path: Path) -> FileContent:
    """Like `decode_content`, but the file is mapped, so a large model is in memory only once."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        return _verify_and_migrate(metadata, arrays, str(path))
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        raise _create_parse_error(str(path), error) from None


def _verify_and_migrate(metadata: dict[str, str], arrays: Arrays, source: str) -> FileContent:
    file_metadata = json.loads(metadata[METADATA_KEY])
    version = int(file_metadata["format"])
    if version > FORMAT:
        raise InputError(
            f"{source} has format {version}, but this slatewise reads up to {FORMAT}: upgrade it"
        )
    if file_metadata["checksum"] != _compute_checksum(arrays):
        raise InputError(f"{source} is damaged: its checksum does not match its content")
    header = json.loads(arrays.pop(HEADER_KEY).tobytes())
    for old_version in range(version, FORMAT):
        header, arrays = MIGRATIONS[old_version](header, arrays)
    return FileContent(header, arrays)


def _create_parse_error(source: str, error: Exception) -> InputError:
    cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
    return InputError(f"{source} is damaged or is not a slatewise file ({cause})")


def _compute_checksum(arrays: Arrays) -> int:
    checksum = 0
    for key, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{key}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum
