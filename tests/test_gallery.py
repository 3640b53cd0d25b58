"""The code of the gallery and of the page for PGL's users, against plain NumPy and SciPy."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.csgraph
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph import nn
from mpgraph.runtime import current_backend

RNG = np.random.default_rng(0)
N = 9
# A hub, a repeated edge and a loop; 6 and 7 are apart, 6 only sends, and 8 has no edges.
EDGES = np.array([(u, 0) for u in range(6)] + [(0, 1), (0, 1), (6, 7), (1, 2), (2, 5), (4, 3)])
EDGES = RNG.permutation(EDGES)
SRC, DST = EDGES.T
GRAPH = mp.Graph(EDGES, N)
X, E = RNG.standard_normal((N, 4)), RNG.standard_normal((len(EDGES), 4))


@functools.cache
def page(name):
    text = (Path(__file__).parents[1] / "docs" / name).read_text(encoding="utf-8")
    namespace = {}
    with mp.backend("numpy"):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace)
    return namespace


def gallery(name):
    return page("gallery.md")[name]


def linears(*sizes):
    """Layers with random biases, and the same as functions of NumPy arrays."""
    mp.seed(0)
    layers = [nn.Linear(*size) for size in sizes]
    for layer in layers:
        layer.bias.assign(np.linspace(-1, 1, len(layer.bias)))
    return layers, [lambda x, f=f: x @ f.weight.data + f.bias.data for f in layers]


def into(values, reduce=np.sum):
    inboxes = [values[v == DST] for v in range(N)]
    return np.array([reduce(box, axis=0) if len(box) else 0 * values[0] for box in inboxes])


def softmax(scores):
    return np.exp(scores) / into(np.exp(scores))[DST]


def check(layer, inputs, expected):
    out = layer(*inputs)  # The first call also runs the page.
    assert_allclose(out.numpy(), expected, atol=1e-6)
    with mp.explain() as plan:
        layer(*inputs)
    if current_backend() == "numba":
        assert not plan.materialized
    assert mp.gradcheck(layer, *inputs)


@pytest.fixture(params=["numpy", pytest.param("numba", marks=pytest.mark.slow)], autouse=True)
def either_backend(request):
    with mp.backend(request.param):
        yield


def test_gated_gcn():
    layers, (a, b, u, v) = linears(*[(4, 4)] * 4)
    gate = scipy.special.expit(a(X)[SRC] + b(X)[DST] + E)
    expected = u(X) + into(gate * v(X)[SRC]) / (into(gate) + 1e-6)
    check(lambda x, e: gallery("gated_gcn")(GRAPH, x, e, *layers), (X, E), expected)


def test_edge_conv():
    [layer], [linear] = linears((8, 5))
    expected = into(linear(np.hstack([X[DST], X[SRC] - X[DST]])).clip(0), np.max)
    check(lambda x: gallery("edge_conv")(GRAPH, x, layer), (X,), expected)


def test_pna():
    [layer], [linear] = linears((48, 5))
    h = np.hstack([into(X[SRC], reduce) for reduce in (np.mean, np.max, np.min, np.std)])
    scale = np.log(np.bincount(DST, minlength=N).clip(1) + 1)[:, None] / 0.8
    expected = linear(np.hstack([h, h * scale, h / scale]))
    check(lambda x: gallery("pna")(GRAPH, x, 0.8, layer), (X,), expected)


def test_continuous_filter():
    layers, (first, second) = linears((6, 5), (5, 4))
    network = nn.Sequential(layers[0], gallery("shifted_softplus"), layers[1])
    position, centres = X[::-1, :3], np.linspace(0, 3, 6)
    distance = np.sqrt(((position[SRC] - position[DST]) ** 2).sum(1, keepdims=True))
    hidden = np.log(0.5 * np.exp(first(np.exp(-10 * (distance - centres) ** 2))) + 0.5)
    layer = functools.partial(gallery("continuous_filter"), GRAPH, centres=centres, network=network)
    check(layer, (X, position), into(X[SRC] * second(hidden)))


def test_edge_mlp():
    layers, (first, second) = linears((12, 6), (6, 3))
    mlp = nn.Sequential(layers[0], mp.relu, layers[1])
    expected = into(second(first(np.hstack([X[DST], X[SRC], E])).clip(0)), np.mean)
    check(lambda x, e: gallery("edge_mlp")(GRAPH, x, e, mlp), (X, E), expected)


def test_dot_attention():
    layers, (q, k, v) = linears(*[(4, 4)] * 3)
    query, key, value = q(X)[DST], k(X)[SRC] + E, v(X)[SRC] + E
    heads = [
        into(softmax((query * key)[:, head].sum(1) / 2**0.5)[:, None] * value[:, head])
        for head in ([0, 1], [2, 3])
    ]
    check(lambda x, e: gallery("dot_attention")(GRAPH, x, e, *layers, 2), (X, E), np.hstack(heads))


def test_pagerank():
    moves = GRAPH.to_scipy().toarray().astype(float)
    moves[moves.sum(1) == 0] = 1
    moves /= moves.sum(1, keepdims=True)
    expected = np.linalg.solve(np.eye(N) - 0.85 * moves.T, np.full(N, 0.15 / N))
    assert_allclose(gallery("pagerank")(GRAPH), expected, atol=1e-7)


@pytest.mark.parametrize("start", [0, 4, 8])
def test_shortest_paths(start):
    length, direct = abs(E[:, 0]), np.full((N, N), np.inf)
    np.minimum.at(direct, (SRC, DST), length)
    expected = scipy.sparse.csgraph.dijkstra(direct, indices=start)
    assert_allclose(gallery("shortest_paths")(GRAPH, length, start), expected)


def test_connected_components():
    assert_array_equal(gallery("connected_components")(GRAPH), [0] * 6 + [6, 6, 8])


def test_the_tutorial_gcn():
    layer = page("from-pgl.md")["TutorialGCN"](4, 3)
    [layer.fc], [linear] = linears((4, 3))
    check(lambda x: layer(GRAPH, x), (X,), linear(into(X[SRC])).clip(0))
    msg = GRAPH.send(lambda src, dst, edge: src["h"], nfeat_list=[("h", X)])
    assert_allclose(GRAPH.recv(msg, "sum"), into(X[SRC]))


def test_the_tutorial_gat_with_eight_heads():
    def with_numpy(head):
        h = X @ head.fc.weight.data
        score = np.hstack([h[SRC], h[DST]]) @ head.a.weight.data
        out = into(softmax(np.maximum(score, 0.2 * score)) * h[SRC])
        return np.where(out > 0, out, np.expm1(out))

    single_head = page("from-pgl.md")["SingleHeadGAT"]
    mp.seed(0)
    heads = [single_head(4, 3) for _ in range(8)]
    expected = np.hstack([with_numpy(head) for head in heads])
    check(lambda x: mp.concat([head(GRAPH, x) for head in heads], axis=1), (X,), expected)
