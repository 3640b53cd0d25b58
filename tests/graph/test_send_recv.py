"""What `send` and `recv` take, what the user's functions get, and what comes back."""

from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

# Node 1 receives one message and node 2 three. Node 4 is isolated.
EDGES = np.array([(0, 2), (0, 1), (3, 2), (1, 2)])
SRC, DST = EDGES.T
X = np.array([[1, 2], [3, 5], [7, 11], [13, 17], [19, 23]], np.float32)
W = np.array([[2], [3], [4], [5]], np.float32)
SUMS = [[0, 0], [1, 2], [17, 24], [0, 0], [0, 0]]


@pytest.fixture
def g():
    return mp.Graph(EDGES, node_feat={"h": X}, edge_feat={"w": W})


def copy(src, dst, edge):
    return {"h": src["h"]}


def total(msg):
    return msg.reduce_sum(msg["h"])


# ---- send


def test_the_function_is_called_once_on_rows_in_the_order_of_the_edges(g):
    calls = []
    g.recv(g.send(lambda *args: calls.append(args) or args[0]), "sum")
    [(src, dst, edge)] = calls
    assert_array_equal(src["h"], X[SRC])
    assert_array_equal(dst["h"], X[DST])
    assert_array_equal(edge["w"], W)


def test_the_arguments_are_real_mappings(g):
    def message(src, dst, edge):
        assert "h" in src and "w" not in src and list(src.keys()) == ["h"]
        assert src and not edge and src.get("w") is None
        src["h"] = src["h"] + 1
        src["new"] = dst.pop("h")
        assert not dst
        return src

    msgs = g.send(message, edge_feat={})
    assert_array_equal(msgs["h"], X[SRC] + 1)
    assert_array_equal(msgs["new"], X[DST])
    assert list(g.node_feat) == ["h"]
    assert_array_equal(g.node_feat["h"], X)


def test_bare_arrays_arrive_bare(g):
    message = g.send(lambda src, dst, edge: (src - dst) * edge, X, edge_feat=W)
    assert_array_equal(message, (X[SRC] - X[DST]) * W)


def test_an_omitted_argument_is_the_graphs_own_and_keys_are_never_merged(g):
    msgs = g.send(lambda s, d, e: {"src": s, "dst": d, "edge": e}, src_feat={"a": X})
    assert {end: list(msgs[end]) for end in msgs} == {"src": ["a"], "dst": ["h"], "edge": ["w"]}


def test_a_feature_is_read_only_when_used(g):
    msgs = g.send(copy, {"h": X, "short": X[:2], "unreadable": object()})
    assert_array_equal(g.recv(msgs, "sum"), SUMS)


def test_text_features_stay_behind_when_a_whole_mapping_is_sent(g):
    assert list(g.send(lambda s, d, e: s, {"h": X, "id": np.array(list("abcde"))})) == ["h"]


def test_messages_may_be_nested(g):
    msgs = g.send(lambda s, d, e: {"outer": {"inner": s["h"]}})
    assert_array_equal(g.recv(msgs, lambda msg: msg.reduce_sum(msg["outer"]["inner"])), SUMS)
    assert_array_equal(g.recv(msgs, "sum"), SUMS)


def test_a_method_sees_its_objects_current_state(g):
    class Layer:
        def message(self, src, dst, edge):
            return self.change(src["h"])

    layer = Layer()
    for layer.change in (np.negative, np.sqrt):
        assert_allclose(g.send(layer.message), layer.change(X[SRC]))


# ---- recv


