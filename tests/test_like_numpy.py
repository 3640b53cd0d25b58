"""Tensors and edge values give NumPy's numbers, in NumPy's dtypes."""

import operator
import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

RING = mp.Graph([(0, 1), (1, 2), (2, 0)])  # Edge e starts at node e.
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.fixture(params=["tensor", "numpy", "numba"])
def check(request):
    """Compares `function` of three rows with NumPy's: as a Tensor, or as an edge value."""

    def check(function, *arrays, expected=None, rtol=1e-6):
        expected = function(*arrays) if expected is None else expected
        if request.param == "tensor":
            got = function(*map(mp.Tensor, arrays))
            values = got.numpy()
        else:
            with mp.backend(request.param):
                features = dict(enumerate(arrays))
                got = RING.send(lambda src, dst, edge: function(*src.values()), features)
                values = got.numpy()
        assert got.dtype == values.dtype == expected.dtype
        if expected.dtype.kind in "fc":
            assert_allclose(values, expected, rtol)
        else:
            assert_array_equal(values, expected)

    return check


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array([[limits.min], [1], [limits.max]], dtype)


def arithmetic(x, n):
    return np.stack([x * n, n * x, x + n, n - x, np.maximum(x, n), np.where(x > 1, x, n)], -1)


@pytest.mark.parametrize(
    ("dtype", "scalar"),
    [
        ("i4", np.int64(100_000)),
        ("u1", np.int64(-100)),
        ("u1", np.int8(-1)),
        ("i1", np.array(1000, np.int32)),
        ("u8", np.int64(3)),
        ("i2", np.float32(0.5)),
        ("i4", np.float32(0.5)),
        ("u1", 3),
    ],
)
def test_a_numpy_scalar_widens_integers_and_a_python_one_does_not(check, dtype, scalar):
    check(lambda x: arithmetic(x, scalar), extremes(dtype))


@pytest.mark.parametrize("op", [operator.pow, operator.floordiv, operator.mod, operator.xor])
def test_the_other_operators_widen_too(check, op):
    check(lambda x: op(x, np.int64(3)), extremes("u1"))


@pytest.mark.parametrize("scalar", [np.float64(0.1), np.int64(3), np.array(0.1), 2j])
def test_a_scalar_takes_a_float_arrays_dtype(check, scalar):
    x, number = np.float32([[1], [2], [3]]), np.asarray(scalar).item()
    check(lambda x: x * scalar + x / scalar, x, expected=x * number + x / number)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("u1", -1),
        ("u1", 256),
        ("u1", 255),
        ("i4", 2**31),
        ("i8", 2**63),
        ("i8", -(10**400)),
        ("u8", -1),
        ("u8", np.int64(-1)),
        ("i8", np.uint64(2**63)),
        ("u1", np.int64(257)),
    ],
    ids=lambda x: str(x)[:20],
)
def test_integers_compare_with_numbers_beyond_their_range(check, dtype, number):
    def compared(x):
        tests = [test(x, number) for test in COMPARISONS]
        return np.stack([*tests, np.less(number, x), np.equal(x, number)], -1)

    check(compared, extremes(dtype))


def test_signed_and_unsigned_arrays_compare_exactly(check):
    unsigned = np.array([[2**64 - 1, 0], [2**62 + 1, 2**63], [5, 2**62]], np.uint64)
    signed = np.array([[-1, -1], [2**62, 2**63 - 1], [5, 2**62 + 1]], np.int64)
    check(lambda a, b: np.stack([test(a, b) for test in COMPARISONS], -1), unsigned, signed)


def test_clip_takes_bounds_beyond_the_range(check):
    x = extremes("u1")
    check(lambda x: np.clip(x, -1, 100), x, expected=x.clip(0, 100))
    check(lambda x: np.clip(x, 200, 300), x, expected=x.clip(200, 255))


STATISTICS = {
    "mean": lambda x: x.mean(-1),
    "var": lambda x: np.var(x, 1, ddof=1),
    "std": lambda x: np.std(x, -1, keepdims=True),
    "norm": lambda x: np.linalg.norm(x, axis=1),
    "1-norm": lambda x: np.linalg.norm(x, 1, axis=1),
    "abs": abs,
}
NUMBERS = np.array([[1, 7, 3, 5], [0, 2, 7, 7], [6, 1, 1, 4]])
SAMPLES = {
    "int64": NUMBERS * 10**18,
    "int8": (NUMBERS * 30 - 128).astype(np.int8),
    "bool": NUMBERS > 3,
    "complex64": (NUMBERS + 1j * NUMBERS[::-1]).astype(np.complex64),
    "complex128": NUMBERS * (1 - 2j),
}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_of_integers_and_complex_numbers(check, name, sample):
    check(STATISTICS[name], SAMPLES[sample])


@pytest.mark.parametrize("name", ["mean", "var", "std", "norm"])
def test_statistics_of_float16_are_summed_in_float32(check, name):
    x = np.tile(NUMBERS * 30, 200).astype(np.float16)
    expected = STATISTICS[name](x.astype(np.float32)).astype(np.float16)
    check(STATISTICS[name], x, expected=expected, rtol=1e-3)


def test_a_float16_mean_down_the_rows_and_its_gradient():
    x = mp.Tensor(np.ones((70_000, 2), np.float16), requires_grad=True)
    mean = x.mean(0)
    mean.sum().backward()
    assert mean.tolist() == [1, 1] and mean.dtype == x.grad.dtype == np.float16
    assert (x.grad == np.float16(1 / 70_000)).all()


