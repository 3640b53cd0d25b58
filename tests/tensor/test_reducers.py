"""`mp.Reducer` and "prod", against a Python loop over each node's messages."""

import dataclasses
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph.autograd.reducers import REDUCERS
from mpgraph.compiler import plan

# Node 4 only sends, and node 5 has no edge.
EDGES = np.array([(0, 1), (2, 1), (4, 1), (1, 0), (3, 0), (2, 2), (0, 3), (1, 3), (0, 3), (3, 1)])
GRAPH = mp.Graph(EDGES, 6)
_rng = np.random.default_rng(0)
# Nodes 0 and 2 receive over 4,096 messages, so their inboxes are reduced in pieces.
HUBS = mp.Graph(
    np.stack([_rng.integers(0, 5, 8700), _rng.permutation([0] * 4552 + [2] * 4097 + [3] * 51)], 1),
    6,
)
both_graphs = pytest.mark.parametrize("graph", [GRAPH, HUBS], ids=["small", "hubs"])


@pytest.fixture(params=["numpy", "auto", "numba"])
def backend(request):
    with mp.backend(request.param):
        yield request.param


def messages(graph, *shape):
    return np.random.default_rng(1).uniform(-1, 1, (graph.num_edges, *shape))


def by_node(graph, values, function, fill=0):
    """`function` of each node's messages, in the order of their edges."""
    rows = {v: function(values[graph.edges[:, 1] == v]) for v in np.unique(graph.edges[:, 1])}
    empty = np.full_like(next(iter(rows.values())), fill)
    return np.array([rows.get(v, empty) for v in range(graph.num_nodes)])


def _add_logs(a, b):
    top = np.maximum(a[0], b[0])
    return top, a[1] * np.exp(a[0] - top) + b[1] * np.exp(b[0] - top)


def _compose(a, b):
    """Each state is the function `h -> scale * h + shift`, and `b` is applied after `a`."""
    return a[0] * b[0], a[1] * b[0] + b[1]


def _higher_score(a, b):
    wins = b[0] > a[0]
    return mp.where(wins, b[0], a[0]), mp.where(wins, b[1], a[1])


def _longer(a, b):
    return mp.where((b * b).sum(-1, keepdims=True) > (a * a).sum(-1, keepdims=True), b, a)


def _add_moments(a, b):
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


PRODUCT = mp.Reducer(start=1.0, combine=lambda a, b: a * b, grad=lambda g, out, x: g * out / x)
LOGSUMEXP = mp.Reducer(
    start=(-np.inf, 0.0),
    combine=_add_logs,
    grad=lambda g, out, x: g * mp.exp(x - out),
    lift=lambda x: (x, 1.0),
    finish=lambda state: state[0] + mp.log(state[1]),
)
LONGEST = mp.Reducer(0.0, _longer, lambda g, out, x: g * (x == out).all(-1, keepdims=True))
# Each with what it computes from one node's messages.
CASES = {
    "elementwise": (
        mp.Reducer(0.0, lambda a, b: mp.sqrt(a * a + b * b), lift=abs),
        lambda x: np.linalg.norm(x, axis=0),
    ),
    "tuple": (LOGSUMEXP, lambda x: np.log(np.exp(x).sum(0))),
    "in order": (
        mp.Reducer((1.0, 0.0), _compose, lift=lambda x: (1 + x / 99, x), finish=lambda s: s[1]),
        lambda x: functools.reduce(lambda h, row: (1 + row / 99) * h + row, x, 0),
    ),
    "first": (mp.Reducer(np.nan, lambda a, b: mp.where(a != a, b, a)), lambda x: x[0]),
    "last": (mp.Reducer(np.nan, lambda a, b: mp.where(b != b, a, b)), lambda x: x[-1]),
    "unequal widths": (
        mp.Reducer(
            (-np.inf, 0.0), _higher_score, lift=lambda x: (x[:, :1], x), finish=lambda s: s[1]
        ),
        lambda x: x[x[:, 0].argmax()],
    ),
    "unequal ranks": (
        mp.Reducer(
            (0.0, 0.0, 0.0),
            _add_moments,
            lift=lambda x: (x[:, 0], x, x[:, :, None] * x[:, None, :]),
            finish=lambda s: s[0][:, None, None] + s[1][:, None] + s[2],
        ),
        lambda x: x[:, 0].sum() + x.sum(0) + x.T @ x,
    ),
    "widths that do not broadcast": (
        mp.Reducer(
            (0.0, -np.inf),
            lambda a, b: (a[0] + b[0], mp.maximum(a[1], b[1])),
            lift=lambda x: (x[:, :2], x),
            finish=lambda s: mp.concat(s, -1),
        ),
        lambda x: np.concatenate([x[:, :2].sum(0), x.max(0)]),
    ),
    "with a count": (
        mp.Reducer(
            (0.0, 0),
            lambda a, b: (a[0] + b[0], a[1] + b[1]),
            lift=lambda x: (x, (x > 0) * 1),
            finish=lambda s: s[0] / (1 + s[1]),
        ),
        lambda x: x.sum(0) / (1 + (x > 0).sum(0)),
    ),
    "across features": (LONGEST, lambda x: x[(x * x).sum(1).argmax()]),
    "matrices in order": (
        mp.Reducer(
            0.0,  # Each state is a matrix less the identity.
            lambda a, b: a + b + a @ b,
            lift=lambda x: x[:, :, None] * x[:, None, ::-1] / 99,
        ),
        lambda x: (
            functools.reduce(np.matmul, np.eye(3) + x[:, :, None] * x[:, None, ::-1] / 99)
            - np.eye(3)
        ),
    ),
    "captured array": (
        mp.Reducer(0.0, lambda a, b: a + b + a * b * np.array([0, 0.01, 0.02])),
        lambda x: functools.reduce(lambda a, b: a + b + a * b * np.array([0, 0.01, 0.02]), x),
    ),
}


