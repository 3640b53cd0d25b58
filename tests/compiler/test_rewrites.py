"""Each rewrite against each operation: it fires, and neither values nor gradients change.

The backend "numpy" rewrites nothing. On this small graph "auto" runs the plan without compiling it.
"""

import inspect
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.autograd import ops
from mpgraph.autograd.ops import Kind
from mpgraph.compiler import graphs, plan
from mpgraph.compiler.stages import optimise

# Node 4 only sends, node 5 only receives, and node 6 has no edge.
EDGES = [(0, 1), (2, 1), (4, 1), (1, 0), (3, 0), (2, 2), (0, 3), (1, 3), (0, 3), (4, 5), (2, 5)]
NODES, WIDTH = 7, optimise.NARROW + 2
GRAPH = mp.Graph(EDGES, NODES)

TABLE = {name: op for name, op in vars(ops).items() if isinstance(op, ops.Op)}
TABLE = {name: op for name, op in TABLE.items() if not name.startswith("_")}
# The operations whose operands are not simply floats of one shape.
SPELLINGS = {
    "where": lambda a, b: mp.where(a > b, a, b * 2),
    "cast": lambda a, b: a.astype(np.float32).astype(a.dtype),
    "detach": lambda a, b: a.detach() * b,
    "dropout": lambda a, b: mp.dropout(a, 0.4),
    "bitwise_and": lambda a, b: (a > 0) & (b > 0),
    "bitwise_or": lambda a, b: (a > 0) | (b > 0),
    "bitwise_xor": lambda a, b: (a > 0) ^ (b > 0),
    "invert": lambda a, b: ~(a > 0),
    "reshape": lambda a, b: a.reshape(len(a), 2, -1).reshape(a.shape),
    "broadcast_to": lambda a, b: np.broadcast_to(a[:, :1], a.shape),
    "transpose": lambda a, b: a.reshape(len(a), 2, -1).transpose(0, 2, 1).reshape(a.shape),
    "cumsum": lambda a, b: np.cumsum(a, 1),
    "window": lambda a, b: a[:, ::-1],
    "concat": lambda a, b: mp.concat([a[:, 3:], b[:, :3]], 1),
    "lookup": lambda a, b: a * mp.Tensor(np.tri(2, a.shape[1], dtype=a.dtype))[(b[:, 0] > 0) * 1],
    "index": lambda a, b: a[:, np.arange(a.shape[1]) // 2],
    "matmul": lambda a, b: a @ np.tri(a.shape[1], dtype=a.dtype),
}
# No program spells these. They arise as the gradient or the inside of an operation above.
INDIRECT = {"pad", "split", "scatter", "unindex", "outer_sum"}
INDIRECT |= {"positions", "positions_in_row", "random_bits"}


def spelled(name):
    """The operation as a function of two values, whose shape and dtype it keeps."""
    op = TABLE[name]

    def plain(a, b):
        if op.kind in (Kind.FOLD, Kind.ALONG_AXIS):
            return np.broadcast_to(op(a, axis=(1,)), a.shape)
        count = getattr(op.forward, "nin", 0) or len(inspect.signature(op.forward).parameters)
        return op(*(a, b)[:count])

    return lambda a, b: SPELLINGS.get(name, plain)(a, b).astype(a.dtype)


# For each rule, a round that it should rewrite. `f` is the operation, `u`, `v` and `e` are an
# edge's rows, and `W`, `b` and `c` a matrix, a row and a number per edge.
ROUNDS = {
    "drop_needless_detach": ["sum: f(fixed.detach() * u, v)"],
    "join_reshapes": ["sum: f(u.reshape(len(u), 2, -1).reshape(u.shape), v)"],
    "product_by_type": ["sum: f(e, u)[:, None] @ mp.stack([W, W * W])[(c[:, 0] > 0) * 1]"],
    "spell_out_own_matrices": ["max: f(e, u)[:, None] @ (v[:, :, None] * e[:, None, :2])"],
    "split_concat": ["max: mp.concat([u, f(v, v * 2), f(e, u)], -1) @ mp.concat([W, W * 2, -W])"],
    "spell_out_narrow_product": ["sum: f(e, u)[:, :3] @ W[:3]", "max: f(e, v) @ W[:, :1]"],
    "distribute_product": [
        "sum: f((u - v) @ W, e)",
        "max: (f(u * 3, u * 2) + v) @ W + (v * 2 - u) @ W",
    ],
    "reduce_parts": [f"{how}: mp.concat([f(u, v), e], -1)" for how in ("mean", "min", "prod")],
    "product_after_sum": [
        "sum: mp.sin(f(e, u)) @ W + f(v, e)",
        "mean: b - c * ((f(e, u) * v) @ W)",
        "sum: ((f(e, u) * v) @ W - b) / 2",
        "sum: mp.concat([f((u * e) @ W, v), f(v, (u * e) @ W), (u * e) @ W], -1)",
    ],
    "rising_function_after_max": [
        f"{how}: mp.concat([f(u + v, e), mp.tanh(u * e)], -1)" for how in ("max", "min")
    ],
    "_on_nodes": ["sum: f(u @ W, u) * e", "mean: e * f(mp.sin(v), v + b) + mp.sin(u)"],
    "drop_alias": ["sum: f(u, v) * e.detach()"],
    "sum_of_winners": ["max: f(e, v) - u", "min: v + f(e, u)"],
    "with_winner": [f"{how}: f(u, e) + b" for how in ("max", "min")],
}
# A pass that is not made of rules is seen by the function with which it changes a node.
CHANGES = {"hoist": "_on_nodes", "keep_winners": "with_winner"}


def forget_plans():
    plan.cached_plan.cache_clear()
    plan._general_plan.cache_clear()


@contextmanager
def rules_fired():
    """The names of the rules that replaced a node within the block."""
    fired = set()

    def watched(rule):
        def call(node):
            if (better := rule(node)) is not None:
                fired.add(rule.__name__)
            return better

        return call

    def rewrite(outputs, *rules):
        return graphs.rewrite(outputs, *map(watched, rules))

    def replace(outputs, chosen, change):
        return graphs.replace(outputs, chosen, watched(change))

    forget_plans()
    with mock.patch.multiple(optimise, rewrite=rewrite, replace=replace):
        yield fired


def inputs(dtype, special=None):
    """With `special`, some features hold that value, and so does all of the node without edges."""
    rng = np.random.default_rng(0)
    shapes = {"x": (NODES, WIDTH), "e": (len(EDGES), WIDTH), "c": (len(EDGES), 1)}
    shapes |= {"W": (WIDTH, WIDTH), "b": (WIDTH,)}
    arrays = {name: rng.uniform(-1.5, 1.5, shape).astype(dtype) for name, shape in shapes.items()}
    arrays["W"] /= 3
    if special is not None:
        arrays["x"][4, 1] = arrays["x"][6] = arrays["e"][3, 2] = special
    return arrays


def outcome(source, f, arrays, backend):
    """The round's result, and the gradient of each input."""
    how, message = source.split(": ")
    tensors = {name: mp.Tensor(x, requires_grad=True) for name, x in arrays.items()}

    def send(src, dst, edge):
        rows = {"u": src["x"], "v": dst["x"], "fixed": dst["fixed"], **edge}
        return eval(message, {"mp": mp, "f": f, **tensors, **rows})

    with mp.backend(backend):
        mp.seed(0)
        on_nodes = {"x": tensors["x"], "fixed": arrays["x"]}
        on_edges = {name: tensors[name] for name in "ec"}
        out = GRAPH.recv(GRAPH.send(send, on_nodes, edge_feat=on_edges), how)
        results = {"out": out.numpy()}
        if out.requires_grad:
            seed = np.random.default_rng(1).uniform(0.5, 1, out.shape)
            gradients = mp.grad(out, list(tensors.values()), seed)
            results |= {name: g.numpy() for name, g in zip(tensors, gradients)}
    return results


def assert_only_rounding_changed(got, expected, what):
    """A finite value or gradient stays what it is, and a value that is not finite stays so."""
    assert got.keys() == expected.keys()
    for name, x in expected.items():
        finite, message = np.isfinite(x), f"{name} of {what}"
        scale = np.abs(x[finite]).max(initial=1)
        np.testing.assert_allclose(got[name][finite], x[finite], 0, 2e-5 * scale, err_msg=message)
        if name == "out":
            assert np.isnan(got[name][np.isnan(x)]).all(), f"{message} lost a NaN"
            assert not np.isfinite(got[name][~finite]).any(), f"{message} lost an infinity"


def check_rule(rule, name, backend="auto"):
    dtype = np.float32 if rule == "distribute_product" else np.float64  # It leaves float64 alone.
    for source in ROUNDS[rule]:
        with rules_fired() as fired:
            outcome(source, spelled(name), inputs(dtype), backend)
        assert rule in fired, source
        for special in (None, np.nan, np.inf, -np.inf, 0):
            got, expected = (
                outcome(source, spelled(name), inputs(dtype, special), each)
                for each in (backend, "numpy")
            )
            assert_only_rounding_changed(got, expected, f"`{source}` with {special}")


@pytest.mark.parametrize("name", sorted(TABLE.keys() - INDIRECT))
@pytest.mark.parametrize("rule", ROUNDS)
def test_a_rule_changes_only_rounding(rule, name):
    check_rule(rule, name)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ROUNDS)
