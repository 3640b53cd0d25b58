import numpy as np
import pytest

from mpgraph.runtime import matmul


def whole_numbers(shape, dtype, seed):
    """Sums of their products are exact in any order, so one missed or doubled term shows."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def test_odd_layouts_and_a_nan_that_stays_in_its_row():
    a, b = whole_numbers((2002, 74), "f", 0)[::2, ::-2], whole_numbers((37, 14), "f", 1)[:, ::2]
    a[999, 3] = np.nan
    np.testing.assert_array_equal(matmul(a, b), a @ b)
    swapped = a.dtype.newbyteorder()
    np.testing.assert_array_equal(matmul(a.astype(swapped), b.astype(swapped)), a @ b)


@pytest.mark.parametrize("shape", [(701, 300, 301), (61, 20_011, 67), (0, 5, 5), (5, 0, 5)])
def test_blocks_through_blas_are_exact(shape):
    a, b = whole_numbers(shape[:2], "f", 0), whole_numbers(shape[1:], "f", 1)
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)
