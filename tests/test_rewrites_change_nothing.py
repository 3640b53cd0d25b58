"""Whatever the engine moves or reorders, the result is that of the program as it is written.

Each program also runs on ordinary Tensors with a row for each edge, which nothing rewrites.
"""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

# Nodes 0 and 4 receive nothing, 3 and 4 send nothing, and node 3 has three messages.
EDGES = np.array([(0, 1), (2, 1), (1, 2), (0, 3), (1, 3), (2, 3)])
SRC, DST = EDGES.T
G = mp.Graph(EDGES, 5)
INF, NAN = np.inf, np.nan


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def fused(message, how, src, dst, *shared):
    msgs = G.send(lambda s, d, e: message(s, d, *shared), src_feat=src, dst_feat=dst)
    return G.recv(msgs, how)


def as_written(message, how, src, dst, *shared):
    msgs = message(src[SRC], dst[DST], *shared)
    nothing = np.zeros(msgs.shape[1:], msgs.dtype)
    return mp.stack([getattr(msgs[v == DST], how)(0) if v in DST else nothing for v in range(5)])


def outcome(run, message, how, arrays, loss):
    leaves = [mp.Tensor(x, requires_grad=loss is not None) for x in arrays]
    out = run(message, how, *leaves)
    if loss is None:
        return [out.numpy()]
    loss(out).sum().backward()
    return [out.numpy(), *(np.zeros(x.shape) if x.grad is None else x.grad for x in leaves)]


def check(message, how, *arrays, loss=None):
    """Compares the result, and with a `loss` the gradients. Returns them as they should be."""
    expected = outcome(as_written, message, how, arrays, loss)
    for got, right in zip(outcome(fused, message, how, arrays, loss), expected):
        scale = np.abs(right[np.isfinite(right)]).max(initial=0)
        assert_allclose(got, right, rtol=0, atol=100 * np.finfo(got.dtype).eps * scale)
    return expected


def column(*values):
    return np.float32(values)[:, None]


# ---- Nodes without edges

PRODUCTS = {
    "last layer": lambda s, d, w: mp.relu(s * d) @ w,
    "scaled, with a bias": lambda s, d, w: s[:, :1] * (mp.tanh(s + d) @ w + w[0]),
    "one end": lambda s, d, w: (s @ w) * (mp.exp(d) @ w),
    "concat": lambda s, d, w: mp.concat([d[:, :1], (s - d)[:, 1:]], 1) @ w,
}
# A small matrix and a large one may take different paths.
WIDTHS = [3, 20]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("name", "how"), [*((x, "sum") for x in PRODUCTS), ("last layer", "mean")])
def test_a_nan_gradient_at_a_node_that_receives_nothing_goes_nowhere(name, how, width, backend):
    def normalised(out):
        return out / mp.sqrt((out * out).sum(-1, keepdims=True))

    arrays = abs(normal(5, width)), abs(normal(5, width, seed=1)), normal(width, width) / width
    _, *gradients = check(PRODUCTS[name], how, *arrays, loss=normalised)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_the_features_of_a_node_without_edges_reach_nothing(name, width, backend):
    src, dst, weight = normal(5, width), normal(5, width, seed=1), normal(width, width) / width
    clean = outcome(fused, PRODUCTS[name], "sum", [src, dst, weight], mp.sin)
    src[3], src[4], dst[0], dst[4] = NAN, INF, -INF, NAN
    for got, right in zip(outcome(fused, PRODUCTS[name], "sum", [src, dst, weight], mp.sin), clean):
        assert_array_equal(got, right)


def test_the_sparse_features_of_a_node_without_edges_reach_nothing(backend):
    def result(x):
        weight = mp.Tensor(normal(20, 3), requires_grad=True)
        out = G.recv(G.send(lambda s, d, e: s @ weight, scipy.sparse.csr_array(x)), "sum")
        out.sum().backward()
        return np.vstack([out.numpy(), weight.grad])

    x = normal(5, 20).clip(0)
    clean = result(x)
    assert_allclose(clean[5:, 0], x[SRC].sum(0), rtol=1e-5)
    x[3:] = NAN
    assert_array_equal(result(x), clean)


# ---- Cancellation

DIFFERENCES = {
    "difference": lambda s, d, w: (d - s) @ w,
    "sum with the negative": lambda s, d, w: (d + -s) @ w,
    "scaled": lambda s, d, w: (2 * d - 2 * s) @ w,
    "in a concat": lambda s, d, w: mp.concat([0 * d, d - s], 1) @ mp.concat([w, w]),
}


