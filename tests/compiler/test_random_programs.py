"""Random programs: every backend = plain gathered Tensors = finite differences, to second order.

Here "numpy" runs the graph as written, "auto" runs its plan with NumPy, and "numba" compiles that
plan. `MPGRAPH_TEST_PROGRAMS=1000 pytest -m slow tests/compiler` tries more programs, and
`--hypothesis-seed` other ones.
"""

import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings

import mpgraph as mp
from mpgraph.compiler.execute import ExecutableStep
from tests.compiler.programs import programs

pytestmark = pytest.mark.filterwarnings("ignore:.*reduce_softmax")  # Some axes have length 1.

ROUNDING = {np.float32: 2e-6, np.float64: 1e-13}
STEP = 1e-6


def cotangent(shape):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


def derivative(run, order):
    """`run`, or a function whose result is all of its gradients and whose own are of order 2."""

    def gradients(tensors, *args):
        out = run(tensors, *args)
        if not out.requires_grad:
            return out
        inputs = [x for x in tensors.values() if x.requires_grad]
        # The weights depend on the result, so that even a linear program has second derivatives.
        weights = cotangent(out.shape) + out / 4
        return mp.concat([g.flatten() for g in mp.grad(out, inputs, weights, create_graph=True)])

    return run if order == 1 else gradients


def outcome(run, tensors, backend="numpy"):
    """The result and every input's gradient."""
    with mp.backend(backend):
        out = run(tensors)
        if out.requires_grad:
            out.backward(cotangent(out.shape))
        values = out.numpy()
    grads = {k: np.zeros_like(x.data) if x.grad is None else x.grad for k, x in tensors.items()}
    return {"out": values, **grads}


def exact_outcome(program, order):
    """The plain outcome in float64, and how far rounding may move each element of it.

    That is measured, by nudging every line's values both ways: next to a kink or a tie, a gradient
    rightly depends on the last bit.
    """
    rounding, run = ROUNDING[program.dtype], derivative(program.run_plainly, order)

    def nudged(size):
        rng = np.random.default_rng(2)

        def nudge(value):
            return value * (1 + size * rng.standard_normal(value.shape))

        return outcome(lambda x: run(x, nudge), program.tensors(dtype=np.float64))

    exact, up, down = (nudged(size) for size in (0, rounding, -rounding))
    rounded = outcome(run, program.tensors())  # No nudge shows in a sum that cancels to 0.
    moved = {
        k: np.abs([y[k] - x for y in (up, down, rounded)]).max(initial=0) for k, x in exact.items()
    }
    return exact, {
        k: 4 * moved[k] + 20 * rounding * np.abs(x).max(initial=1) for k, x in exact.items()
    }


def check_finite_differences(program, order, backends):
    """Along one random direction for all inputs. The slopes to either side differ at a kink."""
    run, rng = derivative(program.run, order), np.random.default_rng(3)
    start = program.tensors(dtype=np.float64)
    direction = {k: rng.standard_normal(x.shape) * x.requires_grad for k, x in start.items()}

    def result(step):
        moved = {
            k: mp.Tensor(x.data + step * direction[k], x.requires_grad) for k, x in start.items()
        }
        with mp.backend("numpy"):
            return run(moved).numpy()

    middle = result(0)
    weights = cotangent(middle.shape)
    left, right = (((result(step) - middle) * weights).sum() / step for step in (-STEP, STEP))
    for backend in backends:
        got = outcome(run, program.tensors(dtype=np.float64), backend)
        slope = sum((got[k] * direction[k]).sum() for k in start)
        allowed = 1e-5 * (1 + np.abs(middle).sum() * 1e-3 + abs(slope)) + 2 * abs(left - right)
        assert abs((left + right) / 2 - slope) <= allowed, f"order {order} on {backend}"


