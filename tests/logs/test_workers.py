from functools import partial

import numpy as np
import pytest
from logs.shop import OPTIONS, shop_log

from slatewise import InputError, cluster
from slatewise.logs import experience
from slatewise.logs.experience import encode_log
from slatewise.logs.options import LogOptions
from slatewise.logs.reading import read_log
from slatewise.logs.vocabulary import build_encoder


@pytest.fixture
def on_ray():
    ray = pytest.importorskip("ray")
    yield partial(cluster.map, workers=2)
    ray.shutdown()


def test_workers_read_and_encode_as_one_process_does(on_ray, tmp_path, monkeypatch):
    monkeypatch.setattr(experience, "SHARD_SLATES", 100)
    frame = shop_log(400)
    for number, part in enumerate([*frame.iter_slices(105), frame[:7]]):
        part.write_parquet(tmp_path / f"{number}.parquet")
    alone, shared = (read_log(tmp_path, LogOptions(**OPTIONS), each) for each in (map, on_ray))
    assert shared.summary() == {"rows": 407, "slates": 400, "dropped": {"repeated row": 7}}
    assert shared.frame.equals(alone.frame)
    encoder = build_encoder(alone)
    steps = [encode_log(encoder, alone, mapper=each).transitions for each in (map, on_ray)]
    np.testing.assert_equal(*steps)
    with pytest.raises(InputError, match="no column 'chance'"):
        read_log(tmp_path, LogOptions(probability="chance"), on_ray)
