import json
import re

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


def steps(walk):
    """What the page is given."""
    return json.loads(re.search('json">(.*?)</script>', walk._repr_html_())[1])["steps"]


def step(walk, name, backward=False):
    return next(x for x in steps(walk) if (x["name"], "backward" in x) == (name, backward))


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
    assert step(walk, "Result")["nodeTags"] == ["0"] * num_nodes


def test_a_large_graph_is_cut_and_says_so():
    star = mp.Graph([(u, 70) for u in range(100)] + [(0, v) for v in range(80, 90)])
    with mp.backend("numpy"):
        walk = mp.walkthrough(star, copy, "sum", {"h": np.ones((100, 50))})
        chosen = mp.walkthrough(star, copy, "sum", {"h": np.ones(100)}, nodes=[85, 3])
    assert "Showing 3 of 100 receiving nodes and 14 of 110 edges" in str(walk)
    assert "and 88 more" in str(walk)
    assert table(walk, "Result")[:2] == [["node", "result (50)"], ["70", "[100 100 100 100 ...]"]]
    assert table(chosen, "Result")[1:] == [["3", "0"], ["85", "1"]]


def test_the_arithmetic_of_each_step(backend):
    def message(src, dst, edge):
        return {"m": src["h"] * edge["w"] - dst["h"]}

    w = np.array([[1.0], [1], [-2], [3], [1]])
    walk = mp.walkthrough(G, message, "mean", {"h": H}, {"w": w}, gradients=True)
    assert step(walk, "Send")["formulas"] == ["m = (src.h * edge.w) - dst.h"]
    assert step(walk, "Send")["panels"][2]["working"][1] == "3 → 2:  m = (4 * (-2)) - 3 = -11"
    assert step(walk, "Mean")["panels"][2]["working"] == ["mean = (-1 + (-11) + 0) / 3 = -4"]
    assert step(walk, "Mean")["panels"][0] == {"note": "This node receives nothing."}
    assert step(walk, "Mean", True)["panels"][2]["working"][1] == "1 → 2:  grad m = 1 / 3 = 0.333"
    assert step(walk, "Features", True)["panels"][1]["working"] == [
        "grad h = 0.333 + (-1) = -0.667"
    ]


def test_the_arithmetic_adds_up():
    """Each line that is all numbers is run as Python. Wide rows are worked for the first entry."""
    x = np.random.default_rng(0).normal(size=(5, 3))
    scale = mp.Tensor([2.0, 3, 4], requires_grad=True)

    def message(src, dst, edge):
        return {"score": src["h"] * dst["h"] / 4, "h": -src["h"] * scale}

    walk = mp.walkthrough(G, message, attend, {"h": x}, rounds=2, gradients=x)
    checked = 0
    for panel in (panel for x in steps(walk) for panel in x.get("panels", [])):
        names = {"exp": np.exp}
        for line in panel.get("working", []):
            name, working, *answer = line.split(" = ")
            names[name] = eval(working, names)
            if answer:
                assert names[name] == pytest.approx(float(answer[0]), abs=0.01), line
                checked += 1
    assert checked > 50


def test_a_long_formula_is_shortened_to_what_it_reads():
    def message(src, dst, edge):
        for _ in range(40):
            src = 0.1 * src * dst + 0.2 * src
        return src

    with mp.backend("numpy"):
        walk = mp.walkthrough(G, message, "sum", H)
    assert step(walk, "Send")["formulas"] == ["message = f(src.x, dst.x)"]


def test_rounds_feed_each_result_back():
    def reducer(msg):
        return {"h": msg.reduce_sum(msg)}

    h, k = mp.Tensor(H, True), mp.Tensor(H / 2, True)
    once = G.send_recv(h * k)
    twice = G.send_recv(once * k)
    twice.sum().backward()
    features = {"h": H, "k": H / 2}
    walk = mp.walkthrough(
        G, lambda s, d, e: s["h"] * s["k"], reducer, features, rounds=2, gradients=True
    )
    assert_allclose([x.result["h"].numpy() for x in walk.rounds], [once.numpy(), twice.numpy()])
    assert_allclose([walk.gradients["h"], walk.gradients["k"]], [h.grad, k.grad])
    assert [x["round"] for x in steps(walk)] == [0] * 4 + [1] * 7 + [0] * 3
    assert table(walk, "Round 2. Node features")[3] == ["2", "10.5", "1.5"]


