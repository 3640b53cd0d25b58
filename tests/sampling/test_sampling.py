import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

import mpgraph as mp
from mpgraph.sampling import (
    NeighborSampler,
    graphsage_sample,
    node2vec_walk,
    node2vec_walk_plus,
    random_walk,
    subgraph,
)

EDGES = [(0, 1), (1, 2), (0, 2), (3, 2), (2, 4), (4, 0), (5, 3), (0, 1)]


@pytest.fixture(autouse=True)
def seeded():
    mp.seed(0)


@pytest.fixture
def small():
    return mp.Graph(EDGES, 7, {"x": np.arange(7)}, {"w": np.arange(8)})


@pytest.fixture
def skewed():
    rng = np.random.default_rng(0)
    return mp.Graph(
        (rng.random((3000, 2)) ** 3 * 400).astype(int), 410, edge_feat={"w": rng.random(3000)}
    )


def star(degree):
    return mp.Graph([(u, degree) for u in range(degree)])


def assert_frequencies(draws, weights):
    counts = Counter(draws)
    assert counts.keys() <= weights.keys()
    expected = np.array(list(weights.values())) / sum(weights.values()) * counts.total()
    assert chisquare([counts[key] for key in weights], expected).pvalue > 1e-4


def test_every_subset_is_equally_likely():
    draws = star(6).sample_predecessor([6] * 6000, 3)
    subsets = dict.fromkeys(itertools.combinations(range(6), 3), 1)
    assert_frequencies((tuple(sorted(draw.tolist())) for draw in draws), subsets)


@pytest.mark.parametrize(("degree", "count"), [(1000, 5), (100, 97), (300, 150)])
def test_every_edge_is_equally_likely(degree, count):
    draws = np.sort(star(degree).sample_predecessor([degree] * 4000, count))
    assert np.all(np.diff(draws) > 0)
    chance = count / degree
    spread = np.sqrt(4000 * chance * (1 - chance))
    scores = (np.bincount(draws.ravel(), minlength=degree) - 4000 * chance) / spread
    assert np.abs(scores).max() < 5
    assert 0.75 < scores.std() < 1.25


@pytest.mark.parametrize("count", [2, 4])
def test_shuffling_makes_every_order_equally_likely(count):
    draws = star(4).sample_predecessor([4] * 4000, count, shuffle=True)
    orders = dict.fromkeys(itertools.permutations(range(4), count), 1)
    assert_frequencies((tuple(draw.tolist()) for draw in draws), orders)


def test_sampled_edges_are_the_nodes_own(backend, skewed):
    ids, eids = skewed.sample_successor(None, 4, return_eids=True)
    assert [len(row) for row in ids] == np.minimum(skewed.outdegree(), 4).tolist()
    for u, (row, edges) in enumerate(zip(ids, eids)):
        assert skewed.edges[edges].tolist() == [[u, v] for v in row]
    assert skewed.sample_successor([], 4) == []
    assert skewed.sample_successor([0], 0)[0].tolist() == []
    assert np.array_equal(skewed.sample_successor([0], -1)[0], skewed.successor([0])[0])


@pytest.mark.parametrize("weight", [None, "w"])
def test_only_the_seed_decides(skewed, weight):
    def draw(seed, backend, threads):
        mp.seed(seed)
        mp.set_num_threads(threads)
        with mp.backend(backend):
            hops, ids = NeighborSampler(skewed, [3, 2], weight=weight).sample_neighbors(range(300))
            hub = skewed.sample_successor([0], 300, shuffle=True, weight=weight)[0].tolist()
            walks = node2vec_walk(skewed, range(300), 4, 0.5, 3, weight)
            negatives = mp.sampling.negative_edges(skewed, 50).tolist()
        return hops[0][0].edges.tolist(), ids.tolist(), hub, walks, negatives

    usual = mp.get_num_threads()
    try:
        first = draw(1, "numpy", 1)
        assert all(draw(1, "numba", threads) == first for threads in (1, 2, 7))
        assert all(a != b for a, b in zip(first, draw(2, "numba", 2)))
    finally:
        mp.set_num_threads(usual)


