import json

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.bench import machine
from mpgraph.bench.contenders import reference
from mpgraph.bench.problem import KINDS, REDUCERS, Problem

# A repeated edge, a self-loop, and nodes that receive nothing, the last among them.
EDGES = [(3, 2), (0, 1), (0, 2), (0, 2), (1, 2), (3, 3), (4, 1)]
SUM = {"reducers": "sum", "kinds": "gather", "passes": "forward", "baselines": []}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(machine, "_BANDWIDTH_BYTES", 2**16)


def run(graphs=None, **options):
    graphs = mp.Graph(EDGES, 6) if graphs is None else graphs
    return mp.bench.run(graphs, **{"seconds": 0, "widths": 3} | options)


def looped(indptr, indices, x, reducer):
    out = []
    for first, last in zip(indptr, indptr[1:]):  # noqa: RUF007
        rows = x[indices[first:last]]
        if reducer == "softmax":
            out.extend(np.exp(rows) / np.exp(rows).sum(axis=0))
        else:
            out.append(getattr(rows, reducer)(axis=0) if len(rows) else np.zeros(x.shape[1]))
    return np.array(out)


def my_sum(indptr, indices, x):
    return looped(indptr, indices, x, "sum")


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


def test_the_plot_shows_each_time(tmp_path):
    pytest.importorskip("matplotlib")
    report = run({"$a_$": mp.Graph(EDGES)}, kernels={"_$b_$": my_sum}, widths=[1, 2], **SUM)
    figure = report.plot(tmp_path / "times.png")
    drawn = [line.get_xdata()[0] for axes in figure.axes for line in axes.lines]
    assert drawn == pytest.approx([row.seconds * 1e3 for row in report.rows])
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reducers": "median"}, "sum, mean, max, softmax"),
        ({"widths": [8, 0]}, "whole numbers"),
        ({"dtypes": "int32"}, "float32, float64"),
        ({"seconds": float("nan")}, "finite"),
        ({"graphs": "reddit"}, "power-law"),
        ({"graphs": []}, "at least one"),
        ({"graphs": mp.Graph([], 3)}, "no edges"),
        ({"graphs": "uniform", "num_edges": 10**12}, "2,147,483,647"),
    ],
)
def test_bad_choices_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)
