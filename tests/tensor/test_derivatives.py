"""`mp.grad` to any order, `retain_grad`, `gradcheck` and `checkpoint`."""

import gc
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph.autograd.ops import Op

# Node 4 only sends, and node 5 has no edge.
EDGES = np.array([(0, 1), (2, 1), (4, 1), (1, 0), (3, 0), (2, 2), (0, 3), (1, 3), (0, 3)])
SRC, DST = EDGES.T
GRAPH = mp.Graph(EDGES, 6)
UNTIED = mp.Graph(EDGES[:-1], 6)  # Without the repeated edge, where rounding picks a max's winner.


@pytest.fixture(params=["numpy", "auto", "numba"])
def backend(request):
    with mp.backend(request.param):
        yield request.param


@pytest.fixture(params=["numpy", "auto"])
def uncompiled(request):
    with mp.backend(request.param):
        yield request.param


def variable(*shape, seed=0):
    return mp.Tensor(np.random.default_rng([seed, *shape]).standard_normal(shape), True)


def on_edges(function, x, graph=GRAPH):
    return graph.send(lambda src, dst, edge: function(src["x"], dst["x"]), {"x": x})


def summed(rows, ids):
    out = np.zeros((6, *rows.shape[1:]))
    np.add.at(out, ids, rows)
    return out


def assert_all_close(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert_allclose(a.numpy(), b.numpy(), rtol=1e-9, atol=1e-11)


# ---- mp.grad


def test_grad_returns_a_tensor_for_each_input_and_touches_no_grad(uncompiled):
    a, b, unused = variable(3), variable(3, seed=1), variable(2, 2)
    gradients = mp.grad((a * b).sum(), [b, unused, a, b])
    assert type(gradients) is tuple
    for got, expected in zip(gradients, [a.data, np.zeros((2, 2)), b.data, a.data], strict=True):
        assert_array_equal(got.numpy(), expected, strict=True)
        assert not got.requires_grad
    assert a.grad is b.grad is unused.grad is None


def test_several_outputs_are_weighted_and_added(uncompiled):
    x, weights = variable(3), np.array([1.0, 2, 3])
    square = x * x
    [got] = mp.grad([square, square.sum(), x, square], x, [weights, None, weights, weights])
    assert_allclose(got.numpy(), 2 * x.data * (2 * weights + 1) + weights)


def test_a_gradient_does_not_change_with_the_callers_array(uncompiled):
    x = variable(3)
    for create_graph in (False, True):
        weights = np.ones(3)
        gradients = [
            mp.grad(y, x, weights, create_graph)[0] for y in (x, x + 1, x.reshape(1, 3)[0])
        ]
        weights[:] = 7
        assert [g.tolist() for g in gradients] == [[1, 1, 1]] * 3


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: mp.grad(x * 2, x), ValueError, "single number"),
        (lambda x: mp.grad(x * 2, x, np.ones(4)), ValueError, "shape"),
        (lambda x: mp.grad([x, x], x, [np.ones(3)]), ValueError, "2 outputs but 1"),
        (lambda x: mp.grad(x.sum(), [x, x.detach()]), ValueError, "Input 1 has no gradient"),
        (lambda x: mp.grad(x.detach().sum(), x), RuntimeError, "no gradient"),
        (lambda x: mp.grad(x.sum(), x.data), TypeError, "must be a Tensor"),
        (lambda x: x.sum().backward(create_graph=True), NotImplementedError, r"mp\.grad"),
        (lambda x: x.detach().retain_grad(), RuntimeError, "no gradient"),
        (lambda x: mp.gradcheck(mp.sin, x, order=0), ValueError, "order"),
    ],
)
def test_misuse_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call(variable(3))


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_gradient_by_an_edge_value(backend, create_graph):
    x = variable(6, 3)
    difference = on_edges(lambda u, v: u - v, x)
    energy = GRAPH.recv(mp.sin(difference), "sum").sum()
    by_edge, by_node = mp.grad(energy, [difference, x], create_graph=create_graph)
    expected = np.cos(x.data[SRC] - x.data[DST])
    assert_allclose(by_edge.numpy(), expected)
    assert_allclose(by_node.numpy(), summed(expected, SRC) - summed(expected, DST), atol=1e-12)
    assert_allclose(GRAPH.recv(by_edge, "sum").numpy(), summed(expected, DST))


