"""`forget` and `expire` while other connections use the store."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from serving.traffic import Desk

import slatewise
from slatewise.logs.user_data import UNKNOWN_USER, ValueOwners, compute_value_keys
from slatewise.serving import erasure, versions
from slatewise.serving.erasure import IncompleteErasureError, forget_user
from slatewise.serving.store import Store


@contextmanager
def hold_snapshot(store):
    with closing(sqlite3.connect(Path(store.name) / "store.sqlite")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM slatewise_events").fetchone()
        yield


def read_files(store):
    return b"".join(file.read_bytes() for file in Path(store.name).glob("store.sqlite*"))


def test_forget_user_reader_stays_open_fails_and_retry_purges(local_store, monkeypatch):
    monkeypatch.setattr(erasure, "PURGE_TIMEOUT_SECONDS", 0.2)
    Desk(local_store).shop([0, 1] * 3)
    with hold_snapshot(local_store), pytest.raises(IncompleteErasureError, match="sqlite-wal"):
        forget_user(local_store, "shopper-0")
    assert forget_user(local_store, "shopper-0") == 0
    assert b"shopper-0" not in read_files(local_store) and b"shopper-1" in read_files(local_store)


def test_forget_user_waits_for_reader_does_not_block_ranking(local_store, monkeypatch):
    monkeypatch.setattr(erasure, "PURGE_TIMEOUT_SECONDS", 600)
    desk = Desk(local_store)
    desk.shop([0, 1] * 3)
    with ThreadPoolExecutor() as pool:
        with hold_snapshot(local_store):
            forgetting = pool.submit(forget_user, local_store, "shopper-0")
            for _ in range(10):  # a blocked call would fail with a lock timeout
                with pytest.raises(TimeoutError):
                    forgetting.result(0.05)
                assert desk.rank()["slate"]
            assert local_store.expire(days=1) == 0
        assert forgetting.result() == 3
    assert b"shopper-0" not in read_files(local_store)


def test_forget_user_format_1_model_keeps_no_category_as_text(tmp_path):
    shutil.copytree(Path(__file__).parent / "stores" / "format-1", tmp_path / "store")
    with Store(tmp_path / "store") as store:
        assert b"north" in read_files(store)
        for number in range(0, 20, 2):  # every user whose team is north
            forget_user(store, f"shopper-{number}")
        assert b"north" not in read_files(store) and Desk(store).rank()["model"] == "1"


def test_forget_user_cleaning_model_does_not_block_ranking(store, shop_model, monkeypatch):
    versions.import_model(store, shop_model)
    desk, replies, remove_user = Desk(store), [], erasure._remove_user

    def rank_and_remove_user(*arguments):
        replies.append(desk.rank())
        return remove_user(*arguments)

    monkeypatch.setattr(erasure, "_remove_user", rank_and_remove_user)
    forget_user(store, "shopper-0")
    assert [reply["model"] for reply in replies] == ["1"]


def test_forget_user_values_without_recorded_owner_deletes_only_theirs(local_store, shop_model):
    def compute_keys(hashes):
        return compute_value_keys("user", "team", hashes)

    agent = slatewise.load(shop_model)
    (field,) = agent.encoder.schema.user_fields
    # As the migration of a format 1 model marks the values of a feature that has many.
    value_keys = compute_keys(list(field.tokens))
    owners = ValueOwners(value_keys, np.full_like(value_keys, UNKNOWN_USER))
    agent.encoder = replace(agent.encoder, owners=owners)
    with local_store.writing(alone=True) as (connection, now):
        data = versions.to_bytes(agent)
        versions.add_version(connection, now, data, outcome="promoted", note="")
    Desk(local_store).shop([0, 1])
    forget_user(local_store, "shopper-0")
    encoder = versions.load_version(local_store, 1).encoder
    expected_hashes = list(field.hash_value("south"))
    assert list(encoder.schema.user_fields[0].tokens) == expected_hashes
    assert encoder.owners.value_keys.tolist() == compute_keys(expected_hashes).tolist()
