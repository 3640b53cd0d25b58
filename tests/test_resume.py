"""Saving a run and continuing it: the file, the optimiser's state and the random stream."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import mpgraph as mp
from mpgraph import nn
from mpgraph.autograd.random import next_seed


def train(optimizer_name, dtype, width, epochs, save_to, resume_from=None):
    mp.seed(0 if resume_from is None else 1)
    # Small parameters come first: how they are updated must not depend on the large one's turn.
    layers = [nn.BatchNorm(8), nn.Linear(8, int(width)), nn.Dropout(), nn.Linear(int(width), 3)]
    model = nn.Sequential(*layers).astype(dtype)
    options = {"momentum": 0.9} if optimizer_name == "SGD" else {}
    optimizer = getattr(mp.optim, optimizer_name)(model.parameters(), np.float64(0.1), **options)
    scheduler = mp.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    parts = {"scheduler": scheduler, "model": model, "optimizer": optimizer}
    if resume_from is not None:
        state = mp.load(resume_from)
        for name, part in parts.items():
            part.load_state_dict(state[name])
        mp.set_rng_state(state["rng"])
    x = np.random.default_rng(0).standard_normal((20, 8)).astype(dtype)
    for _ in range(int(epochs)):
        rows = next(mp.Graph([], 20).node_batch_iter(10))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), rows % 3).backward()
        mp.optim.clip_grad_norm(model.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
    state = {name: part.state_dict() for name, part in parts.items()}
    mp.save(state | {"rng": mp.get_rng_state()}, save_to)


@pytest.mark.parametrize(
    "settings",
    [
        ("SGD", "float32", "4"),
        ("AdamW", "float64", "4"),
        pytest.param(("Adam", "float32", "20000"), marks=pytest.mark.slow),
    ],
)
def test_a_run_resumed_in_a_new_process_repeats_the_uninterrupted_one(settings, tmp_path):
    whole, half, resumed = (tmp_path / name for name in ("whole", "half", "resumed"))
    train(*settings, 6, whole)
    train(*settings, 3, half)
    program = "import sys; from tests.test_resume import train; train(*sys.argv[1:])"
    command = [sys.executable, "-c", program, *settings, "3", resumed, half]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    assert_equal(mp.load(resumed), mp.load(whole))
    assert mp.load(resumed)["model"]["0.running_var"].dtype == settings[1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_random_state_covers_later_forks():
    def childs_draw():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(next_seed)

    mp.seed(0)
    first, state, second = childs_draw(), mp.get_rng_state(), childs_draw()
    mp.seed(1)
    mp.set_rng_state(state)
    assert childs_draw() == second != first


@pytest.mark.parametrize("state", [0, None, {}, mp.get_rng_state() | {"stream": {}}])
def test_a_wrong_random_state_is_refused_and_changes_nothing(state):
    before = mp.get_rng_state()
    with pytest.raises(ValueError, match="get_rng_state"):
        mp.set_rng_state(state)
    assert mp.get_rng_state() == before


def test_a_file_gives_back_values_and_types(tmp_path):
    plain = {1: (None, [True, 2**100]), "tuple": {(1, "é"): -np.inf}, "": np.float32(0.1)}
    weights = np.arange(6, dtype=np.float16).reshape(2, 3).T
    mp.save([plain, weights, mp.Tensor(weights, requires_grad=True)], tmp_path / "state")
    loaded, *arrays = mp.load(tmp_path / "state")
    assert repr(loaded) == repr(plain)
    for array in arrays:
        assert_array_equal(array, weights, strict=True)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (nn.ReLU(), r"state\['a'\]\[0\] is a ReLU.*Save its state_dict"),
        (np.array([len]), "plain arrays"),
        (np.ma.masked_equal([1, 2], 1), "MaskedArray"),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(value, words, tmp_path):
    mp.save(1, tmp_path / "state")
    with pytest.raises(TypeError, match=words):
        mp.save({"a": [value]}, tmp_path / "state")
    assert mp.load(tmp_path / "state") == 1


def test_pickles_and_damaged_files_are_refused(tmp_path):
    path = tmp_path / "state.npz"
    mp.save(np.zeros(100), path)
    with np.load(path) as members:
        np.savez(tmp_path / "pickle.npz", **dict(members) | {"0": np.array([len])})
    whole = path.read_bytes()
    flipped = whole[:500] + b"\1" + whole[501:]
    for content in (whole[:-9], flipped, b"", (tmp_path / "pickle.npz").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"not a file of mp\.save"):
            mp.load(path)
