import itertools

import numpy as np
import pytest

from mpgraph.bench import timing
from mpgraph.bench.memory import traced_peak
from mpgraph.bench.synthetic import random_edges
from mpgraph.runtime import empty


def measure_calls_of(durations, seconds, monkeypatch):
    """Time calls that move a fake clock on by each duration in turn."""
    now, durations = [0.0], iter(durations)
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])
    return timing.measure(lambda: now.append(now.pop() + next(durations)), seconds)


def test_the_warm_up_is_left_out(monkeypatch):
    result = measure_calls_of([0.9, 0.1, 0.5, 0.2], 0, monkeypatch)
    assert result == pytest.approx((0.2, 0.2, 3, 0.15))


def test_slow_calls_are_repeated_twice(monkeypatch):
    assert measure_calls_of([5, 2, 4], 0.5, monkeypatch) == (3, 1, 2, 2.5)


def test_quick_calls_are_timed_in_groups_and_reported_singly(monkeypatch):
    result = measure_calls_of(itertools.repeat(1e-5), 0.01, monkeypatch)
    assert result.median == pytest.approx(1e-5)
    assert 10 <= result.samples <= 12


def test_peak_memory_counts_a_buffer_that_could_be_reused():
    empty(2**20, np.uint8)
    assert traced_peak(lambda: empty(2**20, np.uint8)) >= 2**20


def test_distributions_differ_in_their_largest_degree():
    largest = {
        name: np.bincount(random_edges(name, 1000, 20_000)[:, 1]).max()
        for name in ("grid", "uniform", "power-law")
    }
    assert largest["grid"] == 4
    assert largest["uniform"] < 50 < 500 < largest["power-law"]


def test_a_grid_joins_neighbours_only():
    pairs = {(0, 1), (2, 3), (0, 2), (1, 3), (2, 4)}
    assert set(map(tuple, random_edges("grid", 5, 0))) == pairs | {(v, u) for u, v in pairs}
