import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import mpgraph as mp
from mpgraph import nn
from mpgraph.utils.transform import filter_adj, to_dense_batch


def batch():
    features = {"x": np.eye(3, dtype=np.float32), "name": list("abc"), "s": scipy.sparse.eye(3)}
    g = mp.Graph([(0, 1), (1, 2), (0, 2)], 3, features, {"w": [1.0, 2, 3]}, {"y": 1})
    return mp.Graph.batch([g, g])


@pytest.mark.parametrize(
    "query",
    [
        lambda g: g.edges,
        lambda g: g.indegree(),
        lambda g: g.outdegree(1),
        lambda g: g.graph_node_id,
        lambda g: g.graph_edge_id,
        lambda g: g.sorted_edges()[2],
        lambda g: next(g.node_batch_iter(2, shuffle=False)),
        lambda g: g.node_feat["x"],
        lambda g: g.edge_feat["w"],
        lambda g: g.graph_feat["y"],
        lambda g: to_dense_batch(g.node_feat["x"], g)[1],
        lambda g: filter_adj(g.edges, [0, 2])[0],
        lambda g: g.add_self_loops().edge_feat["w"],
        lambda g: g.to_undirected().indegree(),
        lambda g: g.edge_subgraph([0]).edges,
        lambda g: g.line_graph().edges,
        lambda g: g.unbatch()[1].edges,
        lambda g: mp.Graph.batch(g.unbatch()).edges,
        lambda g: mp.Graph(g.edges).indegree(),
    ],
)
def test_the_mode_decides_the_type_of_a_result(query):
    g = batch()
    expected = query(g)
    assert_array_equal(query(g.tensor(inplace=False)).numpy(), expected, strict=True)
    assert not isinstance(query(g), mp.Tensor)
    assert g.tensor() is g and g.is_tensor()
    assert isinstance(query(g), mp.Tensor)
    assert not isinstance(query(g.numpy()), mp.Tensor)


def test_features_come_back_as_they_were():
    g = batch().tensor()
    assert isinstance(g.node_feat["name"], np.ndarray) and scipy.sparse.issparse(g.node_feat["s"])
    assert g.numpy().node_feat["x"].flags.writeable


def test_a_typed_graph_switches_with_all_of_its_edge_types():
    g = mp.HeterGraph({"a": [(0, 1)]}, node_feat={"x": [1, 2]}, edge_feat={"a": {"w": [3]}})
    other = g.tensor(inplace=False)
    assert other["a"].is_tensor() and not g["a"].is_tensor()
    assert other["a"].topology is g["a"].topology
    assert isinstance(other.edge_feat["a"]["w"], mp.Tensor)
    assert isinstance(other["a"].node_feat["x"], mp.Tensor)
    assert isinstance(g.node_feat["x"], np.ndarray)


def gcn_on_a_hop(g):
    hop, nodes = mp.sampling.NeighborSampler(g, [1]).sample_neighbors([2])
    return nn.GCNConv(3, 2)(hop[0][0], g.node_feat["x"][nodes])


@pytest.mark.parametrize(
    "use",
    [
        lambda g: nn.GCNConv(3, 2)(g, g.node_feat["x"]),
        lambda g: nn.GraphNorm()(g, g.node_feat["x"]),
        lambda g: nn.SAGPool(3)(g, g.node_feat["x"])[0],
        gcn_on_a_hop,
    ],
)
def test_layers_give_the_same_in_both_modes(use):
    results = []
    for g in (batch(), batch().tensor()):
        mp.seed(0)
        results.append(use(g).numpy())
    assert_array_equal(*results)
