"""`mp.schedule` and the backend "unfused". Random programs check their results too."""

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.compiler.walk import walk_of

RNG = np.random.default_rng(0)
X = RNG.standard_normal((30, 24), np.float32)


def graph():
    return mp.Graph(np.random.default_rng(1).integers(30, size=(400, 2)), 30)


def source(**choices):
    with mp.schedule(**choices), mp.explain() as report:
        graph().send_recv(X, "sum").numpy()
    return report.kernels[0].source


def test_choices_reach_the_source():
    assert "for f in range(0, 24, 4)" in source(tile=4)
    assert "for f in" not in source(tile=24)
    assert "prefetch(" in source()
    assert "prefetch(" not in source(prefetch=False)
    assert "footprint > 0" in source(prefetch=7)
    assert "e + 7" in source(prefetch=7)
    assert "e + 24" in source(prefetch=True)


def test_choices_nest_and_end():
    usual, both = source(), source(tile=4, prefetch=0)
    with mp.schedule(tile=4):
        assert source(prefetch=0) == both
    assert source() == usual


def test_a_cached_plan_is_not_used_for_another_block():
    g, weight = graph(), RNG.standard_normal((24, 16), np.float32)

    def layer():
        return g.recv(g.send(lambda src, dst, edge: mp.relu((src * dst) @ weight), X), "max")

    with mp.backend("numba"):
        expected = layer().numpy()
        with mp.schedule(block=7):
            np.testing.assert_array_equal(layer().numpy(), expected)
    assert set(walk_of(g.topology, "dst")._blocks) == {96, 7}


def test_unfused_builds_an_array_for_each_operation():
    g = graph()
    with mp.backend("unfused"), mp.explain() as report:
        out = g.recv(g.send(lambda src, dst, edge: src * dst, X), "sum").numpy()
    assert [kernel.compiled for kernel in report.kernels] == [True] * 4
    assert [array.shape for array in report.materialized] == [(400, 24)] * 3
    expected = np.zeros_like(X)
    np.add.at(expected, g.edges[:, 1], X[g.edges[:, 0]] * X[g.edges[:, 1]])
    np.testing.assert_allclose(out, expected, atol=1e-5)


def test_unfused_finds_a_max_and_its_winners_in_one_pass():
    with mp.backend("unfused"), mp.explain() as report:
        graph().send_recv(mp.Tensor(X, requires_grad=True), "max").numpy()
    assert [kernel.name for kernel in report.kernels].count("reduce_max") == 1


@pytest.mark.parametrize("choice", [{"tile": 0}, {"tile": 8.5}, {"block": "9"}, {"prefetch": -1}])
def test_a_bad_choice_is_named(choice):
    with pytest.raises(ValueError, match=f"{next(iter(choice))} is .*whole number from"):
        mp.schedule(**choice)
