"""What is fused, rewritten and compiled, as `mp.explain` reports it, and how it is steered."""

import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

N, E = 12, 30


def random_graph(nodes=N, edges=E):
    return mp.Graph(np.random.default_rng(0).integers(0, nodes, (edges, 2)), nodes)


def normal(*shape):
    return mp.Tensor(np.random.default_rng(shape).standard_normal(shape, np.float32), True)


def attention(g, slope=0.2, p=0.5):
    """A GAT layer, forward and backward. Returns the result and the gradients."""
    feats = {key: normal(g.num_nodes, 2, width) for key, width in [("h", 4), ("a", 1), ("b", 1)]}

    def message(src, dst, edge):
        return {"score": mp.leaky_relu(src["a"] + dst["b"], slope), "h": src["h"]}

    def attend(msg):
        return msg.reduce_sum(mp.dropout(msg.reduce_softmax(msg["score"]), p) * msg["h"])

    out = g.recv(g.send(message, feats), attend)
    out.backward(out.data)
    return [out.data, *(x.grad for x in feats.values())]


def explained(message, reducer="sum"):
    """The report on `message(src, dst, edge)`, forward and backward, on features of width 4."""
    g = random_graph()
    with mp.explain() as plan:
        msgs = g.send(message, normal(N, 4), edge_feat=normal(E, 4).detach())
        g.recv(msgs, reducer).sum().backward()
    return plan


def sources(plan):
    return [kernel.source for kernel in plan.kernels if kernel.on_edges]


def test_a_gat_training_step_builds_no_per_edge_array():
    g, layer = random_graph(), mp.nn.GATConv(5, 4, feat_drop=0.5, attn_drop=0.5, num_heads=2)
    optimiser = mp.optim.Adam(layer.parameters())
    with mp.explain() as plan:
        mp.nn.functional.cross_entropy(layer(g, normal(N, 5)), np.arange(N) % 8).backward()
        optimiser.step()
    assert plan.materialized == []
    names = [kernel.name for kernel in plan.kernels]
    assert "softmax_sum" in names and "backward_src" in names
    assert "random_bits" in sources(plan)[0]


@pytest.mark.parametrize(
    "step",
    [
        attention,
        lambda g: g.recv(g.send_uv(normal(N, 4), normal(N, 4)) @ W, "max").sum().backward(),
        lambda g: (
            g.recv(normal(E), lambda msg: {"std": msg.reduce_std(msg)})["std"].sum().backward()
        ),
        lambda g: (
            g.recv(mp.relu(g.send_uv(normal(N, 4), normal(N, 4))) @ W, "mean").sum().backward()
        ),
    ],
)
def test_a_steps_arrays_are_freed_without_the_cycle_collector(step):
    g = random_graph()
    step(g)  # Plans are made once and kept.
    gc.collect()
    gc.disable()
    try:
        step(g)
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_the_report_reads_well():
    with mp.explain() as plan:
        attention(random_graph())
    text = str(plan)
    assert "Per-edge arrays built: none" in text and f"softmax_sum, over {E} edges" in text
    assert all(word in text for word in ("def softmax_sum(", "score", "h_u", "for e in range"))


def test_kernels_use_the_names_of_captured_parameters():
    class Layer(mp.nn.Module):
        def __init__(self):
            self.gain = mp.nn.Parameter(np.ones(4))

        def message(self, src, dst, edge):
            return src * dst * self.gain + shift

    g, shift = random_graph(), normal(4)
    with mp.explain() as plan:
        g.recv(g.send(Layer().message, normal(N, 4)), "sum").sum().backward()
    assert "x[u] * x[v]) * gain) + shift" in plan.kernels[0].formula
    assert all(name in sources(plan)[0] for name in ("gain_in", "shift_in"))
    assert all(f"grad_{name}" in str(plan) for name in ("gain", "shift"))


def test_the_graph_can_be_shown_after_each_pass():
    g = random_graph()
    with mp.explain(passes=True) as plan, mp.explain() as plain:
        g.recv(g.send(lambda s, d, e: mp.tanh(s) * d, normal(N, 4)), "sum")
    passes = dict(plan.passes)
    assert f"# float32[{E}, 4]" in re.search("tanh.*", passes["as written"])[0]
    assert f"# float32[{N}, 4]" in re.search("tanh.*", passes["hoist"])[0]
    assert "canonicalise: no change" in str(plan) and plain.passes == []


def test_operations_on_node_rows_become_one_kernel():
    x, bias, skip = normal(3000, 16), normal(16), normal(3000, 16) * 1
    skip.numpy()
    with mp.backend("numba"), mp.explain() as plan:
        (mp.dropout(mp.gelu(x + bias), 0.1) + skip).numpy()
    assert [(kernel.name, kernel.compiled) for kernel in plan.kernels] == [("nodes", True)]