@pytest.mark.parametrize("function", [np.reciprocal, np.square, np.fabs])
def test_functions_of_integers(check, function):
    check(function, extremes("i4"))


@pytest.mark.parametrize("sample", [*SAMPLES, "float16"])
@pytest.mark.parametrize("name", ["mean", "var", "std"])
def test_statistics_over_a_nodes_messages(name, sample, backend):
    x = np.float16(NUMBERS * 30) if sample == "float16" else SAMPLES[sample]
    star = mp.Graph([(0, 0), (1, 0), (2, 0)])
    out = star.recv(x, lambda msg: getattr(msg, f"reduce_{name}")(msg)).numpy()[0]
    assert out.dtype == getattr(np, name)(x, 0).dtype
    exact = getattr(np, name)(x.astype(np.result_type(x, float)), 0)
    assert_allclose(out, exact, 2e-3 if sample == "float16" else 1e-6)


TAKERS = {
    "Tensor": mp.Tensor,
    "Parameter": mp.nn.Parameter,
    "a list of rows": lambda x: mp.Tensor(list(x)),
    "a nested list": lambda x: mp.relu([[row[0]] for row in x]),
    "an operand": lambda x: mp.Tensor(np.ones((3, 1))) + x,
    "a scalar": lambda x: mp.Tensor([1.0]) + x[1, 0],
    "a comparison": lambda x: mp.Tensor([1.0]) < x,
    "a product": lambda x: mp.Tensor(np.ones((1, 3))) @ x,
    "an index": lambda x: mp.Tensor(np.arange(4))[x.astype(int)],
    "a function": mp.exp,
    "concat": lambda x: mp.concat([x, x]),
    "a layer": lambda x: mp.nn.LayerNorm(1)(x),
    "send": lambda x: RING.send(lambda src, dst, edge: src["h"], {"h": x}),
    "recv": lambda x: RING.recv(x, "max"),
    "send_recv": RING.send_recv,
    "send_ue_recv": lambda x: RING.send_ue_recv(np.ones((3, 1)), x),
    "segment_sum": lambda x: mp.math.segment_sum(x, [0, 0, 1]),
    "a graph's feature": lambda x: mp.Graph([(0, 2)], node_feat={"h": x}).node_feat["h"],
}


@pytest.mark.parametrize("name", TAKERS)
def test_masked_entries_are_refused(name):
    x, take = np.array([[1.0], [2], [3]]), TAKERS[name]
    with pytest.raises(TypeError, match="filled"):
        take(np.ma.masked_equal(x, 2))
    assert take(np.ma.masked_equal(x, 0)).tolist() == take(x).tolist()


@pytest.mark.parametrize(
    "take",
    [
        mp.Graph,
        mp.Graph.from_edge_index,
        lambda ids: mp.math.segment_sum(np.ones(2), ids[0]),
        lambda ids: mp.nn.functional.cross_entropy(np.ones((2, 3)), ids[0]),
    ],
)
def test_masked_ids_are_refused(take):
    with pytest.raises(TypeError, match="filled"):
        take(np.ma.masked_equal([[0, 2], [1, 0]], 2))


def test_a_masked_gradient_is_refused():
    with pytest.raises(TypeError, match="filled"):
        mp.Tensor([1.0, 2], requires_grad=True).backward(np.ma.masked_equal([1.0, 2], 2))


SQUARE = np.array([[1.0, 0, 2], [0, 3, 0], [4, 5, 0]])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "matrix", [scipy.sparse.csr_matrix, scipy.sparse.coo_matrix, scipy.sparse.dia_matrix, np.matrix]
)
def test_star_with_a_matrix_class_is_the_matrix_product(check, matrix):
    x, m = NUMBERS[:, :3] * 1.0, matrix(SQUARE)
    check(lambda x: x * m, x, expected=x @ SQUARE)
    assert_allclose(m * mp.Tensor(x), SQUARE @ x)
    assert_allclose(mp.Tensor(2.0) * m, 2 * SQUARE)
    assert mp.gradcheck(lambda x: m * x + x * m, x)


def test_star_with_a_sparse_array_is_elementwise(check):
    x = NUMBERS[:, :3] * 1.0
    check(lambda x: x * scipy.sparse.csr_array(SQUARE), x, expected=x * SQUARE)


@pytest.mark.parametrize(("function", "value"), [(mp.softmax, 1), (mp.log_softmax, 0)])
@pytest.mark.parametrize(("shape", "axis"), [((3, 1), -1), ((3, 2, 1), 2), ((3, 1, 2), 1)])
def test_softmax_of_one_score_for_each_edge_warns(function, value, shape, axis, backend):
    score = RING.send(lambda src, dst, edge: src, np.full(shape, 5.0))
    with pytest.warns(UserWarning, match="reduce_softmax") as caught:
        weights = function(score, axis)
    assert caught[0].filename == __file__
    assert_array_equal(weights, np.full(shape, value))


def test_any_other_softmax_is_silent():
    with warnings.catch_warnings(action="error"):
        assert mp.softmax(np.ones((3, 1))).tolist() == [[1]] * 3
        assert mp.softmax(RING.send_uv(SQUARE, SQUARE)).shape == (3, 3)
        assert mp.softmax(mp.Graph([(0, 1)]).send_uv([1.0, 2], [1.0, 2]), 0).tolist() == [1]