def check_nan(program, backend):
    """A NaN in each node and edge feature must reach the same results."""
    tensors, rng = program.tensors(), np.random.default_rng(4)
    for name, x in tensors.items():
        if name[0] != "p" and x.size:
            x.data = np.where(
                np.arange(x.size).reshape(x.shape) == rng.integers(x.size), np.nan, x.data
            )
    with mp.backend("numpy"):
        expected = program.run_plainly(tensors).numpy()
    with mp.backend(backend):
        np.testing.assert_array_equal(np.isnan(program.run(tensors).numpy()), np.isnan(expected))


def check_against_plain_tensors(program, order, backends):
    exact, tolerance = exact_outcome(program, order)
    for backend in backends:
        results = outcome(derivative(program.run, order), program.tensors(), backend)
        for name, got in results.items():
            what = f"{name}, order {order}, on {backend}"
            assert (got.shape, got.dtype) == (exact[name].shape, program.dtype), what
            np.testing.assert_allclose(
                got, exact[name], 0, tolerance[name], equal_nan=False, err_msg=what
            )


@mock.patch.object(ExecutableStep, "_is_large", lambda *_: False)  # Compiling takes far longer.
def check_uncompiled(program):
    for order in (1, 2):
        check_against_plain_tensors(program, order, ["numpy", "auto"])
        check_finite_differences(program, order, ["numpy", "auto"])
    for backend in ("numpy", "auto"):
        check_nan(program, backend)


def check_compiled(program):
    for order in (1, 2):
        check_against_plain_tensors(program, order, ["numba"])
    check_nan(program, "numba")


@pytest.fixture
def for_programs(pytestconfig):
    """Runs a check on so many programs: the same ones each time, unless a seed is given."""

    def run(count, check):
        @seed(int(pytestconfig.getoption("hypothesis_seed") or 0))
        @settings(
            max_examples=count,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @given(programs())
        def check_one(program):
            check(program)

        check_one()

    return run


def test_graphs_and_plans_agree_with_plain_tensors_and_finite_differences(for_programs):
    for_programs(25, check_uncompiled)


def test_kernels_agree_with_plain_tensors(for_programs):
    for_programs(2, check_compiled)


@pytest.mark.slow
@pytest.mark.parametrize(("check", "count"), [(check_uncompiled, 300), (check_compiled, 50)])
def test_many_programs(for_programs, check, count):
    for_programs(int(os.environ.get("MPGRAPH_TEST_PROGRAMS", count)), check)


@mock.patch.object(ExecutableStep, "_is_large", lambda *_: False)
def test_unfused_plans_agree_with_plain_tensors(for_programs):
    for_programs(10, lambda program: check_against_plain_tensors(program, 2, ["unfused"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "choices"),
    [("unfused", {}), ("numba", {"tile": 3, "block": 5, "prefetch": 0})],
)
def test_the_users_choices_change_no_result(for_programs, backend, choices):
    count = int(os.environ.get("MPGRAPH_TEST_PROGRAMS", 8))
    with mp.schedule(**choices):
        for_programs(count, lambda program: check_against_plain_tensors(program, 1, [backend]))


@pytest.mark.slow
def test_a_program_that_made_llvm_22_abort():
    """Its vector-combine pass took a select's condition for a vector when it was a scalar."""
    rng = np.random.default_rng(0)
    g = mp.Graph(rng.integers(0, 6, (120, 2)), 6)
    shapes = {"a": (6, 32), "b": (6, 32), "h": (6, 7, 65), "floor": (120, 1, 65)}
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    def run(tensors):
        def message(src, dst, edge):
            weight = g.recv(src["a"], "softmax", recv_mode="src") * src["b"]
            weight = g.recv(mp.softmax(weight[:, 11::3]), "softmax", recv_mode="src")
            return mp.maximum(mp.dropout(weight, 0.4)[..., None] * src["h"], edge["floor"])

        mp.seed(0)
        return g.send(message, tensors, edge_feat=tensors)

    got, expected = (
        outcome(run, {name: mp.Tensor(x, name != "a") for name, x in arrays.items()}, backend)
        for backend in ("numba", "numpy")
    )
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], atol=1e-4)