@both_graphs
@pytest.mark.parametrize("case", CASES)
def test_a_reducer_gives_what_a_loop_gives(backend, graph, case):
    (reducer, plain), x = CASES[case], messages(graph, 3)
    expected = by_node(graph, x, plain, fill=-7)
    assert_allclose(graph.recv(x, reducer, fill=-7).numpy(), expected, 1e-9, 1e-10)
    within = graph.recv({"x": x}, lambda msg: msg.reduce(msg["x"], reducer), fill=-7)
    assert_allclose(within.numpy(), expected, 1e-9, 1e-10)


@pytest.mark.parametrize("case", CASES)
def test_a_graph_without_edges_gives_zeros(backend, case):
    reducer, plain = CASES[case]
    out = mp.Graph(np.zeros((0, 2), int), 4).recv(np.ones((0, 3)), reducer)
    assert_array_equal(out.numpy(), np.zeros((4, *plain(np.ones((1, 3))).shape)))


@pytest.mark.parametrize("reducer", [PRODUCT, LOGSUMEXP, LONGEST, "prod"], ids=str)
def test_first_and_second_derivatives(backend, reducer):
    def function(x, e):
        sent = GRAPH.send(lambda src, _, edge: src["x"] * edge["e"], {"x": x}, edge_feat={"e": e})
        return GRAPH.recv(sent, reducer)

    x = np.random.default_rng(2).uniform(0.5, 2, (6, 2))
    assert mp.gradcheck(function, x, messages(GRAPH, 1), order=2)


def test_the_gradient_at_a_hub(backend):
    x = mp.Tensor(messages(HUBS, 3), requires_grad=True)
    HUBS.recv(x, LOGSUMEXP).sum().backward()
    total = by_node(HUBS, np.exp(x.data), lambda rows: rows.sum(0))
    assert_allclose(x.grad, np.exp(x.data) / total[HUBS.edges[:, 1]])


@pytest.mark.parametrize("reducer", [PRODUCT, LOGSUMEXP, "prod"], ids=str)
def test_it_is_fused_forward_and_backward(reducer):
    x = mp.Tensor(np.random.default_rng(2).uniform(0.5, 2, (6, 2)), requires_grad=True)
    with mp.backend("numba"), mp.explain() as report:
        sent = GRAPH.send(lambda src, dst, _: src["x"] + dst["x"], {"x": x})
        GRAPH.recv(sent, reducer).sum().backward()
    assert not report.materialized
    assert {kernel.compiled for kernel in report.kernels if kernel.on_edges} == {True}


def test_a_combine_that_is_not_fused_says_so():
    with mp.backend("numba"), mp.explain() as report:
        GRAPH.recv(GRAPH.send(lambda src, *_: src["x"], {"x": np.ones((6, 3))}), LONGEST)
    assert any("combine" in array.reason for array in report.materialized)


def test_a_reducer_made_anew_on_each_call_needs_no_new_plan(backend):
    def step(rate):
        reducer = mp.Reducer(
            0.0,
            lambda a, b: a + b + rate * a * b,
            lambda g, out, x: g * (1 + rate * out) / (1 + rate * x),
        )
        x = mp.Tensor(messages(GRAPH, 2), requires_grad=True)
        out = GRAPH.recv(x, reducer)
        out.sum().backward()
        product = by_node(GRAPH, 1 + rate * x.data, lambda rows: rows.prod(0), fill=1)
        assert_allclose(out.numpy(), (product - 1) / rate)
        assert_allclose(x.grad, product[EDGES[:, 1]] / (1 + rate * x.data))

    step(0.5)
    plans = plan.cached_plan.cache_info().misses
    step(0.5)
    assert plan.cached_plan.cache_info().misses == plans
    step(0.25)


@pytest.mark.parametrize("holder", [float, lambda rate: np.full(2, rate)], ids=["number", "array"])
def test_what_a_reducer_captures_may_change_between_calls(backend, holder):
    reducer = mp.Reducer(
        0.0,
        lambda a, b: a + b + rate * a * b,
        lambda g, out, x: g * (1 + rate * out) / (1 + rate * x),
    )
    x, results = mp.Tensor(messages(GRAPH, 2), requires_grad=True), []
    for number in (0.5, 0.25):
        rate = holder(number)
        results.append((number, GRAPH.recv(x, reducer)))
    for number, out in results:  # Each gradient belongs to the rate of its own call.
        product = by_node(GRAPH, 1 + number * x.data, lambda rows: rows.prod(0), fill=1)
        assert_allclose(out.numpy(), (product - 1) / number)
        [gradient] = mp.grad(out.sum(), x)
        assert_allclose(gradient.numpy(), product[EDGES[:, 1]] / (1 + number * x.data))


