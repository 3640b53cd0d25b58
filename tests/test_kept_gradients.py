"""A gradient flows, or the call is refused. It is dropped only by asking."""

from collections import deque

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

X = np.array([[1.0, 2], [3, 5], [4, 9]])
A = np.array([[1.0, 0, 2], [0, 3, 0], [4, 5, 0]])
SPARSE_CLASSES = [
    getattr(scipy.sparse, f"{layout}_{family}")
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for family in ("array", "matrix")
]


def tracked(kind):
    """A leaf that holds X, and a Tensor of that kind with the same values."""
    leaf = mp.nn.Parameter(X) if kind == "parameter" else mp.Tensor(X, requires_grad=True)
    if kind == "edge value":
        return leaf, mp.Graph([(0, 1), (1, 2), (2, 0)]).send(lambda src, dst, edge: src, leaf)
    return leaf, leaf + 0 if kind == "result" else leaf


def assigned(x, key):
    out = np.zeros(x.shape)
    out[key] = x
    return out


def added_in_place(x):
    out = np.zeros(x.shape)
    out += x
    return out


def pandas():
    return pytest.importorskip("pandas")


CONVERSIONS = {
    "asarray": np.asarray,
    "array": lambda x: np.array(x, np.float32),
    "ascontiguousarray": np.ascontiguousarray,
    "float64": np.float64,
    "full": lambda x: np.full(X.shape, x),
    "full_like": lambda x: np.full_like(X, x),
    "A.dot(x)": lambda x: A.dot(x),
    "out[:] = x": lambda x: assigned(x, slice(None)),
    "out[ids] = x": lambda x: assigned(x, [2, 0, 1]),
    "out += x": added_in_place,
    "cumprod": np.cumprod,
    "array of numbers": lambda x: np.array([x.sum(), x.max()]),
    "sum of a list": lambda x: np.sum([x, x], 0),
    "mean of a tuple": lambda x: np.mean((x.sum(), x.max())),
    "exp of a nested list": lambda x: np.exp([[x], [x]]),
    "dot of a list": lambda x: np.dot([x.sum(), x.max()], [1, 1]),
    "array * list": lambda x: np.ones(2) * [x.sum(), x.max()],
    "a deque": lambda x: np.mean(deque([x, x]), 0),
    "Tensor of a list": lambda x: mp.Tensor([x, x]).detach(),
    "masked * x": lambda x: np.ma.array(X) * x,
    "scipy.special": lambda x: scipy.special.logsumexp(x, 1),
    "scipy.linalg": lambda x: scipy.linalg.solve(A, x),
    "sparse.multiply": lambda x: scipy.sparse.csr_array(X).multiply(x).toarray(),
    "LinearOperator @ x": lambda x: scipy.sparse.linalg.aslinearoperator(A) @ x,
    "DataFrame": lambda x: pandas().DataFrame(x),
    "DataFrame @ x": lambda x: pandas().DataFrame(A) @ x,
    "Series * x": lambda x: pandas().Series(X[:, 0]) * x[:, 0],
    "captured by a custom_op": lambda x: mp.custom_op(lambda y: y * x, lambda g, *_: g)(X),
}


@pytest.mark.parametrize("kind", ["leaf", "parameter", "result", "edge value"])
@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_that_would_drop_a_gradient_is_refused(name, kind):
    convert, (_, x) = CONVERSIONS[name], tracked(kind)
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        convert(x)


@pytest.mark.parametrize("name", sorted(CONVERSIONS.keys() - {"DataFrame"}))
def test_the_same_conversion_works_where_no_gradient_is_recorded(name):
    convert, (_, x) = CONVERSIONS[name], tracked("leaf")
    assert_allclose(convert(x.detach()), convert(X))
    with mp.no_grad():
        assert_allclose(convert(x), convert(X))


