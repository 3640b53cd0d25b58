import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import mpgraph as mp

DENSE = np.array([[0, 2.0, 0], [0, 0, 0], [3, 4, 0]])


def test_edge_index():
    g = mp.Graph.from_edge_index([[0, 0], [1, 2]], num_nodes=4)
    assert (g.edges.tolist(), g.num_nodes) == ([[0, 1], [0, 2]], 4)
    assert g.to_edge_index().tolist() == [[0, 0], [1, 2]]
    assert mp.BiGraph.from_edge_index([[0], [5]]).dst_num_nodes == 6
    with pytest.raises(ValueError, match=r"\[2, E\]"):
        mp.Graph.from_edge_index(np.zeros((3, 2), int))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_scipy(form):
    g = mp.Graph.from_scipy(scipy.sparse.csr_matrix(DENSE).asformat(form))
    assert sorted(g.edges.tolist()) == [[0, 1], [2, 0], [2, 1]]
    assert g.edge_feat["weight"].shape == (3, 1)
    assert np.array_equal(g.to_scipy().toarray(), DENSE)
    assert np.array_equal(g.to_scipy(weight=None).toarray(), DENSE != 0)


def test_stored_zeros_are_no_edges():
    matrix = scipy.sparse.csr_array(np.ones((2, 2)))
    matrix.setdiag(0)
    assert mp.Graph.from_scipy(matrix).edges.tolist() == [[0, 1], [1, 0]]


def test_repeated_edges_add_up_whatever_the_type_of_their_weights():
    for weights in (np.ones(300, bool), np.ones(300, np.uint8), np.ones(300, np.float16)):
        g = mp.Graph([(0, 1)] * 300, edge_feat={"weight": weights})
        assert g.to_scipy()[0, 1] == 300


def test_a_rectangular_matrix_is_a_bigraph():
    assert np.array_equal(mp.BiGraph.from_scipy(DENSE[:2]).to_scipy().toarray(), DENSE[:2])
    with pytest.raises(ValueError, match="BiGraph"):
        mp.Graph.from_scipy(DENSE[:2])


def test_undirected_networkx_graphs_go_both_ways():
    source = nx.Graph([("b", 1, {"weight": 2.5}), (1, "1"), (1, 1)])
    source.add_node((0, (0, 1)))
    g = mp.Graph.from_networkx(source)
    assert g.node_feat["id"].tolist() == ["b", 1, "1", (0, (0, 1))]
    assert g.edge_feat["weight"].shape == (5, 1)
    assert np.array_equal(g.to_scipy().toarray(), nx.to_numpy_array(source))


def test_tuple_and_long_labels_stay_what_they_are():
    for source in (nx.grid_2d_graph(2, 2), nx.Graph([(-1, 2**63 + 1)])):
        assert mp.Graph.from_networkx(source).node_feat["id"].tolist() == list(source)


def test_networkx_round_trip():
    weights = [[1.0], [2.0], [3.0]]
    g = mp.Graph([(0, 1), (0, 1), (2, 0)], 4, {"x": np.eye(4)}, {"weight": weights})
    converted = g.to_networkx()
    assert nx.shortest_path_length(converted, 2, 1, "weight") == 4
    back = mp.Graph.from_networkx(converted)
    assert np.array_equal(back.edges, g.edges)
    assert list(back.node_feat) == ["x"]
    assert np.array_equal(back.node_feat["x"], np.eye(4))
    assert back.edge_feat["weight"].tolist() == weights
    assert not mp.Graph([(0, 1)]).to_networkx().is_multigraph()


def test_an_attribute_that_some_nodes_lack_is_not_dropped_silently():
    source = nx.path_graph(3)
    source.nodes[0]["colour"] = "red"
    with pytest.raises(ValueError, match="2 of 3 nodes lack the attribute 'colour'"):
        mp.Graph.from_networkx(source)
    assert mp.Graph.from_networkx(source, node_attrs=[]).node_feat == {}


def test_an_attribute_named_id_does_not_displace_the_labels():
    source = nx.Graph([("a", "b")])
    nx.set_node_attributes(source, {"a": {"id": 7, "id_": 1}, "b": {"id": 9, "id_": 2}})
    features = mp.Graph.from_networkx(source).node_feat
    expected = {"id": ["a", "b"], "id_": [1, 2], "id__": [7, 9]}
    assert {name: values.tolist() for name, values in features.items()} == expected
    back = mp.Graph.from_networkx(mp.Graph.from_networkx(source).to_networkx())
    assert {name: values.tolist() for name, values in back.node_feat.items()} == expected


def test_one_attribute_may_be_named_without_a_list():
    source = nx.DiGraph([(0, 1, {"cost": 3, "c": 0})])
    nx.set_node_attributes(source, 5, "size")
    g = mp.Graph.from_networkx(source, node_attrs="size", edge_attrs="cost")
    assert (list(g.node_feat), list(g.edge_feat)) == (["size"], ["cost"])


@pytest.mark.parametrize(
    "values, dtype",
    [
        ([2**63 + 1, 5], np.uint64),
        ([np.uint64(2**63 + 1), np.int64(5)], np.uint64),
        ([[2**63 + 1, 1], [5, 2]], np.uint64),
        ([2**63 + 1, -5], object),
        ([2**53 + 1, 0.5], object),
        ([2**64 + 1, 5], object),
        ([2**53 + 1, 5], np.int64),
        ([1e300, 5], np.float64),
    ],
)
def test_large_integer_attributes_stay_exact(values, dtype):
    source = nx.DiGraph([(0, 1, {"hash": values[0]}), (1, 0, {"hash": values[1]})])
    nx.set_node_attributes(source, dict(enumerate(values)), "hash")
    g = mp.Graph.from_networkx(source)
    for column in (g.node_feat["hash"], g.edge_feat["hash"]):
        assert (column.tolist(), column.dtype) == (values, dtype)
