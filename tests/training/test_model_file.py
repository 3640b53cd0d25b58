import random
from pathlib import Path

import numpy as np
import pytest

from mpgraph.training import model_file
from mpgraph.training.model_file import TrainedModel

FORMAT_1 = Path(__file__).parents[1] / "data" / "formats" / "model-1.npz"


def test_the_file_is_a_plain_npz(tmp_path):
    trained = TrainedModel.load(FORMAT_1)
    trained.save(tmp_path / "m")
    with np.load(tmp_path / "m", allow_pickle=False) as file:
        weights = {name: file[name] for name in file if name != "header.json"}
    np.testing.assert_equal(weights, dict(trained.model.state_dict()))
    again = TrainedModel.load(tmp_path / "m")
    assert (again.recipe, again.schema) == (trained.recipe, trained.schema)


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    trained = TrainedModel.load(FORMAT_1)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "VERSION", model_file.VERSION + 1)
        trained.save(tmp_path / "m")
    with pytest.raises(ValueError, match=r"newer than this mpgraph.*Upgrade"):
        TrainedModel.load(tmp_path / "m")


def test_a_truncated_file_is_refused(tmp_path):
    whole = FORMAT_1.read_bytes()
    for length in range(0, len(whole), 37):
        (tmp_path / "m").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            TrainedModel.load(tmp_path / "m")


def test_a_changed_byte_is_refused_or_harmless(tmp_path):
    whole, original, rng = FORMAT_1.read_bytes(), TrainedModel.load(FORMAT_1), random.Random(0)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        (tmp_path / "m").write_bytes(damaged)
        try:
            loaded = TrainedModel.load(tmp_path / "m")
        except ValueError:
            continue
        assert (loaded.recipe, loaded.schema) == (original.recipe, original.schema)
        np.testing.assert_equal(loaded.model.state_dict(), original.model.state_dict())


def test_float64_weights_are_not_rounded(tmp_path):
    trained = TrainedModel.load(FORMAT_1)
    for weight in trained.model.astype(np.float64).parameters():
        weight.assign(weight.data / 3)
    trained.save(tmp_path / "m")
    again = TrainedModel.load(tmp_path / "m")
    np.testing.assert_equal(dict(again.model.state_dict()), dict(trained.model.state_dict()))