def test_forces_from_an_edge_value_can_be_trained(backend):
    def forces(x, w):
        difference = on_edges(lambda u, v: u - v, x)
        energy = GRAPH.recv(mp.tanh(difference @ w), "sum").sum()
        return GRAPH.recv(mp.grad(energy, difference, create_graph=True)[0], "sum")

    assert mp.gradcheck(forces, variable(6, 3), variable(3, 2))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("how", ["sum", "max"])
def test_the_gradient_by_values_that_a_rewrite_would_remove(how, dtype, create_graph):
    def gradients(backend, asked):
        with mp.backend(backend):
            x, w = variable(6, 10), variable(20, 10)
            h = mp.tanh(x).astype(dtype) * 0.3
            u, v = on_edges(lambda u, v: u, h, UNTIED), on_edges(lambda u, v: v, h, UNTIED)
            joined = mp.concat([mp.sin(u), u - v], -1)
            product = joined @ w.astype(dtype)
            message = mp.tanh(product) if how == "max" else product + 1
            out = UNTIED.recv(message, how)
            loss = (out * out).sum()
            values = [x, w, h, u, v, joined, product, message, out, loss]
            return mp.grad(loss, [values[i] for i in asked], create_graph=create_graph)

    for asked in [*([i] for i in range(10)), range(10)]:
        for got, expected in zip(gradients("auto", asked), gradients("numpy", asked)):
            assert_allclose(got.numpy(), expected.numpy(), 1e-4, 1e-4, err_msg=str(asked))


def test_equal_values_have_gradients_of_their_own(uncompiled):
    x = variable(3)
    a, b = mp.sin(x), mp.sin(x)
    by_a, by_b, by_x = mp.grad((2 * a + 3 * b).sum(), [a, b, x])
    assert (by_a.tolist(), by_b.tolist()) == ([2, 2, 2], [3, 3, 3])
    assert_allclose(by_x.numpy(), 5 * np.cos(x.data))


def test_the_gradient_by_a_value_that_was_computed_with_others(uncompiled):
    x = variable(6, 3)
    a, b = GRAPH.recv(on_edges(lambda u, v: u, x), lambda m: (m.reduce_sum(m), m.reduce_sum(m)))
    by_a, by_b = mp.grad((2 * a + 3 * b).sum(), [a, b])
    assert_array_equal(by_a.numpy(), np.full((6, 3), 2))
    assert_array_equal(by_b.numpy(), np.full((6, 3), 3))


def test_derivatives_up_to_the_fourth(backend):
    x = variable(6, 3)
    y = GRAPH.recv(on_edges(lambda u, v: mp.sin(2 * u), x), "sum")
    degree = np.bincount(SRC, minlength=6)[:, None]
    for n in range(1, 5):
        [y] = mp.grad(y.sum(), x, create_graph=True)
        assert_allclose(y.numpy(), degree * 2**n * np.sin(2 * x.data + n * np.pi / 2), atol=1e-12)


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min", "std", "logsumexp", "softmax"])
def test_third_derivatives_of_each_reduction(uncompiled, how):
    def function(x):
        messages = on_edges(lambda u, v: mp.sin(u) * v, x, UNTIED)
        return UNTIED.recv(messages, lambda m: [getattr(m, f"reduce_{how}")(m)])[0]

    assert mp.gradcheck(function, variable(6, 1), order=3)


def test_grad_outputs_have_a_gradient_too(uncompiled):
    x, weights = variable(6, 2), variable(6, 2, seed=1)
    [pulled] = mp.grad(GRAPH.send_recv(x * x, "sum"), x, weights, create_graph=True)
    [pushed] = mp.grad(pulled.sum(), weights)
    assert_allclose(pushed.numpy(), summed(2 * x.data[SRC], DST))


