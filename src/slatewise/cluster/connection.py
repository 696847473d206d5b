"""Joining a Ray cluster, or starting a private one."""

import importlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from slatewise.errors import InputError

ATTEMPTS = 4
"""How often a piece of work is tried before the deaths of its workers are blamed on it."""


def connect(workers: int) -> Any:
    """The `ray` module, connected. A connection that the caller already made is kept."""
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise InputError('--workers needs Ray. In the checkout: pip install ".[ray]"') from error
    if ray.is_initialized():
        return ray
    # Workers' output would otherwise be echoed into ours, which may be one JSON object.
    quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
    if address := os.environ.get("RAY_ADDRESS"):
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise InputError(f"cannot reach Ray at RAY_ADDRESS={address}: {error}") from error
    else:
        with private_nodes():
            ray.init("local", num_cpus=workers, include_dashboard=False, **quiet)
    return ray


@contextmanager
def private_nodes() -> Iterator[None]:
    """Ray nodes started in this block listen on loopback only and contact no other host.

    By default they accept code from the whole network. And even with the dashboard and usage
    statistics off, the dashboard's process asks cloud metadata addresses where it is running.
    """
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, settings),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def fetch(ray: Any, reference: Any) -> Any:
    """A worker's result. Its InputError comes back as it was, without Ray's traceback."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):
            raise error.cause from None
        raise
