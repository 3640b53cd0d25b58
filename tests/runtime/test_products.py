import numpy as np
import pytest

from mpgraph.runtime import blas, matmul, products


def whole_numbers(shape, dtype, seed):
    """Sums of their products are exact in any order, so one missed or doubled term shows."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("rows", "inner", "columns", "dtype"),
    [
        (1001, 37, 7, "f"),  # The last tile overlaps the one above it,
        (769, 131, 67, "f"),  # and the one to its left.
        (24 * 64 + 1, 70, 67, "f"),  # The last chunk has a single row.
        (20_001, 1, 7, "f"),
        (37, 1001, 7, "f"),  # Summed over the long axis, in strips.
        (13, 4099, 67, "f"),
        (3, 9001, 7, "f"),  # Fewer rows than a tile.
        (1, 140_001, 1, "f"),
        (1001, 37, 19, "d"),
        (37, 1153, 19, "d"),
    ],
)
def test_tall_products_are_exact(rows, inner, columns, dtype, order, monkeypatch):
    monkeypatch.delattr(products, "blas")
    a = np.asarray(whole_numbers((rows, inner), dtype, 0), order=order)
    b = np.asarray(whole_numbers((inner, columns), dtype, 1), order=order)
    np.testing.assert_array_equal(matmul(a, b), a @ b, strict=True)


def test_odd_layouts_and_a_nan_that_stays_in_its_row():
    a, b = whole_numbers((2002, 74), "f", 0)[::2, ::-2], whole_numbers((37, 14), "f", 1)[:, ::2]
    a[999, 3] = np.nan
    np.testing.assert_array_equal(matmul(a, b), a @ b)
    swapped = a.dtype.newbyteorder()
    np.testing.assert_array_equal(matmul(a.astype(swapped), b.astype(swapped)), a @ b)


@pytest.mark.parametrize("shape", [(701, 300, 301), (61, 20_011, 67), (0, 5, 5), (5, 0, 5)])
def test_blocks_through_blas_are_exact(shape):
    a, b = whole_numbers(shape[:2], "f", 0), whole_numbers(shape[1:], "f", 1)
    np.testing.assert_array_equal(blas.product(a, b), a @ b, strict=True)