def test_neighbor_sampler(backend, skewed):
    seeds, all_edges = [5, 0, 409, 5], Counter(map(tuple, skewed.edges.tolist()))
    hops, ids = NeighborSampler(skewed, [6, 2]).sample_neighbors(seeds)
    (outer, num_middle), (inner, num_seeds) = hops
    assert ids[:4].tolist() == seeds
    assert len(set(ids.tolist())) == len(ids) - 1
    assert (outer.num_nodes, inner.num_nodes, num_seeds) == (len(ids), num_middle, 4)
    for (g, targets), fan_out in zip(hops, [2, 6]):
        wanted = np.minimum(skewed.indegree(ids[:targets]), fan_out)
        assert g.indegree().tolist() == wanted.tolist() + [0] * (g.num_nodes - targets)
        assert set(map(tuple, ids[g.edges].tolist())) <= all_edges.keys()
        assert all(map(np.array_equal, g.csr("dst"), mp.Graph(g.edges, g.num_nodes).csr("dst")))
    hops, ids = NeighborSampler(skewed, [2]).sample_neighbors([])
    assert (hops[0][0].num_nodes, len(ids)) == (0, 0)


def test_a_hop_has_its_edges_features_and_ids(skewed):
    hops, ids = NeighborSampler(skewed, [4, 2]).sample_neighbors([5, 0, 5])
    layers = graphsage_sample(skewed, [5, 0], [2, 4], ignore_edges=[(0, 0)])
    for hop, nodes in [(hop, ids) for hop, _ in hops] + [layer[:2] for layer in layers]:
        assert np.array_equal(skewed.edges[hop.edge_ids], nodes[hop.edges])
        assert np.array_equal(skewed.edge_feat["w"][hop.edge_ids], hop.edge_feat["w"])
    hop = hops[0][0]
    looped = pickle.loads(pickle.dumps(hop.add_self_loops()))
    added = [-1] * (looped.num_edges - hop.num_edges)
    assert mp.Graph.batch([looped, hop]).edge_ids.tolist() == [*hop.edge_ids, *added, *hop.edge_ids]
    assert not hasattr(skewed, "edge_ids")


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_edges_are_drawn_by_weight_one_after_another(count, unit):
    weights = [3, 0, 1, 8, 0.5, 2, 0]
    graph = star(7)
    graph.edge_feat["w"] = np.float32(weights) * unit
    chances = Counter()
    for order in itertools.permutations(np.flatnonzero(weights).tolist(), count):
        drawn = np.take(weights, order)
        chances[frozenset(order)] += np.prod(drawn / (sum(weights) - drawn.cumsum() + drawn))
    draws = graph.sample_predecessor([7] * 8000, count, weight="w")
    assert_frequencies((frozenset(draw.tolist()) for draw in draws), chances)


@pytest.mark.parametrize("count", [1, 3, 9])
def test_scales_undo_the_weights(count):
    graph = star(12)
    graph.edge_feat["w"] = np.arange(1, 13)
    [(hop, _)], _ = NeighborSampler(graph, [count], weight="w").sample_neighbors([12] * 40_000)
    scales = mp.nn.functional.edge_scale(hop).numpy()[:, 0]
    assert np.allclose(np.bincount(hop.edge_ids, scales) / 40_000, 1, atol=0.12)


def test_a_weight_of_zero_is_never_drawn(small):
    small.edge_feat["w"] = [[0], [1], [0], [1e-320], [0], [1], [1], [0]]
    for fan_out in (2, 3, -1):
        drawn = small.sample_predecessor([2, 1, 6], fan_out, weight="w")
        assert [row.tolist() for row in drawn] == [[1, 3], [], []]
    assert graphsage_sample(small, [2], [9, 9], weight="w")[0][0].edge_ids.tolist() == [1, 3, 6]
    assert random_walk(small, [0, 1, 5], 9, weight="w") == [[0], [1, 2], [5, 3, 2]]


@pytest.mark.parametrize(
    "call",
    [
        lambda g, w: NeighborSampler(g, [2], weight=w),
        lambda g, w: graphsage_sample(g, [0], [2], weight=w),
        lambda g, w: g.sample_successor([0], 2, weight=w),
        lambda g, w: random_walk(g, [0], 2, weight=w),
        lambda g, w: node2vec_walk_plus(g, [0], 2, weight=w),
    ],
)
def test_bad_weights_are_refused(small, call):
    for value in (-1, np.nan, np.inf):
        small.edge_feat["w"] = np.float32([1] * 7 + [value])
        with pytest.raises(ValueError, match=f"is {value} at edge 7"):
            call(small, "w")
    small.edge_feat |= {"wide": np.ones((8, 2)), "text": ["a"] * 8, "short": [1]}
    for weight, error, message in [
        ("wide", ValueError, "one number an edge"),
        ("text", TypeError, "real number"),
        ("short", ValueError, "1 rows"),
        ("absent", KeyError, "edge features are"),
        (np.ones(8), TypeError, "name of an edge feature"),
    ]:
        with pytest.raises(error, match=message):
            call(small, weight)