def test_reports_nest_and_end():
    g = random_graph()
    with mp.explain() as outer:
        g.send_recv(normal(N))
        with mp.explain() as inner:
            g.send_recv(normal(N), "max")
    g.send_recv(normal(N))
    assert [kernel.name for kernel in outer.kernels] == ["reduce_sum", "reduce_max"]
    assert [kernel.name for kernel in inner.kernels] == ["reduce_max"]


def test_a_features_name_never_becomes_code(backend):
    g, key = random_graph(), "h): pass\nraise SystemExit  # é"
    with mp.explain() as plan:
        out = g.recv(g.send(lambda src, dst, edge: src, {key: normal(N)}), "sum")
    assert_array_equal(out.numpy(), g.send_recv(normal(N)).numpy())
    assert not any("raise SystemExit" in source for source in sources(plan))


# ---- Rewrites

W, TALL, WIDE, BIAS = normal(4, 3), normal(8, 3), normal(4, 20), normal(3)
FUSED = {
    "elementwise": lambda s, d, e: np.where(s > d, np.exp(s) * e, mp.sigmoid(d) / 2),
    "shapes": lambda s, d, e: np.concatenate([s[:, ::2], d], 1).reshape(-1, 2, 3).swapaxes(1, 2),
    "feature axes": lambda s, d, e: mp.softmax(s * d) * (s + e).max(1, keepdims=True),
    "captured parameter": lambda s, d, e: (s + d) * W[:, 0],
    "linear": lambda s, d, e: mp.relu(s @ WIDE + BIAS[0]),
    "linear of a concat": lambda s, d, e: mp.relu(mp.concat([s, d], 1) @ TALL),
    "linear of a sum": lambda s, d, e: mp.relu((s + d) @ W),
    "linear of a scaled row": lambda s, d, e: mp.relu((s * e[:, :1]) @ W),
    "edgeconv": lambda s, d, e: mp.relu(mp.concat([d, s - d], 1) @ TALL),
    "dot product": lambda s, d, e: mp.tanh(s * d) @ W[:, 0],
    "last layer before a sum": lambda s, d, e: mp.relu(s + d) @ W + BIAS,
}


@pytest.mark.parametrize("name", FUSED)
def test_it_builds_nothing(name):
    assert explained(FUSED[name]).materialized == []


@pytest.mark.parametrize("name", ["var", "std", "logsumexp"])
def test_statistics_build_nothing(name):
    plan = explained(lambda s, d, e: s * d, lambda msg: getattr(msg, f"reduce_{name}")(msg))
    assert plan.materialized == []


def test_costly_work_at_one_end_moves_to_the_nodes():
    plan = explained(lambda s, d, e: mp.tanh(s) * d)
    assert not any("tanh" in source for source in sources(plan))
    assert any("tanh" in kernel.source and kernel.rows == N for kernel in plan.kernels)


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize(
    "message",
    [
        lambda s, d: mp.relu(s - d),
        lambda s, d: mp.tanh(d - s),
        lambda s, d: mp.leaky_relu(s + d, 0.2),
        lambda s, d: mp.leaky_relu(s + d, -0.2),
        lambda s, d: mp.elu(s + d[:, :1], -1.0),
        lambda s, d: mp.exp(s[:, :1] + d),
    ],
)
def test_an_extreme_of_a_rising_or_falling_function(message, name):
    g, x = random_graph(), normal(N, 4)
    src, dst = g.edges.T
    moved = g.recv(g.send(lambda s, d, e: message(s, d), x), name)
    assert_allclose(moved.numpy(), g.recv(message(x[src], x[dst]), name).numpy(), rtol=1e-6)


def test_a_long_expression_at_one_end_stays_on_the_nodes():
    def message(src, dst, edge):
        for _ in range(200):
            src = mp.sin(src)
        return src

    assert explained(message).materialized == []


def test_a_logarithm_of_an_unused_row_does_not_spoil_the_weights_gradient(backend):
    g, weight = mp.Graph([(0, 1)]), mp.Tensor(np.ones((1, 2)), True)
    g.recv(g.send(lambda s, d, e: mp.log(s) @ weight, [[np.e], [0]]), "sum").sum().backward()
    assert_allclose(weight.grad, [[1, 1]])


# ---- Falling back


