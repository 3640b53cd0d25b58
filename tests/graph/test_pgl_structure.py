"""Queries, batches, transforms and dumps against what PGL gave."""

import numpy as np
import pytest

import mpgraph as mp
from tests.pgl_cases import FOLDER, Case, names

DUMPS = FOLDER.parent / "dumps"


def check(case, results):
    expected = case.group("out.")
    assert results.keys() >= expected.keys()
    for key, want in expected.items():
        np.testing.assert_array_equal(results[key], want, err_msg=key, strict=want.ndim > 0)


def graph_with_features(arrays):
    edge_feat = {"w": arrays["w"]} if "w" in arrays else {}
    return mp.Graph(arrays["edges"], arrays["num_nodes"], {"x": arrays["x"]}, edge_feat)


def members(g):
    keys = ["edges", "num_nodes", "num_graph", "graph_node_id", "graph_edge_id"]
    return {key: getattr(g, key) for key in keys} | g.node_feat | g.edge_feat


@pytest.mark.parametrize("name", names("structure-queries_Graph", "structure-queries_BiGraph"))
def test_queries(backend, name):
    case, results = Case(name), {}
    g = case.graph()
    for suffix, nodes in (("", None), ("_nodes", case.inputs["nodes"])):
        results["indegree" + suffix] = g.indegree(nodes)
        results["outdegree" + suffix] = g.outdegree(nodes)
        for query in ("successor", "predecessor"):
            ids, eids = getattr(g, query)(nodes, return_eids=True)
            results[f"{query}{suffix}.ids"] = np.concatenate(ids)
            results[f"{query}{suffix}.eids"] = np.concatenate(eids)
            results[f"{query}{suffix}.offsets"] = np.cumsum([0, *map(len, ids)])
    for end in ("src", "dst"):
        for key, value in zip(("src", "dst", "eid"), g.sorted_edges(end)):
            results[f"sorted_by_{end}.{key}"] = value
    check(case, results)


def test_typed_queries(backend):
    case = Case("structure-queries_HeterGraph")
    g = case.graph()
    results = {f"num_nodes_by_type.{t}": g.num_nodes_by_type(t) for t in ("item", "user")}
    for query in ("indegree", "outdegree"):
        results[query] = getattr(g, query)()
        results |= {f"{query}.{t}": getattr(g, query)(edge_type=t) for t in g.edge_types}
    check(case, results)


@pytest.mark.parametrize("name", names("structure-batch", "structure-disjoint*"))
def test_batches(backend, name):
    case = Case(name)
    graphs = [graph_with_features(case.group(f"in.{i}.")) for i in range(case.meta["num_inputs"])]
    join = getattr(mp.Graph, case.meta["call"].removeprefix("Graph."))
    check(case, members(join(graphs, **case.args)))


def test_subgraph(backend):
    case = Case("structure-subgraph")
    g = graph_with_features(case.arrays | case.group("in."))
    check(case, members(mp.sampling.subgraph(g, case.inputs["nodes"], eid=case.inputs["eid"])))


@pytest.mark.parametrize("name", ["to_undirected", "add_self_loops"])
def test_transforms(backend, name):
    case = Case(f"structure-{name}")
    g = graph_with_features(case.arrays | case.group("in."))
    check(case, members(getattr(mp.utils.transform, name)(g)))


@pytest.mark.parametrize("mmap_mode", ["r", None])
@pytest.mark.parametrize(
    ("name", "cls"),
    [
        ("graph", mp.Graph),
        ("batched_graph", mp.Graph),
        ("bigraph", mp.BiGraph),
        ("hetergraph", mp.HeterGraph),
    ],
)
def test_dumps_load_whole(name, cls, mmap_mode):
    g = cls.load(DUMPS / name, mmap_mode)
    with np.load(DUMPS / f"{name}.npz") as stored:
        expected = {key: stored[key] for key in stored if key != "meta"}
    for key, want in expected.items():
        member, *keys = key.split(".")
        if member in ("graph_num_nodes", "graph_num_edges"):
            got = np.bincount(g.graph_node_id if member.endswith("nodes") else g.graph_edge_id)
        elif member == "edges" and keys:
            got = g[keys[0]].edges
        else:
            got = getattr(g, member)
            for inner in keys:
                got = got[inner]
        np.testing.assert_array_equal(got, want, err_msg=key)
