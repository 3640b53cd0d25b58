"""Typed graphs: features for each node type, batches, dumps and samples."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpgraph as mp
from mpgraph.sampling import NeighborSampler, graphsage_sample, subgraph

TYPES = ["item", "user", "item", "user", "tag"]


@pytest.fixture
def shop():
    """Each feature holds the id of its node."""
    return mp.HeterGraph(
        {"buys": [(1, 0), (3, 0), (3, 2)], "follows": [(1, 3)], "marks": [(4, 2)]},
        node_types=TYPES,
        node_feat={
            "id": np.arange(5),
            "user": {"x": [[1.0], [3.0]]},
            "item": {"x": [[0, 0], [2, 2]]},
        },
        edge_feat={"buys": {"price": [0.0, 2.0, 3.0]}},
    )


def assert_features_follow_their_nodes(graph):
    ids = graph.node_feat["id"]
    assert graph.node_types.tolist() == [TYPES[i] for i in ids]
    for kind in ("user", "item"):
        assert np.array_equal(graph.node_feat[kind]["x"][:, 0], ids[graph.nodes_by_type(kind)])


def test_an_edge_type_shares_the_features_of_all_nodes_only(shop):
    shop = pickle.loads(pickle.dumps(shop))
    buys = shop["buys"]
    shop.node_feat["a"], buys.node_feat["b"] = np.ones(5), np.ones(5)
    assert list(buys.node_feat) == ["id", "a", "b"]
    assert "b" in shop.node_feat
    assert list(subgraph(buys.add_self_loops(), [0]).node_feat) == ["id", "a", "b"]
    assert "node_feat['user']={'x': float64[2, 1]}" in repr(shop)


def test_an_edge_type_keeps_the_features_that_it_is_given(shop):
    shop["buys"].node_feat = {"own": np.ones(5)}
    assert list(shop["buys"].node_feat) == ["own"]


def test_node_types_may_be_a_tensor():
    assert mp.HeterGraph({}, node_types=mp.Tensor([1, 0, 1])).nodes_by_type(1).tolist() == [0, 2]


def test_tensor_mode_passes_to_batches_and_samples(shop):
    batch = mp.HeterGraph.batch([shop.tensor()] * 2)
    assert batch.indegree([0, 7]).numpy().tolist() == [2, 2]
    assert batch.graph_node_id.numpy().tolist() == [0] * 5 + [1] * 5
    [(hop, _)], _ = NeighborSampler(batch, [-1], weight="price").sample_neighbors(batch.nodes)
    assert hop.node_feat["user"]["x"].numpy().tolist() == [[1], [3]] * 2
    for graph in (
        hop["buys"],
        batch.unbatch()[1],
        batch.to_homogeneous(),
        subgraph(hop["buys"], [0]),
    ):
        assert graph.is_tensor()
    assert isinstance(hop.numpy().node_feat["user"]["x"], np.ndarray)


def test_merge_rows(shop):
    user = mp.Tensor([[1.0], [3.0]], requires_grad=True)
    rows = shop.merge_rows({"user": user, "tag": [[4.0]], "item": np.array([[0.0], [2.0]])})
    assert rows.numpy()[:, 0].tolist() == [0, 1, 2, 3, 4]
    (rows * rows).sum().backward()
    assert user.grad.tolist() == [[2], [6]]


def test_to_homogeneous(shop):
    graph = mp.HeterGraph.batch([shop, shop]).to_homogeneous()
    assert graph.edge_feat.keys() == {"type"}
    assert graph.edges[graph.edge_feat["type"] == 1].tolist() == [[1, 3], [6, 8]]
    assert (graph.num_graph, list(graph.node_feat)) == (2, ["id"])
    assert subgraph(shop, [0, 1]).to_homogeneous().edge_feat["price"].tolist() == [0]


def test_a_batch_whose_graphs_lack_some_types(shop):
    features = {"id": [1], "user": {"x": [[1.0]]}}
    lonely = mp.HeterGraph({"waves": [(0, 0)]}, node_types=["user"], node_feat=features)
    batch = mp.HeterGraph.batch([lonely, shop, shop])
    assert_features_follow_their_nodes(batch)
    assert batch.num_edges == {"waves": 1, "buys": 6, "follows": 2, "marks": 2}
    assert batch["follows"].edges.tolist() == [[2, 4], [7, 9]]
    assert batch.edge_feat["buys"]["price"].tolist() == [0, 2, 3] * 2
    assert batch.graph_node_id.tolist() == batch["buys"].graph_node_id.tolist()
    assert mp.nn.GraphPool("sum")(batch["buys"], np.ones((11, 1))).tolist() == [[1], [5], [5]]


def test_unbatch_and_the_labels_of_graphs(shop, tmp_path):
    graphs = [shop, subgraph(shop, [3, 2])]
    for label, graph in enumerate(graphs):
        graph.graph_feat["y"] = np.array([label])
    mp.HeterGraph.batch(graphs).dump(tmp_path / "g")
    for label, part in enumerate(mp.HeterGraph.load(tmp_path / "g").unbatch()):
        assert_features_follow_their_nodes(part)
        assert part.graph_feat["y"].tolist() == [label]
        assert np.array_equal(part["buys"].edges, graphs[label]["buys"].edges)


def test_an_edge_type_may_be_named_like_a_folder_of_the_dump(tmp_path):
    mp.HeterGraph({"graph_feat": [(0, 1)]}, graph_feat={"edges": 7}).dump(tmp_path / "g")
    back = mp.HeterGraph.load(tmp_path / "g")
    assert (back["graph_feat"].edges.tolist(), back.graph_feat["edges"].item()) == ([[0, 1]], 7)


@pytest.mark.parametrize("mmap_mode", ["r", None])
def test_a_dump_keeps_the_batch_and_each_types_features(shop, tmp_path, mmap_mode):
    for graph in (mp.HeterGraph.batch([shop, shop]), subgraph(shop, [3, 1])):
        graph.dump(tmp_path / "g")
        back = mp.HeterGraph.load(tmp_path / "g", mmap_mode)
        assert_features_follow_their_nodes(back)
        assert repr(back) == repr(graph)
        assert np.array_equal(back.graph_node_id, graph.graph_node_id)


def test_hops_give_the_whole_graphs_rows(shop):
    conv, x = mp.nn.RGCNConv(5, 5, shop.edge_types), np.eye(5, dtype=np.float32)
    hops, ids = NeighborSampler(shop, [-1, -1]).sample_neighbors([2])
    h = x[ids]
    for hop, num_targets in hops:
        assert_features_follow_their_nodes(hop)
        for kind, edge_ids in hop.edge_ids.items():
            assert np.array_equal(shop[kind].edges[edge_ids], ids[hop[kind].edges])
        h = conv(hop, h)[:num_targets]
    expected = conv(shop, conv(shop, x)).numpy()[[2]]
    assert_allclose(h.numpy(), expected, atol=1e-6)
    (outer, ids, places), (inner, _, _) = graphsage_sample(shop, [2], [-1, -1])
    assert_features_follow_their_nodes(inner)
    assert_allclose(conv(inner, conv(outer, x[ids])).numpy()[places], expected, atol=1e-6)


def test_arguments_by_edge_type(shop):
    sampler = NeighborSampler(shop, [{"buys": 2, "follows": 1}], weight="price")
    [(hop, _)], _ = sampler.sample_neighbors([0, 2, 3])
    assert hop.num_edges == {"buys": 2, "follows": 1, "marks": 0}
    assert hop.edge_feat["buys"]["price"].tolist() == [2, 3]
    assert hop.num_nodes_by_type("tag") == 0
    hop = graphsage_sample(shop, [2], [5], ignore_edges={"buys": [(3, 2)], "follows": [(4, 2)]})[0][
        0
    ]
    assert hop.num_edges == {"buys": 0, "follows": 0, "marks": 1}
    part = subgraph(shop, [3, 2, 1, 0], eid={"buys": [2]})
    assert_features_follow_their_nodes(part)
    assert (part["buys"].edges.tolist(), part["follows"].num_edges) == ([[0, 1]], 0)


def typed(**node_feat):
    return mp.HeterGraph({}, node_types=TYPES, node_feat=node_feat)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: typed(user={"x": [1]}), ValueError, r"\['user'\]\['x'\] has 1 rows"),
        (lambda g: typed(users={"x": [1, 2]}), KeyError, "node types are"),
        (lambda g: g.merge_rows({"user": [1, 2]}), KeyError, "no rows for .* 'item'"),
        (lambda g: g.merge_rows({"user": [1]}), ValueError, "has 1 rows"),
        (
            lambda g: g.merge_rows({"user": [1, 2], "item": [1, 2], "tag": [[1]]}),
            ValueError,
            "equally wide",
        ),
        (lambda g: g.batch([]), ValueError, "empty"),
        (lambda g: g.batch([g, g["buys"]]), TypeError, "cannot hold a Graph"),
        (lambda g: g.batch([g, mp.HeterGraph({}, 1)]), ValueError, "1 has no node_types"),
        (lambda g: g.batch([typed(tag={"x": [1]}), typed()]), ValueError, "same features"),
        (lambda g: NeighborSampler(g, [{"sells": 1}]), KeyError, "edge types are"),
        (lambda g: NeighborSampler(g, [1], weight="w"), KeyError, "price"),
        (lambda g: subgraph(g, [0], eid=[0]), TypeError, "dict by edge type"),
    ],
)
def test_bad_arguments_are_refused(shop, call, error, message):
    with pytest.raises(error, match=message):
        call(shop)
