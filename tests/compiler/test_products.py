"""Matrix products and lookups inside kernels, against the NumPy backend."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph.compiler import budget

NODES = 60


def normal(*shape, dtype=np.float32, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return (values / (shape[-2] ** 0.5 if len(shape) > 1 and shape[0] < NODES else 1)).astype(dtype)


def make_graph(edges=700, hub=0):
    """The last node has no edge. A hub's row is cut into pieces."""
    pairs = np.random.default_rng(0).integers(0, NODES - 1, (edges + hub, 2))
    pairs[:hub, 1] = 0
    return mp.Graph(np.random.default_rng(1).permutation(pairs), NODES)


def edge_mlp(g, x, first, second):
    def message(src, dst, edge):
        return mp.silu(mp.silu(mp.concat([src, dst], 1) @ first) @ second)

    return g.recv(g.send(message, x), "mean")


def attention_over_mlp(g, x, first, second):
    def message(src, dst, edge):
        h = mp.tanh(mp.tanh(mp.concat([src, dst], 1) @ first) @ second)
        return {"score": h.sum(1, keepdims=True), "h": h}

    def attend(msg):
        return msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["h"])

    return g.recv(g.send(message, x), attend)


def rounds_with_state(g, x, e, weight):
    for _ in range(3):
        e = g.send(lambda s, d, e: e + mp.tanh(mp.concat([s, d, e], 1) @ weight), x, edge_feat=e)
        x = mp.tanh(x + g.recv(e, "mean"))
    return mp.concat([x, g.recv(e, "max", recv_mode="src"), e.built("")[:NODES]], 1)


def outcome(run, g, arrays, backend, order=1):
    leaves = [mp.Tensor(x, requires_grad=True) for x in arrays]
    with mp.backend(backend):
        out = run(g, *leaves)
        found = [out, *mp.grad(mp.sin(out).sum(), leaves, create_graph=order > 1)]
        if order > 1:
            found += mp.grad(sum((x * x).sum() for x in found[1:]), leaves)
        return [x.numpy() for x in found]


def check(run, g, *arrays, order=1):
    expected = outcome(run, g, [x.astype(float) for x in arrays], "numpy", order)
    for got, right in zip(outcome(run, g, arrays, "numba", order), expected, strict=True):
        assert got.dtype == arrays[0].dtype
        assert_allclose(got, right, 0, 300 * np.finfo(got.dtype).eps * np.abs(right).max())


def mlp_inputs(inner, columns, dtype=np.float32):
    shapes = (NODES, 12), (24, inner), (inner, columns)
    return [normal(*shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("inner", "columns", "dtype"),
    [
        (37, 19, "f4"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(9, 2, "f4"), (32, 48, "f4"), (50, 7, "f8"), (13, 131, "f8")]
        ),
    ],
)
def test_a_network_on_every_edge(inner, columns, dtype):
    check(edge_mlp, make_graph(), *mlp_inputs(inner, columns, dtype))


@pytest.mark.parametrize("edges", [2, 5, 97])
def test_fewer_edges_than_a_tile_or_a_block(edges):
    check(edge_mlp, make_graph(edges), *mlp_inputs(37, 19))


def test_a_softmax_over_a_hub_of_products():
    check(attention_over_mlp, make_graph(hub=4500), *mlp_inputs(37, 19))


@pytest.mark.slow
def test_second_derivatives():
    check(edge_mlp, make_graph(), *mlp_inputs(37, 19, "f8"), order=2)


def test_a_product_for_each_head():
    def run(g, x, weight):
        return g.recv(g.send(lambda s, d, e: mp.tanh((s * d) @ weight), x), "sum")

    check(run, make_graph(), normal(NODES, 3, 10), normal(10, 11))


def test_edge_state_is_written_once_a_round_and_read_in_the_users_order():
    g = make_graph()
    arrays = normal(NODES, 12), normal(g.num_edges, 12), normal(36, 12)
    check(rounds_with_state, g, *arrays)
    with mp.backend("numba"), mp.explain() as plan:
        rounds_with_state(g, *arrays)
    assert [x.shape for x in plan.materialized] == [(g.num_edges, 12)] * 3


def test_all_gradients_come_from_one_pass_with_products():
    with mp.explain() as plan:
        outcome(edge_mlp, make_graph(), mlp_inputs(37, 19), "numba")
    with_products = [k.name for k in plan.kernels if k.on_edges and "@" in k.formula]
    assert with_products == ["reduce_mean", "backward_dst"]
    assert [x.shape for x in plan.materialized] == [(700, 37)]