@pytest.mark.parametrize(
    ("name", "at_node_2"),
    [("sum", [17, 24]), ("mean", [17 / 3, 8]), ("max", [13, 17]), ("min", [1, 2])],
)
def test_reducers_by_name_and_as_methods(g, name, at_node_2):
    msgs, expected = g.send(copy), [[-1, -1], [1, 2], at_node_2, [-1, -1], [-1, -1]]
    for reducer in (
        name,
        lambda msg: msg.reduce(msg["h"], name),
        lambda msg: getattr(msg, f"reduce_{name}")(msg["h"]),
    ):
        assert_allclose(g.recv(msgs, reducer, fill=-1), expected, rtol=1e-6)
    assert_allclose(g.recv(msgs["h"], name, fill=-1), expected, rtol=1e-6)
    assert_allclose(g.recv(X[SRC], name, fill=-1), expected, rtol=1e-6)


def test_softmax_gives_a_weight_per_edge(g):
    scores = np.log([1, 7, 2, 5])
    assert_allclose(g.recv(scores, "softmax"), [1 / 8, 1, 2 / 8, 5 / 8])
    assert_allclose(g.recv(scores, "softmax", recv_mode="src"), [1 / 8, 7 / 8, 1, 1])


def test_receiving_at_the_source(g):
    assert_array_equal(g.recv(W[:, 0], "sum", recv_mode="src"), [5, 5, 0, 4, 0])


def test_statistics_beyond_pgl(g):
    def reducer(msg):
        return msg.reduce_var(msg), msg.reduce_std(msg), msg.reduce_logsumexp(msg * 100)

    var, std, logsumexp = g.recv(g.send(copy)["h"], reducer)
    inbox = X[[0, 3, 1]]
    assert_allclose(var[1:3], [[0, 0], inbox.var(0)], rtol=1e-6)
    assert_allclose(std[1:3], [[0, 0], inbox.std(0)], rtol=1e-6)
    assert_allclose(logsumexp[1:3], [[100, 200], [1300, 1700]])


def test_reduced_values_have_rows_for_the_receivers_only(g):
    def reducer(msg):
        assert_array_equal(msg.nodes, [1, 2])
        assert_array_equal(msg.degree, [[1], [3]])
        assert_array_equal(total(msg), SUMS[1:3])
        assert_array_equal(msg.edge_expand(total(msg)), np.array(SUMS)[DST])
        assert_array_equal(msg.edge_expand(X[msg.nodes]), X[DST])
        return total(msg) / total(msg)

    assert_array_equal(g.recv(g.send(copy), reducer)[:, 0], [0, 1, 1, 0, 0])


def test_nothing_is_copied_when_all_receive():
    ring, kept = mp.Graph([(0, 1), (1, 0)]), []
    out = ring.recv(X[:2], lambda msg: kept.append(msg.reduce_sum(msg)) or kept[0], fill=9)
    assert np.shares_memory(out.data, kept[0].data)


def test_a_result_may_have_any_rank_or_be_a_container(g):
    Pair = namedtuple("Pair", "flat deep")

    def reducer(msg):
        pair = Pair(total(msg)[:, 0], total(msg)[:, None, :, None])
        return {"pair": pair, "weights": msg.reduce_softmax(msg["h"] * 0)}

    out = g.recv(g.send(copy), reducer)
    assert_array_equal(out["pair"].flat, [0, 1, 17, 0, 0])
    assert out["pair"].deep.shape == (5, 1, 2, 1)
    assert_allclose(out["weights"][:, 0], [1 / 3, 1, 1 / 3, 1 / 3])


def test_fill_has_no_gradient(g):
    x = mp.Tensor(X, requires_grad=True)
    g.recv(g.send(copy, {"h": x}), total, fill=7).sum().backward()
    assert_array_equal(x.grad[:, 0], [2, 1, 0, 1, 0])


@pytest.mark.parametrize(
    ("dtype", "fill", "becomes"),
    [("i4", -1, "i4"), ("u1", -1, "f8"), ("i8", 0.5, "f8"), ("i8", 2**70, "f8"), ("?", 2, "f8")],
)
def test_integers_become_floats_only_if_they_cannot_hold_the_fill(g, dtype, fill, becomes):
    out = g.recv(np.ones(4, dtype), "max", fill=fill)
    assert (out.dtype, out.tolist()) == (becomes, [fill, 1, 1, fill, fill])


