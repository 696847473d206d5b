"""Where the arithmetic runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec
from threading import Lock

from threadpoolctl import ThreadpoolController

_limiting = Lock()


def device_name() -> str:
    """Where JAX runs: `cpu`, or the accelerator's own name."""
    import jax

    return jax.devices()[0].device_kind


@cache
def has_accelerator() -> bool:
    """Answers without the second that JAX takes to load, unless it has a plugin for a GPU."""
    return find_spec("jax_plugins") is not None and device_name() != "cpu"


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our matrices are small. More threads gain nothing, and stall when the cores are busy."""
    # Of calls that overlap only the first sets the limit, or the last could make it permanent.
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas(len(sys.modules)).limit(limits=1):
            yield
    finally:
        _limiting.release()


@lru_cache(1)
def _blas(_imported: int) -> ThreadpoolController:
    """Looking for the libraries is slow, and only an import can bring another."""
    return ThreadpoolController().select(user_api="blas")
