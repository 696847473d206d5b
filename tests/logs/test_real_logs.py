"""Public logs, as their publishers wrote them."""

import json

import polars as pl
import pytest
from logs.reading_back import read

from slatewise.logs.vocabulary import build_encoder

NEWS = {
    "shown": "article_ids_inview",
    "clicked": "article_ids_clicked",
    "user": "user_id",
    "session": "session_id",
    "time": "impression_time",
}
SEARCH = {"columns": "session,query,shown,types,clicks", "user_features": "query"}


def test_news_is_fitted_and_then_ranked_for_one_of_its_users(shared, command, tmp_path):
    log = shared / "data/ebnerd"
    options = [word for name, column in NEWS.items() for word in (f"--{name}", column)]
    fitted = command("fit", log, *options, "--out", tmp_path, "--json").json
    assert (fitted["rows"], fitted["slates"], fitted["dropped"]) == (1046, 1046, {})
    assert (fitted["users"], fitted["items"]) == (38, 1403)
    assert "What was read" in (tmp_path / "report.html").read_text(encoding="utf-8")

    frame = pl.read_parquet(log / "behaviors.parquet")
    users = frame["user_id"].unique().sort()
    requests = "\n".join(json.dumps({"user": {"id": user}, "k": 10}) for user in users)
    replies = command("recommend", tmp_path, input=requests).stdout.splitlines()
    slates = {tuple(json.loads(reply)["slate"]) for reply in replies}
    known = set(frame["article_ids_inview"].explode().cast(pl.String))
    assert len(slates) > 1
    assert all(len(known.intersection(slate)) == 10 for slate in slates)


def test_search_pages_with_no_header(shared):
    log = read(shared / "data/graphcm", **SEARCH)
    assert (log.slates, log.dropped, log.frame["visit"].n_unique()) == (3596, {}, 1253)
    clicks = log.frame["clicks"].list.sum()
    assert ((clicks == 0).mean(), (clicks > 1).mean()) == pytest.approx((0.72, 0.1), abs=0.01)


def test_fashion_with_a_row_for_each_position_and_an_item_table(shared):
    folder = shared / "data/obd"
    options = {"shown": "item_id", "clicks": "click", "time": "timestamp"}
    options |= {"probability": "propensity_score", "user_features": "user_feature_0"}
    options |= {"items": folder / "men_items.csv", "item_id": "item_id"}
    log = read(folder / "men_random.csv.gz", **options)
    assert (log.slates, log.dropped, log.frame["reward"].sum()) == (10_000, {}, 46)
    assert log.frame["probability"].to_numpy() == pytest.approx(1 / 34)
    encoder = build_encoder(log)
    kinds = [type(field).__name__ for field in encoder.schema.item_fields]
    assert (len(encoder.ids), kinds) == (34, ["Numbers", "Category", "Category", "Category"])