@pytest.mark.parametrize(("dtype", "start", "width"), [("f8", 1.7e15, 3), ("f4", 1e7, 20)])
@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_small_difference_of_large_values_survives(name, dtype, start, width, backend):
    times = (start + np.round(3 * normal(5, width, dtype=float))).astype(dtype)
    check(DIFFERENCES[name], "sum", times, times, normal(width, width, dtype=dtype), loss=mp.sin)


@pytest.mark.parametrize(
    ("dtype", "width", "huge"), [("f4", 3, 1e30), ("f8", 20, 1e30), ("f4", 20, 1e9)]
)
def test_a_huge_feature_that_both_ends_share_does_not_drown_the_others(dtype, width, huge, backend):
    x = normal(5, width, dtype=dtype)
    x[:, 0] = huge
    check(DIFFERENCES["difference"], "sum", x, x, normal(width, width, dtype=dtype), loss=mp.sin)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_product_of_integers_is_exact(width, backend):
    x, weight = 2**55 + np.arange(5 * width).reshape(5, width) ** 2, np.tri(width, dtype=int)
    msgs = G.send(lambda s, d, e: mp.concat([s, d - s], 1) @ np.vstack([weight, weight]), x)
    assert_array_equal(msgs, x[DST] @ weight)


# ---- Overflow and NaN

HUGE, TINY = column(*[3e38] * 5), column(*[1e-30] * 5)
STAYS_FINITE = {
    "a factor": (lambda s, d: s * d, HUGE, TINY),
    "a divisor": (lambda s, d: s / d, HUGE, HUGE),
    "a number": (lambda s, d: 0.25 * s, HUGE, TINY),
    "a factor of zero": (lambda s, d: s * d, HUGE, 0 * TINY),
    "factors in their order": (lambda s, d: (s * d) * s * d, column(*[1e25] * 5), TINY * 1e5),
    "a divisor in its place": (lambda s, d: s / d * s, HUGE / 4, HUGE),
}


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize("name", STAYS_FINITE)
def test_finite_messages_with_a_finite_sum_do_not_overflow(name, how, backend):
    message, src, dst = STAYS_FINITE[name]
    assert np.isfinite(check(message, how, src, dst)).all()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("message", "scale"),
    [
        (lambda s, d, w: mp.maximum(s, d) @ w, 1e-3),
        (lambda s, d, w: (d[:, :1] * s) @ w, 1e3),
        (lambda s, d, w: (s - (s + d)) @ w, 1e3),
    ],
    ids=["after the sum", "after the factor", "after the difference"],
)
def test_a_product_does_not_overflow_by_moving(message, scale, width, backend):
    arrays = HUGE.repeat(width, 1), TINY.repeat(width, 1), np.full((width, width), scale, "f4")
    assert np.isfinite(check(message, "sum", *arrays)).all()


def test_a_gradient_does_not_overflow_by_moving_its_factor(backend):
    arrays = column(*[1e-3] * 5), column(*[1e-3] * 5), np.float32([3e38])
    results = check(lambda s, d, c: s * c * d, "sum", *arrays, loss=lambda out: out)
    assert all(np.isfinite(x).all() for x in results)


@pytest.mark.parametrize("degree", [2, 5000])
def test_a_weighted_mean_of_huge_values_is_finite(degree, backend):
    star = mp.Graph(np.stack([np.arange(degree), np.zeros(degree, int)], 1))

    def by_hand(msg):
        weight = mp.exp(msg["score"])
        return msg.reduce_sum(weight / msg.edge_expand(msg.reduce_sum(weight)) * msg["h"])

    def by_softmax(msg):
        return msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["h"])

    msgs = {"score": 70 + normal(degree, 1) / 10, "h": np.full((degree, 4), 3e38, np.float32)}
    for reducer in (by_hand, by_softmax):
        assert_allclose(star.recv(msgs, reducer).numpy()[0], 3e38, rtol=1e-4)


