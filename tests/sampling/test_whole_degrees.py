"""Layers that normalise by degree give, on a sampler's hops, their rows in the whole graph."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpgraph as mp
from mpgraph import nn
from mpgraph.nn.functional import degree_norm, edge_scale
from mpgraph.sampling import NeighborSampler, graphsage_sample, subgraph

RNG = np.random.default_rng(0)
# Node 0 has two loops, node 1 has one, and node 30 receives nothing.
EDGES = np.r_[RNG.integers(30, size=(120, 2)), [(0, 0), (0, 0), (1, 1), (30, 2)]]
WEIGHT = RNG.random((len(EDGES), 1)) + 0.5
GRAPH = mp.Graph(EDGES, 31, edge_feat={"w": WEIGHT})
X = RNG.random((31, 3)) + 1
SEEDS = [0, 1, 2, 30]

LAYERS = {
    "gcn": lambda: nn.GCNConv(3, 2),
    "gcn mean": lambda: nn.GCNConv(3, 4, norm="mean"),
    "gcn sum": lambda: nn.GCNConv(3, 4, norm=False),
    "lightgcn": nn.LightGCNConv,
    "ngcf": lambda: nn.NGCFConv(3, 2),
    "fa": lambda: nn.FAConv(3),
    "appnp": lambda: nn.APPNP(k_hop=1),
    "appnp loops": lambda: nn.APPNP(k_hop=1, self_loop=True),
    "gpr loops": lambda: nn.GPRConv(3, 4, 2, k_hop=1, self_loop=True),
    "gcnii": lambda: nn.GCNII(3, k_hop=1),
    "sgc": lambda: nn.SGCConv(3, 2, k_hop=1),
    "ssgc": lambda: nn.SSGCConv(3, 2, k_hop=1),
}
CHANGES = {
    "as drawn": lambda g: g,
    "missing loops": lambda g: g.add_self_loops(),
    "missing loops twice": lambda g: g.add_self_loops().add_self_loops(),
    "more loops": mp.utils.transform.add_self_loops,
}


def by_neighbor_sampler(graph, seeds, fan_out):
    [(hop, _)], ids = NeighborSampler(graph, [fan_out]).sample_neighbors(seeds)
    return hop, ids


def by_graphsage_sample(graph, seeds, fan_out):
    return graphsage_sample(graph, seeds, [fan_out])[0][:2]


def by_weight(graph, seeds, fan_out):
    [(hop, _)], ids = NeighborSampler(graph, [fan_out], weight="w").sample_neighbors(seeds)
    return hop, ids


@pytest.fixture(params=[by_neighbor_sampler, by_graphsage_sample, by_weight])
def draw(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    mp.seed(0)


def assert_unbiased(layer, draw, change, graph=GRAPH):
    """500 hops in one batch: their mean is within 5 standard errors of the whole graph's rows."""
    hops, ids = zip(*(draw(graph, SEEDS, 2) for _ in range(500)))
    batch = change(mp.Graph.batch(hops))
    firsts = np.cumsum([0, *map(len, ids)])[:-1]
    rows = layer(batch, X[np.concatenate(ids)]).numpy()[firsts[:, None] + np.arange(len(SEEDS))]
    error = np.abs(rows.mean(0) - layer(change(graph), X).numpy()[SEEDS])
    assert (error <= 5 * rows.std(0) / 500**0.5 + 1e-9).all()


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("name", LAYERS)
def test_all_neighbours_give_the_whole_graphs_rows(name, change, draw):
    layer = LAYERS[name]().eval()
    hop, ids = draw(GRAPH, SEEDS, -1)
    assert_allclose(layer(change(hop), X[ids]).numpy()[:4], layer(change(GRAPH), X).numpy()[SEEDS])


@pytest.mark.parametrize(
    ("name", "change"),
    [("gcn", change) for change in CHANGES]
    + [(name, "missing loops") for name in ("gcn mean", "gcn sum", "fa", "appnp loops", "sgc")],
)
@pytest.mark.parametrize("draw", [by_neighbor_sampler, by_graphsage_sample])
def test_fewer_neighbours_give_an_unbiased_estimate(name, change, draw):
    assert_unbiased(LAYERS[name]().eval(), draw, CHANGES[change])