def test_a_rule_changes_only_rounding_in_kernels(rule):
    check_rule(rule, "multiply", "numba")


def test_every_rule_has_a_round():
    public = {
        CHANGES.get(name, name)
        for name, x in vars(optimise).items()
        if inspect.isfunction(x) and x.__module__ == optimise.__name__
        if name == x.__name__ and not name.startswith("_")
    }
    assert public == ROUNDS.keys()


@pytest.mark.parametrize("name", ["negative", "absolute", "sin", "log"])
def test_a_function_wrongly_marked_as_rising_is_noticed(name, monkeypatch, request):
    request.addfinalizer(forget_plans)
    monkeypatch.setattr(TABLE[name], "rising", True)
    with pytest.raises(AssertionError, match="out of"):
        check_rule("rising_function_after_max", name)


@pytest.mark.parametrize("name", [name for name, op in TABLE.items() if op.rising])
def test_each_rising_function_moves_behind_the_max(name):
    with rules_fired() as fired:
        outcome("max: f(u + v, e)", spelled(name), inputs(np.float32), "auto")
    assert "rising_function_after_max" in fired


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize(
    "spelling", ["b + {h} @ W", "{h} @ W - b", "({h} @ W) / 2", "b - {h} @ W", "-({h} @ W + b) * 3"]
)
def test_the_spelling_of_a_last_layer_does_not_change_its_plan(how, spelling):
    def planned(message):
        source = f"{how}: {message.format(h='mp.relu(u + v)')}"
        with mp.explain() as report:
            got = outcome(source, None, inputs(np.float32), "auto")
        expected = outcome(source, None, inputs(np.float32), "numpy")
        assert_only_rounding_changed(got, expected, source)
        return [kernel.name for kernel in report.kernels if kernel.on_edges], report.materialized

    (kernels, built), (usual_kernels, usually_built) = planned(spelling), planned("{h} @ W + b")
    assert built == usually_built == []
    assert Counter(kernels) <= Counter(usual_kernels)  # Without a bias there is less to do.


