"""In a periodic graph, an edge is its two ends and its shift."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph.models import with_self_loops

CELL = np.array([[1.1, 0.1, 0], [0.7, 0.9, 0.2], [0.1, 0.3, 1.3]])
POINTS = np.random.default_rng(0).uniform(-3, 3, (3, 3))  # Far outside the box.


def vectors(g, points=POINTS):
    src, dst = np.asarray(g.edges).T
    return points[src] + np.asarray(g.edge_feat["shift"]) - points[dst]


def after_a_graph_of_the_users(g):
    own = mp.Graph([(0, 1)], edge_feat={"shift": np.zeros((1, 3))})
    return mp.Graph.batch([own, g]).unbatch()[1]


COPIES = {
    "itself": lambda g, _: g,
    "batch": lambda g, _: after_a_graph_of_the_users(g),
    "subgraph": lambda g, _: mp.sampling.subgraph(g, g.nodes),
    "edge_subgraph": lambda g, _: g.edge_subgraph(np.arange(g.num_edges)[::-1]),
    "hop": lambda g, _: mp.sampling.graphsage_sample(g, g.nodes, [-1])[0][0],
    "dump": lambda g, path: g.to_mmap(path / "g"),
    "pickle": lambda g, _: pickle.loads(pickle.dumps(g)),
    "rebuilt": lambda g, _: mp.Graph(g.edges, edge_feat={**g.edge_feat}),
    "tensor": lambda g, _: g.tensor(inplace=False),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("search", [{"radius": 1.5}, {"k": 15}])
def test_methods_tell_the_images_apart(copy, search, tmp_path):
    g = copy(mp.Graph.from_points(POINTS, **search, box=CELL), tmp_path)
    both = g.to_undirected()
    v, (src, dst) = vectors(both), np.asarray(both.edges).T
    expected = {tuple(row) for row in np.r_[vectors(g), -vectors(g)].round(6)}
    assert {tuple(row) for row in v.round(6)} == expected
    assert len(np.unique(np.c_[src, dst, v.round(6)], axis=0)) == both.num_edges
    reverse = both.reverse_edge_ids()
    assert_allclose(v[reverse], -v, atol=1e-12)
    assert_array_equal(src[reverse], dst)

    first, second = np.asarray(both.line_graph(backtracking=False).edges).T
    assert len(first) == both.line_graph().num_edges - both.num_edges
    assert (second != reverse[first]).all()

    looped = g.add_self_loops().add_self_loops()
    assert_array_equal(vectors(looped)[g.num_edges :], np.zeros((3, 3)))
    assert with_self_loops(g).num_edges == looped.num_edges


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_nearest_images_of_one_atom_are_each_others_reverses(dtype):
    g = mp.Graph.from_points(POINTS[:1].astype(dtype), k=6, box=CELL)
    assert_array_equal(g.edge_feat["shift"][g.reverse_edge_ids()], -g.edge_feat["shift"])
    with pytest.raises(ValueError, match="no reverse"):
        g.edge_subgraph([0]).reverse_edge_ids()


def test_a_layers_own_loops_leave_the_images():
    g, x = mp.Graph.from_points(POINTS, radius=1.5, box=CELL), np.eye(3)
    hop = mp.sampling.NeighborSampler(g, [-1]).sample_neighbors(g.nodes)[0][0][0]
    expected = mp.nn.APPNP(k_hop=1)(mp.Graph([*g.edges, (0, 0), (1, 1), (2, 2)]), x).numpy()
    for graph in (g, hop):
        assert_allclose(mp.nn.APPNP(k_hop=1, self_loop=True)(graph, x).numpy(), expected)


def test_a_users_feature_named_shift_is_like_any_other(tmp_path):
    g = mp.Graph([(0, 1), (1, 1)], edge_feat={"shift": [[2], [3]]}).to_mmap(tmp_path / "g")
    assert g.to_undirected().add_self_loops().edge_feat["shift"].tolist() == [[2], [3], [2], [1]]
