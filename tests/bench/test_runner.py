import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.bench.contenders import reference
from mpgraph.bench.problem import KINDS, REDUCERS, Problem
from tests.bench.plain import EDGES, SUM, looped, my_sum, run

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reducer", REDUCERS)
def test_the_reference_matches_a_loop_and_its_finite_differences(kind, reducer):
    graph = mp.Graph(sorted(EDGES, key=lambda edge: edge[1]), 6)
    p = Problem(graph, kind, reducer, True, 2, np.dtype("float64"))
    out, grad = reference(p)
    np.testing.assert_allclose(out, looped(p.indptr, p.indices, p.x, reducer), atol=1e-12)
    step = 1e-6 * np.random.default_rng(0).normal(size=p.x.shape)
    change = looped(p.indptr, p.indices, p.x + step, reducer) - out
    assert (change * p.grad).sum() == pytest.approx((grad * step).sum(), rel=1e-4)


def test_every_implementation_is_right_on_an_awkward_graph():
    report = run(dtypes=["float32", np.float64], baselines=["numpy", "scipy"], kernels=looped)
    assert [row for row in report.rows if row.fault] == []
    names = [row.implementation for row in report.rows]
    counts = {"mpgraph": 32, "numpy add.at": 32, "numpy reduceat": 32, "scipy": 16, "looped": 16}
    assert {name: names.count(name) for name in names} == counts


@pytest.mark.filterwarnings("ignore:3 threads")
def test_torch_is_right_and_keeps_its_thread_count():
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads(), mp.get_num_threads()
    rows = run(baselines="torch", threads=3).rows
    assert (torch.get_num_threads(), mp.get_num_threads()) == before
    assert [row for row in rows if row.fault] == []
    assert all(row.peak_bytes >= 6 * 3 * 4 for row in rows)
    assert {row.implementation for row in rows} == {"mpgraph", "torch", "torch embedding_bag"}


def test_figures_follow_from_the_time():
    report = run("uniform", num_nodes=200, num_edges=5000, **SUM | {"baselines": "numpy"})
    row = report.rows[1]
    assert row.edges_per_second * row.seconds == pytest.approx(5000)
    assert row.gb_per_second * row.seconds * 1e9 == pytest.approx(5200 * 3 * 4 + 5000 * 4)
    assert row.peak_bytes >= 5000 * 3 * 4
    assert json.loads(report.to_json())["rows"][1]["seconds"] == row.seconds
    assert "uniform (200 nodes, 5,000 edges), width 3, float32" in str(report)


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda *inputs: my_sum(*inputs) * 1.01, "wrong: result["),
        (lambda *inputs: my_sum(*inputs) * np.nan, "is nan"),
        (lambda *inputs: my_sum(*inputs)[:-1], "shape (5, 3); expected (6, 3)"),
        (lambda *inputs: None, "returned None"),
        (lambda *inputs: 1 / 0, "failed: ZeroDivisionError"),
    ],
)
def test_a_bad_kernel_is_reported_and_not_timed(kernel, fault):
    report = run(kernels={"mine": kernel}, **SUM)
    assert fault in report.rows[1].fault
    assert report.rows[1].seconds is None
    assert fault in str(report)
    assert "NaN" not in report.to_json()


def test_a_kernel_runs_on_the_reducers_that_it_has():
    def no_mean(indptr, indices, x, reducer):
        return NotImplemented if reducer == "mean" else looped(indptr, indices, x, reducer)

    rows = run(kernels=[my_sum, no_mean], **SUM | {"reducers": ["sum", "mean", "max"]}).rows
    theirs = [(r.implementation, r.reducer) for r in rows if r.implementation != "mpgraph"]
    assert theirs == [("my_sum", "sum"), ("no_mean", "sum"), ("no_mean", "max")]


@pytest.mark.parametrize("scale", [1, 2])
def test_a_kernels_gradient_is_checked(scale):
    def kernel(*inputs):
        return my_sum(*inputs)

    kernel.backward = lambda indptr, indices, x, grad: scale * grad.repeat(np.diff(indptr), axis=0)
    row = run(kernels=kernel, **SUM | {"kinds": "segment", "passes": "backward"}).rows[1]
    assert row.fault is None if scale == 1 else row.fault.startswith("wrong: gradient[")


