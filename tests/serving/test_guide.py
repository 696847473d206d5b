"""The serving guide's commands and its example, against a server on a free port."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from serving.servers import Server, exported
from typer.testing import CliRunner

import slatewise
from slatewise.cli.main import app
from slatewise.serving.store import Store
from slatewise.serving.versions import import_model

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guide") / "store") as running:
        yield running


def blocks(language, server):
    guide = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    guide = guide.replace("http://127.0.0.1:8000", server.url)
    return re.findall(rf"^```{language}\n(.*?)^```", guide, re.MULTILINE | re.DOTALL)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_curl_calls_give_the_reply_shown(server):
    (calls,) = [block for block in blocks("console", server) if block.startswith("curl")]
    printed = subprocess.run(calls, shell=True, capture_output=True, text=True, check=True).stdout
    reply, shown = json.JSONDecoder().raw_decode(printed)[0], json.loads(blocks("json", server)[0])
    assert sorted(reply.pop("slate")) == sorted(shown.pop("slate")) and reply == shown
    assert [row["reward"] for row in exported(server.store) if row["event_id"] == "e-1"] == [2.5]


def test_the_example_plays_whole_visits(server):
    example = [sys.executable, ROOT / "examples" / "play_simulator.py", "--url", server.url]
    done = subprocess.run([*example, "--requests", "100"], capture_output=True, text=True)
    assert "per visit" in done.stdout, done.stderr
    rows = [row for row in exported(server.store) if "profile" in (row["user_features"] or {})]
    assert len(rows) == 100 and any(row["left"] for row in rows)


def test_the_client_and_the_store_commands(server, shop_model, tmp_path, monkeypatch):
    (snippet,) = blocks("py", server)
    exec(snippet, {})
    assert exported(server.store)[-1]["user"] == "u7"

    slatewise.load(shop_model).myopic().save(tmp_path / "newer")
    with Store(server.store) as store:
        older = import_model(store, shop_model)
        import_model(store, tmp_path / "newer")
        monkeypatch.chdir(Path(server.store).parent)
        for line in "".join(blocks("console", server)).splitlines():
            if line.startswith(("slatewise store", "slatewise export")):
                result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
                assert result.exit_code == 0, result.output
        controls = store.controls()
    assert (controls.serving, controls.paused, controls.holdout) == (older, False, 0.1)
    assert Path("log.parquet").exists()
    assert "u7" not in {row["user"] for row in exported(server.store)}
