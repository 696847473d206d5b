"""Time and peak memory of `slatewise fit` on made-up logs of slates of 10.

    python benchmarks/large_log.py --slates 1000000 10000000 --format parquet

There is a user for every 20 slates and an item for every 50, shown with a long tail. Users have
a device, an age and a hidden taste. Linux only, for its measure of memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

PART = 250_000
K = 10


def write_part(folder: Path, part: int, slates: int, kind: str) -> None:
    rng, count = np.random.default_rng(part), min(PART, slates - part * PART)
    visit = (part * PART + np.arange(count)) // 5
    user = visit * 7919 % (slates // 20)
    shown = (slates // 50 * rng.random((count, K)) ** 3).astype(int) // K * K
    shown += rng.permuted(np.tile(np.arange(K), (count, 1)), axis=1)
    appeal = np.sin(shown) + 2 * (shown % 7 == user[:, None] % 7) - 0.2 * np.arange(K) - 3
    choice = (np.c_[appeal, np.zeros(count)] + rng.gumbel(size=(count, K + 1))).argmax(1)
    frame = pl.DataFrame({"user": user, "visit": visit, "shown": shown, "choice": choice}).select(
        user=pl.format("user-{}", "user"),
        session=pl.format("visit-{}", "visit"),
        time=pl.from_epoch(1_770_000_000 + pl.col("visit") + 20 * (pl.int_range(count) % 5)),
        shown=pl.col("shown").arr.to_list().cast(pl.List(pl.String)),
        clicked=pl.col("shown").arr.get("choice", null_on_oob=True).cast(pl.String),
        device=(pl.col("user") % 3).replace_strict([0, 1, 2], ["phone", "tablet", "desktop"]),
        age=18 + pl.col("user") % 60,
    )
    path = folder / f"part-{part}.{kind}"
    if kind == "csv":
        frame.with_columns(pl.col("shown").list.join(" ")).write_csv(path)
    else:
        frame.write_parquet(path) if kind == "parquet" else frame.write_ndjson(path)


def written_log(parent: Path, slates: int, kind: str) -> Path:
    folder = parent / f"{slates}-{kind}"
    if not folder.exists():
        folder.mkdir(parents=True)
        for part in range(-(-slates // PART)):
            write_part(folder, part, slates, kind)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slates", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--format", choices=["parquet", "csv", "jsonl"], default="parquet")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep logs and models")
    arguments = parser.parse_args()
    program = Path(sys.executable).with_name("slatewise")
    for slates in arguments.slates:
        with tempfile.TemporaryDirectory() as scratch:
            log = written_log(arguments.keep or Path(scratch), slates, arguments.format)
            model, start = log.with_suffix(".model"), time.perf_counter()
            options = ["--out", model, "--user-features", "device,age"]
            _, status, used = os.wait4(subprocess.Popen([program, "fit", log, *options]).pid, 0)
            if status:
                sys.exit("fit failed")
            print(
                f"{slates:,} slates ({arguments.format}): {time.perf_counter() - start:.0f} s, "
                f"{used.ru_utime + used.ru_stime:.0f} s of CPU, {used.ru_maxrss / 1e6:.2f} GB"
            )
            time_recommend(program, model, slates)


def time_recommend(program: Path, model: Path, slates: int) -> None:
    """The whole command, for one request to the catalogue and for many with their own items."""
    rng = np.random.default_rng(0)
    offers = (rng.choice(slates // 50, 100, replace=False).tolist() for _ in range(20_000))
    many = [
        {"user": {"id": f"user-{user}"}, "items": [{"id": item} for item in items]}
        for user, items in enumerate(offers)
    ]
    for name, requests in ("one request", [{}]), ("20,000 requests of 100 items", many):
        lines, start = "\n".join(map(json.dumps, requests)).encode(), time.perf_counter()
        subprocess.run([program, "recommend", model], input=lines, capture_output=True, check=True)
        print(f"  recommend, {name}: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