LAYERS = {
    "gcn": (lambda: mp.nn.GCNConv(3, 2), 1),
    "gat": (lambda: mp.nn.GATConv(3, 2, num_heads=2), 1),
    "gin": (lambda: mp.nn.GINConv(3, 2), 1),
    "transformer": (lambda: mp.nn.TransformerConv(3, 2), 1),
    "appnp": (lambda: mp.nn.APPNP(k_hop=3), 3),
    "pool": (lambda: mp.nn.GraphPool("max"), 1),
    "sage model": (lambda: mp.models.GraphSAGE(3, 2), 2),
    "gat model": (lambda: mp.models.GAT(3, 2), 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_its_own_values_and_gradients(name):
    make, rounds = LAYERS[name]
    mp.seed(0)
    layer, x = make(), mp.Tensor(np.random.default_rng(0).normal(size=(5, 3)), True)
    with mp.backend("numpy"):
        mp.seed(1)
        out = layer(G, x)
        out.sum().backward()
        mp.seed(1)
        walk = mp.walkthrough(G, layer, x, gradients=True)
        assert_allclose(walk.result.numpy(), out.numpy())
    expected = {key: p.grad for key, p in [("x", x), *layer.named_parameters()]}
    assert len(walk.rounds) == rounds and set(walk.gradients) == set(expected)
    for key, grad in expected.items():
        assert_allclose(walk.gradients[key], grad, rtol=1e-5, atol=1e-6)
    assert step(walk, "Output")["round"] == rounds - 1 and "Output" in str(walk)


def test_a_function_is_a_layer_too_and_its_other_uses_of_a_feature_are_named():
    walk = mp.walkthrough(G, lambda g, x: 10 * x + g.send_recv(x), H, gradients=True)
    [line] = step(walk, "Features", True)["panels"][0]["working"]
    assert line == "grad feature = 1 + 1 + its other uses = 12"


def test_looking_leaves_a_layers_buffers_alone():
    class Normed(mp.nn.Module):
        def __init__(self):
            self.norm = mp.nn.BatchNorm(1)

        def forward(self, g, x):
            return self.norm(g.send_recv(x))

    layer = Normed()
    before = layer.state_dict()
    mp.walkthrough(G, layer, H)
    np.testing.assert_equal(layer.state_dict(), before)


def test_a_failed_walkthrough_stops_recording():
    with pytest.raises(KeyError):
        mp.walkthrough(G, copy, "sum", {"x": H})
    assert mp.graph.passing.recorder.get() is None


def test_torch_may_give_the_features_but_not_the_operations():
    torch = pytest.importorskip("torch")
    x, linear = torch.ones(5, 1), torch.nn.Linear(1, 1)
    assert mp.walkthrough(G, copy, "sum", {"h": x}).result.tolist() == [[0], [1], [3], [1], [0]]
    with pytest.raises(TypeError, match="not torch's"):
        mp.walkthrough(G, lambda src, dst, edge: linear(src), "sum", x)
    with pytest.raises(TypeError, match="not torch's"):
        mp.walkthrough(G, mp.torch.wrap(mp.nn.GCNConv(1, 1)), x)


def test_a_reducer_of_ones_own():
    product = mp.Reducer(1.0, lambda a, b: a * b, name="product")
    for reducer in product, lambda msg: msg.reduce(msg, product):
        walk = mp.walkthrough(G, copy, reducer, {"h": H})
        assert step(walk, "Product")["panels"][2]["working"] == ["product = product(2, 4, 1) = 8"]


def test_the_page_of_a_large_graph_says_what_it_leaves_out():
    star = mp.Graph([(u, 0) for u in range(1, 300)] + [(0, 1)])
    with mp.backend("numpy"):
        walk = mp.walkthrough(star, copy, "sum", {"h": np.ones(300)}, nodes=[0])
    hub, sender = step(walk, "Sum")["panels"][:2]
    assert hub["working"][0].endswith("1 + (287 more) = 299") and "nodes=[1]" in sender["note"]


def test_names_stay_text():
    name = "<script>alert('&')</script>"
    g = mp.Graph([(0, 1)], node_feat={name: np.ones(2), "a\n\x1b[2J": np.ones(2)})
    walk = mp.walkthrough(g, lambda s, d, e: {name: s[name]}, "sum", gradients=True)
    assert "<script>alert" not in walk._repr_html_()
    assert "&lt;script&gt;alert" in walk._repr_html_()
    assert step(walk, "Send")["formulas"] == [f"{name} = src.{name}"]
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
        ({"reduce_fn": {"h": H}, "node_feats": None}, TypeError, "needs a reducer"),
        ({"message_fn": lambda g, x: x, "reduce_fn": H, "node_feats": None}, ValueError, "no mess"),
        ({"rounds": 0}, ValueError, "rounds"),
        ({"rounds": 2, "node_feats": {"h": H, "k": H}}, ValueError, "dict of those to replace"),
        ({"positions": {0: (1, 1)}}, ValueError, "no entry for 1"),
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