def test_graphsage_sample_gives_what_pgl_gives(backend, small):
    layers = graphsage_sample(small, [2], [5, 5], ignore_edges=[(0, 2)])
    (outer, ids, places), (inner, _, _) = layers
    assert (ids.tolist(), places.tolist()) == ([2, 1, 3, 0, 5], [0])
    assert outer.edges.tolist() == [[1, 0], [2, 0], [3, 1], [3, 1], [4, 2]]
    assert outer.edge_feat["w"].tolist() == [1, 3, 0, 7, 6]
    assert inner.edges.tolist() == [[1, 0], [2, 0]]
    assert inner.node_feat["x"].tolist() == ids.tolist()
    assert [g.num_edges for g, _, _ in graphsage_sample(small, [4], [1, 5])] == [2, 1]
    _, ids, places = graphsage_sample(small, [4, 1, 4], [1])[0]
    assert ids[places].tolist() == [4, 1, 4]


def test_subgraph(backend, small):
    induced = subgraph(small, [2, 1, 0])
    assert induced.edges.tolist() == [[2, 1], [1, 0], [2, 0], [2, 1]]
    assert induced.edge_feat["w"].tolist() == [0, 1, 2, 7]
    chosen = subgraph(small, [2, 1, 0], edges=[(0, 1)], with_node_feat=False, with_edge_feat=False)
    assert (chosen.edges.tolist(), chosen.node_feat) == ([[2, 1]], {})
    assert subgraph(small, []).num_nodes == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: subgraph(g, [0, 1], eid=[1]), "node 2, which is not among"),
        (lambda g: subgraph(g, [0, 1, 0]), "id 0 more than once"),
        (lambda g: subgraph(g, [0, 1], eid=[8]), "eid holds the id 8"),
        (lambda g: subgraph(g, [0, 1], edges=[(0, 1)]), "give eid"),
        (lambda g: subgraph(g, [0, 1], [0, 7], [(0, 1)]), "2 ids"),
        (lambda g: NeighborSampler(g, [2]).sample_neighbors([7]), "id 7"),
        (lambda g: NeighborSampler(g, [2, -2]), r"samples\[1\]"),
        (lambda g: graphsage_sample(g, [-1], [2]), "id -1"),
        (lambda g: g.sample_successor([10**12], 2), "1000000000000"),
        (lambda g: random_walk(g, [7], 2), "id 7"),
        (lambda g: random_walk(g, [[0, 1]], 2), "list of ids"),
        (lambda g: node2vec_walk(g, [0], 2, p=0), "positive"),
        (lambda g: node2vec_walk(g, [0], 2, q=np.nan), "positive"),
    ],
)
def test_bad_arguments_are_refused(small, call, message):
    with pytest.raises(ValueError, match=message):
        call(small)


def test_a_bigraph_cannot_be_walked():
    with pytest.raises(TypeError, match="BiGraph"):
        random_walk(mp.BiGraph([(0, 9)]), [0], 3)


def test_walks_start_at_their_node_and_stop_at_dead_ends(backend, small):
    assert random_walk(small, [6, 5], 4) == [[6], [5, 3, 2, 4]]
    assert random_walk(small, [6, 5], 1) == [[6], [5]]
    assert random_walk(small, [], 3) == []
    assert node2vec_walk(mp.Graph([(0, 1), (1, 2)]), [0, 1], 9, 2, 0.5) == [[0, 1, 2], [1, 2]]


@pytest.mark.parametrize("walk", [node2vec_walk, node2vec_walk_plus])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (3, 0.5), (5, 1), (1e-12, 2)])
def test_walks_follow_node2vecs_weights(p, q, weight, walk):
    after = {0: [2, 1, 5], 1: [3, 0, 2, 3, 4], 2: [4, 1], 3: [5, 6, 4], 4: [], 5: [], 6: []}
    edges = [(u, v) for u in after for v in after[u]]
    weights = [2, 3, 1, 1, 2, 0, 3, 1, 1, 4, 2, 1, 1] if weight else [1] * len(edges)

    def bias(path, x):
        earlier = path[:-1] if walk is node2vec_walk_plus else path[-2:-1]
        if not earlier:
            return 1
        return 1 / p if x == path[-2] else 1 if any(x in after[t] for t in earlier) else 1 / q

    chances = {(0,): 1}
    for _ in range(3):
        chances, before = Counter(), chances
        for path, chance in before.items():
            steps = [
                (x, w * bias(path, x)) for (v, x), w in zip(edges, weights) if v == path[-1] and w
            ]
            if not steps:
                chances[path] += chance
            for x, w in steps:
                chances[*path, x] += chance * w / sum(w for _, w in steps)
    walks = walk(mp.Graph(edges, edge_feat={"w": weights}), [0] * 20000, 4, p, q, weight)
    assert_frequencies(map(tuple, walks), chances)
