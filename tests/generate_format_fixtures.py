"""Write the current file format's fixtures: `python tests/generate_format_fixtures.py`.

Run it once, when a format is final. It refuses to replace fixtures that exist.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from logs.shop import OPTIONS, shop_log

import slatewise
from slatewise.envs.oracle import Oracle
from slatewise.persistence.container import FORMAT
from slatewise.training import CHECKPOINT_FILE

ENV, STEPS = "lowrank?items=6", 1200
REQUESTS = [
    {"user": {"id": "u0-3"}},
    {"user": {"features": {"device": "phone", "age": 30}}, "k": 2},
    {
        "user": {"id": "u0-4", "features": {"device": "desktop"}},
        "items": [{"id": "007"}, {"id": "7"}, {"id": "new", "features": {"topic": "food"}}],
        "k": 1,
    },
]


def write_trained_fixtures(model_directory, checkpoint_directory):
    """The model, its slates for every state, and the last checkpoint before the end."""
    with tempfile.TemporaryDirectory() as output_directory:

        def copy_checkpoint(_):
            shutil.copy(Path(output_directory) / CHECKPOINT_FILE, checkpoint_directory)

        agent = slatewise.train(ENV, STEPS, out=output_directory, progress=copy_checkpoint)
    agent.save(model_directory)
    oracle = Oracle(ENV)
    slates = agent.recommend_batch(oracle.users, oracle.items).slates
    np.savetxt(model_directory / "slates.txt", slates, "%d")


def write_fitted_fixture(directory):
    log = shop_log(600)
    agent = slatewise.fit(log, discount=0.9, **OPTIONS)
    agent.save(directory)
    log.write_parquet(directory / "log.parquet")
    lines = [json.dumps([request, agent.rank(request)["slate"]]) + "\n" for request in REQUESTS]
    (directory / "replies.jsonl").write_text("".join(lines), encoding="utf-8")


def main():
    tests = Path(__file__).parent
    model, checkpoint = (tests / "formats" / f"{kind}-{FORMAT}" for kind in ("model", "checkpoint"))
    fitted = tests / "logs" / "models" / f"format-{FORMAT}"
    for directory in (model, checkpoint, fitted):
        directory.mkdir()
    write_trained_fixtures(model, checkpoint)
    write_fitted_fixture(fitted)


if __name__ == "__main__":
    main()
