import re
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph.teaching.tables import column, number

G = mp.Graph([(1, 2), (0, 1), (3, 2), (0, 2), (3, 3)], num_nodes=5)
H = np.array([[1.0], [2.0], [3.0], [4.0], [5.0]])


def copy(src, dst, edge):
    return src["h"]


def scored(src, dst, edge):
    return {"score": src["h"] * dst["h"] / 4, "h": src["h"]}


def attend(msg):
    return msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["h"])


def table(walk, title):
    """The cells of the first table with this title, read from the text by its ruled columns."""
    _, heading, rule, *body = next(
        lines for lines in map(str.splitlines, str(walk).split("\n\n")) if title in lines[0]
    )
    spans = [found.span() for found in re.finditer("-+", rule)]
    return [[line[a:b].strip() for a, b in spans] for line in (heading, *body)]


def test_a_round_worked_by_hand(backend):
    walk = mp.walkthrough(G, copy, "mean", {"h": H}, fill=-1)
    assert table(walk, "Send")[1:3] == [["1 -> 2", "2"], ["0 -> 1", "1"]]
    assert table(walk, "the mean of each inbox") == [
        ["node", "inbox", "message", "mean"],
        ["0", "(none)", "", ""],
        ["1", "0 -> 1", "1", "1"],
        ["2", "1 -> 2", "2", "2.333"],
        ["", "3 -> 2", "4", ""],
        ["", "0 -> 2", "1", ""],
        ["3", "3 -> 3", "4", "4"],
        ["4", "(none)", "", ""],
    ]
    assert [row[1] for row in table(walk, "Result")[1:]] == ["-1", "1", "2.333", "4", "-1"]
    assert "Showing" not in str(walk) and "grad" not in str(walk)


def pgl_1(msg):
    return mp.sequence_pool(mp.sequence_softmax(msg["score"]) * msg["h"], "SUM")


@pytest.mark.parametrize("reducer", [attend, pgl_1])
def test_softmax_weights(reducer):
    walk = mp.walkthrough(G, scored, reducer, {"h": H})
    expected = np.exp([1.5, 3, 0.75]) / np.exp([1.5, 3, 0.75]).sum()
    assert_allclose(walk.weights[0][[0, 2, 3], 0], expected)
    shown = table(walk, "softmax")
    assert shown[0] == ["node", "inbox", "score", "weight"]
    assert_allclose([float(row[3]) for row in shown[3:6]], expected, atol=5e-4)
    assert float(table(walk, "the sum")[3][3]) == pytest.approx(expected @ [2, 4, 1], abs=5e-4)


def test_nested_messages_and_several_reductions():
    def reducer(msg):
        x = msg["a"]["b"]
        return {"top": msg.reduce(msg=x, pool_type="max"), "rest": (msg.reduce_std(x), x * 2)}

    walk = mp.walkthrough(
        G, lambda s, d, e: {"a": {"b": s["h"]}}, reducer, {"h": H}, gradients=True
    )
    assert re.findall(r"Receive: the (\w+)", str(walk)) == ["max", "std"]
    assert table(walk, "the std")[3] == ["2", "1 -> 2", "2", "1.247"]
    assert table(walk, "on the edges")[:2] == [["edge", "result['rest'][1]"], ["1 -> 2", "4"]]
    assert_array_equal(walk.messages["a.b"], H[G.edges[:, 0]])


def test_the_inbox_is_shown_without_a_reduction():
    walk = mp.walkthrough(G, copy, lambda msg: msg.degree, {"h": H})
    assert table(walk, "each node's inbox")[3] == ["2", "1 -> 2", "2"]


@pytest.mark.parametrize("gradients", [False, True, np.arange(10.0).reshape(5, 2)])
@pytest.mark.parametrize("recv_mode", ["dst", "src"])
def test_values_and_gradients_are_the_engines(gradients, recv_mode):
    linear = mp.nn.Linear(1, 2)

    def message(src, dst, edge):
        return {"score": src["h"] * dst["h"] * edge["w"], "h": mp.dropout(linear(src["h"]), 0.3)}

    def reducer(msg):
        weight = mp.dropout(msg.reduce_softmax(msg["score"]), 0.3)
        return msg.reduce_sum(weight * msg["h"]) + msg.reduce_max(msg["h"])

    h, w = mp.Tensor(H, True), mp.Tensor(H / 20, True)
    mp.seed(3)
    out = G.recv(G.send(message, {"h": h}, edge_feat={"w": w}), reducer, recv_mode)
    out.backward(np.ones(out.shape) if isinstance(gradients, bool) else gradients)
    tensors = {"h": h, "edge.w": w, "linear.weight": linear.weight, "linear.bias": linear.bias}
    before = {name: x.grad.copy() for name, x in tensors.items()}

    mp.seed(3)
    options = {"recv_mode": recv_mode, "gradients": gradients}
    walk = mp.walkthrough(G, message, reducer, {"h": h}, {"w": w}, **options)
    assert_allclose(walk.result.numpy(), out.numpy(), rtol=1e-6)
    assert set(walk.gradients) == (set() if gradients is False else set(tensors))
    for name, grad in walk.gradients.items():
        assert_allclose(grad, before[name], rtol=1e-5, atol=1e-6)
    for name, x in tensors.items():
        assert_array_equal(x.grad, before[name])


