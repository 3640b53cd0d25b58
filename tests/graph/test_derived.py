"""Graphs that are made from others: the parts of a batch, edge subgraphs and line graphs."""

import numpy as np
import pytest
import scipy.sparse

import mpgraph as mp


def molecule(edges, nodes, y):
    node_feat, edge_feat = {"x": np.arange(nodes) + y}, {"w": np.arange(len(edges))[:, None] + y}
    return mp.Graph(edges, nodes, node_feat, edge_feat, {"y": y})


GRAPHS = [
    molecule([(0, 1), (1, 2), (1, 0), (2, 2), (0, 1)], 3, 10),
    molecule([], 0, 20),
    molecule([(1, 0)], 2, 30),
    molecule([], 1, 40),
]
BATCH = mp.Graph.batch(GRAPHS)


def contents(g):
    features = g.node_feat | g.edge_feat | g.graph_feat
    return g.num_nodes, g.edges.tolist(), {key: x.tolist() for key, x in features.items()}


def test_unbatch_undoes_batch():
    assert BATCH.graph_feat["y"].tolist() == [10, 20, 30, 40]
    assert list(map(contents, BATCH.unbatch())) == list(map(contents, GRAPHS))
    BATCH.unbatch()[0].node_feat["x"][:] = 0
    assert BATCH.node_feat["x"][0] == 10


def test_unbatch_finds_edges_that_were_appended():
    expected = [contents(g.add_self_loops()) for g in GRAPHS]
    assert list(map(contents, BATCH.add_self_loops().unbatch())) == expected


def test_unbatch_keeps_gradients_sparse_features_and_sides():
    x = mp.Tensor(np.ones((4, 1)), requires_grad=True)
    batch = mp.BiGraph.batch([mp.BiGraph([(0, 2)]), mp.BiGraph([(2, 0)])])
    batch.src_node_feat["x"], batch.dst_node_feat["s"] = x, scipy.sparse.eye_array(4)
    last = batch.unbatch()[1]
    assert (last.src_num_nodes, last.dst_num_nodes, last.edges.tolist()) == (3, 1, [[2, 0]])
    assert last.dst_node_feat["s"].toarray().tolist() == [[0, 0, 0, 1]]
    last.src_node_feat["x"].sum().backward()
    assert x.grad[:, 0].tolist() == [0, 1, 1, 1]


def test_labels_may_be_set_later_and_are_dumped(tmp_path):
    graphs = [mp.Graph([(0, 1)]) for _ in range(2)]
    graphs[0].graph_feat["name"], graphs[1].graph_feat["name"] = "water", "salt"
    assert mp.Graph.batch(graphs).to_mmap(tmp_path).graph_feat["name"].tolist() == ["water", "salt"]


def test_labels_need_a_row_for_each_graph():
    with pytest.raises(ValueError, match=r"graph_feat\['y'\] has 3 rows, but there are 1 graphs"):
        mp.Graph([], graph_feat={"y": [1, 2, 3]})
    with pytest.raises(ValueError, match=r"Graph 1 has graph_feat \[\]"):
        mp.Graph.batch([mp.Graph([], graph_feat={"y": 1}), mp.Graph([])])


@pytest.mark.parametrize("chosen", [[1, 5], np.arange(6) % 4 == 1, mp.Tensor([[1], [5]])])
def test_edge_subgraph(chosen):
    g = BATCH.edge_subgraph(chosen)
    assert contents(g) == (6, [[1, 2], [4, 3]], contents(BATCH)[2] | {"w": [[11], [30]]})
    assert g.graph_edge_id.tolist() == [0, 2]


@pytest.mark.parametrize(("chosen", "message"), [([6], "only 6"), ([True], r"must be \[6\]")])
def test_edge_subgraph_refuses(chosen, message):
    with pytest.raises(ValueError, match=message):
        BATCH.edge_subgraph(chosen)


@pytest.mark.parametrize("backtracking", [True, False])
def test_line_graph(backtracking):
    edges, lines = list(enumerate(BATCH.edges.tolist())), BATCH.line_graph(backtracking)
    expected = [
        [e, f] for e, (u, v) in edges for f, (x, w) in edges if v == x and (backtracking or u != w)
    ]
    assert contents(lines) == (6, expected, {key: contents(BATCH)[2][key] for key in "wy"})
    assert (lines.num_graph, lines.graph_node_id.tolist()) == (4, [0, 0, 0, 0, 0, 2])


def test_line_graph_needs_a_batch_in_order():
    with pytest.raises(ValueError, match=r"Graph.batch\(g.unbatch\(\)\)"):
        BATCH.to_undirected().line_graph()


def test_equally_many_neighbours_give_lists_as_in_pgl():
    assert GRAPHS[0].successor([0, 1]).tolist() == [[1, 1], [2, 0]]
    assert [row.tolist() for row in GRAPHS[0].successor([1, 2]).tolist()] == [[2, 0], [2]]
