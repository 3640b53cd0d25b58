"""A beginner's mistakes. Each ends in a message that names the fix."""

import math

import networkx as nx
import numpy as np
import pytest

import mpgraph as mp

G = mp.Graph([(0, 1), (1, 2), (0, 2), (2, 3), (3, 0)])
X, W = np.arange(8.0).reshape(4, 2), np.ones(5)


def send(function):
    return G.send(function, {"h": X}, edge_feat={"w": W})


def recv(reducer):
    return G.recv(send(lambda src, dst, edge: {"m": src["h"]}), reducer)


def copy(src, dst, edge):
    return src


def gcn(*args):
    return mp.nn.GCNConv(2, 3)(*args)


MISTAKES = [
    # In the send function.
    (lambda: send(lambda src, dst, edge: src * 2), "src['h']"),
    (lambda: send(lambda src, dst, edge: 1 - dst), "dst['h']"),
    (lambda: send(lambda src, dst, edge: X[0] * edge), "edge['w']"),
    (lambda: send(lambda src, dst, edge: src["h"] * edge), "pick one"),
    (lambda: send(lambda src, dst, edge: np.exp(src)), "src['h']"),
    (lambda: send(lambda src, dst, edge: mp.nn.Linear(2, 2)(src)), "src['h']"),
    (lambda: send(lambda src, dst, edge: X[src]), "src['h']"),
    (lambda: send(lambda src, dst, edge: src["h"] @ dst["h"]), "(a * b).sum"),
    (lambda: mp.optim.Adam(mp.nn.Linear(2, 2).parameters), "model.parameters()"),
    (lambda: send(lambda src, dst, edge: src.h), "Write src['h']"),
    (lambda: send(lambda src, dst, edge: src.shape), "src['h']"),
    (lambda: send(lambda src, dst, edge: src[0]), "pick one by its key"),
    (lambda: send(lambda src, dst, edge: src[:, 0]), "pick one by its key"),
    (lambda: send(lambda src, dst, edge: src["w"]), "edge reads the edge features"),
    (lambda: send(lambda src, dst: src["h"]), "def f(src, dst, edge)"),
    (lambda: send(lambda src, dst, edge: {"m", src["h"]}), "{'m': value}"),
    (lambda: send(lambda src, dst, edge: "h"), "src['h']"),
    (lambda: send(lambda src, dst, edge: None), "return a message"),
    (lambda: send(lambda src, dst, edge: src["h"] * edge["w"]), "w[:, None]"),
    (lambda: send(lambda src, dst, edge: max(src["h"], dst["h"])), "mp.maximum"),
    (lambda: send(lambda src, dst, edge: math.exp(src["h"])), "mp.exp"),
    (lambda: send(lambda src, dst, edge: mp.concat([src["h"], dst["h"]])), "axis=-1 to concat"),
    (lambda: send(lambda src, dst, edge: mp.concat(src["h"], dst["h"])), "mp.concat([a, b]"),
    (lambda: send(lambda src, dst, edge: (src["h"] * dst["h"]).sum()), "pass axis=-1"),
    # In the reducer.
    (lambda: recv(lambda msg: msg.reduce_sum("m")), "msg['m']"),
    (lambda: recv(np.sum), "recv(msgs, 'sum')"),
    (lambda: recv(max), "recv(msgs, 'max')"),
    (lambda: recv(mp.softmax), "recv(msgs, 'softmax')"),
    (lambda: G.recv(G.send(copy, np.eye(4)), sum), "recv(msgs, 'sum')"),  # Its shape would fit.
    (lambda: recv(lambda msg: msg.reduce_sum(msg)), "msg[key]"),
    (lambda: recv(lambda msg: msg.reduce_sum()), "msg.reduce_sum(msg[key])"),
    (lambda: recv(lambda msg: msg.reduce_sum(msg["m"], axis=0)), "Pass the value alone"),
    (lambda: recv(lambda msg: msg.sum()), "msg.reduce_sum(msg[key])"),
    (lambda: recv(lambda msg: msg["m"].reduce_sum()), "msg.reduce_sum(msg[key])"),
    (lambda: recv(lambda msg: msg.reduce_avg(msg["m"])), "there are sum, mean"),
    (lambda: recv(lambda msg: msg.m), "Write msg['m']"),
    (lambda: recv(lambda msg: msg * 2), "msg['m']"),
    (lambda: recv(lambda msg: msg["m"].sum(axis=0)), "msg.reduce_sum(value)"),
    (lambda: recv(lambda msg: msg["m"] / msg.reduce_sum(msg["m"])), "msg.edge_expand()"),
    (lambda: recv(copy), "def f(msg)"),
    # In calling them.
    (lambda: G.send(copy, X, W), "edge_feat=w"),
    (lambda: G.send(lambda src, dst, edge: src["h"]), "g.send(function, {'h': x}"),
    (lambda: G.send(lambda src, dst, edge: src * 2), "pass the features to send()"),
    (lambda: G.recv(copy, "sum"), "recv(send(function, x), 'sum')"),
    (lambda: G.send_recv("h"), "g.node_feat['h']"),
    (lambda: G.send_recv(copy, "sum"), "g.send(function, features)"),
    (lambda: mp.walkthrough(G, copy, np.mean, X), "recv(msgs, 'mean')"),
    (lambda: mp.walkthrough(G, copy, copy, X), "def f(msg)"),
    (lambda: mp.walkthrough(G, X, gcn), "a layer, and then its inputs"),
    # In making a graph.
    (lambda: mp.Graph([0, 1, 2], [1, 2, 0]), "list(zip(src, dst))"),
    (lambda: mp.Graph([(0, 1, 0.5)]), "edge_feat={'weight': w}"),
    (lambda: mp.Graph(np.eye(4)), "Graph.from_scipy"),
    (lambda: mp.Graph({0: [1, 2]}), "for v in lists[u]"),
    (lambda: mp.Graph(nx.grid_2d_graph(2, 2)), "from_networkx"),  # Its nodes look like edges.
    # In calling a layer.
    (lambda: gcn(X), "layer(graph, feature"),
    (lambda: gcn(X, G), "layer(g, x)"),
    (lambda: gcn(nx.path_graph(4), X), "from_networkx"),
    (lambda: gcn(G, np.ones((4, 5))), "input size of 5"),
    (lambda: mp.nn.GCNConv(1, 3)(G, X[:, 0]), "x[:, None]"),
    (lambda: gcn(G, {"h": X}), "x[key]"),
    (lambda: mp.nn.Linear(1, 3)(X[:, 0]), "x[:, None]"),
    (lambda: mp.nn.Sequential(mp.nn.GCNConv(2, 3), mp.relu)(G, X), "your own Module"),
]