def test_second_derivatives_build_no_per_edge_array():
    x, w = variable(6, 3), variable(3)
    with mp.backend("numba"), mp.explain() as report:
        energy = GRAPH.recv(on_edges(lambda u, v: mp.tanh((u - v) * w), x), "sum").sum()
        [forces] = mp.grad(energy, x, create_graph=True)
        (forces * forces).sum().backward()
    assert not report.materialized
    assert all(kernel.compiled for kernel in report.kernels if kernel.on_edges)
    assert np.abs(w.grad).min() > 0


@pytest.mark.parametrize("create_graph", [False, True])
def test_nothing_is_computed_for_an_input_that_was_not_asked_for(uncompiled, create_graph):
    calls = []
    spy = mp.custom_op(np.copy, lambda g, out, x: calls.append(g) or g)
    x, w = variable(6, 3), variable(3)
    h = spy(x)
    loss = GRAPH.send_recv(h * w, "sum").sum()
    mp.grad(loss, [w, h], create_graph=create_graph)
    assert not calls
    mp.grad(loss, x, create_graph=create_graph)
    assert len(calls) == 1


def test_no_kernel_runs_for_an_end_that_was_not_asked_for():
    a, b = variable(6, 3), variable(6, 3, seed=1)
    with mp.backend("auto"):
        messages = GRAPH.send(lambda src, dst, _: mp.tanh(src["a"] * dst["b"]), {"a": a, "b": b})
        loss = GRAPH.recv(messages, "sum").sum()
        for x, name in ((a, "backward_src"), (b, "backward_dst")):
            with mp.explain() as report:
                mp.grad(loss, x)
            assert [kernel.name for kernel in report.kernels if kernel.on_edges] == [name]


# ---- retain_grad


def test_retain_grad_fills_only_what_was_named(backend):
    x = variable(6, 3)
    h = mp.tanh(x)
    message = on_edges(lambda u, v: u * v, h)
    out = GRAPH.recv(message, "sum")
    message.retain_grad()
    out.retain_grad()
    loss = (out * out).sum()
    for times in (1, 2):
        loss.backward()
        assert type(out.grad) is type(message.grad) is np.ndarray
        assert_allclose(out.grad, times * 2 * out.data)
        assert_allclose(message.grad, times * 2 * out.data[DST])
        assert_allclose(x.grad, times * mp.grad(loss, x)[0].numpy())
    assert h.grad is None


def test_a_retained_tensor_ignores_other_graphs(uncompiled):
    x = variable(3)
    kept = x * 2
    kept.retain_grad()
    (x * 2).sum().backward()
    assert kept.grad is None


# ---- gradcheck, and operations of one's own


def test_gradcheck_rejects_a_wrong_second_derivative(uncompiled):
    cube = Op("cube", lambda x: x * x * x, [lambda g, out, x: g * 3 * x * x])
    wrong = Op("cube", lambda x: x * x * x, [lambda g, out, x: g * 3 * x * x.detach()])
    assert mp.gradcheck(cube, variable(4), order=3)
    assert mp.gradcheck(wrong, variable(4))
    with pytest.raises(AssertionError, match="derivative of order 2 of input 0"):
        mp.gradcheck(wrong, variable(4), order=2)


