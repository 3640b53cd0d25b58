"""Segment functions, send and recv against the values recorded from PGL."""

import pytest

import mpgraph as mp
from tests.pgl_cases import Case, names

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("name", names("segment-*"))
def test_segment_functions(name):
    case = Case(name)
    out = getattr(mp.math, case.meta["call"].split(".")[-1])(**case.inputs, **case.args)
    extras = {}
    if isinstance(out, tuple):
        out, *rest = out
        extras = dict(zip(["perm"] if len(rest) == 1 else ["lengths", "index"], rest))
    case.check(out, extras=extras)


@pytest.mark.parametrize("name", names("send_*", "bigraph-send_recv*"))
def test_shorthands(name):
    case = Case(name)
    case.check(getattr(case.graph(), case.meta["call"].split(".")[-1])(**case.inputs, **case.args))


@pytest.mark.parametrize("name", names("bigraph-recv*"))
def test_bipartite(name):
    case = Case(name)
    graph, t = case.graph(), case.inputs
    msgs = graph.send(lambda s, d, e: s * e + d, src_feat=t["x"], dst_feat=t["y"], edge_feat=t["w"])
    case.check(graph.recv(msgs, case.meta["pool_type"], **case.args))


def attend(m):
    return m.reduce_sum(m.reduce_softmax(m["z"]) * m["h"])


def edge_mlp(s, d, e, t):
    hidden = mp.concat([d["x"], s["x"] - d["x"]], 1) @ t["w1"] + t["b1"]
    return mp.leaky_relu(hidden, 0.2) @ t["w2"] + t["b2"]


PROGRAMS = {
    "copy_sum": (lambda s, d, e, t: s["x"], "sum"),
    "weighted_mean": (lambda s, d, e, t: s["x"] * e["w"], "mean"),
    "recv_src": (lambda s, d, e, t: d["x"] * e["w"], "mean"),
    "mlp_max": (edge_mlp, "max"),
    "max_minus_expand": (
        lambda s, d, e, t: s["x"] + e["w"],
        lambda m: m.reduce_sum(m.edge_expand(m.reduce_max(m)) - m),
    ),
    "min_and_mean": (
        lambda s, d, e, t: s["x"] * e["w"],
        lambda m: mp.concat([m.reduce_min(m), m.reduce(m, pool_type="mean")], 1),
    ),
    "gat": (
        lambda s, d, e, t: {
            "z": mp.leaky_relu(mp.concat([s["x"], d["x"]], 1) @ t["a"], 0.2),
            "h": s["x"],
        },
        attend,
    ),
    "dot_attention": (
        lambda s, d, e, t: {"z": (d["q"] * s["k"]).sum(-1, keepdims=True) / 2, "h": s["v"]},
        lambda m: attend(m).reshape([-1, 8]),
    ),
    "gated": (
        lambda s, d, e, t: {"gate": mp.sigmoid(s["a"] + d["b"] + e["w"]), "h": s["x"]},
        lambda m: m.reduce_sum(m["gate"] * m["h"]) / (m.reduce_sum(m["gate"]) + 1e-6),
    ),
}


@pytest.mark.parametrize("name", names("custom-*"))
def test_custom_functions(name):
    case = Case(name)
    graph, (send, reducer) = case.graph(), PROGRAMS[case.meta["program"]]
    feats = {
        kind: {key: case.inputs[key] for key in case.meta[kind]}
        for kind in ("node_feat", "edge_feat")
    }
    msgs = graph.send(lambda s, d, e: send(s, d, e, case.inputs), **feats)
    case.check(graph.recv(reducer, msgs, **case.args))
