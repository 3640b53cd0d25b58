"""An edge value is lazy, and that never shows."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

EDGES = np.array([(0, 2), (0, 1), (3, 2), (1, 2), (2, 0), (1, 2)])
SRC, DST = EDGES.T
G = mp.Graph(EDGES, 5)
X = np.random.default_rng(0).standard_normal((5, 4))


def source(x, graph=G):
    return graph.send(lambda src, dst, edge: src, x)


def test_it_reads_as_a_tensor():
    value = source(X) * 2
    assert isinstance(value, mp.Tensor) and (value.shape, value.dtype) == ((6, 4), X.dtype)
    assert repr(source(np.arange(5))) == "EdgeValue([0, 0, 3, 1, 2, 1], int64)"
    copies = copy.deepcopy(value), pickle.loads(pickle.dumps(value))
    for read in (np.asarray(value), value.numpy(), value.tolist(), *copies):
        assert_array_equal(read, X[SRC] * 2)
    assert not value.numpy().flags.writeable
    with pytest.raises(TypeError, match="fixed"):
        value.data = X[SRC]


def test_attention_weights_can_be_kept_read_and_differentiated():
    def loss(x):
        kept = []

        def attend(msg):
            kept.append(msg.reduce_softmax(msg))
            return msg.reduce_sum(kept[0] * msg)

        out = G.recv(source(x), attend)
        assert_allclose(kept[0].numpy()[DST == 2].sum(0), 1)
        return out.sum() + (kept[0] ** 2).sum()

    assert mp.gradcheck(loss, X)


# ---- It is fixed when it is written


def test_later_writes_to_arrays_change_no_value_and_no_gradient(backend):
    nodes, edges, shared, per_edge = X.copy(), X[DST], X[0].copy(), X[SRC]
    expected = nodes[SRC] * edges * shared * per_edge
    scale = mp.Tensor(np.ones(4), True)
    value = G.send(lambda s, d, e: s * e * shared * per_edge * scale, nodes, edge_feat=edges)
    before = G.recv(value, "sum")
    for array in (nodes, edges, shared, per_edge):
        array[...] = np.nan
    assert_allclose(value.numpy(), expected)
    (before + G.recv(value, "sum")).sum().backward()
    assert_allclose(scale.grad, 2 * expected.sum(0))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: G.send_ue_recv(x, w, "mul"),
        lambda x, w: G.send_uv(x, w[:5], "mul"),
        lambda x, w: G.recv({"w": w}, lambda msg: msg.reduce_max(source(x) * msg["w"])),
        lambda x, w: G.recv(w, lambda msg: msg.reduce_sum(source(x) * msg.reduce_softmax(msg))),
        lambda x, w: G.recv(source(x) * G.recv(w, "softmax"), "sum"),
        lambda x, w: G.recv(source(x), lambda msg: msg.reduce_sum(msg * msg.edge_expand(w[:3]))),
        lambda x, w: G.recv(mp.relu(source(x)) @ w[:4], "max"),
    ],
)
def test_a_write_between_forward_and_backward_changes_no_gradient(call):
    def gradient(overwrite):
        x, w = mp.Tensor(X, True), X[DST]
        out = call(x, w)
        if overwrite:
            w[...] = np.nan
            x.data = X * 0
        out.sum().backward()
        return x.grad

    assert_array_equal(gradient(True), gradient(False))


def test_an_optimiser_step_does_not_change_it():
    weight = mp.Tensor(X[:4], True)
    values = [source(X) * weight[0], source(X) @ weight, G.send_uv(X, X, "mul") @ weight]
    weight.grad = np.ones((4, 4))
    mp.optim.SGD([weight], lr=1).step()
    expected = [X[SRC] * X[0], X[SRC] @ X[:4], X[SRC] * X[DST] @ X[:4]]
    assert_allclose([value.numpy() for value in values], expected)


@pytest.mark.parametrize("change", [mp.exp, lambda v: (v * source(X).detach() + X[DST]) @ X[:4]])
def test_it_keeps_the_grad_mode_in_which_it_was_written(change):
    x = mp.Tensor(X, True)
    tracked = change(source(x))
    with mp.no_grad():
        untracked = change(source(x))
        tracked.numpy()
        assert not G.recv(tracked, "sum").requires_grad and not (tracked * 2).requires_grad
    assert not untracked.requires_grad and not G.recv(untracked, "sum").requires_grad
    tracked.sum().backward()
    plain = mp.Tensor(X, True)
    change(source(plain)).sum().backward()
    assert_allclose(x.grad, plain.grad)


def test_a_softmax_keeps_its_direction():
    weights = G.recv(np.zeros(6), "softmax")
    assert_allclose(G.recv(weights, "sum", recv_mode="src"), [1.25, 0.5, 1, 0.25, 0])


def test_without_a_gradient_no_input_is_copied():
    x, g = np.ones((4000, 256), np.float32), mp.BiGraph([(0, 0), (1, 1)], 4000, 2)
    ids = np.arange(4000) // 2000
    for call in (lambda: g.send_recv(x), lambda: mp.math.segment_sum(x, ids)):
        with mp.backend("numba"):
            call()
            mp.runtime.release_buffers()
            tracemalloc.start()
            call()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < x.nbytes / 4


# ---- Any operation works on it

OPERATIONS = {
    "centre": lambda v: v - v.mean(0),
    "rows": lambda v: v[[5, 0, 0]],
    "reversed rows": lambda v: v[::-1],
    "mask": lambda v: v[SRC > 0],
    "columns": lambda v: v[:, [3, 0, 0]],
    "column mask": lambda v: v[..., X[0] > 0],
    "two index arrays": lambda v: v[np.arange(6), SRC],
    "new first axis": lambda v: v[None],
    "flatten": lambda v: v.reshape(-1, 2),
    "gram": lambda v: v @ v.T,
    "on the right": lambda v: X[DST].T @ v,
    "sparse on the left": lambda v: scipy.sparse.csr_array(X[DST].T) @ v,
    "stacked matrices": lambda v: v @ X[:4].reshape(2, 4, 2),
    "matrix per edge": lambda v: v[:, None] @ X[DST].reshape(6, 4, 1),
    "shared matrix first": lambda v: X @ v[..., None],
    "join rows": lambda v: mp.concat([v, v]),
    "softmax of rows": lambda v: mp.softmax(v, 0),
    "higher rank": lambda v: v * X[:2, None],
    "per-edge array": lambda v: mp.concat([v * X[DST], X[DST]], 1),
    "one-row array": lambda v: v * X[:1],
    "broadcast_to": lambda v: np.broadcast_to(v[:, None], (6, 3, 4)),
    "split": lambda v: np.multiply(*np.split(v, 2, axis=1)),
    "norm": lambda v: np.linalg.norm(v, axis=1),
    "variance": lambda v: np.var(v, axis=1),
    "cast": lambda v: v * (v > 0).astype(np.float32),
    "layer": lambda v: mp.nn.Sequential(mp.nn.Linear(4, 3), mp.nn.LayerNorm(3))(v),
    "custom op": mp.custom_op(np.sinh, lambda g, out, x: g * np.cosh(x)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gives_what_it_gives_on_a_tensor(name):
    def run(gather):
        mp.seed(0)
        x = mp.Tensor(X, True)
        out = OPERATIONS[name](gather(x))
        out.backward(np.arange(out.size).reshape(out.shape))
        return out.data, x.grad

    for got, expected in zip(run(source), run(lambda x: x[SRC])):
        assert_allclose(got, expected, atol=1e-10, strict=True)


def test_numpy_functions_outside_the_table_work_unless_they_would_cut_a_gradient():
    assert_array_equal(G.send(lambda s, d, e: np.cumprod(s, 1), X), X[SRC].cumprod(1))
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        np.cumprod(source(mp.Tensor(X, True)), 1)


def test_it_can_be_an_index_or_an_edge_feature():
    assert_array_equal(G.send(lambda s, d, e: mp.Tensor(X)[s], np.arange(5)), X[SRC])
    assert_array_equal(G.send(lambda s, d, e: e + d, X, edge_feat=source(X)), X[SRC] + X[DST])


LONG_MESSAGES = {
    "both ends": lambda value, other: mp.sin(value) * 0.9 + other,
    "shared nodes": lambda value, other: (value + value) * 0.5,
    "products": lambda value, other: (value - other) @ (np.eye(4) * 0.5),
}


@pytest.mark.parametrize("name", LONG_MESSAGES)
def test_a_message_of_hundreds_of_operations(name):
    def run(gather, reduce):
        x = mp.Tensor(X, True)
        value, other = gather(x)
        for _ in range(250):
            value = LONG_MESSAGES[name](value, other)
        out = reduce(value)
        out.sum().backward()
        return out.data, x.grad

    got = run(
        lambda x: G.send(lambda s, d, e: {0: s, 1: d}, x).values(), lambda v: G.recv(v, "sum")
    )
    expected = run(lambda x: (x[SRC], x[DST]), lambda v: np.eye(5)[DST].T @ v)
    assert_allclose(got, expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_MESSAGES)
def test_a_message_of_hundreds_of_operations_compiles(name):
    with mp.backend("numba"):
        test_a_message_of_hundreds_of_operations(name)


def test_a_chain_of_hundreds_of_softmaxes():
    value = source(X)
    for _ in range(600):
        value = G.recv(value, "softmax")
    assert_allclose(value[DST == 2], 0.25)


# ---- Dropout


def draw(p, edges=20_000, width=16):
    g = mp.Graph(np.random.default_rng(0).integers(0, 50, (edges, 2)), 50)
    return g, mp.dropout(source(mp.Tensor(np.ones((50, width), np.float32)), g), p)


@pytest.mark.parametrize("p", [0.02, 0.5, 0.9])
def test_dropout_is_fair_and_independent(p):
    """Each statistic has mean 0 and deviation 1 if the draws are independent."""
    mp.seed(0)
    first, second = ((p - (draw(p)[1].numpy() == 0)) / np.sqrt(p * (1 - p)) for _ in range(2))
    pairs = [first * second, *(first[lag:] * first[:-lag] for lag in (1, 2, 8, 256, 4096))]
    scores = [x.sum() / np.sqrt(x.size) for x in (first, *pairs)]
    between_columns = (first.T @ first)[np.triu_indices(16, 1)]
    scores += list(np.r_[first.sum(0), between_columns] / np.sqrt(len(first)))
    assert np.abs(scores).max() < 4.5
    assert first.sum(1).var() == pytest.approx(16, rel=0.06)


def test_one_draw_serves_every_use_and_pass(backend):
    mp.seed(0)
    x = mp.Tensor(np.ones((5, 4)), True)
    dropped = mp.dropout(source(x), 0.75)
    out = G.recv(dropped, "sum")
    out.sum().backward()
    mask = dropped.numpy()
    assert set(mask.flat) == {0, 4} and (mask[3] != mask[5]).any()  # Two edges from 1 to 2.
    assert_array_equal(out.numpy(), np.eye(5)[DST].T @ mask)
    assert_array_equal(x.grad, np.eye(5)[SRC].T @ mask)
    assert not (dropped - dropped).numpy().any()
    assert (mp.dropout(source(x), 0.75).numpy() != mask).any()


def test_a_seed_draws_the_same_mask_on_both_backends():
    masks = []
    for name in ("numpy", "numba"):
        mp.seed(3)
        with mp.backend(name):
            masks.append(draw(0.5)[1].numpy())
    assert_array_equal(*masks)


def test_dropout_at_its_limits():
    assert not mp.dropout(source(X), 1).numpy().any()
    assert_array_equal(mp.dropout(source(X), 0), X[SRC])
    assert_array_equal(mp.dropout(source(X), 0.5, training=False), X[SRC])


# ---- A kernel of one's own


def test_a_users_numba_kernel_joins_the_tape():
    import numba

    @numba.njit
    def gather_sum(indptr, indices, x, out):
        for v in range(len(indptr) - 1):
            for e in range(indptr[v], indptr[v + 1]):
                for f in range(x.shape[1]):
                    out[v, f] += x[indices[e], f]

    def spread(graph, x, end="dst"):
        out = np.zeros_like(x)
        gather_sum(*graph.csr(end)[:2], x, out)
        return out

    mine = mp.custom_op(spread, lambda g, out, graph, x: (None, spread(graph, g, "src")))
    assert_allclose(mine(G, X), G.send_recv(X))
    assert mp.gradcheck(lambda x: G.send_recv(mp.tanh(mine(G, x * x))), X)


@pytest.mark.parametrize("unfused", [np.arctan, np.trunc, lambda w: np.fmod(w, 2)])
def test_an_unfused_elementwise_result_is_still_an_edge_value(unfused):
    weight = unfused(source(X[:, 0]))
    assert_array_equal(weight, unfused(X[SRC, 0]))
    with pytest.raises(ValueError, match="differ in rank"):
        weight * source(X[:, :1])


def test_a_mapping_used_as_a_value_is_named():
    with pytest.raises(TypeError, match=r"a mapping of \['w'\]; pick one"):
        G.send(lambda src, dst, edge: src * edge, X, edge_feat={"w": X[SRC]})