def test_the_gradient_of_a_max_goes_to_the_winner():
    with mp.no_grad():
        walk = mp.walkthrough(G, copy, "max", {"h": H}, gradients=True)
    assert [row[3] for row in table(walk, "Backward through the max")[3:6]] == ["0", "1", "0"]
    assert [row[1] for row in table(walk, "Backward: node")[1:]] == ["1", "0", "0", "2", "0"]


def test_the_softmax_by_name_gives_edges():
    walk = mp.walkthrough(G, copy, "softmax", {"h": H}, gradients=np.eye(5)[:, :1])
    p = np.exp([2, 4, 1]) / np.exp([2, 4, 1]).sum()
    assert_allclose(walk.result.numpy()[[0, 2, 3], 0], p)
    assert_allclose(walk.gradients["h"][[1, 3, 0], 0], p[0] * ([1, 0, 0] - p))


@pytest.mark.parametrize(("mode", "result"), [("dst", [12, 24]), ("src", [11, 0, 25])])
def test_bipartite(mode, result):
    g = mp.BiGraph([(0, 1), (2, 0), (2, 1)], dst_node_feat={"h": np.array([9.0, 10.0])})
    walk = mp.walkthrough(
        g,
        lambda src, dst, edge: src + dst["h"],
        "sum",
        src_feat=np.array([1.0, 2.0, 3.0]),
        recv_mode=mode,
        gradients=True,
    )
    assert [int(row[1]) for row in table(walk, "Result")[1:]] == result
    assert table(walk, "Destination features")[1:] == [["0", "9"], ["1", "10"]]
    assert {k: x.tolist() for k, x in walk.gradients.items()} == {
        "src.x": [1, 0, 2],
        "dst.h": [1, 2],
    }


def test_the_graphs_own_features_may_be_sparse_or_text():
    features = {"h": scipy.sparse.coo_matrix(np.eye(2)), "id": ["a", "b"], "n": [7, 8]}
    walk = mp.walkthrough(mp.Graph([(0, 1)], node_feat=features), copy, "sum")
    assert table(walk, "Node features")[:2] == [["node", "h", "n"], ["0", "[1 0]", "7"]]
    assert table(walk, "Result")[2] == ["1", "[1 0]"]


@pytest.mark.parametrize("num_nodes", [0, 2])
def test_no_edges(num_nodes):
    g = mp.Graph([], num_nodes)
    walk = mp.walkthrough(g, scored, attend, {"h": H[:num_nodes]}, gradients=True)
    assert table(walk, "Result")[1:] == [[str(v), "0"] for v in range(num_nodes)]


def test_a_large_graph_is_cut_and_says_so():
    star = mp.Graph([(u, 70) for u in range(100)] + [(0, v) for v in range(80, 90)])
    with mp.backend("numpy"):
        walk = mp.walkthrough(star, copy, "sum", {"h": np.ones((100, 50))})
        chosen = mp.walkthrough(star, copy, "sum", {"h": np.ones(100)}, nodes=[85, 3])
    assert "Showing 3 of 100 receiving nodes and 14 of 110 edges" in str(walk)
    assert "and 88 more" in str(walk)
    assert table(walk, "Result")[:2] == [["node", "result (50)"], ["70", "[100 100 100 100 ...]"]]
    assert table(chosen, "Result")[1:] == [["3", "0"], ["85", "1"]]


def test_names_stay_text():
    name = "<script>alert('&')</script>"
    g = mp.Graph([(0, 1)], node_feat={name: np.ones(2), "a\n\x1b[2J": np.ones(2)})
    walk = mp.walkthrough(g, lambda s, d, e: {name: s[name]}, "sum", gradients=True)
    page = ElementTree.fromstring(walk._repr_html_().replace("<br>", "<br/>"))
    assert not list(page.iter("script"))
    assert name in [cell.text for cell in page.iter("th")]
    assert "\x1b" not in str(walk)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"g": [(0, 1)]}, TypeError, "Expected a Graph"),
        ({"nodes": [5]}, ValueError, "nodes"),
        ({"reduce_fn": "median"}, ValueError, "Unknown reducer"),
        ({"message_fn": scored}, ValueError, "takes one message"),
        ({"node_feats": {"h": H[:2]}}, ValueError, "5 nodes"),
        ({"node_feats": {"h": np.arange(5)}, "gradients": True}, ValueError, "as floats"),
        ({"gradients": np.ones(3)}, ValueError, "shape"),
    ],
)
def test_bad_input(changes, error, words):
    arguments = {"g": G, "message_fn": copy, "reduce_fn": "sum", "node_feats": {"h": H}}
    with pytest.raises(error, match=words):
        mp.walkthrough(**arguments | changes)


def test_numbers_are_short_and_never_falsely_zero():
    values = [100.0, -0.0, 1 / 3, 1.5e-5, 2e9, np.nan, -np.inf, np.int64(2**60), np.True_]
    spelt = ["100", "0", "0.333", "1.5e-5", "2e+9", "nan", "-inf", str(2**60), "True"]
    assert list(map(number, values)) == spelt
    assert column("x", [np.arange(9).reshape(3, 3), None]) == (
        "x (3x3)",
        ["[[0 1 ...] [3 4 ...] ...]", ""],
    )
