import sys
import tracemalloc

import numpy as np
import pytest

from mpgraph.runtime import buffers, empty, release_buffers

MB = 1 << 20


@pytest.fixture
def traced(monkeypatch):
    """A new pool, and a function giving the bytes that are allocated now."""
    monkeypatch.setattr(buffers, "_pool", buffers.Pool())
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


@pytest.mark.parametrize(
    "view", [lambda x: x[5:].T, memoryview, lambda x: np.frombuffer(x, "u1"), lambda x: x.flat]
)
def test_memory_is_reused_only_once_no_view_sees_it(view, traced):
    x = empty((1000, 100), "f")
    address, kept = x.ctypes.data, view(x)
    assert address % buffers.ALIGNMENT == 0
    del x
    other = empty((1000, 100), "f")
    assert other.ctypes.data != address
    del kept
    assert empty((1000, 100), "f").ctypes.data == address


def test_random_use_never_overlaps_and_stays_near_the_peak(traced, monkeypatch):
    monkeypatch.setattr(buffers, "COARSE_UP_TO", 0)  # As large arrays are rounded.
    monkeypatch.setattr(buffers, "_block_size", buffers._block_size.__wrapped__)
    rng, live, peak = np.random.default_rng(0), {}, 0
    for step in range(2000):
        x = empty(int(rng.integers(10_000, 100_000)), "i")
        x.fill(step)
        peak = max(peak, x.nbytes + sum(kept.nbytes for kept, _ in live.values()))
        slot = rng.integers(8)
        assert slot not in live or (live[slot][0] == live[slot][1]).all()
        live[slot] = x, step
    assert traced() < 2 * 1.125 * peak + MB / 2
    del x, live
    release_buffers()
    assert traced() < MB / 2


def test_idle_memory_is_bounded_however_much_was_in_use(traced, monkeypatch):
    monkeypatch.setattr(buffers, "MAX_BYTES", 10 * MB)
    arrays = [empty(size * MB, "u1") for size in [1] * 40 + [30, 2]]
    assert traced() > 72 * MB
    del arrays
    assert traced() < 10.5 * MB


def test_a_failed_allocation_leaves_the_pool_usable():
    with pytest.raises(MemoryError):
        empty(1 << 60, "u1")
    assert empty(MB, "u1").shape == (MB,)


def test_freeing_runs_no_python_code_which_would_swallow_ctrl_c():
    x, calls = empty(MB, "u1"), []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    del x
    sys.setprofile(None)
    assert "call" not in calls
