"""What the recorded cases leave out: awkward inputs, arguments beyond PGL's, and PGL's faults."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph import nn

EDGES = np.array([(0, 1), (2, 1), (0, 1), (1, 1), (1, 2), (3, 2), (2, 0)])
GRAPH = mp.Graph(EDGES, 5)
X = np.random.default_rng(0).standard_normal((5, 4))


class OnOneType(nn.RGCNConv):
    def forward(self, graph, x):
        return super().forward(mp.HeterGraph({"r": graph.edges}, graph.num_nodes), x)


class EvenlyWeighted(nn.PinSageConv):
    def forward(self, graph, x):
        return super().forward(graph, x, np.full(graph.num_edges, 0.5, np.float32))


PROJECTING = {
    "GCNConv": lambda n: nn.GCNConv(n, 6),
    "GATConv": lambda n: nn.GATConv(n, 3, num_heads=2, value_drop=0.5),
    "GATv2Conv": lambda n: nn.GATv2Conv(n, 3, num_heads=2, concat=False),
    "TransformerConv": lambda n: nn.TransformerConv(n, 3, gate=True),
    "GraphSageConv": lambda n: nn.GraphSageConv(n, 6, "mean"),
    "PinSageConv": lambda n: EvenlyWeighted(n, 6),
    "GINConv": lambda n: nn.GINConv(n, 6, train_eps=True),
    "RGCNConv": lambda n: OnOneType(n, 6, ["r"]),
    "GPRConv": lambda n: nn.GPRConv(n, 5, 3, k_hop=2, self_loop=True),
    "SGCConv": lambda n: nn.SGCConv(n, 6),
    "SSGCConv": lambda n: nn.SSGCConv(n, 6, k_hop=2),
}
LAYERS = PROJECTING | {
    "max": lambda n: nn.GraphSageConv(n, 6, "max"),
    "NGCFConv": lambda n: nn.NGCFConv(n, 3),
    "LightGCNConv": lambda n: nn.LightGCNConv(),
    "FAConv": nn.FAConv,
    "APPNP": lambda n: nn.APPNP(k_hop=2),
    "GCNII": lambda n: nn.GCNII(n, k_hop=2),
    "GraphPool": lambda n: nn.GraphPool("MAX"),
    "GraphNorm": lambda n: nn.GraphNorm(),
    "GlobalAttention": lambda n: nn.GlobalAttention(nn.Linear(n, 1)),
    "Set2Set": lambda n: nn.Set2Set(n, 2, 2),
    "GraphMultisetTransformer": lambda n: nn.GraphMultisetTransformer(n, 4, 3, num_heads=2),
}


@pytest.fixture(autouse=True)
def seeded():
    mp.seed(0)


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_with_dropout_and_duplicate_edges(name):
    assert mp.gradcheck(LAYERS[name](4), GRAPH, X)


@pytest.mark.parametrize("name", LAYERS)
def test_float64_parameters_keep_all_digits(name):
    """Its slope along a step that float32 would lose is the one that the gradients predict."""
    layer = LAYERS[name](4).astype(np.float64).eval()
    before = layer(GRAPH, mp.Tensor(X, requires_grad=True)).sum()
    before.backward()
    used = [p for p in layer.parameters() if p.grad is not None]
    for parameter in used:
        assert parameter.grad.dtype == np.float64
        parameter.assign(parameter.numpy() + 1e-9)
    slope = (layer(GRAPH, X).sum().item() - before.item()) / 1e-9
    assert slope == pytest.approx(sum(p.grad.sum() for p in used), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("blocks", [None, ["SelfAtt", "GMPool_I"], ["GMPool_I", "GMPool_G"]])
def test_a_multiset_transformer_pools_each_graph_as_if_it_were_alone(blocks):
    layer = nn.GraphMultisetTransformer(4, 8, 3, pool_sequences=blocks).astype(np.float64)
    parts = [(GRAPH, X), (mp.Graph([], 0), X[:0]), (mp.Graph([(0, 1)]), X[:2] * [[0], [1]])]
    graphs, rows = zip(*parts)
    alone = np.concatenate([layer(*part).numpy() for part in parts])
    assert_allclose(layer(mp.Graph.batch(graphs), np.concatenate(rows)).numpy(), alone)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pool_sequences": ["GMPool"]}, "list of GMPool_G"),
        ({"pool_sequences": []}, "at least one pool"),
        ({"num_heads": 3}, "8 cannot be split into 3 heads"),
        ({"pooling_ratio": 0}, "pooling_ratio=0"),
    ],
)
def test_a_multiset_transformer_names_mistakes(options, words):
    with pytest.raises(ValueError, match=words):
        nn.GraphMultisetTransformer(4, 8, 3, **options)


@pytest.mark.parametrize("num_nodes", [0, 3])
@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_without_edges(name, num_nodes):
    layer, x = LAYERS[name](4), mp.Tensor(X[:num_nodes], requires_grad=True)
    out = layer(mp.Graph([], num_nodes), x)
    out.sum().backward()
    assert out.shape[1:] == layer(GRAPH, X).shape[1:]
    assert np.isfinite(out.numpy()).all()
    assert all(np.isfinite(p.grad).all() for p in [x, *layer.parameters()] if p.grad is not None)


@pytest.mark.parametrize("rows", [1, 4, 7])
@pytest.mark.parametrize("name", LAYERS)
def test_the_wrong_number_of_rows_is_refused(name, rows):
    with pytest.raises(ValueError, match=r"\b5\b"):
        LAYERS[name](4)(GRAPH, np.ones((rows, 4)))


@pytest.mark.parametrize("name", LAYERS)
def test_sparse_features_give_what_dense_ones_do(name):
    layer, dense = LAYERS[name](4).eval(), X.clip(0)
    assert_allclose(
        layer(GRAPH, scipy.sparse.csr_array(dense)).numpy(), layer(GRAPH, dense).numpy(), atol=1e-9
    )


@pytest.mark.parametrize("name", PROJECTING)
def test_sparse_features_do_not_become_dense(name):
    x = scipy.sparse.eye_array(2000, 5000, format="csr", dtype=np.float32)
    graph, layer = mp.Graph(EDGES, 2000), PROJECTING[name](5000)
    tracemalloc.start()
    with mp.backend("numpy"):
        layer(graph, mp.dropout(x, 0.5)).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 5000 * 4 / 2


@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "GATv2Conv", "TransformerConv", "FAConv"])
@pytest.mark.slow
def test_a_training_step_builds_no_array_of_edges(name):
    layer, x = LAYERS[name](4), mp.Tensor(X.astype(np.float32), requires_grad=True)
    with mp.backend("numba"), mp.explain() as plan:
        layer(GRAPH, x).sum().backward()
    assert plan.kernels
    assert not plan.materialized


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("norm", [True, "mean", False])
def test_gcn_is_its_matrix_formula(norm, weighted):
    weight = np.linspace(0.1, 0.7, 7) if weighted else None
    a = np.zeros((5, 5))
    np.add.at(a, (EDGES[:, 1], EDGES[:, 0]), weight if weighted else 1)
    d = np.where(a.any(1), a.sum(1), 1)[:, None]
    matrix = {True: a / np.sqrt(d * d.T), "mean": a / d, False: a}[norm]
    layer = nn.GCNConv(4, 3, norm=norm, bias=False)
    assert list(layer.state_dict()) == ["linear.weight"]
    expected = matrix @ X @ layer.linear.weight.data
    assert_allclose(layer(GRAPH, X, edge_weight=weight).numpy(), expected, atol=1e-12)
    assert mp.gradcheck(layer, GRAPH, X, None, weight)


def test_signed_edge_weights_need_the_plain_sum():
    weight = -np.ones((7, 1))
    plain = nn.GCNConv(4, 3, norm=False)
    assert_allclose(plain(GRAPH, X, edge_weight=weight).numpy(), (-plain(GRAPH, X)).numpy())
    for norm in (True, "mean"):
        with pytest.raises(ValueError, match="node 0 add up to -1"):
            nn.GCNConv(4, 3, norm=norm)(GRAPH, X, edge_weight=weight)


def test_gat_returns_the_attention_that_it_used():
    layer = nn.GATConv(4, 3, num_heads=2).eval()
    out, attention = layer(GRAPH, X, return_attention=True)
    h, expected = layer.linear(X).numpy().reshape(5, 2, 3), np.zeros((5, 2, 3))
    np.add.at(expected, EDGES[:, 1], attention.numpy()[:, :, None] * h[EDGES[:, 0]])
    assert_allclose(out.numpy(), expected.reshape(5, 6))


def test_value_drop_leaves_the_attention_alone():
    layer = nn.GATConv(4, 3, feat_drop=0, attn_drop=0, value_drop=1)
    out, attention = layer(GRAPH, X, return_attention=True)
    assert not out.numpy().any()
    assert_array_equal(attention.numpy(), layer.eval()(GRAPH, X, return_attention=True)[1].numpy())


@pytest.mark.parametrize("kind", [nn.SGCConv, nn.SSGCConv])
def test_the_cache_never_changes_the_answer(kind):
    cached, fresh, x = kind(4, 3), kind(4, 3, cached=False), X.copy()
    fresh.load_state_dict(cached.state_dict())
    for graph in (GRAPH, GRAPH, mp.Graph(EDGES[:3], 5), mp.Graph(EDGES, 4)):
        x[0] += 1
        assert_allclose(
            cached(graph, x[: graph.num_nodes]).numpy(), fresh(graph, x[: graph.num_nodes]).numpy()
        )


def test_the_cache_spares_the_propagation():
    layer = nn.SGCConv(4, 3)
    with mp.explain() as first:
        layer(GRAPH, X)
    with mp.explain() as second:
        layer(GRAPH, X.copy())
    assert first.kernels
    assert not second.kernels


def test_sage_on_a_bigraph():
    layer = nn.GraphSageConv(4, 3, "mean", normalize=False)
    out = layer(mp.BiGraph([(0, 1), (4, 1), (2, 0)], 5, 3), (X, -X[:3]))
    near = np.array([X[2], (X[0] + X[4]) / 2, np.zeros(4)])
    assert_allclose(out.numpy(), (layer.self_linear(-X[:3]) + layer.neigh_linear(near)).numpy())


def test_rgcn_with_a_width_of_one():
    graph = mp.HeterGraph({"a": [(0, 1), (2, 1)], "b": [(0, 1)]})
    layer = nn.RGCNConv(1, 1, ["a", "b"])
    layer.load_state_dict({"weight": [[[1]], [[10]]]})
    assert layer(graph, np.array([[1.0], [2], [3]])).tolist() == [[0], [12], [0]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"init_method": "PPR", "alpha": 0.25}, [0.25, 0.1875, 0.5625]),
        ({"init_method": "NPPR", "alpha": 0.5}, [4 / 7, 2 / 7, 1 / 7]),
        ({"init_method": "SGC", "alpha": 1}, [0, 1, 0]),
        ({"init_method": "WS", "gamma": [3, 2, 1]}, [3, 2, 1]),
    ],
)
def test_gprs_first_hop_weights(options, expected):
    assert_allclose(nn.GPRConv(2, 2, 2, k_hop=2, **options).temp.numpy(), expected, rtol=1e-6)


def test_set2set_feeds_its_readout_back():
    torch = pytest.importorskip("torch")
    layer, lstm = nn.Set2Set(4, n_iters=3, n_layers=2).eval(), torch.nn.LSTM(8, 4, 2).double()
    lstm.load_state_dict({k: torch.tensor(v) for k, v in layer.lstm.state_dict().items()})
    expected, state = np.zeros(8), None
    for _ in range(3):
        query, state = lstm(torch.tensor(expected[None]), state)
        query = query.detach().numpy()[0]
        expected = np.hstack([query, scipy.special.softmax(X @ query) @ X])
    assert_allclose(layer(GRAPH, X).numpy(), [expected], atol=1e-6)


def test_pools_keep_a_row_for_each_empty_graph():
    empty = mp.Graph([], 0)
    batch = mp.Graph.batch([empty, GRAPH, empty])
    assert_allclose(nn.GraphPool()(batch, X, "sum"), [0 * X[0], X.sum(0), 0 * X[0]])


@pytest.mark.parametrize("ratio", [0.4, 2])
def test_sagpool_with_its_own_gnn_keeps_features_and_an_edgeless_last_node(ratio):
    features = {"node_feat": {"id": np.arange(5)}, "edge_feat": {"w": [10, 20, 30]}}
    part = mp.Graph([(1, 1), (1, 2), (0, 0)], **features)
    batch, pool = mp.Graph.batch([part, part]), nn.SAGPool(1, ratio)
    pool.load_state_dict({"gnn.linear.weight": [[1]], "gnn.bias": [1]})
    x = np.array([-1, 1, 0, 0, 0] * 2, float)[:, None]
    out, owners, pooled = pool(batch, x)
    assert_allclose(out[:, 0].numpy(), [np.tanh(2), 0] * 2)
    assert owners.tolist() == pooled.graph_node_id.tolist() == [0, 0, 1, 1]
    assert pooled.node_feat["id"].tolist() == [1, 2, 1, 2]
    assert pooled.edges.tolist() == [[0, 0], [0, 1], [2, 2], [2, 3]]
    assert pooled.edge_feat["w"].tolist() == [10, 20, 10, 20]
    assert pool(batch, -abs(x))[2].node_feat["id"].tolist() == [3, 4, 3, 4]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: nn.GCNConv(4, 3, activation="rleu"), "no activation 'rleu'"),
        (lambda: nn.GCNConv(4, 3, norm="sum"), "not 'sum'"),
        (lambda: nn.GCNConv(4, 3)(GRAPH, X, edge_weight=np.ones(5)), r"must be \(7,\)"),
        (lambda: nn.GraphSageConv(4, 3, "lstm"), "not 'lstm'"),
        (lambda: nn.GPRConv(4, 3, 2, init_method="SGC"), "names a hop"),
        (lambda: nn.GraphPool()(GRAPH, X), "pool_type"),
        (lambda: nn.functional.degree_norm(GRAPH, "in"), "not 'in'"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GCNConv(20, 20, activation="tanh"),
        lambda: nn.GCNConv(20, 20, activation=lambda h: h - h.mean(axis=0)),
        lambda: nn.GraphSageConv(20, 20, "mean"),
        lambda: nn.GINConv(20, 20, activation="tanh", train_eps=True),
    ],
)
def test_work_fused_over_many_nodes_gives_the_reference(make):
    rng, layer = np.random.default_rng(0), make()
    graph, x = mp.Graph(rng.integers(1001, size=(3000, 2)), 1001), rng.standard_normal((1001, 20))
    results = []
    for backend in ("numpy", "numba"):
        leaf = mp.Tensor(x, requires_grad=True)
        layer.zero_grad()
        with mp.backend(backend), mp.explain() as plan:
            out = layer(graph, leaf)
            out.backward(x[::-1])
        results.append([out.numpy(), leaf.grad, *(p.grad for p in layer.parameters())])
    for reference, compiled in zip(*results):
        assert_allclose(compiled, reference, rtol=1e-5, atol=1e-5)
    assert all(array.shape[0] != graph.num_edges for array in plan.materialized)


def test_global_attention_takes_any_gate():
    conv = nn.GCNConv(4, 1)
    for gate in (lambda x: conv(GRAPH, x), lambda x: x.sum(axis=1), lambda x: x - x.mean(axis=0)):
        weights = scipy.special.softmax(mp.Tensor(gate(X)).numpy().reshape(5, -1), axis=0)
        assert_allclose(nn.GlobalAttention(gate)(GRAPH, X).numpy(), [(weights * X).sum(axis=0)])


@pytest.mark.parametrize("width", [2, 8])
def test_integer_features_give_float32_whichever_side_is_narrower(width):
    counts = np.ones((5, 4), int)
    assert nn.GCNConv(4, width, norm="mean")(GRAPH, counts).dtype == np.float32
    assert nn.GraphSageConv(4, width, "mean")(GRAPH, counts).dtype == np.float32


def test_sage_gives_a_row_for_each_destination_given_and_no_more():
    layer = nn.GraphSageConv(4, 2)
    assert layer(mp.Graph([], 5), (X, X[:0])).shape == (0, 2)
    with pytest.raises(ValueError, match="pass the pair"):
        layer(mp.BiGraph([(4, 0)], 5, 3), X)
