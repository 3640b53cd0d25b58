import numpy as np
import pytest

import mpgraph as mp
from mpgraph.csr import sort


@pytest.fixture(params=["numpy", "one pass", "buckets"])
def method(request, monkeypatch):
    if request.param == "buckets":
        monkeypatch.setattr(sort, "FITS_CACHE", 0)
    with mp.backend("numpy" if request.param == "numpy" else "numba"):
        yield


def awkward_keys():
    rng = np.random.default_rng(0)
    yield "no nodes", [], 0
    yield "no edges", [], 5
    yield "one edge", [0], 1
    yield "one hub", [700] * 999, 1500
    yield "ends only", [0, 4096] * 50, 4097
    yield "sorted", np.arange(3000) // 3, 1000
    yield "reversed", np.arange(3000)[::-1] // 3, 1024
    yield "power law", (rng.random(20000) ** 8 * 3001).astype(int), 3001
    yield "more buckets than usual", rng.integers(0, 2**24 + 9, 500), 2**24 + 9


@pytest.mark.parametrize(("_", "keys", "count"), list(awkward_keys()), ids=lambda v: str(v)[:24])
def test_sorting_is_stable(method, _, keys, count):
    keys = np.array(keys, np.int32)
    others = np.random.default_rng(1).integers(0, 99, len(keys), np.int32)
    indptr, indices, edge_ids = sort.sort_edges(keys, others, count)
    order = np.argsort(keys, kind="stable")
    assert [a.dtype for a in (indptr, indices, edge_ids)] == [np.int64, np.int32, np.int32]
    assert np.array_equal(np.diff(indptr), np.bincount(keys, minlength=count))
    assert indptr[0] == 0
    assert np.array_equal(edge_ids, order)
    assert np.array_equal(indices, others[order])


def test_any_wrong_entry_is_noticed(backend):
    keys, others = np.random.default_rng(2).integers(0, 4, (2, 30), np.int32)
    arrays = sort.sort_edges(keys, others, 6)
    assert sort.is_sorted_form(keys, others, *arrays)
    for array in arrays:
        for i, right in enumerate(array.tolist()):
            for wrong in (right - 1, right + 1, -(2**31), 2**31 - 1):
                array[i] = wrong
                assert not sort.is_sorted_form(keys, others, *arrays)
            array[i] = right
    assert not sort.is_sorted_form(keys, others, arrays[0], arrays[1][:-1], arrays[2])