@pytest.mark.parametrize(
    "around", [lambda f, x: f(x), lambda f, x: f(x) + x * x, lambda f, x: mp.sin(f(2 * x))]
)
def test_a_custom_op_refuses_a_second_derivative(uncompiled, around):
    cube = mp.custom_op(lambda x: x**3, lambda g, out, x: 3 * g * x * x)
    x = variable(4)
    assert mp.gradcheck(lambda x: around(cube, x), x)
    [first] = mp.grad(around(cube, x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="custom_op has no second derivative"):
        first.sum().backward()


def test_a_second_derivative_may_pass_beside_a_custom_op(uncompiled):
    cube = mp.custom_op(lambda x: x**3, lambda g, out, x: 3 * g * x * x)
    x, w = variable(4), variable(4, seed=1)
    [first] = mp.grad((x * x * cube(w)).sum(), x, create_graph=True)
    first.sum().backward()
    assert_allclose(w.grad, 6 * x.data * w.data**2)


# ---- checkpoint


def block(x, w):
    h = mp.dropout(mp.tanh(x @ w), 0.3)
    return GRAPH.recv(on_edges(lambda u, v: mp.dropout(u * mp.sin(v), 0.3), h), "max") + x


def two_blocks(call, x, w):
    return call(block, call(block, x, w), w)


def plainly(function, *args):
    return function(*args)


def two_orders(function):
    """The result, both orders of its derivatives, and the next draw of the random stream."""
    mp.seed(1)
    inputs = variable(6, 3), variable(3, 3)
    out = function(*inputs)
    plain = mp.grad((out * out).sum(), inputs)
    first = mp.grad((out * out).sum(), inputs, create_graph=True)
    second = mp.grad(sum((g * g).sum() for g in first), inputs)
    return out, *plain, *first, *second, mp.dropout(np.ones(32))


@pytest.mark.parametrize(
    "checkpointed",
    [
        lambda x, w: two_blocks(mp.checkpoint, x, w),
        lambda x, w: mp.checkpoint(two_blocks, mp.checkpoint, x, w),
        lambda x, w: mp.checkpoint(lambda: {"out": [two_blocks(plainly, x, w)]})["out"][0],
        lambda x, w: block(mp.checkpoint(block, x, w=w), w),
    ],
    ids=["in turn", "nested", "captured", "keyword"],
)
def test_a_checkpoint_changes_no_value_gradient_or_mask(backend, checkpointed):
    with mp.backend("numpy"):
        expected = two_orders(lambda x, w: two_blocks(plainly, x, w))
    assert_all_close(two_orders(checkpointed), expected)


def test_a_checkpoint_within_a_message(backend):
    def function(call):
        def run(x, w):
            edge_network = lambda u, v: mp.dropout(mp.tanh((u * v) @ w), 0.3)  # noqa: E731
            return GRAPH.recv(on_edges(lambda u, v: call(edge_network, u, v), x), "sum")

        return run

    assert_all_close(two_orders(function(mp.checkpoint)), two_orders(function(plainly)))


def test_a_checkpoint_recomputes_with_the_values_of_its_time(uncompiled):
    x, w = variable(6, 3), variable(3, 3)
    mp.seed(0)
    expected = mp.grad(block(x, w).sum(), x)
    mp.seed(0)
    out = mp.checkpoint(block, x, w)
    w.data = w.data * 2
    assert_all_close(mp.grad(out.sum(), x), expected)


@pytest.mark.parametrize("by_round", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_a_checkpoint_frees_the_arrays_within(backend, nested, by_round):
    # Arrays this small come from NumPy, which tracemalloc sees, and not from the pool.
    x, w = variable(6, 300), variable(300, 300)

    def layers(h):
        for _ in range(12):
            h = mp.tanh(GRAPH.send_recv(h @ w, "mean") if by_round else h @ w)
        return h

    def arrays_held(call):
        def run():
            out = call(lambda: call(layers, call(layers, x))) if nested else call(layers, x)
            out.numpy()
            return out

        run()  # Plans are made once, and stay.
        tracemalloc.start()
        out = run()
        gc.collect()
        snapshot = tracemalloc.take_snapshot()
        tracemalloc.stop()
        arrays = snapshot.filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        return sum(trace.size for trace in arrays.traces) / out.data.nbytes

    assert arrays_held(plainly) >= 12
    assert arrays_held(mp.checkpoint) < 2


def test_a_checkpoint_under_no_grad_is_a_plain_call(uncompiled):
    x = variable(3)
    with mp.no_grad():
        out = mp.checkpoint(mp.sin, x)
    assert not out.requires_grad
    assert_allclose(out.numpy(), np.sin(x.data))


def test_a_value_that_was_computed_for_a_detached_result_keeps_its_gradient():
    rng = np.random.default_rng(0)
    g, arrays = mp.Graph(rng.integers(9, size=(40, 2))), (rng.normal(size=(9, 3)), np.eye(3))

    def loss(x, weight):
        mean = g.send(lambda src, dst, edge: mp.tanh(src @ weight), x).sum(0) / 40
        with mp.no_grad():
            (mean.reshape(1, 3) @ weight).numpy()
        return mean * mean

    assert mp.gradcheck(loss, *arrays)
