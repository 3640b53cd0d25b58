"""Empty rows, NaN, infinities, ties, rounding and dtypes, on both backends."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

pytestmark = pytest.mark.usefixtures("backend")

NAMES = ["sum", "mean", "max", "min"]
REDUCERS = [*NAMES, "var", "std", "logsumexp"]
LONG = 4500  # A row this long is cut into pieces.


def star(count):
    """Every edge goes to node 0, and node 1 receives nothing."""
    return mp.Graph(np.zeros((count, 2), int), 2)


def reducer(name):
    return lambda msg: getattr(msg, f"reduce_{name}")(msg)


def reduced(values, name):
    """One inbox's result, and the gradient of its messages."""
    x = mp.Tensor(np.float32(values), requires_grad=True)
    out = star(len(x)).recv(x, reducer(name))
    out.sum().backward()
    return out.data[0], x.grad


def attend(msg):
    return msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["h"])


@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.parametrize("num_nodes", [0, 3])
def test_a_graph_without_edges_gives_fill_and_zero_gradients(name, num_nodes):
    g, x = mp.Graph([], num_nodes), mp.Tensor(np.ones(num_nodes, np.float32), True)
    out = g.recv(g.send(lambda s, d, e: s, x), name if name in NAMES else reducer(name), fill=5)
    out.sum().backward()
    assert_array_equal(out.numpy(), np.full(num_nodes, 5, np.float32))
    assert_array_equal(x.grad, np.zeros(num_nodes, np.float32), strict=True)


@pytest.mark.parametrize("poison", [nan, inf, -1.0])
@pytest.mark.parametrize(
    "message",
    [
        lambda s, d, w: mp.log(s) @ w,
        lambda s, d, w: mp.tanh(s @ w) * mp.sqrt(d * w[0] ** 2),
        lambda s, d, w: mp.concat([s, s - d], 1) @ mp.concat([w, w]),
    ],
)
def test_a_node_without_an_edge_at_that_end_changes_nothing(message, poison):
    g = mp.Graph([(0, 1), (0, 2), (1, 2)], 4)

    def run(unused):
        src = mp.Tensor([[1.0, 2], [3, 4], [unused] * 2, [unused] * 2], True)
        dst = mp.Tensor([[unused] * 2, [5.0, 6], [7, 8], [unused] * 2], True)
        w = mp.Tensor([[0.1, -0.2], [0.3, 0.4]], True)
        out = g.recv(g.send(lambda s, d, e: message(s, d, w), src_feat=src, dst_feat=dst), "sum")
        (out.sum() + (dst[1] * 0).sum()).backward()
        return out.data, src.grad, dst.grad, w.grad

    for got, expected in zip(run(poison), run(1.0)):
        assert_allclose(got, expected, rtol=1e-12, equal_nan=False)


def test_duplicates_and_self_loops_each_count():
    g = mp.Graph([(0, 1), (0, 1), (1, 1)])
    assert g.send_recv(np.float32([1, 10])).tolist() == [0, 12]
    assert g.send_recv(np.float32([1, 10]), "mean").tolist() == [0, 4]


@pytest.mark.parametrize("name", REDUCERS)
@pytest.mark.parametrize("count", [3, LONG])
def test_nan_spreads_in_any_order(name, count):
    for place in (0, count // 2, count - 1):
        values = np.arange(count, dtype=np.float32)
        values[place] = nan
        assert np.isnan(reduced(values, name)[0])
        if name in NAMES:  # Without a gradient, max and min are other kernels.
            assert np.isnan(star(count).recv(values, name).data[0])
            assert np.isnan(star(count).recv(values, "softmax").data).all()


def test_infinities_are_kept():
    assert star(2).recv(np.float32([inf, inf]), "min", fill=inf).tolist() == [inf, inf]
    assert star(2).recv(np.float32([-inf, -inf]), "max").tolist() == [-inf, 0]
    for name, values in [("max", [-inf, -inf]), ("max", [inf, 1]), ("min", [-inf, 1])]:
        out, grad = reduced(values, name)
        assert (out, grad.tolist()) == (values[0], [1, 0])


@pytest.mark.parametrize(
    ("values", "expected"), [([-inf, -inf], -inf), ([inf, 1], inf), ([-inf, 900], 900)]
)
def test_logsumexp_of_infinities(values, expected):
    out, grad = reduced(values, "logsumexp")
    assert out == expected and np.isfinite(grad).all()


@pytest.mark.parametrize(
    ("scores", "weights"),
    [
        ([-inf, -inf], [0, 0]),
        ([-inf, 3], [0, 1]),
        ([900, 900], [0.5, 0.5]),
        ([-inf] * LONG, [0] * LONG),
        ([-inf] * LONG + [-900], [0] * LONG + [1]),
    ],
)
def test_softmax_of_extreme_scores(scores, weights):
    g, score = star(len(scores)), mp.Tensor(np.float32(scores), True)
    h = mp.Tensor(np.arange(len(scores), dtype=np.float32) + 1, True)
    alone, fused = g.recv(score, "softmax"), g.recv({"score": score, "h": h}, attend)
    assert_array_equal(alone.numpy(), weights)
    assert_array_equal(fused.numpy(), [h.data @ weights, 0])
    alone.backward(h.data)
    fused.sum().backward()
    assert np.isfinite(score.grad).all()
    assert_array_equal(h.grad, weights)


@pytest.mark.parametrize("scale", [1, 1e10])
def test_a_score_is_rounded_alike_in_every_pass(scale):
    """If one pass fused `a * b - top` into a single rounding, a lone weight would not be 1."""
    g = mp.Graph([(node, node) for node in range(20)])
    a, b = np.random.default_rng(0).standard_normal((2, 20, 3), np.float32)
    assert_array_equal(g.recv(g.send_uv(a * scale, b, "mul"), "softmax"), np.ones((20, 3)))


@pytest.mark.parametrize(("name", "sign"), [("max", 1), ("min", -1)])
@pytest.mark.parametrize("count", [3, LONG])
def test_the_first_tied_edge_gets_the_gradient(name, sign, count):
    _, grad = reduced(sign * np.minimum(np.arange(count), 1), name)
    assert_array_equal(grad, np.arange(count) == 1)


def test_a_duplicate_edge_does_not_double_the_gradient_of_a_max():
    x = mp.Tensor(np.float32([1, 1, 0]), True)
    mp.Graph([(1, 2), (0, 2), (1, 2)]).send_recv(x, "max").sum().backward()
    assert x.grad.tolist() == [0, 1, 0]


def test_std_is_centred():
    assert reduced([10001, 10002, 10004], "std")[0] == pytest.approx(1.2472, abs=1e-4)
    for count in (1, 3, 7, LONG):
        out, grad = reduced([0.1] * count, "std")
        assert out == 0 and not grad.any()


def test_a_long_sum_does_not_drift():
    g = star(3_000_000)
    assert g.send_recv(np.float32([0.1, 0]), "mean").data[0] == pytest.approx(0.1, rel=1e-5)


def test_half_precision_is_reduced_in_single():
    g, ones = star(70_000), np.ones(70_000, np.float16)
    assert_array_equal(g.recv(ones, "mean").data, np.float16([1, 0]), strict=True)
    assert g.recv(ones, lambda msg: msg.degree).tolist() == [[70_000], [0]]
    assert_array_equal(g.recv(ones, "softmax").data, np.full(70_000, 1 / 70_000, np.float16))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (np.float32([3]), 0.5, "float32"),
        (np.float32([3]), np.float64(0.5), "float32"),
        (np.float32([3]), np.int64([2]), "float32"),
        (np.float32([3]), np.float64([2]), "float64"),
        (np.int32([3]), 0.5, "float64"),
        (np.int8([3]), np.int32([2]), "int32"),
    ],
)
def test_dtypes_of_a_product(a, b, expected):
    g = mp.Graph([(0, 0)])
    out = g.recv(g.send(lambda s, d, e: s * b, a), "max")
    assert_array_equal(out.data, (a * b).astype(expected), strict=True)


