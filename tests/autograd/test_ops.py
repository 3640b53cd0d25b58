"""One table of operations, checked against NumPy's values and against finite differences."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp


class Row(NamedTuple):
    """`ours` and `numpy` take x and y of shape [rows, 6]. One spelling may serve both."""

    ours: object
    numpy: object = None
    positive: bool = False

    def expected(self, x, y):
        return (self.numpy or self.ours)(x, y)

    def inputs(self, rows, dtype):
        x, y = np.random.default_rng(0).standard_normal((2, rows, 6))
        x, y = (abs(x) + 0.5, abs(y) + 0.5) if self.positive else (x, y)
        return x.astype(dtype), y.astype(dtype)


def unary(ours, numpy, positive=False):
    return Row(lambda x, y: ours(x), lambda x, y: numpy(x), positive)


TABLE = {
    "add": Row(lambda x, y: x + y + 1),
    "subtract": Row(lambda x, y: 2 - x - y),
    "multiply": Row(lambda x, y: -x * y * 3),
    "divide": Row(lambda x, y: x / y + 2 / x, positive=True),
    "power": Row(lambda x, y: x**y + 2**x + x**1.5, positive=True),
    "usual powers": Row(lambda x, y: x**2 + x**3 + y**0.5 + y**-0.5, positive=True),
    "broadcast row": Row(lambda x, y: x * y[0]),
    "broadcast column": Row(lambda x, y: x * y[:, :1]),
    "broadcast both": Row(lambda x, y: x[:, :, None] - y[:, None, :2]),
    "used twice": Row(lambda x, y: (h := x * y) * h + h),
    "exp": unary(mp.exp, np.exp),
    "log": unary(mp.log, np.log, positive=True),
    "sqrt": unary(mp.sqrt, np.sqrt, positive=True),
    "abs": unary(mp.abs, np.abs),
    "sin": unary(mp.sin, np.sin),
    "cos": unary(mp.cos, np.cos),
    "tanh": unary(mp.tanh, np.tanh),
    "sigmoid": unary(mp.sigmoid, scipy.special.expit),
    "relu": unary(mp.relu, lambda x: x * (x > 0)),
    "leaky_relu": unary(lambda x: mp.leaky_relu(x, 0.2), lambda x: np.maximum(x, 0.2 * x)),
    "elu": unary(mp.elu, lambda x: np.where(x > 0, x, np.exp(x) - 1)),
    "gelu": unary(mp.gelu, lambda x: x * (1 + scipy.special.erf(x / 2**0.5)) / 2),
    "silu": unary(mp.silu, lambda x: x * scipy.special.expit(x)),
    "softplus": unary(mp.softplus, lambda x: np.logaddexp(0, x)),
    "softmax": unary(mp.softmax, lambda x: scipy.special.softmax(x, -1)),
    "softmax of rows": unary(lambda x: mp.softmax(x, 0), lambda x: scipy.special.softmax(x, 0)),
    "log_softmax": unary(mp.log_softmax, lambda x: scipy.special.log_softmax(x, -1)),
    "maximum": Row(mp.maximum, np.maximum),
    "minimum": Row(mp.minimum, np.minimum),
    "clip": unary(lambda x: mp.clip(x, -0.5, 1), lambda x: np.clip(x, -0.5, 1)),
    "where": Row(lambda x, y: mp.where(x > y, x, 2 * y), lambda x, y: np.where(x > y, x, 2 * y)),
    "masks": Row(lambda x, y: x * ((x > 0) & ~(y <= 0) | (x < -1))),
    "concat": Row(lambda x, y: mp.concat([x, y[:, :2]], 1), lambda x, y: np.hstack([x, y[:, :2]])),
    "concat rows": Row(lambda x, y: mp.concat([x, y]), lambda x, y: np.vstack([x, y])),
    "stack": Row(lambda x, y: mp.stack([x, y], -1), lambda x, y: np.stack([x, y], -1)),
    "sum": Row(lambda x, y: x.sum() + y.sum(axis=1)),
    "sum of rows": Row(lambda x, y: (x * y).sum(0)),
    "mean": Row(lambda x, y: x.mean(-1, keepdims=True) * y.mean(0)),
    "max": Row(lambda x, y: x.max(axis=1) + y.max()),
    "min": Row(lambda x, y: x.min(axis=0, keepdims=True) + y.min(1, keepdims=True)),
    "reshape": Row(lambda x, y: x.reshape([-1, 2, 3]) * y.reshape(-1, 2, 3)[:, :1]),
    "transpose": Row(lambda x, y: x.reshape(-1, 2, 3).transpose(2, 0, 1)),
    "slices": Row(lambda x, y: x[::-1, 1:4] + y[..., ::2]),
    "repeated rows": Row(lambda x, y: x[np.arange(len(x)) // 2 - 1] * y),
    "elements": Row(lambda x, y: x[[0, 0, 2], [1, 1, 5]]),
    "boolean index": Row(lambda x, y: x[y > 0]),
    "matmul": Row(lambda x, y: x @ y[:3].T),
    "matmul of vectors": Row(lambda x, y: x @ y[0] + x[0] @ y[1]),
    "batched matmul": Row(lambda x, y: x.reshape(-1, 2, 3) @ y[:3, :2]),
    "np functions": Row(lambda x, y: np.exp(-x) + np.log1p(y) * np.expm1(-y), positive=True),
    "np logs": Row(lambda x, y: np.log2(x) + np.log10(y) + np.reciprocal(x), positive=True),
    "np.where": Row(lambda x, y: np.where(np.logical_and(x > 0, y > 0), np.square(x), y)),
    "np.concatenate": Row(lambda x, y: np.concatenate(np.split(x, 3, axis=1)[::-1], axis=-1)),
    "np.var": Row(lambda x, y: np.var(x, axis=1) + np.std(y, axis=1, ddof=1)),
    "np.linalg.norm": Row(lambda x, y: np.linalg.norm(x, axis=1) + np.linalg.norm(y)),
    "np.dot": Row(lambda x, y: np.dot(np.clip(x, -1, 1), y[0])),
}
TALL = 3001  # Rows enough for generated kernels, and no multiple of a vector.
EVERYDAY_TALL = ["elu", "broadcast row", "broadcast column", "log_softmax", "repeated rows"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", TABLE)
def test_values_are_numpys(name, dtype):
    row = TABLE[name]
    x, y = row.inputs(4, dtype)
    out = row.ours(mp.Tensor(x), mp.Tensor(y))
    assert isinstance(out, mp.Tensor)
    assert out.dtype == dtype
    tolerance = 50 * np.finfo(dtype).eps
    assert_allclose(out.numpy(), row.expected(x, y), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", TABLE)
def test_gradients_are_finite_differences(name):
    assert mp.gradcheck(TABLE[name].ours, *TABLE[name].inputs(4, np.float64))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in EVERYDAY_TALL else pytest.mark.slow) for n in TABLE]
)
def test_tall_arrays_give_the_reference_values_and_gradients(name):
    row = TABLE[name]
    arrays = row.inputs(TALL, np.float32)
    expected = row.expected(*(array.astype(float) for array in arrays))
    cotangent = np.random.default_rng(1).standard_normal(expected.shape)

    def run(backend, dtype):
        leaves = [mp.Tensor(array.astype(dtype), requires_grad=True) for array in arrays]
        with mp.backend(backend):
            out = row.ours(*leaves)
            out.backward(cotangent)
        return [out.numpy()] + [leaf.grad for leaf in leaves if leaf.grad is not None]

    compiled, reference = run("numba", np.float32), run("numpy", np.float64)
    for got, want in zip(compiled, [expected, *reference[1:]], strict=True):
        assert (got.dtype, got.shape) == (np.float32, want.shape)
        assert_allclose(got, want, atol=1e-5 * max(1, abs(want).max()))


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [
        (mp.relu, 0, 0),
        (mp.abs, 0, 0),
        (lambda x: mp.leaky_relu(x, 0.25), 0, 0.25),
        (lambda x: mp.maximum(x, x), 1, 1),
        (lambda x: mp.stack([x, x]).max(), 1, 1),
        (lambda x: x**0, 0, 0),
        (lambda x: np.std(mp.stack([x, x])), 3, 0),
        (mp.sigmoid, -1000, 0),
        (mp.softplus, 1000, 1),
        (mp.elu, 1000, 1),
    ],
)
def test_slope_at_kinks_ties_and_extremes(function, at, slope):
    x = mp.Tensor(np.float32(at), requires_grad=True)
    function(x).backward()
    assert x.grad == slope


def test_softmax_of_extremes():
    x = mp.Tensor([[-np.inf, -np.inf], [-np.inf, 3], [900, 900]], requires_grad=True)
    out = mp.softmax(x)
    assert_array_equal(out.numpy(), [[0, 0], [0, 1], [0.5, 0.5]])
    out.backward(np.arange(6).reshape(3, 2))
    assert np.isfinite(x.grad).all()


def test_a_long_float32_sum_does_not_drift():
    assert_allclose(mp.Tensor(np.full((3_000_000, 2), 0.1, np.float32)).mean(0), 0.1, rtol=1e-5)


def test_dropout_draws_one_mask_for_value_and_gradient_on_both_backends():
    masks = []
    for backend in ("numpy", "numba"):
        mp.seed(0)
        x = mp.Tensor(np.ones((TALL, 6), np.float32), requires_grad=True)
        with mp.backend(backend):
            out = mp.dropout(x, 0.75)
            out.sum().backward()
        assert_array_equal(x.grad, out.numpy())
        masks.append(x.grad)
    assert_array_equal(*masks)
    assert set(np.unique(masks[0])) == {0, 4}
    assert_allclose(masks[0].mean(axis=0), 1, atol=0.12)


def test_dropout_draws_anew_and_can_be_off():
    x = np.ones(100)
    assert (mp.dropout(x, 0.5) != mp.dropout(x, 0.5)).numpy().any()
    assert_array_equal(mp.dropout(x, 0.5, training=False), x)
    assert_array_equal(mp.dropout(x, 1), 0 * x)
    with pytest.raises(ValueError, match="between 0 and 1"):
        mp.dropout(x, 1.5)
