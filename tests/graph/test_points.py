import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpgraph as mp

rng = np.random.default_rng(0)
SKEWED = np.array([[1.0, 0.1], [0.8, 0.9]])


def by_brute_force(points, radius, k, graph_ids, cells):
    """Sorted rows of (destination, source, distance)."""
    steps = np.array(list(itertools.product(range(-12, 13), repeat=2)))
    rows = []
    for v, graph in enumerate(graph_ids):
        shifts = np.zeros((1, 2)) if cells is None else steps @ cells[graph]
        sources = np.flatnonzero(graph_ids == graph)
        vectors = (points[sources, None] + shifts - points[v]).reshape(-1, 2)
        lengths, sources = np.linalg.norm(vectors, axis=1), sources.repeat(len(shifts))
        near = [i for i in lengths.argsort()[1:200] if lengths[i] <= (radius or np.inf)][:k]
        rows += [(v, sources[i], lengths[i]) for i in near]
    return np.array(sorted(rows))


@pytest.mark.parametrize("search", [(0.3, None), (1.4, None), (None, 1), (None, 7), (0.35, 3)])
@pytest.mark.parametrize(
    ("sizes", "box", "cells"),
    [
        ([25], None, None),
        ([9, 1, 0, 3], None, None),
        ([12], 1, [np.eye(2)]),
        ([30, 25], [1, 1.1], [np.diag([1, 1.1])] * 2),
        ([12], [0.9, 3], [np.diag([0.9, 3])]),
        ([12], SKEWED, [SKEWED]),
        ([9, 1, 0, 3], 1.0, [np.eye(2)] * 4),
        ([9, 4], [[1, 1], [2, 0.8]], [np.eye(2), np.diag([2, 0.8])]),
        ([9, 4], [SKEWED, -2 * SKEWED], [SKEWED, -2 * SKEWED]),
    ],
)
def test_equals_brute_force(sizes, box, cells, search):
    ids = np.arange(len(sizes)).repeat(sizes)
    points = np.random.default_rng(1).uniform(-0.5, 1.2, (len(ids), 2))  # Some lie outside the box.
    g = mp.Graph.from_points(points, *search, graph_ids=ids if len(sizes) > 1 else None, box=box)
    src, dst = g.edges.T
    lengths = np.linalg.norm(points[src] + g.edge_feat.get("shift", 0) - points[dst], axis=1)
    assert_allclose(sorted(zip(dst, src, lengths)), by_brute_force(points, *search, ids, cells))
    assert g.graph_node_id.tolist() == ids.tolist()
    assert g.line_graph().graph_node_id.tolist() == g.graph_edge_id.tolist()


def test_a_crystal_of_one_atom_sees_its_own_images():
    g = mp.Graph.from_points(np.zeros((1, 3), np.float32), radius=2, box=2)
    assert g.edge_feat["shift"].dtype == np.float32
    assert sorted(g.edge_feat["shift"].tolist()) == sorted(
        (2 * np.r_[np.eye(3), -np.eye(3)]).tolist()
    )


@pytest.mark.parametrize("box", [None, 10])
@pytest.mark.parametrize("search", [{"k": 2}, {"k": 2, "radius": 0}, {"radius": 0}])
def test_points_that_coincide_get_no_loops(search, box):
    g = mp.Graph.from_points(np.ones((6, 3)), **search, box=box)
    assert g.indegree().tolist() == [search.get("k", 5)] * 6
    assert len({(u, v) for u, v in g.edges.tolist() if u != v}) == g.num_edges


@pytest.mark.parametrize("k", [None, 5])
def test_the_radius_itself_counts(k):
    assert mp.Graph.from_points([[0, 0], [3, 4], [9, 9]], 5, k).num_edges == 2


def test_an_endless_radius_joins_each_graph():
    g = mp.Graph.from_points(rng.random((5, 3)), np.inf, graph_ids=[0, 0, 1, 1, 1])
    assert g.indegree().tolist() == [1, 1, 2, 2, 2]


@pytest.mark.parametrize("box", [None, 1])
@pytest.mark.parametrize("graph_ids", [None, []])
@pytest.mark.parametrize("search", [{"k": 2}, {"radius": 1}])
def test_no_points(search, graph_ids, box):
    g = mp.Graph.from_points(np.empty((0, 3)), **search, graph_ids=graph_ids, box=box)
    assert (g.num_nodes, g.num_edges) == (0, 0)


def test_positions_may_need_a_gradient():
    positions = mp.Tensor([[0.0], [1.0], [3.0]], requires_grad=True)
    assert mp.Graph.from_points(positions, k=1).edges.tolist() == [[1, 0], [0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"radius": None}, "radius=, k= or both"),
        ({"radius": -1}, "radius is -1"),
        ({"radius": np.nan}, "radius is nan"),
        ({"radius": [1, 2]}, "single number"),
        ({"k": 1.5}, "k must be a whole number"),
        ({"positions": np.zeros(3)}, r"shape \(3,\)"),
        ({"positions": [["a"]]}, "real numbers"),
        ({"positions": [[0], [np.nan]]}, "row 1"),
        ({"graph_ids": [0, 1]}, "2 entries, but there are 3"),
        ({"graph_ids": [0, 1, 0]}, "falls from 1 to 0 at node 2"),
        ({"box": [1, 1]}, r"shape \(2,\)"),
        ({"box": np.eye(3), "graph_ids": [0, 0, 1]}, r"\[2, 3\] or \[2, 3, 3\]"),
        ({"box": [1, 0, 1]}, "length 0"),
        ({"box": np.inf}, "finite"),
        ({"box": np.ones((3, 3))}, "no volume"),
        ({"box": 1e-9}, "same units"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mp.Graph.from_points(**{"positions": np.eye(3), "radius": 1} | change)
