import numpy as np
import pytest

import mpgraph as mp
from mpgraph.bench.graphs import ORDERS, renumbered
from mpgraph.bench.synthetic import random_edges

GRAPH = mp.Graph(random_edges("power-law", 50, 300), 50)


@pytest.mark.parametrize("order", ORDERS)
def test_an_order_only_renames_the_nodes(order):
    names = set(zip(GRAPH.edges.ravel(), renumbered(GRAPH, order).edges.ravel()))
    assert len(names) == len(dict(names)) == len({new for _, new in names})


def test_by_degree_the_hubs_come_first():
    assert (np.diff(np.bincount(renumbered(GRAPH, "degree").edges.ravel())) <= 0).all()


def test_cuthill_mckee_brings_neighbours_together():
    shuffled = renumbered(mp.Graph([(i, i + 1) for i in range(49)]), "random")
    assert np.abs(np.diff(shuffled.edges)).max() > 10
    assert np.abs(np.diff(renumbered(shuffled, "rcm").edges)).max() == 1