def test_keeping_a_product_changes_no_bit_and_stays_within_the_budget(monkeypatch):
    g, arrays, runs = make_graph(), mlp_inputs(37, 19), []
    for allowed, results_kept in [(0, 0), (80_000, 1), (1 << 20, 2)]:
        monkeypatch.setattr(budget, "LEAST_COUNTED", 50_000)
        gc.collect()
        monkeypatch.setattr(budget, "MAX_KEPT_BYTES", allowed)
        with mp.backend("numba"):
            leaves = [mp.Tensor(x, requires_grad=True) for x in arrays]
            outs = [edge_mlp(g, *leaves) for _ in range(2)]
            assert len(budget._held) == results_kept
            runs.append([x.numpy().tobytes() for x in mp.grad((outs[0] * outs[1]).sum(), leaves)])
        del outs
    assert runs[0] == runs[1] == runs[2]


def test_backward_frees_what_no_tensor_holds_and_can_run_again(monkeypatch):
    gc.collect()
    monkeypatch.setattr(budget, "LEAST_COUNTED", 50_000)
    monkeypatch.setattr(budget, "WORTH_FREEING", 1)
    leaves = [mp.Tensor(x, requires_grad=True) for x in mlp_inputs(37, 19)]
    with mp.backend("numba"):
        out = edge_mlp(make_graph(), *leaves)
        loss = (out * out).sum()
        assert budget.held_bytes()
        loss.backward()
        assert not budget.held_bytes()
        with mp.explain() as plan:
            out.numpy(), loss.numpy()
        assert not plan.kernels
        once = [x.grad for x in leaves]
        loss.backward()
    for x, gradient in zip(leaves, once):
        np.testing.assert_allclose(x.grad, 2 * gradient, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(1001, 37, 7), (200, 128, 128), (24 * 64 + 1, 70, 67)]
)
def test_products_on_node_rows_are_exact(rows, inner, columns):
    """Sums of whole numbers are exact in any order, so one missed or doubled term shows."""
    rng = np.random.default_rng(0)
    shapes = (rows, inner), (inner, columns), (rows, columns)
    a, b, g = (rng.integers(-4, 5, shape).astype("f4") for shape in shapes)
    x, weight = mp.Tensor(a, True), mp.Tensor(b, True)
    with mp.backend("numba"), mp.explain() as plan:
        out = x @ weight
        out.backward(g)
    assert [kernel.compiled for kernel in plan.kernels] == [True, True]
    for got, right in [(out.numpy(), a @ b), (x.grad, g @ b.T), (weight.grad, a.T @ g)]:
        assert_array_equal(got, right, strict=True)


# ---- Lookups


def kinds_of(g, count):
    """One type is very common, and the last is not used."""
    kinds = np.random.default_rng(0).integers(0, count - 1, g.num_edges)
    return np.where(np.arange(g.num_edges) % 3, 1, kinds)


def test_a_lookup_builds_nothing():
    g = make_graph(hub=4500)

    def run(g, x, table):
        def message(src, dst, edge):
            return src * table[edge["kind"]] + table[edge["kind"] - 5][:, :1]

        return g.recv(g.send(message, x, edge_feat={"kind": kinds_of(g, 5)}), "mean")

    check(run, g, normal(NODES, 37), normal(5, 37))
    with mp.explain() as plan:
        outcome(run, g, [normal(NODES, 37), normal(5, 37)], "numba")
    assert all(len(x.shape) == 1 for x in plan.materialized)


def by_matmul(x, weights, kind):
    return (x[:, None, :] @ weights[kind])[:, 0]


def by_einsum(x, weights, kind):
    return np.einsum("ef,efg->eg", x, weights[kind])


def by_layer(x, weights, kind):
    layer = mp.nn.TypedLinear(*weights.shape[1:], len(weights))
    layer.weight = weights
    return layer(x, kind)


@pytest.mark.parametrize("typed", [by_matmul, by_einsum, by_layer])
@pytest.mark.parametrize(("inner", "columns"), [(3, 2), (20, 19)])
def test_a_matrix_for_each_type(inner, columns, typed):
    g = make_graph(edges=7000)  # One type has so many that its row is cut into pieces.

    def run(g, x, weights):
        msgs = g.send(lambda s, d, e: typed(s, weights, e), x, edge_feat=kinds_of(g, 7))
        return g.recv(msgs, "mean")

    arrays = normal(NODES, inner), normal(7, inner, columns)
    messages = np.einsum("ef,efg->eg", arrays[0][g.edges[:, 0]], arrays[1][kinds_of(g, 7)])
    assert_allclose(run(g, *map(mp.Tensor, arrays)), g.recv(messages, "mean"), atol=1e-5)
    check(run, g, *arrays, order=2)
    with mp.explain() as plan:
        outcome(run, g, arrays, "numba")
    assert all(np.prod(x.shape[1:]) <= inner for x in plan.materialized)


