import numpy as np
import pytest

import mpgraph as mp
from mpgraph.partition import metis_partition, random_partition

RING = mp.Graph([(v, (v + 1) % 40) for v in range(40)])


def cut_edges(g, parts):
    return np.flatnonzero(parts[g.edges[:, 0]] != parts[g.edges[:, 1]]).tolist()


def test_random_parts_are_even_and_follow_the_seed():
    mp.seed(0)
    parts = random_partition(RING, 7)
    assert sorted(np.bincount(parts)) == [5, 5, 6, 6, 6, 6, 6]
    assert (random_partition(RING, 7) != parts).any()
    mp.seed(0)
    assert (random_partition(RING, 7) == parts).all()


@pytest.mark.parametrize("more", [[], [(3, 3), (0, 1), (0, 1), (5, 4)]])
def test_metis_takes_directed_edges_loops_and_duplicates(more):
    parts = metis_partition(mp.Graph([*RING.edges.tolist(), *more]), 4)
    assert parts.dtype == np.int64
    assert np.bincount(parts) == pytest.approx([10] * 4, abs=1)
    assert len(cut_edges(RING, parts)) == 4


@pytest.mark.parametrize(("cheap", "dear"), [(1e-9, 1e-7), (0, 10**15), (-3, -1)])
def test_metis_cuts_the_cheap_edges(cheap, dear):
    costs = np.where(np.arange(40) % 20 == 7, cheap, dear)
    assert cut_edges(RING, metis_partition(RING, 2, edge_weights=costs)) == [7, 27]


def test_metis_balances_node_weights():
    sizes = np.where(np.arange(40) < 5, 7.0, 1.0)
    parts = metis_partition(RING, 2, node_weights=mp.Tensor(sizes[:, None]))
    assert np.bincount(parts, sizes).tolist() == [35, 35]


@pytest.mark.parametrize("npart", range(2, 35))
def test_metis_keeps_small_parts_even(npart):
    parts = metis_partition(mp.dataset.KarateDataset().graph, npart)
    sizes = np.bincount(parts, minlength=npart)
    assert sizes.min() > 0 and sizes == pytest.approx([34 / npart] * npart, rel=0.1, abs=1)


def test_metis_says_why_parts_are_uneven():
    with pytest.warns(UserWarning, match="empty: there are 2 nodes"):
        assert metis_partition(mp.Graph([], 2), 5).tolist() == [0, 1]
    with pytest.warns(UserWarning, match="empty: there are 0 nodes"):
        assert metis_partition(mp.Graph([], 0), 2).tolist() == []
    with pytest.warns(UserWarning, match="heaviest node alone has 61.0%"):
        metis_partition(RING, 4, node_weights=[61] + [1] * 39)


@pytest.mark.parametrize(("nodes", "npart", "sizes"), [(3, 1, [3]), (6, 2, [3, 3])])
def test_metis_without_edges(nodes, npart, sizes):
    assert np.bincount(metis_partition(mp.Graph([], nodes), npart)).tolist() == sizes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": mp.BiGraph([(0, 1)])}, "Expected a Graph"),
        ({"npart": 0}, "npart is 0"),
        ({"node_weights": [1, 2]}, "each of the 40 nodes"),
        ({"edge_weights": np.full(40, np.nan)}, r"edge_weights\[0\] is nan"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        metis_partition(**{"graph": RING, "npart": 2} | change)