MAKES_NAN = {
    "0 / 0": (lambda s, d: s / d, column(0, 2, 3, 0, 0), 0),
    "0 * inf": (lambda s, d: s * d, column(0, 2, 3, 0, 0), INF),
    "inf - inf": (lambda s, d: mp.relu(s + d), column(-INF, 2, 3, 0, 0), INF),
    "inf - inf, from below": (lambda s, d: mp.tanh(s - d), column(INF, 2, 3, 0, 0), INF),
}


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("name", MAKES_NAN)
def test_a_nan_message_is_never_hidden(name, how, backend):
    message, src, value = MAKES_NAN[name]
    [out] = check(message, how, src, column(*[value] * 5))
    assert np.isnan(out[:, 0]).tolist() == [False, True, False, True, False]


@pytest.mark.parametrize("width", WIDTHS)
def test_a_nan_within_a_product_is_never_hidden(width, backend):
    src, ones = np.ones((5, width), np.float32), np.ones((5, width), np.float32)
    src[0, 0], weight = 0, np.ones((width, width), np.float32)
    for arrays in ([src, ones, INF * weight], [src, INF * ones, weight]):
        [out] = outcome(fused, lambda s, d, w: (d[:, :1] * s) @ w, "sum", arrays, None)
        assert np.isnan(out[[1, 3]]).all() and not np.isfinite(out[2]).any()
        assert not out[[0, 4]].any()


@pytest.mark.parametrize("how", ["max", "min"])
def test_a_tie_that_rounding_makes_goes_to_the_first_edge(how, backend):
    src, dst = column(2, 1, 3, 0, 0), column(*[1e9] * 5)
    _, gradient, _ = check(lambda s, d: s + d, how, src, dst, loss=lambda out: out)
    assert gradient[:, 0].tolist() == [2, 1, 0, 0, 0]


# ---- One row depends on its own inputs alone

LAYERS = {
    "edgeconv": lambda g, x, w: g.recv(g.send(lambda s, d, e: mp.relu((s - d) @ w), x), "max"),
    "last layer": lambda g, x, w: g.recv(g.send(lambda s, d, e: mp.relu(s + d) @ w, x), "sum"),
    "attention": lambda g, x, w: g.recv(
        g.send(lambda s, d, e: {"score": (s @ w * d).sum(1, keepdims=True), "h": s}, x),
        lambda msg: msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["h"]),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_values_in_one_component_change_no_bit_of_another(name, backend):
    edges = np.vstack([np.random.default_rng(0).integers(2, 500, (40_000, 2)), [(0, 1), (1, 0)]])
    g, x = mp.Graph(edges), normal(500, 16)

    def others(pair):
        leaf = mp.Tensor(np.vstack([pair, x[2:]]), requires_grad=True)
        out = LAYERS[name](g, leaf, mp.Tensor(normal(16, 16), requires_grad=True))
        out.backward(x)
        return np.hstack([out.numpy(), leaf.grad])[2:]

    before = others(x[:2])
    assert np.isfinite(before).all()
    for pair in (x[[0, 0]], x[:2] * NAN, x[:2] * INF):
        assert_array_equal(others(pair), before)


def test_a_distance_of_zero_gives_an_infinite_sum_and_not_nan(backend):
    g, x, weight = mp.Graph([(0, 1), (2, 1)]), normal(3, 12), normal(12, 4)
    distance = np.array([[0], [2]], np.float32)
    out = g.recv(g.send(lambda s, d, e: ((s * d) @ weight) / e, x, edge_feat=distance), "sum")
    assert np.array_equal(out.numpy()[1], np.sign((x[0] * x[1]) @ weight) * np.inf)


# ---- The report


@pytest.mark.parametrize(
    ("pick", "builds"),
    [
        (lambda table, kind: table[kind], False),
        (lambda table, kind: table[kind % 3, :, ::-1], True),
    ],
)
def test_the_array_that_a_lookup_builds_is_reported(pick, builds):
    rng, table = np.random.default_rng(0), mp.Tensor(normal(3, 31, 31))
    g = mp.Graph(rng.integers(50, size=(3001, 2)), edge_feat={"kind": rng.integers(3, size=3001)})
    x, kinds, (src, dst) = normal(50, 31), g.edge_feat["kind"], g.edges.T

    with mp.backend("numba"), mp.explain() as plan:
        msgs = g.send(lambda s, d, e: (s[:, :, None] * pick(table, e["kind"])).sum(1), x)
        out = g.recv(msgs, "sum")
    expected = np.zeros((50, 31))
    np.add.at(expected, dst, np.einsum("ef,efg->eg", x[src], pick(table.numpy(), kinds)))
    assert_allclose(out, expected, atol=1e-3)
    assert ((3001, 31, 31) in [array.shape for array in plan.materialized]) == builds
