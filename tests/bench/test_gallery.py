import functools

import numpy as np
import pytest

from mpgraph.bench import gallery
from tests.bench.plain import SUM, looped, run

INDPTR = np.array([0, 0, 1, 1, 9, 11, 11])  # A hub between empty rows.
INDICES = np.array([5, 0, 1, 2, 3, 4, 5, 0, 1, 2, 2], np.int32)
X = np.random.default_rng(0).standard_normal((6, gallery.TILE + 3)) + 1000


@pytest.mark.parametrize("threads", [1, 3, 20])
@pytest.mark.parametrize("name", gallery.GALLERY)
def test_each_kernel_as_plain_python(name, threads, monkeypatch):
    monkeypatch.setattr(gallery, "get_num_threads", lambda: threads)
    monkeypatch.setattr(gallery, "add_up", gallery.add_up.py_func)
    monkeypatch.setattr(gallery, "atomic_add", np.add.at)
    kernel, inputs = gallery.GALLERY[name], (INDPTR, INDICES, X)
    prepared = [kernel.setup(*inputs)] if kernel.setup else []
    np.testing.assert_allclose(kernel.py_func(*inputs, *prepared), looped(*inputs, kernel.reducer))


def test_kernels_are_chosen_by_name_and_run_on_their_own_reducer(monkeypatch):
    """The page docs/kernels.md runs the real ones, compiled."""
    for name, kernel in gallery.GALLERY.items():
        stand_in = functools.partial(looped, reducer=kernel.reducer)
        monkeypatch.setitem(gallery.GALLERY, name, lambda *inputs, f=stand_in: f(*inputs))
        gallery.GALLERY[name].reducer = kernel.reducer

    def names(kernels, *reducers):
        return [x.implementation for x in run(kernels=kernels, **SUM | {"reducers": reducers}).rows]

    assert names("rows", "max", "sum") == ["mpgraph", "mpgraph", "rows"]
    assert names("gallery", "softmax") == ["mpgraph", "three_pass", "online"]
    with pytest.raises(ValueError, match="'online' computes none"):
        names("online", "sum")
    with pytest.raises(ValueError, match="'gallery' computes none"):
        names("gallery", "max")
    copied = {"online": gallery.GALLERY["online"], "gallery": "gallery"}
    assert names(copied, "softmax") == ["mpgraph", "online", "three_pass", "online (gallery)"]