# ---- PGL's spellings


def test_the_spellings_of_pgl_2(g):
    msgs = g.send(message_func=copy, node_feat={"h": X})
    assert_array_equal(g.recv(total, msgs), SUMS)
    assert_array_equal(g.recv(reduce_func=total, msg=msgs), SUMS)
    assert_array_equal(g.recv(total, msg=msgs), SUMS)
    assert_array_equal(g.recv(total, msgs, "src"), g.recv(msgs, total, recv_mode="src"))


def test_the_gcn_of_the_pgl_1_tutorial(g):
    msgs = g.send(lambda src_feat, dst_feat, edge_feat: src_feat["x"], nfeat_list=[("x", X)])
    assert_array_equal(g.recv(msgs, "sum"), SUMS)
    assert_array_equal(g.recv(msgs, lambda feat: mp.sequence_pool(feat, pool_type="sum")), SUMS)
    msgs = g.send(lambda s, d, e: s["h"] * e["w"], nfeat_list=["h"], efeat_list=["w"])
    assert_array_equal(msgs, X[SRC] * W)


def test_the_gat_of_the_pgl_1_tutorial(g):
    a = np.array([[0.1], [-0.2], [0.3], [-0.1]], np.float32)

    def message(src, dst, edge):
        return {"alpha": mp.concat([src["h"], dst["h"]], axis=1) @ a, "h": src["h"]}

    def attend(msg):
        alpha = mp.sequence_softmax(mp.leaky_relu(msg["alpha"], 0.2))
        return mp.sequence_pool(msg["h"] * alpha, "sum")

    with mp.explain() as plan:
        out = g.recv(g.send(message, nfeat_list=["h"]), attend)
    score = np.hstack([X[SRC], X[DST]])[DST == 2] @ a
    weight = np.exp(np.maximum(score, 0.2 * score))
    assert_allclose(out[2], (weight * X[[0, 3, 1]]).sum(0) / weight.sum(), rtol=1e-5)
    assert plan.materialized == []


def test_sequence_functions_follow_the_innermost_recv(g):
    def outer(msg):
        inner = g.recv(W, lambda w: mp.sequence_pool(w, "sum"), recv_mode="src")
        assert_array_equal(inner[:, 0], [5, 5, 0, 4, 0])
        return mp.sequence_pool(msg, "sum")

    assert_array_equal(g.recv(W, outer)[:, 0], [0, 3, 11, 0, 0])
    with pytest.raises(ZeroDivisionError):
        g.recv(W, lambda msg: 1 / 0)
    for call in (lambda: mp.sequence_pool(W, "sum"), lambda: mp.sequence_softmax(W)):
        with pytest.raises(RuntimeError, match="inside a reducer"):
            call()


def test_only_the_shorthands_align_feature_axes(g):
    assert_array_equal(g.send_uv(X[:, 0], X, "mul"), X[SRC, :1] * X[DST])
    assert_array_equal(g.send_ue_recv(X, W[:, 0], "mul")[2], [2 + 52 + 15, 4 + 68 + 25])


# ---- Errors


def sending(function, *args, **options):
    return lambda g: g.send(function, *args, **options)


def receiving(reducer, **options):
    return lambda g: g.recv(g.send(copy), reducer, **options)


def other_graphs():
    return mp.Graph([(0, 1), (1, 2), (2, 0)]).send(lambda s, d, e: s, X[:3])