def test_integers_are_exact():
    big = np.array([2**60 + 1, 2**60 + 3, -5])
    for name, expected in [("sum", 2**61 - 1), ("max", 2**60 + 3), ("min", -5)]:
        assert star(3).recv(big, name).tolist() == [expected, 0]
    assert star(LONG).recv(np.full(LONG, 200, np.uint8), "sum").tolist() == [200 * LONG, 0]
    difference = mp.Graph([(1, 0)]).send(lambda s, d, e: (s - d) @ [[1, 2]], big[:2, None])
    assert difference.tolist() == [[2, 4]]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8])
@pytest.mark.parametrize("function", [lambda x: x.sum(1), lambda x: x.mean(1), mp.relu])
def test_narrow_integers_behave_as_in_a_tensor(dtype, function):
    x = np.array([[100, 120, 110], [0, 1, 90]]).astype(dtype)
    message = mp.Graph([(0, 1), (1, 0)]).send(lambda s, d, e: function(s), x)
    assert_array_equal(message.data, function(mp.Tensor(x)).data, strict=True)


def test_an_infinite_weight_does_not_reach_a_node_without_messages():
    g = star(2)
    message = g.send(lambda s, d, e: (s * d) @ np.array([[inf, 1]]), np.ones((2, 1)))
    assert g.recv(message, "sum").tolist() == [[inf, 2], [0, 0]]


@pytest.mark.parametrize("name", ["mean", "std", "logsumexp"])
def test_statistics_of_integers_are_those_of_floats(name):
    values = np.uint8([1, 2, 200])
    assert_array_equal(*(star(3).recv(x, reducer(name)) for x in (values, values.astype(float))))


def read_only(x):
    x.setflags(write=False)
    return x


ODD_ARRAYS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "read-only fortran": lambda x: read_only(np.asfortranarray(x)),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "empty": lambda x: x[:, :0],
    "integer": lambda x: x.astype(np.int16),
    "boolean": lambda x: x > 4,
    "half": lambda x: x.astype(np.float16),
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("kind", ODD_ARRAYS)
def test_odd_arrays(kind):
    x = ODD_ARRAYS[kind](np.arange(9, dtype=np.float32).reshape(3, 3))
    plain, g = np.array(x, float), mp.Graph([(2, 0), (0, 1), (1, 0)])
    assert_array_equal(g.send_recv(x)[:2], [plain[2] + plain[1], plain[0]])
    products = plain[[2, 0, 1]] * plain
    out = g.recv(g.send(lambda s, d, e: s * e, x, edge_feat=x), "max")
    assert_array_equal(out[:2], [products[[0, 2]].max(0), products[1]])


@pytest.mark.parametrize("kind", ODD_ARRAYS)
def test_odd_arrays_as_gradients(kind):
    grad = ODD_ARRAYS[kind](np.arange(9, dtype=np.float32).reshape(3, 3))
    x = mp.Tensor(np.ones(np.shape(grad), np.float32), True)
    mp.Graph([(2, 0), (0, 1), (1, 0)]).send_recv(x).backward(grad)
    assert_array_equal(x.grad, np.array(grad)[[1, 0, 0]])
