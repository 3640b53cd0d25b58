"""A plan and its kernels depend on a step's structure, and not on its graph or number of rows."""

from unittest import mock

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.compiler import launch, plan


def forces(layer, g, x):
    return mp.grad(mp.tanh(layer(g, x)).sum(), x, create_graph=True)[0]


MODELS = {
    "GCN": (lambda: mp.nn.GCNConv(12, 4), lambda layer, g, x: mp.dropout(mp.relu(layer(g, x)))),
    "GAT": (lambda: mp.nn.GATConv(12, 4, num_heads=2), lambda layer, g, x: layer(g, x)),
    "chosen rows": (lambda: mp.nn.GCNConv(12, 4), lambda layer, g, x: layer(g, x)[: len(x) // 3]),
    "checkpoint": (lambda: mp.nn.GCNConv(12, 4), mp.checkpoint),
    "forces": (lambda: mp.nn.GCNConv(12, 4), forces),
    "statistics": (
        lambda: mp.nn.Linear(12, 4),
        lambda layer, g, x: g.recv(
            g.send(lambda src, dst, edge: layer(src["x"] - dst["x"]), {"x": x}),
            lambda msg: mp.relu(msg.reduce_max(msg)) + msg.reduce_std(msg),
        ),
    ),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_new_graph_of_another_size_makes_no_plan_and_no_kernel(model):
    make_layer, run = MODELS[model]
    layer, rng = make_layer(), np.random.default_rng(0)

    def step(num_nodes, num_edges):
        """Returns how many plans and kernels it made."""
        g = mp.Graph(rng.integers(0, num_nodes - 2, (num_edges, 2)), num_nodes)
        x = mp.Tensor(rng.standard_normal((num_nodes, 12), np.float32), requires_grad=True)
        plans = plan._general_plan.cache_info().misses
        spy = mock.patch.object(launch, "compile_source", wraps=launch.compile_source)
        with mp.backend("numba"), spy as compile_source:
            (run(layer, g, x) ** 2).mean().backward()
        return plan._general_plan.cache_info().misses - plans, compile_source.call_count

    plan.cached_plan.cache_clear()
    plan._general_plan.cache_clear()
    # All are large, since NumPy takes the steps on few node rows.
    assert min(step(20_000, 60_000)) > 0
    for sizes in [(20_000, 60_000), (18_001, 77_777), (31_000, 25_000)]:
        assert step(*sizes) == (0, 0), sizes
