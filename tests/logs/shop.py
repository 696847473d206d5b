"""A made-up shop with known tastes: phones like sport, desktops like news."""

import numpy as np
import polars as pl

TOPICS = ["sport", "news", "food"]
ITEMS = pl.DataFrame(
    {
        "id": ["007", "7", "é", *(f"item {n}" for n in range(3, 12))],
        "topic": TOPICS * 4,
        "minutes": [None, *range(1, 12)],
    }
)
OPTIONS = {"items": ITEMS, "user_features": "device,age"}


def shop_log(slates, seed=0):
    """Uniform slates of three. A user has ten of them, in two visits."""
    rng, row = np.random.default_rng(seed), np.arange(slates)
    user = row // 10
    shown = np.argsort(rng.random((slates, 12)))[:, :3]
    appeal = np.where(shown % 3 == user[:, None] % 2, 0.5, -2.5)
    clicks = rng.random(shown.shape) < 1 / (1 + np.exp(-appeal))
    ids = ITEMS["id"].to_numpy()[shown]
    return pl.DataFrame(
        {
            "user": [f"u{seed}-{number}" for number in user],
            "time": 1_770_000_000 + 60 * row + 3_600 * (row // 5),
            "shown": ids.tolist(),
            "clicked": [each[hit].tolist() for each, hit in zip(ids, clicks, strict=True)],
            "device": np.where(user % 2, "desktop", "phone"),
            "age": [None if number % 7 == 0 else 20.5 + number % 40 for number in user.tolist()],
        }
    )


def topics(reply):
    return [ITEMS.filter(pl.col("id") == item)["topic"].item() for item in reply["slate"]]