def test_ngcf_is_unbiased_before_its_activation(draw):
    layer = nn.NGCFConv(3, 2)
    layer.load_state_dict({name: np.abs(value) for name, value in layer.state_dict().items()})
    assert_unbiased(layer, draw, CHANGES["as drawn"])


@pytest.mark.parametrize("change", ["as drawn", "missing loops"])
@pytest.mark.parametrize("norm", [True, "mean", False])
@pytest.mark.parametrize("draw", [by_graphsage_sample, by_weight])
def test_weighted_degrees_are_the_whole_graphs(norm, change, draw):
    conv, change = nn.GCNConv(3, 2, norm=norm), CHANGES[change]

    def layer(graph, x):
        return conv(graph, x, edge_weight=graph.edge_feat["w"][:, 0])

    hop, ids = draw(GRAPH, SEEDS, -1)
    assert_allclose(layer(change(hop), X[ids]).numpy()[:4], layer(change(GRAPH), X).numpy()[SEEDS])
    assert_unbiased(layer, draw, change)


def test_weights_of_zero_serve_only_the_layer_that_multiplies_by_them():
    graph = mp.Graph(EDGES, 31, edge_feat={"w": WEIGHT * (np.arange(len(EDGES)) % 3 > 0)[:, None]})
    hop, ids = by_weight(graph, SEEDS, 2)
    for twin in (hop.add_self_loops(), pickle.loads(pickle.dumps(hop)), mp.Graph.batch([hop])):
        for make in LAYERS.values():
            with pytest.raises(ValueError, match="weight 0 are never drawn"):
                make()(twin, X[ids])
    conv = nn.GCNConv(3, 2)

    def layer(graph, x):
        return conv(graph, x, edge_weight=graph.edge_feat["w"])

    assert_unbiased(layer, by_weight, CHANGES["missing loops"], graph)


def test_learned_weights_get_the_whole_graphs_gradient(backend):
    conv, weight = nn.GCNConv(3, 2), mp.Tensor(WEIGHT, requires_grad=True)
    graph = mp.Graph(EDGES, 31, edge_feat={"w": weight})
    conv(graph, X, edge_weight=weight)[SEEDS].sum().backward()
    expected, weight.grad = weight.grad, None
    hop, ids = by_graphsage_sample(graph, SEEDS, -1)
    with mp.no_grad():
        conv(hop, X[ids], edge_weight=hop.edge_feat["w"])
    conv(hop, X[ids], edge_weight=hop.edge_feat["w"])[:4].sum().backward()
    assert_allclose(weight.grad, expected, atol=1e-12)


def test_weights_that_the_whole_graph_lacks_need_a_norm(draw):
    conv, (hop, ids) = nn.GCNConv(3, 2), draw(GRAPH, SEEDS, -1)
    weight = np.full(hop.num_edges, 4.0)
    with pytest.raises(ValueError, match=r"not drawn.*norm="):
        conv(hop, X[ids], edge_weight=weight)
    norm = degree_norm(GRAPH, dtype=np.float64)[ids] / 2
    assert_allclose(conv(hop, X[ids], norm, weight).numpy()[:4], conv(GRAPH, X).numpy()[SEEDS])


@pytest.mark.parametrize(
    "make", [LAYERS["gcn"], LAYERS["gcn mean"], LAYERS["fa"], lambda: nn.TransformerConv(3, 2)]
)
def test_a_hop_with_loops_takes_the_pair_of_features(make):
    layer, (hop, ids) = make().eval(), by_neighbor_sampler(GRAPH, SEEDS, -1)
    rows = layer(hop.add_self_loops(), (X[ids], X[SEEDS]))
    assert_allclose(rows.numpy(), layer(GRAPH.add_self_loops(), X).numpy()[SEEDS])
    with pytest.raises(ValueError, match="would be lost"):
        layer(hop.add_self_loops(), (X[ids], X[SEEDS[:2]]))


