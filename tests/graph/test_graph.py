"""Building graphs, asking about their structure, and joining them."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import mpgraph as mp

EDGES = [[0, 1], [1, 2], [0, 2], [0, 1], [2, 2]]


def read_only(array):
    array.setflags(write=False)
    return array


@pytest.mark.parametrize(
    "edges",
    [
        EDGES,
        np.array(EDGES, np.uint8),
        np.array(EDGES, np.uint64),
        np.array(EDGES, np.float32),
        np.array(EDGES, object),
        np.array(EDGES, ">i4"),
        np.asfortranarray(EDGES, np.int32),
        np.array(EDGES).repeat(2, axis=1)[:, ::2],
        read_only(np.array(EDGES)),
        mp.Tensor(np.array(EDGES)),
    ],
)
def test_any_form_of_edges_gives_the_same_graph(backend, edges):
    g = mp.Graph(edges)
    assert (g.num_nodes, g.num_edges, g.edges.tolist()) == (3, 5, EDGES)
    assert [a.tolist() for a in g.csr("dst")] == [[0, 0, 2, 5], [0, 0, 1, 0, 2], [0, 3, 1, 2, 4]]
    assert g.edges.dtype == g.indegree().dtype == g.successor()[0].dtype == np.int64


def test_edges_may_be_an_iterator():
    assert mp.Graph(zip([0, 1], [1, 2])).edges.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([(0, 1), (-1, 0)],), ValueError, "id -1 in row 1"),
        (([(0, 1.5)],), ValueError, "1.5.*whole"),
        (([(0, np.nan)],), ValueError, "nan"),
        (([(0, np.inf)],), ValueError, "inf"),
        (([(0, 3)], 3), ValueError, "id 3.*only 3"),
        (([(0, 10**12)],), ValueError, "1000000000000"),
        (([(0, 10**30)],), ValueError, str(10**30)),
        (([(0, 2**32)], 5), ValueError, "4294967296"),
        (([(0, 2**31 - 1)],), ValueError, "2147483647"),
        (([], 10**12), ValueError, "num_nodes is 1000000000000"),
        (([], -1), ValueError, "num_nodes"),
        (([], 2.5), TypeError, "whole number"),
        ((np.broadcast_to(0, (2**31, 2)),), ValueError, "number of edges"),
        ((np.zeros((2, 5), int),), ValueError, "from_edge_index"),
        (([(0, 1), (2,)],), ValueError, "equally long"),
        (([("a", "b")],), TypeError, "integer ids"),
        (([(True, False)],), TypeError, "integer ids"),
        ((EDGES, 3, {"h": np.ones(4)}), ValueError, r"node_feat\['h'\] has 4 rows.*3 nodes"),
        ((EDGES, 3, None, {"w": [1]}), ValueError, r"edge_feat\['w'\] has 1 rows.*5 edges"),
        ((EDGES, 3, {"h": 1.0}), ValueError, "single value"),
        ((EDGES, 3, np.ones(3)), TypeError, "dict"),
    ],
)
def test_bad_graphs_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        mp.Graph(*arguments)


@pytest.mark.parametrize("dtype", ["i4", "i8", ">i8"])
def test_long_lists_of_edges_are_checked_and_copied_too(backend, dtype):
    edges = np.random.default_rng(0).integers(0, (5, 9), (140_001, 2)).astype(dtype)
    g = mp.BiGraph(edges, 5, 9)
    assert np.array_equal(g.edges, edges)
    assert not np.shares_memory(g.topology.ids["src"], edges)
    wide = [(70_000, 0, 2**32)] if dtype != "i4" else []
    for row, column, wrong in [(0, 0, 5), (65_536, 0, -1), (9, 1, -1), (140_000, 1, 9), *wide]:
        damaged = edges.copy()
        damaged[row, column] = wrong
        with pytest.raises(ValueError, match=f"id {wrong} in row {row}"):
            mp.BiGraph(damaged, 5, 9)


def test_num_nodes_defaults_to_the_rows_of_the_features():
    assert mp.Graph(EDGES, node_feat={"h": scipy.sparse.eye(7)}).num_nodes == 7
    assert mp.BiGraph(EDGES, dst_node_feat={"h": [0] * 4}).dst_num_nodes == 4
    assert mp.Graph([]).num_nodes == 0


def test_the_structure_cannot_be_changed():
    edges = np.asfortranarray(EDGES, np.int32)
    built = mp.Graph(edges)
    edges[:] = 10**9
    for g in (built, copy.deepcopy(built), pickle.loads(pickle.dumps(built))):
        assert g.edges.tolist() == EDGES
        for array in (g.edges, g.graph_node_id, *g.csr("src"), *g.topology.ids.values()):
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.setflags(write=True)
    built.indegree()[:] = 9
    assert built.indegree().tolist() == [0, 2, 3]


@pytest.mark.parametrize("query", ["indegree", "outdegree", "successor", "predecessor"])
@pytest.mark.parametrize("node", [-1, 3, 10**12, 0.5])
def test_queries_check_their_ids(query, node):
    with pytest.raises(ValueError, match=str(node)):
        getattr(mp.Graph(EDGES), query)([node])


def test_queries_on_a_graph_without_edges():
    g = mp.Graph([], 2)
    assert g.indegree().tolist() == [0, 0]
    assert g.successor().shape == (2,)
    assert g.indegree([]).shape == g.sorted_edges()[0].shape == (0,)


def test_threads_get_the_same_index():
    g = mp.Graph(np.random.default_rng(0).integers(0, 1000, (100_000, 2)))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(id, pool.map(g.csr, ["dst"] * 8)))) == 1


def test_pickles_keep_features_and_batches_but_nothing_derived():
    g = mp.Graph.batch([mp.Graph(EDGES, node_feat={"h": [1, 2, 3]})] * 2)
    g.topology.derived["cannot be pickled"] = lambda: None
    back = pickle.loads(pickle.dumps(g))
    assert back.graph_node_id.tolist() == [0, 0, 0, 1, 1, 1]
    assert back.src_node_feat is back.node_feat
    assert back.node_feat["h"].tolist() == [1, 2, 3] * 2


def test_repr():
    g = mp.Graph(EDGES, node_feat={"h": np.ones((3, 4), np.float32)})
    assert repr(g) == "Graph(num_nodes=3, num_edges=5, node_feat={'h': float32[3, 4]})"


def test_node_batches_cover_the_nodes_and_follow_the_seed():
    def batches():
        mp.seed(1)
        return [batch.tolist() for batch in mp.Graph([], 50).node_batch_iter(20)]

    assert [len(batch) for batch in batches()] == [20, 20, 10]
    flat = np.concatenate(batches()).tolist()
    assert sorted(flat) == list(range(50)) != flat
    assert batches() == batches()


@pytest.mark.parametrize("kind", [np.array, mp.Tensor, scipy.sparse.csr_array])
def test_added_edges_get_features(kind):
    def column(g):
        w = g.edge_feat["w"]
        assert type(w) is type(weights)
        return (w.toarray() if scipy.sparse.issparse(w) else np.asarray(w))[:, 0].tolist()

    weights = kind(np.arange(5, dtype=np.float32)[:, None])
    g = mp.Graph(EDGES, edge_feat={"w": weights})
    looped, both_ways = g.add_self_loops(fill=7), g.to_undirected()
    assert looped.edges.tolist() == [*EDGES, [0, 0], [1, 1]]
    assert column(looped) == [0, 1, 2, 3, 4, 7, 7]
    assert looped.edge_feat["w"].dtype == np.float32
    assert both_ways.edges.tolist() == [*EDGES, [1, 0], [2, 1], [2, 0], [1, 0]]
    assert column(both_ways) == [0, 1, 2, 3, 4, 0, 1, 2, 3]


def test_a_fractional_fill_is_not_rounded():
    g = mp.Graph([(0, 0)], 2, edge_feat={"w": [3]})
    assert g.add_self_loops(0.5).edge_feat["w"].tolist() == [3, 0.5]


def test_to_undirected_adds_just_enough_to_be_symmetric():
    g = mp.Graph(np.random.default_rng(0).integers(0, 9, (120, 2)))
    counts = g.to_scipy().toarray()
    assert np.array_equal(g.to_undirected().to_scipy().toarray(), np.maximum(counts, counts.T))


def test_empty_graphs_keep_their_place_in_a_batch():
    full = mp.Graph([(0, 1)], edge_feat={"w": np.ones((1, 3), np.float32)})
    empty = [mp.Graph([], n, edge_feat={"w": []}) for n in (0, 1)]
    g = mp.Graph.batch([full, *empty, full])
    assert g.edges.tolist() == [[0, 1], [3, 4]]
    assert g.graph_node_id.tolist() == [0, 0, 2, 3, 3]
    assert g.graph_edge_id.tolist() == [0, 3]
    assert g.edge_feat["w"].dtype == np.float32
    assert g.add_self_loops().graph_edge_id.tolist() == [0, 3, 0, 0, 2, 3, 3]
    assert mp.Graph.batch(empty).num_graph == 2


def test_gradients_flow_through_a_batch():
    x = mp.Tensor(np.ones((3, 1)), requires_grad=True)
    mp.Graph.batch([mp.Graph(EDGES, node_feat={"x": x})] * 2).node_feat["x"].sum().backward()
    assert x.grad.tolist() == [[2]] * 3


def test_bad_batches_are_refused():
    plain, g = mp.Graph(EDGES), mp.Graph(EDGES, node_feat={"h": np.ones((3, 2))})
    short = mp.Graph(EDGES)
    short.node_feat["h"] = np.ones((2, 2))
    for graphs, message in [
        ([], "at least one"),
        ([g, plain], "same features"),
        ([g, short], "graph 1.*2 rows"),
        ([g, mp.Graph(EDGES, node_feat={"h": np.ones((3, 5))})], "differs in shape"),
        ([mp.Graph([], 2**30)] * 2, "number of nodes"),
    ]:
        with pytest.raises(ValueError, match=message):
            mp.Graph.batch(graphs)
    with pytest.raises(TypeError, match="BiGraph"):
        mp.Graph.batch([plain, mp.BiGraph(EDGES)])


def test_each_side_of_a_bigraph_has_its_own_ids():
    g = mp.BiGraph([(0, 2), (1, 0)], src_node_feat={"x": [5, 6]}, dst_node_feat={"y": [7, 8, 9]})
    both = mp.BiGraph.batch([g, g])
    assert both.edges.tolist() == [[0, 2], [1, 0], [2, 5], [3, 3]]
    assert both.graph_src_node_id.tolist() == [0, 0, 1, 1]
    assert both.graph_dst_node_id.tolist() == [0, 0, 0, 1, 1, 1]
    assert both.dst_node_feat["y"].tolist() == [7, 8, 9] * 2
    assert next(g.node_batch_iter(9, False, "dst_node")).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="only 2"):
        g.successor([2])
    with pytest.raises(ValueError, match=r"edges\[:, 0\] holds the id 2"):
        mp.BiGraph([(2, 0)], 2, 3)


def test_hetergraph():
    types = [(2, "item"), (0, "user"), (1, "item")]
    g = mp.HeterGraph({"buys": [(0, 1), (0, 2)], "like": []}, node_types=types)
    assert g.node_types.tolist() == ["user", "item", "item"]
    assert g.num_edges == {"buys": 2, "like": 0}
    assert g.successor("buys", [0])[0].tolist() == [1, 2]
    assert g.sample_predecessor("buys", [2], 1)[0].tolist() == [0]
    assert next(g.node_batch_iter(5, n_type="item")).tolist() == [1, 2]
    back = pickle.loads(pickle.dumps(g))
    back.node_feat["h"] = np.ones(3)
    assert "h" in back["like"].node_feat
    with pytest.raises(KeyError, match="buys"):
        g["sells"]
    with pytest.raises(ValueError, match="id 0 more than once"):
        mp.HeterGraph({}, node_types=[(0, "a"), (0, "b")])
    with pytest.raises(ValueError, match=r"edges\['buys'\] holds the id 3"):
        mp.HeterGraph({"buys": [(0, 3)]}, node_types=types)


def test_an_edge_value_can_be_a_feature_of_another_graph():
    g, x = mp.Graph(EDGES), mp.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    back = mp.Graph(g.edges[:, ::-1], edge_feat={"w": g.send(lambda src, dst, edge: src, x)})
    out = back.recv(back.send(lambda src, dst, edge: edge["w"]), "sum")
    out.sum().backward()
    assert out.tolist() == [3, 2, 3] and x.grad.tolist() == [3, 1, 1]


@pytest.mark.parametrize("kinds", ["ds", "sd", "dds"])
def test_a_batch_of_dense_and_sparse_features_is_sparse(kinds):
    rows = {"d": np.eye(2), "s": scipy.sparse.csr_array(np.eye(2))}
    batch = mp.Graph.batch([mp.Graph([], node_feat={"h": rows[kind]}) for kind in kinds])
    assert np.array_equal(batch.node_feat["h"].toarray(), np.tile(np.eye(2), (len(kinds), 1)))


@pytest.mark.parametrize(("dtype", "fill"), [(np.uint8, -1), (np.int8, 300), (bool, 2)])
def test_a_self_loops_fill_widens_a_dtype_that_cannot_hold_it(dtype, fill):
    g = mp.Graph([(0, 1)], edge_feat={"w": np.ones(1, dtype)})
    assert g.add_self_loops(fill).edge_feat["w"].tolist() == [1, fill, fill]
