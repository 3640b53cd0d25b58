"""SciPy sparse features give what their dense form gives, without becoming dense."""

import copy

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

DENSE = np.float32([[0, 2, 0, 0], [0, 0, 0, 0], [1, 3, 0, 5]])
WEIGHT = np.arange(8, dtype=np.float32).reshape(4, 2)
GRAD = np.float32([[1, 2], [3, 4], [5, 6]])


def check_product(multiply, dense=DENSE):
    weight = mp.Tensor(WEIGHT, True)
    out = multiply(weight)
    out.backward(GRAD)
    assert_array_equal(out.data, dense @ WEIGHT, strict=True)
    assert_array_equal(weight.grad, dense.T @ GRAD, strict=True)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("family", ["matrix", "array"])
def test_every_format(kind, family):
    x = getattr(sp, f"{kind}_{family}")(DENSE)
    check_product(lambda weight: mp.matmul(x, weight))
    check_product(lambda weight: x @ weight)


def test_duplicate_and_unsorted_entries(backend):
    x = sp.csr_array((np.float32([2, 5, 1, 1, 2]), [1, 3, 1, 0, 1], [0, 1, 1, 5]), (3, 4))
    check_product(lambda weight: x @ weight)


@pytest.mark.parametrize("dtype", [bool, np.int64])
def test_counts_take_the_weights_dtype(dtype):
    x = sp.csr_array(DENSE.astype(dtype))
    check_product(lambda weight: x @ weight, DENSE.astype(dtype).astype(np.float32))


def test_no_entries(backend):
    check_product(lambda weight: sp.csr_array((3, 4), dtype=np.float32) @ weight, DENSE * 0)


def test_other_operations_see_the_dense_values():
    x = sp.csr_array(DENSE)
    assert_array_equal(x @ mp.Tensor(WEIGHT[:, 0]), DENSE @ WEIGHT[:, 0])
    assert_array_equal(mp.Tensor(GRAD.T) @ x, GRAD.T @ DENSE)
    assert_allclose(mp.exp(x), np.exp(DENSE))
    assert_array_equal(mp.Graph([(0, 1), (2, 1)]).send_recv(x)[1], DENSE.sum(0))


def test_a_matrix_changed_in_place_is_read_anew():
    x = sp.csr_array(DENSE)
    for change in (
        lambda: None,
        lambda: x.data.fill(7),
        lambda: x.indices.put(0, 2),
        lambda: x.indptr.put(1, 0),
        lambda: x.data.put(1, 0) or x.eliminate_zeros(),
    ):
        change()
        check_product(lambda weight: x @ weight, x.toarray())


def test_a_change_between_forward_and_backward_does_not_count():
    def multiply(weight):
        x = sp.csr_array(DENSE)
        out = x @ weight
        x.data[:], x.indices[:], x.indptr[:] = np.nan, 10**6, 0
        return out

    check_product(multiply)


@pytest.mark.parametrize(
    ("part", "place", "value"),
    [("indices", 0, 4), ("indices", 0, -1), ("indptr", 1, 10**6), ("indptr", 3, 9)],
)
def test_a_damaged_matrix_is_refused(part, place, value):
    x = sp.csr_array(DENSE)
    mp.matmul(x, WEIGHT)
    getattr(x, part)[place] = value
    with pytest.raises(ValueError, match=part):
        mp.matmul(x, WEIGHT)


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match=r"\(3, 4\) and \(3, 2\)"):
        mp.matmul(sp.csr_array(DENSE), GRAD)


def test_dropout_drops_stored_entries():
    mp.seed(0)
    dropped = mp.dropout(sp.eye_array(5000, dtype=np.float32), 0.75)
    values = dropped.tocsr().diagonal()
    assert set(values) == {0, 4} and values.mean() == pytest.approx(1, abs=0.1)
    assert_array_equal((dropped @ np.ones((5000, 1), np.float32))[:, 0], values)


def test_dropout_linear_and_layers_keep_it_sparse(monkeypatch):
    def refuse(*args, **options):
        raise AssertionError("The features became dense.")

    x, g = sp.csr_array(DENSE), mp.Graph([(0, 1), (2, 1), (1, 0)])
    monkeypatch.setattr(sp.csr_array, "toarray", refuse)
    with pytest.raises(AssertionError, match="became dense"):
        mp.exp(x)
    linear = mp.nn.Linear(4, 2)
    calls = [
        lambda x: linear(mp.dropout(x, 0.5)),
        lambda x: g.recv(g.send(lambda src, dst, edge: linear(src), x), "max"),
        lambda x: mp.nn.GCNConv(4, 2)(g, x),
        lambda x: mp.nn.GCNConv(4, 8)(g, x),
        lambda x: mp.nn.GATConv(4, 2, num_heads=2)(g, x),
    ]
    for call in calls:
        call(x).sum().backward()


@pytest.mark.parametrize("rows", [[2, 0], slice(1, None), np.array([True, False, True])])
def test_chosen_rows_and_copies_stay_sparse(rows):
    x = copy.deepcopy(mp.dropout(sp.csr_array(DENSE), 0))[rows]
    assert_array_equal(x.tocsr().toarray(), DENSE[rows], strict=True)
