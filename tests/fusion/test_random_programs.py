"""Random programs: kernels = NumPy reference = plain gathered Tensors, and = finite differences.

The two backends share the planner and the rewrites, which only the plain Tensors can check.
`MPGRAPH_TEST_PROGRAMS=1000 pytest -m slow tests/fusion` tries more, and `--hypothesis-seed` others.
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import mpgraph as mp
from tests.fusion.programs import Program

pytestmark = pytest.mark.filterwarnings("ignore:.*reduce_softmax")  # Some axes have length 1.

ROUNDING = {np.float32: 2e-6, np.float64: 1e-13}
STEP = 1e-6


def cotangent(shape):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


def outcome(run, tensors, backend="numpy"):
    """The result and every input's gradient."""
    with mp.backend(backend):
        out = run(tensors)
        if out.requires_grad:
            out.backward(cotangent(out.shape))
        values = out.numpy()
    grads = {k: np.zeros_like(x.data) if x.grad is None else x.grad for k, x in tensors.items()}
    return {"out": values, **grads}


def exact_outcome(program):
    """The plain outcome in float64, and how far rounding may move each element of it.

    That is measured, by nudging every line's values both ways: next to a kink or a tie, a gradient
    rightly depends on the last bit.
    """
    rounding = ROUNDING[program.dtype]

    def nudged(size):
        rng = np.random.default_rng(2)

        def nudge(value):
            return value * (1 + size * rng.standard_normal(value.shape))

        return outcome(lambda x: program.run_plainly(x, nudge), program.tensors(dtype=np.float64))

    exact, up, down = (nudged(size) for size in (0, rounding, -rounding))
    moved = {k: np.abs([up[k] - x, down[k] - x]).max(initial=0) for k, x in exact.items()}
    return exact, {
        k: 4 * moved[k] + 20 * rounding * np.abs(x).max(initial=1) for k, x in exact.items()
    }


def check_finite_differences(program):
    """Along one random direction for all inputs. The slopes to either side differ at a kink."""
    tensors, rng = program.tensors(dtype=np.float64), np.random.default_rng(3)
    got = outcome(program.run, tensors)
    direction = {k: rng.standard_normal(x.shape) * x.requires_grad for k, x in tensors.items()}
    weights = cotangent(got["out"].shape)

    def slope(step):
        moved = {k: mp.Tensor(x.data + step * direction[k]) for k, x in tensors.items()}
        with mp.backend("numpy"):
            return ((program.run(moved).numpy() - got["out"]) * weights).sum() / step

    left, right = slope(-STEP), slope(STEP)
    expected = sum((got[k] * direction[k]).sum() for k in tensors)
    scale = 1 + np.abs(got["out"]).sum() * 1e-3 + abs(expected)
    assert abs((left + right) / 2 - expected) <= 1e-5 * scale + 2 * abs(left - right)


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


def check(program, backends):
    exact, tolerance = exact_outcome(program)
    for backend in backends:
        for name, got in outcome(program.run, program.tensors(), backend).items():
            assert (got.shape, got.dtype) == (exact[name].shape, program.dtype), (backend, name)
            np.testing.assert_allclose(
                got,
                exact[name],
                0,
                tolerance[name],
                equal_nan=False,
                err_msg=f"{name} on {backend}",
            )
        check_nan(program, backend)
    check_finite_differences(program)


def check_programs(count, backends):
    # Each attempt to shrink a failure would compile kernels; the program is printed instead.
    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def check_one(random):
        program = Program(random)
        note(program)
        check(program, backends)

    check_one()


def test_the_reference_agrees_with_plain_tensors():
    check_programs(60, ["numpy"])


def test_kernels_agree_with_plain_tensors():
    check_programs(12, ["numba"])


@pytest.mark.slow
def test_many_programs():
    check_programs(int(os.environ.get("MPGRAPH_TEST_PROGRAMS", 80)), ["numpy", "numba"])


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