MISTAKES = {
    "missing feature": (sending(lambda s, d, e: d["x"]), KeyError, r"dst_feat.*'x'.*\['h'\]"),
    "missing message": (receiving(lambda m: m["x"]), KeyError, r"'x'.*\['h'\]"),
    "missing listed": (sending(copy, nfeat_list=["x"]), KeyError, r"'x'.*\['h'\]"),
    "key of a bare value": (sending(copy, X), KeyError, "'h'.*bare edge value"),
    "key of a bare message": (lambda g: g.recv(W, total), KeyError, "'h'.*bare edge value"),
    "node rows": (sending(copy, {"h": W}), ValueError, r"\(4, 1\).*5 nodes.*edge_feat"),
    "edge rows": (sending(copy, edge_feat=X), ValueError, r"\(5, 2\).*4 edges.*node_feats"),
    "message rows": (lambda g: g.recv(X, "sum"), ValueError, r"\(5, 2\).*4 edges"),
    "sent node rows": (sending(lambda s, d, e: X), ValueError, r"\(5, 2\).*4 edges"),
    "node and edge rows": (sending(lambda s, d, e: s["h"] * X), ValueError, r"\(5, 2\).*\(4, 2\)"),
    "reduced and edge rows": (receiving(lambda m: m["h"] - total(m)), ValueError, "edge_expand"),
    "reduced and node rows": (receiving(lambda m: total(m) + X), ValueError, r"x\[msg.nodes\]"),
    "returned node rows": (receiving(lambda m: X), ValueError, r"2 nodes.*x\[msg.nodes\]"),
    "expanded node rows": (receiving(lambda m: m.edge_expand(X)), ValueError, r"x\[msg.nodes\]"),
    "not reduced": (receiving(lambda m: m["h"]), ValueError, "4 edges.*reduce_sum"),
    "whole message": (receiving(lambda m: m), ValueError, "unreduced"),
    "reduced mapping": (receiving(lambda m: m.reduce_sum(m)), TypeError, "pick one entry"),
    "nothing sent": (sending(lambda s, d, e: None), TypeError, "returned None"),
    "nothing received": (receiving(lambda m: None), TypeError, "returned None"),
    "tuple sent": (sending(lambda s, d, e: (s["h"], d["h"])), TypeError, "tuple.*dict"),
    "list sent": (sending(lambda s, d, e: [s["h"]] * 4), TypeError, "list.*dict"),
    "if": (sending(lambda s, d, e: s["h"] if e["w"] > 0 else d["h"]), TypeError, "mp.where"),
    "rank": (sending(lambda s, d, e: e["w"][:, 0] * e["w"]), ValueError, r"w\[:, None\]"),
    "width": (sending(lambda s, d, e: s["h"] * np.ones(3)), ValueError, r"\(4, 2\) and \(3,\)"),
    "two graphs": (sending(lambda s, d, e: s["h"] + other_graphs()), ValueError, "3 edges.*4"),
    "wrong graph": (lambda g: g.recv(other_graphs(), "sum"), ValueError, "3 edges.*4"),
    "two messages": (lambda g: g.recv({"a": W, "b": W}, "sum"), ValueError, r"\['a', 'b'\]"),
    "reducer": (receiving("median"), ValueError, "'median'.*sum, mean, max, min, prod, softmax"),
    "no reducer": (receiving(None), TypeError, "and a reducer"),
    "mode": (receiving("sum", recv_mode="both"), ValueError, "'both'.*'dst' or 'src'"),
    "fill": (receiving("sum", fill=X), TypeError, "single number"),
    "no function": (sending({"h": X}), TypeError, "needs a function"),
    "two spellings": (sending(copy, X, node_feat=X), TypeError, "node_feats and node_feat"),
    "list of arrays": (sending(copy, nfeat_list=[X]), TypeError, r"\(name, array\)"),
    "text": (sending(copy, {"h": list("abcde")}), TypeError, r"src_feat\['h'\].*numbers"),
    "message_op": (lambda g: g.send_uv(X, X, "pow"), ValueError, "'pow'.*add, sub"),
    "mapping to send_uv": (lambda g: g.send_uv({"h": X}, X), TypeError, "src_feature"),
    "out_size": (lambda g: g.send_recv(X, out_size=2), ValueError, "node 2 receives"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_explained(g, mistake):
    call, kind, words = MISTAKES[mistake]
    with pytest.raises(kind, match=words):
        call(g)
