import numpy as np
import pytest

import mpgraph as mp

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric.data")


def molecule(edges, nodes):
    return pyg.Data(
        x=torch.rand(nodes, 3),
        edge_index=torch.tensor(edges, dtype=torch.int64).reshape(-1, 2).T,
        edge_attr=torch.rand(len(edges), 2),
        y=torch.rand(1, 4),
        smiles="C" * nodes,
    )


# As many edges as nodes, one node, one edge and no nodes: the counts alone do not tell the kinds.
DATA = [molecule([(0, 1), (1, 0)], 2), molecule([], 1), molecule([(2, 0)], 3), molecule([], 0)]


def test_a_batch_goes_there_and_back():
    theirs = pyg.Batch.from_data_list(DATA)
    g = mp.Graph.from_pyg(theirs)
    assert [*map(list, (g.node_feat, g.edge_feat, g.graph_feat))] == [
        ["x"],
        ["edge_attr"],
        ["y", "smiles"],
    ]
    back = g.to_pyg()
    assert back.smiles == theirs.smiles
    for name in ("x", "edge_index", "edge_attr", "y", "batch", "ptr"):
        assert torch.equal(back[name], theirs[name])


def test_single_graphs_batch_as_in_pyg():
    ours, theirs = mp.Graph.batch(map(mp.Graph.from_pyg, DATA)), pyg.Batch.from_data_list(DATA)
    assert ours.graph_feat["smiles"].tolist() == theirs.smiles
    assert ours.graph_feat["y"].tolist() == theirs.y.tolist()
    assert ours.to_edge_index().tolist() == theirs.edge_index.tolist()


def test_features_of_one_name_are_all_kept():
    data = mp.Graph([(0, 1)], 2, {"h": [1, 2]}, {"h": [3]}).to_pyg()
    assert (data.h.tolist(), data.edge_h.tolist(), data.num_nodes) == ([1, 2], [3], 2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pyg.HeteroData(), "to_homogeneous"),
        (pyg.Data(adj_t=torch.eye(2).to_sparse()), "edge_index"),
        (pyg.Data(x=torch.ones(2, 1, requires_grad=True)), "needs a gradient"),
        (pyg.Data(x=torch.ones(2, 1), train=torch.arange(5)), r"data.pop\('train'\)"),
    ],
)
def test_bad_input(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mp.Graph.from_pyg(data)


def test_from_edge_index_with_a_batch():
    edge_index = torch.tensor([[0, 2], [1, 3]])
    g = mp.Graph.from_edge_index(edge_index, batch=torch.tensor([0, 0, 2, 2, 2]))
    assert (g.num_nodes, g.num_graph, g.graph_edge_id.tolist()) == (5, 3, [0, 2])
    with pytest.raises(ValueError, match="Edge 1 leads from graph 0 to graph 1"):
        mp.Graph.from_edge_index(edge_index, batch=np.array([0, 0, 0, 1]))


def test_from_points_takes_torch_positions_that_need_a_gradient():
    positions = torch.tensor([[0.0], [1.0], [1.5]], requires_grad=True)
    g = mp.Graph.from_points(positions, radius=2, graph_ids=torch.tensor([0, 0, 1]))
    assert g.edges.tolist() == [[0, 1], [1, 0]]
