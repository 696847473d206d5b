"""Models that earlier versions fitted to a log. Add a folder for each new format; change none.

`tests/generate_format_fixtures.py` writes each, with its log and the slates that it gave then.
"""

import json
from pathlib import Path

import pytest
from logs.reading_back import read

import slatewise
from slatewise.logs.fingerprints import fitted_rows

MODELS = Path(__file__).parent / "models"


@pytest.mark.parametrize("folder", sorted(MODELS.iterdir()), ids=lambda path: path.name)
def test_load_fitted_model_of_each_format_gives_the_recorded_slates(folder):
    agent = slatewise.load(folder)
    for line in (folder / "replies.jsonl").read_text(encoding="utf-8").splitlines():
        request, slate = json.loads(line)
        assert agent.rank(request)["slate"] == slate
    assert (len(agent.encoder.known), agent.memory.steps) == (60, 600)
    assert fitted_rows(agent.encoder, read(folder / "log.parquet")).all()
