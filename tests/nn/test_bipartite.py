import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import mpgraph as mp
from mpgraph import nn

EDGES = np.array([(0, 1), (2, 1), (0, 1), (1, 1), (3, 0), (2, 0)])
GRAPH = mp.BiGraph(EDGES, 5, 3)
RNG = np.random.default_rng(0)
SOURCES, TARGETS = RNG.standard_normal((5, 4)), RNG.standard_normal((3, 4))
SOFTMAX = {
    "GATConv": lambda n: nn.GATConv(n, 3, num_heads=2),
    "GATv2Conv": lambda n: nn.GATv2Conv(n, 3, num_heads=2, concat=False),
    "TransformerConv": lambda n: nn.TransformerConv(n, 3, gate=True),
}
LAYERS = SOFTMAX | {
    "GCNConv": lambda n: nn.GCNConv(n, 2),
    "mean": lambda n: nn.GCNConv(n, 6, norm="mean"),
    "LightGCNConv": lambda n: nn.LightGCNConv(),
    "FAConv": nn.FAConv,
    "GraphSageConv": lambda n: nn.GraphSageConv(n, 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_bigraph_is_the_two_way_graph_on_both_sets_of_nodes(name):
    layer, joined = LAYERS[name](4).eval(), EDGES + np.array([0, 5])
    whole = mp.Graph(np.concatenate([joined, joined[:, ::-1]]), 8)
    expected = layer(whole, np.concatenate([SOURCES, TARGETS])).numpy()[5:]
    assert_allclose(layer(GRAPH, (SOURCES, TARGETS)).numpy(), expected, atol=1e-12)
    sparse = scipy.sparse.csr_array(SOURCES), scipy.sparse.csr_array(TARGETS[:2])
    assert_allclose(layer(GRAPH, sparse).numpy(), expected[:2], atol=1e-12)
    assert mp.gradcheck(lambda a, b: layer.train()(GRAPH, (a, b)), SOURCES, TARGETS)


@pytest.mark.parametrize("name", LAYERS)
def test_a_pair_on_a_sampled_hop_gives_the_targets_rows(name):
    mp.seed(0)
    layer, whole = LAYERS[name](4).eval(), mp.Graph(EDGES, 5)
    [(hop, count)], nodes = mp.sampling.NeighborSampler(whole, [2]).sample_neighbors([1])
    x = SOURCES[nodes]
    assert_allclose(layer(hop, (x, x[:count])).numpy(), layer(hop, x).numpy()[:count])


@pytest.mark.parametrize("name", [*SOFTMAX, "GraphSageConv"])
def test_the_two_sides_may_differ_in_width(name):
    layer = LAYERS[name]((4, 2))
    assert mp.gradcheck(lambda a, b: layer(GRAPH, (a, b)), SOURCES, TARGETS[:, :2])


def test_gcn_weighs_a_source_by_what_leaves_it():
    layer, weight, a = nn.GCNConv(4, 3), np.linspace(0.1, 0.6, 6), np.zeros((3, 5))
    np.add.at(a, (EDGES[:, 1], EDGES[:, 0]), weight)
    scale = np.sqrt(np.outer(a.sum(1), a.sum(0)))
    expected = a / np.where(scale, scale, 1) @ SOURCES @ layer.linear.weight.numpy()
    assert_allclose(layer(GRAPH, SOURCES, edge_weight=weight).numpy(), expected)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("feature", "words"),
    [
        ((TARGETS, SOURCES), "has 5 sources"),
        (TARGETS, "has 5 sources"),
        ((SOURCES, SOURCES), "5 rows for the destinations, but the graph has 3"),
        ((SOURCES, TARGETS[:1]), "node 1 receives messages"),
        ((SOURCES, None), "must be the pair"),
    ],
)
def test_mistakes_are_named(name, feature, words):
    with pytest.raises(ValueError, match=words):
        LAYERS[name](4)(GRAPH, feature)