def test_two_hops_with_repeated_seeds(backend):
    layer, seeds = nn.APPNP(k_hop=1, self_loop=True), [0, 5, 0]
    hops, ids = NeighborSampler(GRAPH, [-1, -1]).sample_neighbors(seeds)
    h = X[ids]
    ids[:] = 0  # The caller's array is its own.
    for hop, num_targets in hops:
        h = layer(hop, h)[:num_targets]
    assert_allclose(h.numpy(), layer(GRAPH, layer(GRAPH, X)).numpy()[seeds])


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("self_loop", [False, True])
def test_more_rounds_than_hops_do_not_drain_the_rows(self_loop, loops):
    ring = mp.Graph([(v, (v + 1) % 20) for v in range(20)]).to_undirected()
    hop, ids, _ = graphsage_sample(ring.add_self_loops() if loops else ring, [0], [-1, -1])[0]
    # Where all degrees are equal, the rounds leave equal rows as they are.
    assert_allclose(nn.APPNP(self_loop=self_loop)(hop, np.ones((len(ids), 2))).numpy(), 1)


def test_each_hop_has_the_scale_of_its_own_fan_out():
    hop, ids, _ = graphsage_sample(GRAPH, SEEDS, [1, 3])[0]
    drawn = hop.indegree() > 0
    totals = hop.recv(edge_scale(hop), "sum").numpy()[:, 0]
    assert_allclose(totals[drawn], GRAPH.indegree(ids[drawn]), rtol=1e-6)
    assert (edge_scale(GRAPH).numpy() == 1).all()


@pytest.mark.parametrize("mode", ["indegree", "outdegree"])
def test_a_pickled_hop_has_the_degrees_but_not_the_whole_graph(draw, mode):
    rng = np.random.default_rng(0)
    graph = mp.Graph(rng.integers(2000, size=(8000, 2)), edge_feat={"w": rng.random(8000)})
    hop, ids = draw(graph, [3], 2)
    data = pickle.dumps(hop)
    assert len(data) < 3500
    for twin in (pickle.loads(data), copy.deepcopy(hop)):
        assert_allclose(degree_norm(twin, mode).numpy(), degree_norm(graph, mode).numpy()[ids])
        assert_allclose(edge_scale(twin).numpy(), edge_scale(hop).numpy())


def test_a_subgraph_is_a_graph_of_its_own():
    for whole in (GRAPH, by_graphsage_sample(GRAPH, SEEDS, 3)[0]):
        part = subgraph(whole, range(8))
        assert_allclose(degree_norm(part).numpy(), degree_norm(mp.Graph(part.edges, 8)).numpy())


def reloaded(hop, path):
    hop.dump(path / "hop")
    return mp.Graph.load(path / "hop")


@pytest.mark.parametrize(
    "derive",
    [
        lambda hop, _: mp.Graph.batch([GRAPH, hop, hop]).unbatch()[1],
        reloaded,
    ],
    ids=["unbatch", "dump"],
)
def test_a_graph_with_a_hops_edges_is_that_hop(draw, derive, tmp_path):
    conv, (hop, ids) = nn.GCNConv(3, 2), draw(GRAPH, SEEDS, 2)
    twin = derive(hop, tmp_path)
    assert (ids[twin.edges] == EDGES[twin.edge_ids]).all()
    for layer in (
        lambda g: conv(g.add_self_loops(), X[ids]),
        lambda g: conv(g, X[ids], edge_weight=g.edge_feat["w"]),
    ):
        assert_allclose(layer(twin).numpy(), layer(hop).numpy())


def test_a_filtered_hop_keeps_its_edge_ids(draw):
    hop, ids = draw(GRAPH, SEEDS, 2)
    part = hop.edge_subgraph([3, 0])
    assert (ids[part.edges] == EDGES[part.edge_ids]).all()