@pytest.mark.parametrize("stray", [7, -8])
def test_a_type_out_of_range_raises(stray, backend):
    with pytest.raises(IndexError, match=f"{stray} is out of bounds"):
        mp.Graph([(0, 1)]).send(lambda s, d, e: mp.Tensor(normal(7, 2))[e], edge_feat=[stray])


def test_an_edge_reads_the_row_of_its_reverse(backend):
    g = mp.Graph([(0, 1), (2, 2), (1, 0), (0, 1), (1, 2), (1, 0), (2, 1)])
    reverse = g.reverse_edge_ids()
    assert reverse.tolist() == [2, 1, 0, 5, 6, 3, 4]

    def run(x, e):
        state = g.send(lambda s, d, e: mp.tanh(s * e), x, edge_feat=e)
        return g.recv(state[reverse] * mp.sin(state), "sum")

    x, e = normal(3, 5, dtype=float), normal(7, 5, dtype=float)
    state = np.tanh(x[g.edges[:, 0]] * e)
    assert_allclose(run(x, e), g.recv(state[reverse] * np.sin(state), "sum"))
    assert mp.gradcheck(run, x, e, order=2)


def test_an_edge_without_a_reverse_is_named():
    with pytest.raises(ValueError, match="Edge 2, from 0 to 1, has no reverse"):
        mp.Graph([(0, 1), (1, 0), (0, 1)]).reverse_edge_ids()


def test_a_loss_on_forces_has_the_gradients_of_pytorch(backend):
    torch = pytest.importorskip("torch")
    g, centres = make_graph(), np.linspace(0, 4, 20)
    u, v = g.edges.T.copy()
    shapes = [(NODES, 3), (NODES, 24), (20, 24), (24, 24), (24, 1)]
    arrays = [normal(*shape, dtype=float) for shape in shapes]

    def filters(lib, offset, centres, first, second):
        distance = ((offset**2).sum(1)[:, None] + 1e-3) ** 0.5
        hidden = lib.exp(-((distance - centres) ** 2)) @ first
        return lib.log1p(lib.exp(hidden)) @ second * lib.cos(distance / 4)

    position, x, *weights, readout = ours = [mp.Tensor(a, requires_grad=True) for a in arrays]

    def message(src, dst, edge):
        return src["x"] * filters(np, src["p"] - dst["p"], centres, *weights)

    energy = (mp.tanh(g.recv(g.send(message, {"x": x, "p": position}), "sum")) @ readout).sum()
    (mp.grad(energy, position, create_graph=True)[0] ** 2).mean().backward()

    position, x, *weights, readout = theirs = [torch.tensor(a, requires_grad=True) for a in arrays]
    messages = x[u] * filters(torch, position[u] - position[v], torch.tensor(centres), *weights)
    energy = (torch.zeros_like(x).index_add(0, torch.tensor(v), messages).tanh() @ readout).sum()
    (torch.autograd.grad(energy, position, create_graph=True)[0] ** 2).mean().backward()
    for got, expected in zip(ours, theirs):
        assert_allclose(got.grad, expected.grad, rtol=1e-9, atol=1e-11)


def test_a_deeper_stack_of_residual_blocks_needs_no_more_kernels():
    def distinct_kernels(depth):
        def mlp(inputs):
            return nn.Sequential(
                nn.Linear(inputs, 16), mp.relu, nn.Linear(16, 16), nn.LayerNorm(16)
            )

        def block(x, e, on_edges, on_nodes):
            e = g.send(lambda s, d, e: e + on_edges(mp.concat([s, d, e], 1)), x, edge_feat=e)
            return x + on_nodes(mp.concat([x, g.recv(e, "sum")], 1)), e

        g, nn = mp.Graph([(0, 1), (1, 2), (2, 0), (0, 2)]), mp.nn
        x, e = (mp.Tensor(normal(rows, 16), requires_grad=True) for rows in (3, 4))
        with mp.backend("auto"), mp.explain() as plan:
            for _ in range(depth):
                x, e = block(x, e, mlp(48), mlp(32))
            (x * x).mean().backward()
        return len({kernel.source for kernel in plan.kernels})

    assert distinct_kernels(12) == distinct_kernels(5)
