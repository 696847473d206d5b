"""Logs in and out as plain Python values."""

from pathlib import Path

from slatewise.logs.options import LogOptions
from slatewise.logs.reading import read_log

CASES = Path(__file__).parent / "cases"


def read(source, **options):
    return read_log(source, LogOptions(**options))


def slates(log):
    """Each slate as a dict with its ids as text, in time order."""
    ids = log.items["id"].to_list()
    rows = log.frame.sort("time", "row").drop("row", "next").to_dicts()
    for row in rows:
        row["shown"] = [ids[item] for item in row["shown"]]
        row["clicked"] = [i for i, hit in zip(row["shown"], row.pop("clicks"), strict=True) if hit]
        row["candidates"] = row["candidates"] and sorted(ids[item] for item in row["candidates"])
    return rows


def column(log, name):
    return [row[name] for row in slates(log)]
