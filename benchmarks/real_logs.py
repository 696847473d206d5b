"""Public logs as training and test frames. docs/fitting.md lists their sources and directories.

Both frames have the default columns of a log. A log without impressions gets sampled negatives.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

NEGATIVE_COUNT = 9
TRAIN_FRACTION = 0.75


@dataclass(frozen=True)
class Dataset:
    train: pl.DataFrame
    test: pl.DataFrame
    user_features: list[str] = field(default_factory=list)
    fit_options: dict[str, Any] = field(default_factory=dict)


def split_in_order(frame: pl.DataFrame, **options: Any) -> Dataset:
    cut = int(TRAIN_FRACTION * frame.height)
    return Dataset(frame[:cut], frame[cut:], **options)


def add_negatives(interactions: pl.DataFrame) -> pl.DataFrame:
    """One slate for each row: its `item` and uniform negatives, in a random order."""
    rng = np.random.default_rng(0)
    ids, positive = np.unique(interactions["item"].to_numpy(), return_inverse=True)
    offsets = [rng.choice(len(ids) - 1, NEGATIVE_COUNT, replace=False) + 1 for _ in positive]
    slates = np.column_stack([positive, (positive[:, None] + np.array(offsets)) % len(ids)])
    shown = pl.Series(ids[rng.permuted(slates, axis=1)]).arr.to_list()
    return interactions.with_columns(shown=shown, clicked=pl.concat_list("item")).drop("item")


def split_last(interactions: pl.DataFrame, key: str, count: int, eligible: pl.Expr) -> Dataset:
    """Test on the last `count` interactions of each eligible user or session."""
    frame = add_negatives(interactions.sort("time", maintain_order=True))
    is_test = eligible & (pl.int_range(pl.len()).reverse().over(key) < count)
    return Dataset(frame.filter(~is_test), frame.filter(is_test))


def load_yoochoose(directory: Path) -> Dataset:
    parts = [
        pl.read_csv(directory / f"yoochoose-clicks-100k_{part}.txt", separator="\t").select(
            session="SessionId", item="ItemId", time="Time", is_test=pl.lit(part == "test")
        )
        for part in ("train_full", "test")
    ]
    return split_last(pl.concat(parts), "session", 1, pl.col("is_test"))


def load_movielens(directory: Path) -> Dataset:
    columns = ["user", "item", "rating", "time"]
    frame = pl.read_csv(directory / "ml-100k.inter", separator="\t", new_columns=columns)
    return split_last(frame, "user", 5, pl.lit(True))


def load_grocery(directory: Path) -> Dataset:
    columns = ["user", "item", "time"]
    frame = pl.read_csv(directory / "train.csv", separator="\t", new_columns=columns)
    return split_last(frame, "user", 1, pl.lit(True))


def load_mind(directory: Path) -> Dataset:
    columns = ["impression", "user", "time", "history", "items"]
    frame = pl.read_csv(
        directory / "behaviors.tsv", separator="\t", has_header=False, new_columns=columns
    )
    items, item = pl.col("items").str.split(" "), pl.element()
    frame = frame.select(
        "user",
        time=pl.col("time").str.to_datetime("%m/%d/%Y %I:%M:%S %p"),
        shown=items.list.eval(item.str.head(-2)),
        clicked=items.list.filter(item.str.ends_with("-1")).list.eval(item.str.head(-2)),
    )
    return split_in_order(frame.sort("time", maintain_order=True))


def load_yandex(directory: Path) -> Dataset:
    def read_pages(name: str) -> pl.DataFrame:
        pages = (directory / name).read_text(encoding="utf-8").replace("\n", ";").split(";")
        parts = pl.Series(pages).str.extract_groups(
            r"(?<query>\S+)\t(?<shown>[^:]+):(?<clicked>.*)"
        )
        frame = parts.struct.unnest().drop_nulls()
        frame = frame.with_columns(pl.col("shown", "clicked").str.extract_all(r"\d+"))
        return frame.sample(fraction=1, shuffle=True, seed=0)

    return Dataset(read_pages("trainSample"), read_pages("testSample"), ["query"])


def load_coat(directory: Path) -> Dataset:
    """A rating of 4 or more is a click. Training slates hold 4 items, in the file's order."""

    def read_slates(name: str, size: int) -> pl.DataFrame:
        columns = ["user", "item", "rating"]
        frame = pl.read_csv(directory / name, has_header=False, new_columns=columns)
        page = pl.int_range(pl.len()).over("user") // size
        return frame.group_by("user", page.alias("page"), maintain_order=True).agg(
            shown="item", clicked=pl.col("item").filter(pl.col("rating") >= 4)
        )

    return Dataset(read_slates("user.txt", 4), read_slates("random.txt", 16))


def load_ebnerd(directory: Path) -> Dataset:
    frame = pl.read_parquet(directory / "behaviors.parquet").select(
        user="user_id",
        session="session_id",
        time="impression_time",
        shown="article_ids_inview",
        clicked="article_ids_clicked",
    )
    return split_in_order(frame.sort("time", maintain_order=True))


def load_graphcm(directory: Path) -> Dataset:
    """It has no times, so the files' order stands for them."""
    columns = ["session", "query", "shown", "types", "flags"]
    frame = pl.concat(
        pl.read_csv(
            directory / f"{part}.tsv", separator="\t", has_header=False, new_columns=columns
        )
        for part in ("train", "valid", "test")
    ).with_columns(pl.col("shown", "flags").str.json_decode(pl.List(pl.Int64)))
    positions = pl.col("flags").list.eval((pl.element() > 0).arg_true())
    frame = frame.with_columns(clicked=pl.col("shown").list.gather(positions))
    return split_in_order(frame, user_features=["query"])


def load_open_bandit(directory: Path) -> Dataset:
    """Train on the Thompson-sampling log, and test on the uniform one."""
    features = [f"user_feature_{index}" for index in range(4)]

    def read_impressions(name: str) -> pl.DataFrame:
        shown = pl.concat_list("item_id")
        return pl.read_csv(directory / name).select(
            *features,
            time="timestamp",
            shown=shown,
            clicked=shown.list.head(pl.col("click")),
            probability="propensity_score",
        )

    options = {"items": directory / "men_items.csv", "item_id": "item_id"}
    train, test = read_impressions("men_bts.csv.gz"), read_impressions("men_random.csv.gz")
    return Dataset(train, test, features, options)


LOADERS: dict[str, Callable[[Path], Dataset]] = {
    "yoochoose": load_yoochoose,
    "ml-100k": load_movielens,
    "grocery": load_grocery,
    "mind": load_mind,
    "yandex": load_yandex,
    "coat": load_coat,
    "ebnerd": load_ebnerd,
    "graphcm": load_graphcm,
    "obd": load_open_bandit,
}