@pytest.mark.parametrize("requires_grad", [False, True])
def test_four_statistics_take_one_kernel_with_two_passes(requires_grad):
    x = inputs(np.float32)["x"]

    def statistics(msg):
        return [getattr(msg, f"reduce_{how}")(msg["h"]) for how in ("mean", "max", "min", "std")]

    def run():
        features = {"x": mp.Tensor(x, requires_grad)}
        messages = GRAPH.send(lambda src, dst, edge: {"h": src["x"] * dst["x"]}, features)
        return GRAPH.recv(messages, statistics)

    with mp.backend("numba"), mp.explain() as report:
        results = run()
    [kernel] = [kernel for kernel in report.kernels if kernel.on_edges]
    assert 1 <= kernel.source.count("for e in range(first, last") <= 2
    assert not report.materialized
    for got, function in zip(results, (np.mean, np.max, np.min, np.std)):
        np.testing.assert_allclose(got.numpy()[1], function(x[[0, 2, 4]] * x[1], 0), atol=1e-6)


def test_the_deviation_of_a_product_has_an_accurate_gradient():
    """A bias shifts all of a node's messages alike, so its gradient cancels to 0."""
    arrays = inputs(np.float32)
    rows, bias = 1 + arrays["e"] / 100, mp.Tensor(arrays["b"], requires_grad=True)
    with mp.backend("auto"):
        sent = GRAPH.send(lambda *args: args[2]["e"] @ arrays["W"] + bias, edge_feat={"e": rows})
        GRAPH.recv(sent, lambda msg: msg.reduce_std(msg)).sum().backward()
    assert np.abs(bias.grad).max() < 1e-6
