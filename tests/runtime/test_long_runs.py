"""Many steps, deep tapes, and arrays too long for a 32-bit index."""

import numpy as np
import pytest

import mpgraph as mp
from tests.runtime.child import problem, python


@pytest.mark.slow
@pytest.mark.parametrize("varying", [False, True], ids=["one graph", "batches of any size"])
def test_memory_stays_flat_over_10_000_steps(varying):
    pytest.importorskip("resource")
    python(f"""
        import gc, resource, sys
        gc.disable()  # Cycles would hold whole tapes between collections.
        rng = np.random.default_rng(0)
        features, ids = rng.standard_normal((3000, 16), "f"), rng.integers(0, 2**30, (6000, 2))
        layer = mp.nn.GATConv(16, 4, num_heads=2)
        optimiser, marks = mp.optim.Adam(layer.parameters()), []
        for step in range(10_000):
            if {varying} or not step:
                n = int(rng.integers(600, 3000)) if step else 1200
                graph = mp.Graph(ids[: n + step % n] % n, n)
            optimiser.zero_grad()
            mp.nn.functional.cross_entropy(layer(graph, features[:n]), ids[:n, 0] % 8).backward()
            optimiser.step()
            if step in (3999, 9999):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                kernels = mp.runtime.compile_source.cache_info().misses
                marks.append((peak / 1024 ** (1 + (sys.platform == "darwin")), kernels))
        (early_mb, early_kernels), (late_mb, late_kernels) = marks
        assert late_mb - early_mb < 5 and late_kernels == early_kernels, marks
    """)


def test_a_tape_of_5000_steps_is_walked_and_freed():
    graph = mp.Graph([(0, 1), (1, 2), (2, 0)])
    h = x = mp.Tensor(np.ones((3, 2)), requires_grad=True)
    for _ in range(5000):
        h = graph.send_recv(h) + x
    h.sum().backward()
    del h
    np.testing.assert_array_equal(x.grad, 5001)


@pytest.mark.parametrize("name", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
def test_a_message_of_500_operations(name):
    def message(u, v, edge):
        for _ in range(250):
            u = u * 0.999 + v
        return u

    graph, x = mp.Graph([(0, 1)]), mp.Tensor(np.ones((2, 1)), requires_grad=True)
    with mp.backend(name):
        graph.recv(graph.send(message, x), "sum").sum().backward()
    np.testing.assert_allclose(x.grad[:, 0], [0.999**250, (1 - 0.999**250) / 0.001])


def test_writing_to_inputs_between_forward_and_backward_changes_nothing(backend):
    def gradient(overwrite):
        graph, x = problem()
        scale, rows = np.ones((graph.num_edges, 1), "f"), np.arange(0, 2000, 3)
        weight = mp.Tensor(np.eye(8, dtype="f"), requires_grad=True)
        loss = (graph.send_ue_recv(x @ weight, scale, "mul") * x)[rows].sum()
        if overwrite:
            x[:], scale[:], rows[:] = 5, 5, 5
        loss.backward()
        return weight.grad

    np.testing.assert_array_equal(gradient(True), gradient(False))


@pytest.mark.slow
def test_arrays_past_2_to_the_31_elements():
    rows, width = 2**25 + 1000, 64
    try:
        x = np.zeros((rows, width), np.float32)  # Pages that are never written take no memory.
    except MemoryError:
        pytest.skip("needs 9 GB of address space")
    x[-1] = last = np.arange(width, dtype=np.float32)
    picks = np.full(5000, rows - 1)
    graph = mp.BiGraph(np.stack([picks, np.arange(5000)], 1), rows, 5000)
    for reducer in ("sum", "max"):
        assert (graph.send_recv(x, reducer).data == last).all()
    tensor = mp.Tensor.borrow(x)
    assert (tensor[picks].data == last).all()
    assert tensor.sum().item() == last.sum()
    np.testing.assert_array_equal(tensor.sum(0), last)
    product = tensor @ np.ones((width, 1), np.float32)
    assert product.data[-1] == last.sum()
    np.testing.assert_array_equal((tensor.transpose() @ product).data[:, 0], last * last.sum())
    positive = (tensor > 0).data  # A result that is itself that long.
    assert np.count_nonzero(positive) == np.count_nonzero(positive[-1]) == width - 1
