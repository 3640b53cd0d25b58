import math

import numpy as np
import pytest

from mpgraph.runtime import compile_source, run

WIDTH = 8
EXACT = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "normal_cdf": np.vectorize(lambda x: math.erfc(-x * math.sqrt(0.5)) / 2),
}
SOURCE = f"def every(chunk, x, out):\n    for i in range(0, len(x), {WIDTH}):\n" + "".join(
    f"        store(out, {row} * len(x) + i, {name}(load(x, i, {WIDTH})))\n"
    for row, name in enumerate(EXACT)
)

each_function = pytest.mark.parametrize("name", EXACT)
pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def both(name, x, dtype):
    """Our values, and NumPy's in float64, rounded."""
    x = np.resize(np.array(x, dtype), -(-len(x) // WIDTH) * WIDTH)
    out = np.empty((len(EXACT), len(x)), dtype)
    run(compile_source(SOURCE, "every", (dtype, dtype)).address, (id(x), id(out)), 1, 1)
    with np.errstate(all="ignore"):
        return out[list(EXACT).index(name)], EXACT[name](x.astype(float)).astype(dtype)


@each_function
def test_accuracy_over_the_whole_range(name, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anywhere = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 20_000)
    overflow = math.log(info.max)
    near_zeros = np.arange(1, 2000) * (math.pi / 2)
    spans = [rng.uniform(0, end, 20_000) for end in (1, 2, 10, 1.1 * overflow, 2e7)]
    x = np.concatenate([anywhere, near_zeros, overflow + np.linspace(-1, 1, 999), *spans])
    got, want = both(name, np.concatenate([x, -x]), dtype)
    # The normal tail is steep: rounding x alone moves it by x^2 units in the last place.
    ulps = 256 if name == "normal_cdf" else 4
    np.testing.assert_allclose(got, want, rtol=ulps * info.eps, atol=2 * info.tiny)


@each_function
def test_special_values(name, dtype):
    info = np.finfo(dtype)
    got, want = both(name, [np.nan, np.inf, -np.inf, 0, -0.0, -1, 1, info.max, info.min], dtype)
    np.testing.assert_allclose(got, want, rtol=4 * info.eps)


def test_power(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = [0, 1, 0.5, 1.5, 2, 3, 2**24 - 1, 1e30, info.smallest_subnormal, np.inf, np.nan]
    special = np.meshgrid(*[np.outer([1, -1], sizes)] * 2)
    ordinary = [2 ** rng.uniform(-9, 9, 9000), rng.uniform(-20, 20, 9000)]
    near_one = [rng.uniform(0.9999, 1.0001, 1000), rng.uniform(-1e6, 1e6, 1000)]
    x, y = (np.concatenate(parts, None).astype(dtype) for parts in zip(special, ordinary, near_one))
    source = """
def powers(chunk, x, y, out):
    for i in range(0, len(x), 4):
        store(out, i, power(load(x, i, 4), load(y, i, 4)))
"""
    got = np.empty_like(x)
    run(compile_source(source, "powers", (dtype,) * 3).address, map(id, (x, y, got)), 1, 1)
    with np.errstate(all="ignore"):
        want = np.power(x.astype(float), y.astype(float)).astype(dtype)
    np.testing.assert_allclose(got, want, rtol=2 * info.eps, atol=info.smallest_subnormal)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()