def test_a_hop_without_its_loops_is_refused_though_none_was_drawn():
    graph = mp.Graph([(0, 0), (1, 0)], edge_feat={"w": np.array([1e-30, 1])})
    hop, ids = by_weight(graph, [0], 1)
    assert hop.edge_ids.tolist() == [1]
    loopless = hop.edge_subgraph(hop.edges[:, 0] != hop.edges[:, 1])
    with pytest.raises(ValueError, match=r"edge_subgraph.*before sampling"):
        nn.LightGCNConv()(loopless.add_self_loops(), X[ids])


@pytest.mark.parametrize(
    "change",
    [np.log1p, lambda w: w / 10, lambda w: np.multiply(w, 10, out=w)],
    ids=["replaced", "scaled", "in place"],
)
def test_weights_that_were_changed_on_a_hop_are_refused(draw, change, tmp_path):
    hop, ids = draw(GRAPH, SEEDS, 2)
    hop.edge_feat["w"] = change(hop.edge_feat["w"])
    for twin in (hop, hop.add_self_loops(), mp.Graph.batch([hop]), reloaded(hop, tmp_path)):
        with pytest.raises(ValueError, match=r"'w'\] was changed.*before sampling"):
            nn.GCNConv(3, 2)(twin, X[ids], edge_weight=twin.edge_feat["w"])


def test_weights_may_change_their_shape_and_precision(draw):
    conv, (hop, ids) = nn.GCNConv(3, 2), draw(GRAPH, SEEDS, -1)
    hop.edge_feat["w"] = hop.edge_feat["w"][:, 0].astype(np.float32)
    rows = conv(hop, X[ids], edge_weight=hop.edge_feat["w"]).numpy()[:4]
    assert_allclose(rows, conv(GRAPH, X, edge_weight=WEIGHT).numpy()[SEEDS], atol=1e-5)


def test_changed_weights_do_not_make_up_for_edges_of_weight_zero():
    graph = mp.Graph([(1, 0), (2, 0)], edge_feat={"w": np.array([0.0, 1])})
    hop, ids = by_weight(graph, [0], -1)
    hop.edge_feat["w"] += 1
    with pytest.raises(ValueError, match="weight 0 are never drawn"):
        nn.GCNConv(3, 2, norm=False)(hop, X[ids], edge_weight=hop.edge_feat["w"])


def test_a_typed_hop_keeps_its_degrees_as_one_graph():
    conv, typed = nn.GCNConv(3, 2), mp.HeterGraph({"a": EDGES[:50], "b": EDGES[50:]}, 31)
    hop, ids = by_neighbor_sampler(typed, SEEDS, -1)
    for twin in (hop, mp.HeterGraph.batch([hop, hop]).unbatch()[1]):
        rows = conv(twin.to_homogeneous(), X[ids]).numpy()[:4]
        assert_allclose(rows, conv(GRAPH, X).numpy()[SEEDS])


@pytest.mark.parametrize(
    "derive",
    [
        mp.Graph.to_undirected,
        mp.Graph.line_graph,
        mp.utils.transform.to_undirected,
        lambda hop: hop.edge_subgraph(hop.edge_feat["w"][:, 0] > 1),
        lambda hop: hop.edge_subgraph(np.zeros(hop.num_edges, bool)),
    ],
)
def test_layers_refuse_a_hop_with_other_edges(derive):
    graph = derive(by_neighbor_sampler(GRAPH, SEEDS, -1)[0])
    graph, x = pickle.loads(pickle.dumps(graph.add_self_loops())), np.ones((graph.num_nodes, 3))
    for make in LAYERS.values():
        with pytest.raises(ValueError, match="whole graph's degrees"):
            make()(graph, x)
    conv, own = nn.GCNConv(3, 2), mp.Graph(graph.edges, graph.num_nodes)
    assert_allclose(conv(subgraph(graph, graph.nodes), x).numpy(), conv(own, x).numpy())
    assert_allclose(graph.send_recv(x).numpy(), own.send_recv(x).numpy())
