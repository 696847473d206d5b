"""One function over many shards."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from slatewise.cluster.connection import ATTEMPTS, connect, fetch

Shard = TypeVar("Shard")
Result = TypeVar("Result")


def map(function: Callable[[Shard], Result], shards: Iterable[Shard], workers: int) -> list[Result]:
    """`[function(shard) for shard in shards]`, with at most `workers` running at once."""
    results = dict(completed(function, shards, workers))
    return [results[index] for index in range(len(results))]


def completed(
    function: Callable[[Shard], Result], shards: Iterable[Shard], workers: int
) -> Iterator[tuple[int, Result]]:
    """Each shard's index and result, exactly once, as they finish. One worker needs no Ray.

    A shard whose worker dies runs again, so `function` should have no effect but its result.
    """
    waiting = enumerate(shards)
    if workers <= 1:
        yield from ((index, function(shard)) for index, shard in waiting)
        return
    ray = connect(workers)
    task = ray.remote(max_retries=ATTEMPTS - 1, scheduling_strategy="SPREAD")(_call)
    shared = ray.put(function)
    running: dict[Any, int] = {}
    try:
        while True:
            for index, shard in islice(waiting, workers - len(running)):
                running[task.remote(shared, shard)] = index
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            yield running.pop(done), fetch(ray, done)
    finally:
        for reference in running:
            ray.cancel(reference)


def _call(function: Callable[[Any], Any], shard: Any) -> Any:
    return function(shard)
