import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import mpgraph as mp
from mpgraph.sampling import negative_edges

GRAPH = mp.Graph([(0, 1), (0, 1), (2, 2), (3, 0)], 4)
BIGRAPH = mp.BiGraph([(0, 0), (1, 2)], 2, 3)
FREE = set(itertools.permutations(range(4), 2)) - {(0, 1), (3, 0)}
FREE_IN_BIGRAPH = {(0, 1), (0, 2), (1, 0), (1, 1)}
SHOP = mp.HeterGraph(
    {"buys": [(1, 0)], "follows": [(1, 3)]}, node_types=["item", "user", "item", "user"]
)


def shifted(pairs, src, dst):
    return {(u + src, v + dst) for u, v in pairs}


@pytest.mark.parametrize(
    ("graph", "edge_type", "free"),
    [
        (GRAPH, None, FREE),
        (BIGRAPH, None, FREE_IN_BIGRAPH),
        (mp.Graph([], 0), None, set()),
        (mp.Graph([(0, 1), (1, 0)]), None, set()),
        (
            mp.Graph.batch([GRAPH, mp.Graph([], 0), mp.Graph([], 1), GRAPH]),
            None,
            FREE | shifted(FREE, 5, 5),
        ),
        (
            mp.BiGraph.batch([BIGRAPH, mp.BiGraph([], 2, 0), mp.BiGraph([], 0, 1), BIGRAPH]),
            None,
            FREE_IN_BIGRAPH | shifted(FREE_IN_BIGRAPH, 4, 4),
        ),
        (SHOP, "buys", {(1, 2), (3, 0), (3, 2)}),
        (SHOP["buys"], None, set(itertools.permutations(range(4), 2)) - {(1, 0)}),
        (mp.HeterGraph.batch([SHOP, SHOP]), "follows", {(3, 1), (7, 5)}),
    ],
)
def test_exactly_the_free_pairs_can_be_drawn(graph, edge_type, free):
    assert sorted(map(tuple, negative_edges(graph, len(free), edge_type).tolist())) == sorted(free)
    assert negative_edges(graph, 0, edge_type).shape == (0, 2)
    with pytest.raises(ValueError, match=f"only {len(free)} pairs"):
        negative_edges(graph, len(free) + 1, edge_type)


def test_every_free_pair_is_equally_likely_in_each_place():
    mp.seed(0)
    batch = mp.Graph.batch([GRAPH, mp.Graph([], 2)])
    counts = Counter(tuple(negative_edges(batch, 3)[0].tolist()) for _ in range(1500))
    assert len(counts) == 12
    assert chisquare(list(counts.values())).pvalue > 1e-4


def test_more_pairs_than_32_bits_can_number():
    pairs = negative_edges(mp.BiGraph([(0, 0)], 2**31 - 1, 2**31 - 1), 1000)
    assert 0 <= pairs.min() < 2**26
    assert np.all(pairs.max(axis=0) > 2**30)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="count is -1"):
        negative_edges(GRAPH, -1)
    with pytest.raises(TypeError, match="not ndarray"):
        negative_edges(GRAPH.edges, 1)
    with pytest.raises(ValueError, match="give edge_type="):
        negative_edges(SHOP, 1)
    with pytest.raises(ValueError, match="no edge types"):
        negative_edges(GRAPH, 1, "buys")