@pytest.mark.parametrize("kind", ["leaf", "result", "edge value"])
def test_asking_for_the_values_leaves_the_gradient_whole(kind, backend):
    leaf, x = tracked(kind)
    with mp.no_grad():
        assert_array_equal(np.asarray(x), X)
    for values in (x.numpy(), x.data, x.tolist(), x.detach(), mp.Tensor(x)):
        assert_array_equal(np.asarray(values), X)
    assert float(x.sum()) == x.sum().item() == X.sum()
    assert np.allclose(x, X) and np.argmax(x) == 5 and "9." in repr(x)
    (x * x).sum().backward()
    assert_array_equal(leaf.grad, 2 * X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: A @ x,
        lambda x: np.dot(A, x),
        lambda x: X * x,
        lambda x: np.float32(2) * x,
        lambda x: np.stack([x, X]),
        lambda x: np.concatenate((X, x)),
        lambda x: sum([x, x]),
        lambda x: mp.exp([x[0], x[1]]),
        lambda x: x * [x.sum(), x.max()],
        lambda x: x @ [x.sum(), x.max()],
        lambda x: mp.Graph([(0, 1), (2, 1)]).send_recv(list(x)),
        lambda x: mp.Graph([(0, 2)], node_feat={"h": list(x)}).node_feat["h"],
    ],
)
def test_operators_and_functions_of_the_table_keep_the_gradient(function):
    assert mp.gradcheck(function, mp.Tensor(X, requires_grad=True))


@pytest.mark.parametrize("sparse", SPARSE_CLASSES)
def test_every_sparse_class_multiplies_a_tensor(sparse, backend):
    for key in (slice(None), 0, slice(1)):
        leaf, x = tracked("leaf")
        out = sparse(A) @ x[:, key]
        out.sum().backward()
        expected = np.zeros(X.shape)
        expected.T[key] = A.sum(0)
        assert_allclose(out.numpy(), A @ X[:, key])
        assert_allclose(leaf.grad, expected)
    assert isinstance(sparse(A) @ mp.Tensor(X), mp.Tensor)
    assert mp.gradcheck(lambda x: x.T @ sparse(A), X)
    ring = mp.Graph([(0, 1), (1, 2), (2, 0)])
    assert mp.gradcheck(lambda x: sparse(A) @ ring.send_uv(x, x, "mul"), X)


@pytest.mark.parametrize("kind", ["leaf", "edge value"])
@pytest.mark.parametrize(
    "function", [lambda x: x * 1j, lambda x: x + X.astype(complex), lambda x: x.astype(complex)]
)
def test_a_gradient_cannot_pass_through_complex_numbers(function, kind):
    _, x = tracked(kind)
    with pytest.raises(TypeError, match="Complex numbers have no gradient"):
        function(x)
    assert_allclose(function(x.detach()).numpy(), function(X))


def test_saving_and_showing_read_the_values_of_a_tensor_that_needs_a_gradient(tmp_path):
    x = mp.Tensor(X, requires_grad=True)
    g = mp.Graph([(0, 1), (1, 2), (2, 0)], node_feat={"x": x}, edge_feat={"w": x[:, 0]})
    g.dump(tmp_path / "graph")
    assert_array_equal(mp.Graph.load(tmp_path / "graph").node_feat["x"], X)
    assert g.to_scipy(weight="w").sum() == X[:, 0].sum()
    np.save(tmp_path / "x.npy", x)
    assert_array_equal(np.load(tmp_path / "x.npy"), X)


def test_plots_read_the_values_of_a_tensor_that_needs_a_gradient():
    pytest.importorskip("matplotlib")
    x = mp.Tensor(X, requires_grad=True)
    figure = mp.plot.training_curves({"train_loss": [x.sum(), x.max()]})
    assert figure.axes[0].lines[0].get_ydata().tolist() == [24, 9]
    g = mp.Graph([(0, 1), (1, 2), (2, 0)])
    for figure in (
        mp.plot.graph(g, x[:, 0], weights=g.send_uv(x, x), positions=x),
        mp.plot.rounds(g, [x[:, 0], x[:, 1]]),
        mp.plot.embeddings(x, [0, 1, 1]),
    ):
        assert figure.axes


def test_a_single_number_is_not_stored_in_an_array_unasked():
    loss, losses = (mp.Tensor([1.0, 2.0], requires_grad=True) * 2).sum(), np.zeros(2)
    with pytest.raises((TypeError, ValueError)) as refusal:
        losses[0] = loss
    assert ".item()" in f"{refusal.value} {refusal.value.__cause__}"
    losses[1] = float(loss)
    assert losses.tolist() == [0, 6]
