import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mpgraph.runtime import bulk

FORMS = {
    "plain": lambda x: x,
    "strided": lambda x: x[::-2],
    "fortran": np.asfortranarray,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "integers": lambda x: x.astype(np.int16),
    "tiny": lambda x: x[:3],
    "no columns": lambda x: x[:, :0],
}


@pytest.fixture(params=FORMS)
def x(request, backend):
    numbers = np.random.default_rng(0).integers(-99, 99, (20_011, 7))
    return FORMS[request.param](numbers.astype(np.float32))


def test_copy(x):
    copy = bulk.copy(x)
    assert_array_equal(copy, x)
    assert copy.flags.c_contiguous and copy.flags.writeable and copy.dtype.isnative
    assert not np.shares_memory(copy, x)
    assert_array_equal(bulk.copy(x, np.float64), x.astype(np.float64), strict=True)


def test_zeros_clears_reused_memory(x):
    bulk.copy(x)
    assert not bulk.zeros(x.shape, x.dtype).any()


def test_add(x):
    assert_array_equal(bulk.add(x, x * x), x + x * x)
    assert_array_equal(bulk.add(x, x[0]), x + x[0])


def test_take_rows_and_its_gradient(x):
    rows = np.random.default_rng(1).integers(-len(x), len(x), 30_001, np.int32)
    taken = bulk.take_rows(x, rows)
    assert_array_equal(taken, x[rows])
    want = np.zeros(x.shape, x.dtype)
    np.add.at(want, rows, taken)
    assert_array_equal(bulk.add_rows(taken, rows, len(x)), want)


@pytest.mark.parametrize("stray", [20_011, -20_012, 10**12])
def test_take_rows_refuses_a_stray_row(stray):
    with pytest.raises(IndexError):
        bulk.take_rows(np.ones((20_011, 7), "f"), np.append(np.zeros(30_000, int), stray))