@pytest.mark.parametrize(
    ("message", "shape", "words"),
    [
        (lambda s, d, e: mp.relu(mp.relu((s + d) @ WIDE) @ WIDE.T), (E, 4), "product's gradient"),
        (lambda s, d, e: s[:, [2, 0]], (E, 4), "index cannot be fused"),
        (lambda s, d, e: s - s.max(0), (E, 4), "max cannot be fused"),
        (lambda s, d, e: s * np.cumprod(e * 2, 1), (E, 4), "np.cumprod cannot be fused"),
        (lambda s, d, e: s * d.numpy(), (E, 4), "values were read"),
        (lambda s, d, e: s.astype(np.float16), (E, 4), "float16"),
        (lambda s, d, e: sum(mp.sin(s * d + i) for i in range(40)), (E, 4), "operations"),
    ],
)
def test_a_fallback_gives_its_reason(message, shape, words):
    plan = explained(message)
    assert any(x.shape == shape and words in x.reason for x in plan.materialized), str(plan)
    assert words in str(plan)


@pytest.mark.parametrize(("inputs", "built"), [(20, []), (40, [(E, 4)])])
def test_a_costly_edge_encoder_builds_only_the_gradient_that_the_sources_sum(inputs, built):
    g, weight = random_graph(), normal(inputs, 4)
    with mp.explain() as plan:
        edges = normal(E, inputs).detach()
        msgs = g.send(lambda s, d, e: mp.relu(e @ weight + s), normal(N, 4), edge_feat=edges)
        g.recv(msgs, "sum").sum().backward()
    assert [x.shape for x in plan.materialized] == built


def test_a_value_that_is_read_twice_is_built_once():
    plan = explained(lambda s, d, e: s * (both := e * 2).numpy() * both.numpy())
    assert len(plan.materialized) == 1


# ---- Backends, threads and the cache


def test_auto_compiles_for_large_graphs_only_and_shows_the_same_source():
    with mp.backend("auto"), mp.explain() as tiny:
        attention(random_graph())
    with mp.backend("auto"), mp.explain() as large:
        attention(random_graph(edges=5000))
    assert not any(kernel.compiled for kernel in tiny.kernels)
    assert all(kernel.compiled for kernel in large.kernels if kernel.on_edges)
    assert sources(tiny) == sources(large) != []


def test_the_numpy_backend_says_that_it_fuses_nothing():
    with mp.backend("numpy"), mp.explain() as plan:
        random_graph().send_recv(normal(N, 4))
    assert plan.kernels == []
    assert [(x.shape, x.reason) for x in plan.materialized] == [((E, 4), "the backend is numpy")]


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="auto, numba, numpy"), mp.backend("cuda"):
        pass


def test_scalars_and_the_graphs_size_are_not_part_of_a_kernel():
    def kernels(*args):
        with mp.backend("numba"), mp.explain() as plan:
            attention(*args)
        return [kernel.source for kernel in plan.kernels]

    assert kernels(random_graph(), 0.2, 0.5) == kernels(random_graph(40, 700), 0.37, 0.1)


def test_the_thread_count_changes_no_bit():
    edges = np.random.default_rng(0).integers(0, 300, (100_000, 2))
    edges[:5000, 0] = edges[-5000:, 1] = 0
    g, before, runs = mp.Graph(edges), mp.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            mp.set_num_threads(threads)
            mp.seed(0)
            with mp.backend("numba"):
                x, weight = normal(300, 4), normal(4)
                g.recv(mp.relu(g.send_uv(x, x) * weight), "sum").sum().backward()
                runs.append([array.tobytes() for array in (*attention(g), weight.grad)])
    finally:
        mp.set_num_threads(before)
    assert runs[0] == runs[1] == runs[2]


SCRIPT = """
import hashlib, sys
from tests.compiler.test_explain import attention, mp, random_graph
mp.seed(0)
arrays = attention(random_graph())
if sys.argv[1:]:
    attention(random_graph(40, 700), 0.37, 0.1)
print(mp.get_num_threads(), hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest())
"""


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_gives_the_same_bits(tmp_path):
    def run(threads, *args):
        settings = {"BACKEND": "numba", "CACHE": str(tmp_path), "NUM_THREADS": threads}
        printed = subprocess.check_output(
            [sys.executable, "-c", SCRIPT, *args],
            env=os.environ | {f"MPGRAPH_{name}": value for name, value in settings.items()},
            cwd=Path(__file__).parents[2],
            text=True,
        ).split()
        assert printed[0] == threads
        return printed[1], {x: x.stat().st_mtime_ns for x in tmp_path.rglob("*") if x.is_file()}

    cold = run("1")
    assert cold[1], "Nothing was cached."
    assert run("1", "with other scalars, on another graph") == cold
    assert run("3")[0] == cold[0]  # Threads may add the pool's own code to the cache.
