"""Play a simulator against a running server, as a product would, and watch the return rise.

slatewise serve --store demo-store --wait 2 --refit-every 3
python examples/play_simulator.py
"""

import argparse
import os
import uuid
from collections.abc import Iterator

import numpy as np

from slatewise.envs.options import split_name
from slatewise.envs.registry import single
from slatewise.serving.client import Client, Item, ServerError, User


def play(client: Client, task: str, requests: int, seed: int = 0) -> Iterator[tuple[int, float]]:
    """After each visit, yield the number of requests so far and the visit's total reward."""
    name, options = split_name(task)
    env = single(name, **options)
    k = env.action_space.shape[0]
    seen, _ = env.reset(seed=seed)
    visitor, total = str(uuid.uuid4()), 0.0
    for sent in range(1, requests + 1):
        user = User(visitor, features={"profile": seen["user"]})
        items = [Item(str(row), {"content": item}) for row, item in enumerate(seen["items"])]
        reply = client.rank(user, items, k=k)

        seen, reward, left, cut, info = env.step(np.array(reply.slate, int))
        clicked = [item for item, click in zip(reply.slate, info["clicks"], strict=True) if click]
        try:
            client.feedback(reply.event_id, clicked, reward=reward, left=left)
        except ServerError as error:
            if error.status != 410:  # too late: the slate counts as unclicked, and play goes on
                raise

        total += reward
        if left or cut:
            yield sent, total
            seen, _ = env.reset()
            visitor, total = str(uuid.uuid4()), 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description="Play a simulator against a running server.")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--task", default="lowrank", choices=["lowrank", "interest", "lock"])
    parser.add_argument("--requests", type=int, default=30_000)
    options = parser.parse_args()

    with Client(options.url, token=os.environ.get("SLATEWISE_TOKEN")) as client:
        returns, report_at = [], options.requests / 10
        for sent, total in play(client, options.task, options.requests):
            returns.append(total)
            if sent >= report_at:
                print(f"{sent:>7,} requests: {np.mean(returns):.2f} per visit", flush=True)
                returns, report_at = [], report_at + options.requests / 10


if __name__ == "__main__":
    main()