@pytest.mark.parametrize(("mistake", "fix"), MISTAKES)
def test_the_error_names_the_fix(mistake, fix):
    with mp.backend("numpy"), pytest.raises(Exception) as caught:
        mistake()
    assert fix in caught.value.args[0]


@pytest.mark.parametrize("error", [TypeError("mine"), AttributeError("mine")])
def test_the_users_own_errors_pass_unchanged(error):
    def fail(*args):
        raise error

    for call in send, recv, lambda step: mp.nn.Sequential(step)(X):
        with pytest.raises(type(error)) as caught:
            call(fail)
        assert caught.value is error


@pytest.mark.parametrize("weight", [[-1, 1], [1, np.nan], [np.inf, 1]])
def test_a_loss_refuses_weights_that_are_negative_or_not_finite(weight):
    functional, logits = mp.nn.functional, np.eye(2)
    with pytest.raises(ValueError, match="weight holds"):
        functional.cross_entropy(logits, [0, 0], weight=weight)
    for name in ("weight", "pos_weight"):
        with pytest.raises(ValueError, match=f"^{name} holds"):
            functional.binary_cross_entropy_with_logits(logits, logits, **{name: weight})


@pytest.mark.parametrize("name", ["cross_entropy", "accuracy"])
@pytest.mark.parametrize("labels", [[0, 0], [0, 1]])
def test_one_column_of_logits_names_the_binary_loss(name, labels):
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        getattr(mp.nn.functional, name)(np.ones((2, 1)), labels)


@pytest.mark.parametrize(
    "layer", [mp.nn.GCNConv(2, 2), mp.nn.GraphPool("sum"), mp.models.GCN(2, 2)]
)
def test_a_list_of_graphs_names_batch(layer):
    with pytest.raises(TypeError, match=r"Graph\.batch.*collate_fn"):
        layer([mp.Graph([(0, 1)])] * 2, np.ones((4, 2)))


def test_a_vector_label_of_one_graph_needs_an_axis():
    with pytest.raises(ValueError, match=r"y\[None\]"):
        mp.Graph([(0, 1)], graph_feat={"y": np.ones(3)})