def test_kernels_cannot_replace_or_spoil_each_other():
    def mpgraph(indptr, indices, x):
        x[:] = indices[:] = 0

    rows = run(kernels=[mpgraph, my_sum, my_sum], **SUM).rows
    assert [r.implementation for r in rows] == ["mpgraph", "mpgraph (yours)", "my_sum", "my_sum 3"]
    assert [bool(row.fault) for row in rows] == [False, True, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reducers": "median"}, "sum, mean, max, softmax"),
        ({"widths": [8, 0]}, "whole numbers"),
        ({"dtypes": "int32"}, "float32, float64"),
        ({"seconds": float("nan")}, "finite"),
        ({"graphs": "reddit"}, "power-law"),
        ({"reducers": []}, "mp.Reducer"),
        ({"orders": "metis"}, "rcm"),
        ({"skews": 1, "graphs": "power-law"}, "below 1"),
        ({"skews": 0.5, "graphs": "uniform"}, "not among the graphs"),
        ({"num_edges": 5, "degrees": 5}, "give one"),
        ({"schedules": {"tile": 0}}, "tile is 0"),
        ({"kernels": "fastest"}, "merge_path"),
        ({"graphs": []}, "at least one"),
        ({"graphs": mp.Graph([], 3)}, "no edges"),
        ({"graphs": "uniform", "num_edges": 10**12}, "2,147,483,647"),
    ],
)
def test_bad_choices_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


def test_a_kernel_gets_inputs_on_a_cache_line():
    starts = set()

    def kernel(*inputs):
        starts.update(array.ctypes.data % 64 for array in inputs)
        return my_sum(*inputs[:3])

    kernel.backward = kernel
    run(kernels=kernel, **SUM | {"passes": "backward"})
    assert starts == {0}


def test_threads_reach_prange():
    """In a process of its own, since Numba reads NUMBA_NUM_THREADS only once."""
    script = """if True:
        import numba, mpgraph as mp
        from tests.bench.plain import SUM, my_sum, run

        seen = {}
        def kernel(*inputs):
            seen[mp.get_num_threads()] = numba.get_num_threads()
            return my_sum(*inputs)

        with mp.backend("numpy"):
            run(kernels=kernel, threads=[2, 1], **SUM)
        assert (seen, numba.get_num_threads()) == ({2: 2, 1: 1}, 3)
    """
    env = os.environ | {"NUMBA_NUM_THREADS": "3"}
    subprocess.run([sys.executable, "-c", script], check=True, env=env, cwd=ROOT)


def test_more_threads_than_cpus_are_not_passed_over():
    with pytest.warns(UserWarning, match="1000 threads were asked for"):
        run(threads=1000, **SUM)


def test_setup_runs_once_for_each_input_and_not_in_the_timed_call():
    prepared, calls = [], []

    def kernel(indptr, indices, x, degree):
        calls.append(degree)
        return my_sum(indptr, indices, x)

    kernel.setup = lambda indptr, indices, x: prepared.append(np.diff(indptr)) or prepared[-1]
    kernel.backward = lambda indptr, indices, x, grad, degree: grad.repeat(degree, axis=0)
    rows = run(kernels=kernel, **SUM | {"kinds": "segment", "passes": "backward"}).rows
    assert rows[1].fault is None
    assert len(prepared) == 2  # The timed input and the hard one.
    assert sum(degree is prepared[0] for degree in calls) > 3


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"num_nodes": [9, 16], "num_edges": [30, 40]}, [(9, 30), (9, 40), (16, 30), (16, 40)]),
        ({"num_nodes": [9, 16], "degrees": 3}, [(9, 27), (16, 48)]),
        ({"graphs": "grid", "num_nodes": [4, 9], "num_edges": [30, 40]}, [(4, 8), (9, 24)]),
    ],
)
def test_every_size_is_run(options, sizes):
    rows = run(**{"graphs": "uniform"} | options, **SUM).rows
    assert [(row.num_nodes, row.num_edges) for row in rows] == sizes


def test_skews_and_orders_are_axes():
    options = {"num_nodes": 200, "num_edges": 2000, "orders": ["given", "rcm"]}
    rows = run(["power-law", "uniform"], skews=[0, 0.9], **options, **SUM).rows
    assert [(row.skew, row.order) for row in rows] == [
        (skew, order) for skew in (0, 0.9, None) for order in ("given", "rcm")
    ]
    assert rows[0].max_degree < 30 < 1000 < rows[2].max_degree


def test_the_degrees_are_printed():
    text = "in-degree: mean 1.17, median 0.5, deviation 1.46, largest 4; empty rows: 3"
    assert text in str(run(**SUM))


def test_a_users_reducer_is_timed_and_has_a_backward_pass_if_it_has_a_gradient():
    product = mp.Reducer(1.0, lambda a, b: a * b, lambda g, out, x: g * out / x, name="product")
    plain = mp.Reducer(0.0, lambda a, b: a + b)
    rows = run(reducers=[product, plain], baselines=["numpy", "scipy"]).rows
    assert [row for row in rows if row.fault] == []
    assert {row.implementation for row in rows} == {"mpgraph", "numpy backend"}
    assert {(row.reducer, row.backward) for row in rows} == {
        ("product", False),
        ("product", True),
        ("reducer", False),
    }
    with pytest.raises(ValueError, match="no `grad`"):
        run(reducers=plain, passes="backward")


def test_a_schedule_gets_a_row():
    rows = run(schedules={"tile": 2, "prefetch": 0}, **SUM).rows
    assert [row.implementation for row in rows] == ["mpgraph", "mpgraph tile=2 prefetch=0"]
