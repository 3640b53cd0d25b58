"""Kernels with a subtle fault must not get a time."""

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.bench.problem import KINDS
from tests.bench.plain import SUM, by_rows, my_sum, run, softmax


def unshifted(x):
    return np.exp(x) / np.exp(x).sum(0)


FAULTS = {
    "a hub's weights are 0": ("softmax", lambda x: softmax(x) * (len(x) < 2000)),
    "a hub's weights are equal": ("softmax", lambda x: softmax(x * (len(x) < 2000))),
    "no maximum": ("softmax", unshifted),
    "the first as the maximum": ("softmax", lambda x: np.exp(x - x[0]) / np.exp(x - x[0]).sum(0)),
    "clipped scores": ("softmax", lambda x: softmax(x.clip(-80, 80))),
    "a max from -3": ("max", lambda x: x.max(0, initial=-3)),
    "a max from -1e9": ("max", lambda x: x.max(0, initial=-1e9)),
    "a max of the first 1,024": ("max", lambda x: x[:1024].max(0)),
    "a max from -1e30": ("max", lambda x: x.max(0, initial=-1e30)),
    "a hub's max from 0": ("max", lambda x: x.max(0, initial=0 if len(x) > 2000 else None)),
    "a max without a hub's first": ("max", lambda x: x[-4999:].max(0)),
    "a max without a hub's last": ("max", lambda x: x[:4999].max(0)),
    "no maximum at a hub": ("softmax", lambda x: unshifted(x) if len(x) > 2000 else softmax(x)),
    "a hub's last edge is lost": ("sum", lambda x: x[:4999].sum(0)),
    "a hub's mean is 0": ("mean", lambda x: x.mean(0) * (len(x) < 2000)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("reducer", "function"), FAULTS.values(), ids=FAULTS)
def test_a_fault_that_small_inputs_hide(reducer, function, kind):
    def kernel(*inputs):
        return by_rows(function, *inputs, per_edge=reducer == "softmax")

    options = {"reducers": reducer, "kinds": kind, "dtypes": ["float32", "float64"], "widths": 8}
    faults = [row.fault for row in run(kernels=kernel, **SUM | options).rows]
    assert faults[::2] == [None, None]
    assert all(x.startswith("wrong") and x.endswith("(on the hard inputs)") for x in faults[1::2])


def test_empty_rows_are_tried_on_a_graph_that_has_none():
    def kernel(indptr, indices, x):
        return my_sum(indptr, indices, x) / np.diff(indptr)[:, None]

    rows = run(mp.Graph([(0, 1), (1, 0)]), kernels=kernel, **SUM | {"reducers": "mean"}).rows
    assert "is nan, not 0" in rows[1].fault


def test_a_gradient_that_is_0_at_a_hub():
    def kernel(*inputs):
        return by_rows(lambda x: x.mean(0), *inputs)

    def backward(indptr, indices, x, grad):
        degree = np.diff(indptr)
        return (grad * ((degree < 2000) / np.maximum(degree, 1))[:, None]).repeat(degree, axis=0)

    kernel.backward = backward
    options = {"reducers": "mean", "kinds": "segment", "passes": "backward"}
    assert run(kernels=kernel, **SUM | options).rows[1].fault.startswith("wrong: gradient[")


def test_a_buffer_that_is_not_cleared():
    def kernel(indptr, indices, x, out):
        out += my_sum(indptr, indices, x)
        return out

    kernel.setup = lambda indptr, indices, x: np.zeros_like(x)
    assert run(kernels=kernel, **SUM).rows[1].fault.endswith("(on a later call)")


def test_a_running_sum_over_a_huge_hub_is_timed_and_its_error_shown():
    def kernel(*inputs):
        return by_rows(lambda x: x.cumsum(0)[-1], *inputs)

    hub = mp.Graph(np.tile([1, 0], (300_000, 1)), 4)
    assert run(hub, kernels=kernel, **SUM).rows[1].error > 1e-3


def test_the_error_is_a_column():
    def kernel(*inputs):
        return by_rows(lambda x: x.sum(0, float) * 1.0003, *inputs)

    report = run(kernels=kernel, **SUM)
    assert report.rows[1].error == pytest.approx(3e-4, rel=1e-2)
    assert [line.split()[-1] for line in str(report).splitlines()[-3::2]] == ["error", "3e-04"]


def test_a_max_is_exact():
    def kernel(*inputs):
        return by_rows(lambda x: x.max(0) * 1.0003, *inputs)

    ours, theirs = run(kernels=kernel, **SUM | {"reducers": "max"}).rows
    assert ours.error == 0
    assert theirs.fault.startswith("wrong")