def test_without_grad_only_asking_for_a_gradient_raises(backend):
    x, w = mp.Tensor(messages(GRAPH, 2), True), mp.Tensor(np.ones(2), True)
    out = GRAPH.recv(x, dataclasses.replace(PRODUCT, grad=None))
    assert_allclose(out.numpy(), by_node(GRAPH, x.data, lambda rows: rows.prod(0)))
    assert_allclose(mp.grad((out * w).sum(), w)[0].numpy(), out.numpy().sum(0))
    with pytest.raises(NotImplementedError, match="grad="):
        out.sum().backward()


_WEIGHT = mp.Tensor(np.ones(2), requires_grad=True)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"start": np.zeros(2)}, "start is a number"),
        ({"lift": None}, "lift="),
        ({"finish": None}, "finish="),
        ({"finish": lambda state: state[0].sum(0)}, "a row for each"),
        ({"combine": lambda a, b: (a[0] + b[0],)}, "returned 1 parts"),
        ({"combine": lambda a, b: a[0] + b[0]}, "combine"),
        ({"combine": lambda a, b: (a[0] + b[0] * _WEIGHT, a[1])}, "needs a gradient"),
        ({"lift": lambda x: (x * _WEIGHT, 1.0)}, "needs a gradient"),
        ({"finish": lambda state: state[0] * _WEIGHT}, "needs a gradient"),
    ],
)
def test_a_reducer_that_cannot_work_is_refused(changes, words):
    with pytest.raises((TypeError, ValueError), match=words):
        GRAPH.recv(messages(GRAPH, 2), dataclasses.replace(LOGSUMEXP, **changes))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_a_result_has_the_dtype_of_the_messages(backend, dtype):
    x = (messages(GRAPH, 2) * 9).astype(dtype)
    out = GRAPH.recv(x, mp.Reducer(0, lambda a, b: mp.maximum(a, b), lift=abs))
    assert_array_equal(out.numpy(), by_node(GRAPH, abs(x), lambda rows: rows.max(0)), strict=True)


# ---- "prod"


@both_graphs
@pytest.mark.parametrize("reducer", ["prod", PRODUCT], ids=str)
def test_the_product_of_each_inbox(backend, graph, reducer):
    x = 1 + messages(graph, 3) / 10
    assert_allclose(graph.recv(x, reducer).numpy(), by_node(graph, x, lambda rows: rows.prod(0)))


def factors_with_zeros(graph):
    """Column k has k zeros in each inbox that has room for them."""
    x = 1 + messages(graph, 5) / 10
    for v in range(graph.num_nodes):
        inbox = np.flatnonzero(graph.edges[:, 1] == v)
        for k in range(5):
            x[np.roll(inbox, 1)[:k], k] = 0
    return x


@both_graphs
def test_the_gradient_of_a_product_at_zeros(backend, graph):
    x, receiver = mp.Tensor(factors_with_zeros(graph), requires_grad=True), graph.edges[:, 1]
    graph.recv(x, "prod").sum().backward()
    for v in np.unique(receiver):
        rows = x.data[receiver == v]
        padded = np.concatenate([np.ones((1, 5)), rows, np.ones((1, 5))])
        before, after = padded.cumprod(0)[:-2], padded[::-1].cumprod(0)[::-1][2:]
        assert_allclose(x.grad[receiver == v], before * after)


def test_a_product_at_zeros_has_a_second_derivative_and_refuses_a_third():
    assert mp.gradcheck(lambda x: GRAPH.recv(x, "prod"), factors_with_zeros(GRAPH), order=2)
    with pytest.raises(NotImplementedError, match="second derivatives only"):
        mp.gradcheck(lambda x: GRAPH.recv(x, "prod"), factors_with_zeros(GRAPH), order=3)


def test_a_product_that_underflows_keeps_its_gradient(backend):
    x = mp.Tensor(np.float32([1e-30, 1e-30, 2]), requires_grad=True)
    mp.Graph([(0, 0)] * 3).recv(x, "prod").backward()
    np.testing.assert_allclose(x.grad, [2e-30, 2e-30, 0], rtol=1e-6)


def test_a_product_of_integers_is_exact(backend):
    x = np.full(GRAPH.num_edges, 101, np.int8)
    assert GRAPH.recv(x, "prod").tolist() == [101**2, 101**4, 101, 101**3, 0, 0]


def test_a_reducer_added_to_the_table_works_by_name(backend, monkeypatch):
    length = mp.Reducer(0.0, lambda a, b: a + b, lift=lambda x: x * x, finish=np.sqrt)
    monkeypatch.setitem(REDUCERS, "length", length)
    g = mp.Graph([(0, 2), (1, 2)])
    assert g.send_recv(np.array([-3.0, 4.0, 1.0]), "length").tolist() == [0, 0, 5]
