import math

import numpy as np
import pytest
import scipy.special

import mpgraph as mp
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


def neighbours(points, dtype, count=40):
    """Each point, its negative, and the `count` floats on either side, up to 0 and infinity."""
    ints = np.array(points, dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = (ints[:, None] + np.arange(-count, count + 1, dtype=ints.dtype)).view(dtype)
    near = near[~np.isnan(near)]
    return np.concatenate([near, -near])


@each_function
def test_the_ends_of_the_range(name, dtype):
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.tiny, 2 * info.tiny, info.eps / 4, info.eps, 1, info.max]
    limits = [math.log(info.max), -math.log(info.tiny), -math.log(info.eps), 20, 40, 1e7]
    underflow = math.log(info.tiny) + np.linspace(-1, 1, 2001)
    normal_tail = -np.sqrt(-2 * underflow) + 0.2
    x = np.concatenate([neighbours(ends + limits, dtype), underflow, normal_tail, [np.nan]])
    got, want = both(name, x, dtype)
    if name in ("exp", "normal_cdf"):
        want[(want < info.tiny) & (got == 0)] = 0
    ulps = 256 if name == "normal_cdf" else 4
    slack = ulps * info.smallest_subnormal * (name == "normal_cdf")
    np.testing.assert_allclose(got, want, rtol=ulps * info.eps, atol=slack)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_a_message_keeps_the_smallest_normal_exponentials(dtype):
    x = (math.log(np.finfo(dtype).tiny) + np.linspace(0.01, 1, 100)[None]).astype(dtype)
    graph = mp.Graph([(0, 0)])
    with mp.backend("numba"):
        got = graph.recv(graph.send(lambda src, dst, edge: mp.exp(src), x), "sum")
    np.testing.assert_allclose(got, np.exp(x), rtol=4 * np.finfo(dtype).eps)


def test_power(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = [0, 1, 0.5, 1.5, 2, 3, 2**24 - 1, 1e30, info.smallest_subnormal, np.inf, np.nan]
    special = np.meshgrid(*[np.outer([1, -1], sizes)] * 2)
    ordinary = [2 ** rng.uniform(-9, 9, 9000), rng.uniform(-20, 20, 9000)]
    near_one = [rng.uniform(0.9999, 1.0001, 1000), rng.uniform(-1e6, 1e6, 1000)]
    exponents = np.add.outer([info.minexp, info.maxexp], np.linspace(-30, 2, 500))
    at_the_ends = [np.full(1000, 2), exponents]
    cases = zip(special, ordinary, near_one, at_the_ends)
    x, y = (np.concatenate(parts, None).astype(dtype) for parts in cases)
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


@pytest.mark.parametrize(
    ("name", "exact", "low", "high"),
    [
        ("sigmoid", scipy.special.expit, -1000, 1000),
        ("exp_up_to_zero", np.exp, -1000, 0),
        ("log1p_up_to_one", np.log1p, 0, 1),
    ],
)
def test_the_quicker_forms_within_their_ranges(name, exact, low, high, dtype):
    spans = [np.linspace(low, high, 80_000) * scale for scale in (1, 0.1, 1e-3, 1e-20)]
    ends = [-np.inf if low else 0, np.inf if high > 1 else high, 0, np.nan] * 2
    x = np.concatenate([*spans, ends]).astype(dtype)
    out, info = np.empty_like(x), np.finfo(dtype)
    source = "def f(chunk, x, out):\n    for i in range(0, len(x), 8):\n"
    source += f"        store(out, i, {name}(load(x, i, 8)))"
    run(compile_source(source, "f", (dtype, dtype)).address, (id(x), id(out)), 1, 1)
    np.testing.assert_allclose(out, exact(x.astype(float)), rtol=4 * info.eps, atol=info.tiny)
    assert out[-8] == exact(x[-8])
