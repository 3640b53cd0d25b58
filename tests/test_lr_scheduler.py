import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpgraph as mp
from mpgraph.optim import lr_scheduler

SCORES = [5, 4, 4, 3.9, 4.5, 6, 2, np.nan, 2, 2, 2.1, 7, 2, 2, 1, 1, 1, 1, 1, 1]
SCHEDULES = [
    [("MultiStepLR", {"milestones": [7, 0, 3, 3], "gamma": 0.5})],
    [("CosineAnnealingLR", {"T_max": 6, "eta_min": 0.01})],
    [("LambdaLR", {"lr_lambda": lambda epoch: min(1, (epoch + 1) / 5)})],
    [("LambdaLR", {"lr_lambda": [lambda epoch: 0.9**epoch, lambda epoch: epoch]})],
    [("ReduceLROnPlateau", {"patience": 1, "factor": 0.5, "min_lr": [0.2, 0], "threshold": 0.1})],
    [("ReduceLROnPlateau", {"mode": "max", "patience": 0, "cooldown": 2, "eps": 1e-3})],
    [("ReduceLROnPlateau", {"patience": 2, "threshold": 1.5, "threshold_mode": "abs"})],
    [("CosineAnnealingLR", {"T_max": 30}), ("MultiStepLR", {"milestones": [4]})],
]


def make(library, schedule):
    tensor = library.Tensor if library is mp else library.tensor
    a, b = (tensor(1.0, requires_grad=True) for _ in range(2))
    optimizer = library.optim.SGD([{"params": [a]}, {"params": [b], "lr": 0.3}], lr=1)
    module = library.optim.lr_scheduler
    return optimizer, [getattr(module, name)(optimizer, **options) for name, options in schedule]


def rates(optimizer, schedulers, scores):
    found = []
    for score in scores:
        found.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step(*[score] * hasattr(scheduler, "patience"))
    return found


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_rates_are_torchs(schedule):
    torch = pytest.importorskip("torch")
    ours, theirs = (rates(*make(library, schedule), SCORES) for library in (mp, torch))
    assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_saved_schedule_continues(schedule, tmp_path):
    optimizer, schedulers = make(mp, schedule)
    rates(optimizer, schedulers, SCORES[:9])
    mp.save([scheduler.state_dict() for scheduler in schedulers], tmp_path / "state")
    new_optimizer, new_schedulers = make(mp, schedule)
    for scheduler, state in zip(new_schedulers, mp.load(tmp_path / "state")):
        scheduler.load_state_dict(state)
    expected = rates(optimizer, schedulers, SCORES[9:])
    assert rates(new_optimizer, new_schedulers, SCORES[9:]) == expected


def test_a_negative_score_that_stays_is_a_plateau():
    found = rates(*make(mp, [("ReduceLROnPlateau", {"patience": 0})]), [-1, -1, -1])
    assert [first for first, _ in found] == [1, 1, 0.1]


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("MultiStepLR", [5], r"such as \[5\]"),
        ("MultiStepLR", [[0.5]], "milestone must be a whole number"),
        ("MultiStepLR", [[1], -1], "gamma=-1"),
        ("CosineAnnealingLR", [0], "T_max is 0"),
        ("LambdaLR", [0.5], "function of the epoch"),
        ("LambdaLR", [[abs]], "got 1, but the optimiser has 2"),
        ("LambdaLR", [lambda epoch: -1], "out of range"),
        ("ReduceLROnPlateau", ["lowest"], "'min' or 'max'"),
        ("ReduceLROnPlateau", ["min", 2], "factor is 2"),
    ],
)
def test_mistakes_are_named(name, args, words):
    optimizer, _ = make(mp, [])
    with pytest.raises((TypeError, ValueError), match=words):
        getattr(lr_scheduler, name)(optimizer, *args)
    with pytest.raises(TypeError, match="takes an optimiser"):
        lr_scheduler.CosineAnnealingLR(0.01, 5)


def test_a_score_is_one_number():
    _, [plateau] = make(mp, [("ReduceLROnPlateau", {})])
    plateau.step(mp.Tensor(2.0, requires_grad=True))
    with pytest.raises(ValueError, match=r"one number, but has shape \(2,\)"):
        plateau.step([1, 1])
    assert plateau.best == 2


def test_another_schedules_state_is_refused():
    _, (cosine, steps) = make(mp, SCHEDULES[-1])
    with pytest.raises(KeyError, match="fit this MultiStepLR: missing"):
        steps.load_state_dict(cosine.state_dict())
