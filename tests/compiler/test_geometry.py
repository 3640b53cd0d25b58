"""einsum, angles, running sums, picking and rounding: NumPy's values, fused and differentiable."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

EDGES = np.array([(0, 1), (2, 1), (1, 0), (2, 3), (0, 1), (3, 2), (1, 2)])
SRC, DST = EDGES.T
G = mp.Graph(EDGES, 5)
INF, NAN = np.inf, np.nan


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def bins(x):
    return np.floor(x * 5).astype(int) % 6 - 3


W, HEADS = normal(3, 4), normal(2, 3, 4)
# Each takes two values of shape (rows, 2, 3).
CASES = {
    "dot": lambda a, b: np.einsum("ehf,ehf->eh", a, b),
    "outer": lambda a, b: np.einsum("...i,...j->...ji", a, b),
    "implicit": lambda a, b: np.einsum("...jk, ...ik", a, b),
    "own matrix": lambda a, b: np.einsum("efg,ef->eg", a, b[..., 0]),
    "shared matrix": lambda a, b: np.einsum("fg,ehf->egh", W, a * b),
    "matrix per head": lambda a, b: np.einsum("ehf,hfg->ehg", a * b, HEADS),
    "three operands": lambda a, b: np.einsum("ehf,fg,ekf->ekg", a, W, b, optimize=True),
    "trace": lambda a, b: np.einsum("eii,ejk->ek", a[..., 1:], b),
    "stretched": lambda a, b: np.einsum("ehf,ehf->ef", a[:, :1], b),
    "cross": lambda a, b: np.cross(a, b) + np.cross([1.0, 2, 3], a),
    "cross on axis 1": lambda a, b: np.cross(a.swapaxes(1, 2), b.swapaxes(1, 2), axis=1),
    "angles": lambda a, b: np.arccos(np.tanh(a * b)) + np.arctan2(a, b),
    "cumsum": lambda a, b: np.cumsum(a * b, -1) * a.cumsum(1),
    "prod": lambda a, b: np.prod(a - b, -1) + (a + b).prod((1, 2), keepdims=True)[:, 0],
    "take": lambda a, b: np.take_along_axis(a * b, bins(b), -1),
    "take fixed": lambda a, b: np.take_along_axis(a * b, np.array([[[1], [1], [-2]]]), 1),
    "pad": lambda a, b: np.pad(a * b, ((0, 0), (1, 0), (2, 1)), constant_values=(7, -1)),
    "pad reflect": lambda a, b: np.pad(a * b, ((0, 0), (0, 0), (5, 1)), "reflect"),
    "pad edge": lambda a, b: np.pad(a * b, ((0, 0), (0, 2), (1, 1)), "edge"),
    "remainder": lambda a, b: a % b + 2 % a + (a // b) * (3 // b) * a,
    "rounding": lambda a, b: np.round(a, 1) * np.floor(b) * a + np.ceil(a) * np.sign(b) * b,
    "nearest image": lambda a, b: (a - b) - 0.7 * np.round((a - b) / 0.7),
}


def summed(messages):
    out = np.zeros((5, *messages.shape[1:]), messages.dtype)
    np.add.at(out, DST, messages)
    return out


def layer_of(message):
    return lambda x: G.recv(G.send(lambda src, dst, edge: message(src, dst), x), "sum")


def slope_of(function):
    return lambda x: mp.grad((function(x) ** 2).sum(), [x], create_graph=True)[0]


def in_a_kernel(function, *arrays):
    """`function` of each row, as the message along a self-loop."""
    loops = mp.Graph([(v, v) for v in range(len(arrays[0]))])
    features = {str(i): x for i, x in enumerate(arrays)}
    with mp.backend("numba"):
        return loops.send(lambda s, d, e: function(*map(e.get, features)), edge_feat=features).data


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name):
    case, x, y = CASES[name], normal(5, 2, 3), normal(5, 2, 3, seed=1)
    layer = layer_of(case)
    with mp.backend("numpy"):
        assert_allclose(case(mp.Tensor(x), mp.Tensor(y)).numpy(), case(x, y), strict=True)
        assert_allclose(layer(x).numpy(), summed(case(x[SRC], x[DST])), strict=True)
        assert mp.gradcheck(case, x, y)
        assert mp.gradcheck(layer, x)
        assert mp.gradcheck(slope_of(layer), x)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_kernels_agree_and_build_no_array(name):
    def step(backend):
        x = mp.Tensor(normal(5, 2, 3), requires_grad=True)
        with mp.backend(backend), mp.explain() as plan:
            out = layer_of(CASES[name])(x)
            (out * out).sum().backward()
        return out.numpy(), x.grad, plan.materialized

    *got, built = step("numba")
    assert built == []
    for ours, right in zip(got, step("numpy")):
        assert_allclose(ours, right, atol=1e-12)


@pytest.mark.parametrize(
    "case",
    [
        lambda x: np.cumsum(x, 0),
        np.cumsum,
        lambda x: np.prod(x, 0),
        np.prod,
        lambda x: np.prod(x[:, :0], 1),
        lambda x: np.pad(x, 2),
        lambda x: np.pad(x, (9, 1), "symmetric"),
        lambda x: np.take_along_axis(x, np.array([[0, 6, -1]]), 0),
        lambda x: np.take_along_axis(x, np.array([20, 3]), None),
        lambda x: np.einsum("ef,eg", x, x),
        lambda x: np.einsum("ef,ef->", x, x),
        lambda x: np.einsum("ef,df->de", x, x),
        lambda x: np.einsum("ef->fe", x),
    ],
)
@pytest.mark.parametrize("on_edges", [False, True])
def test_across_rows(case, on_edges):
    def function(x):
        return case(G.send(lambda s, d, e: s, x) if on_edges else x[SRC])

    x = normal(5, 3)
    assert_allclose(function(mp.Tensor(x)).numpy(), case(x[SRC]), strict=True)
    assert mp.gradcheck(function, x)


def test_the_gradient_of_a_product_with_zeros():
    x = mp.Tensor([[2.0, 0, 3], [0, 5, 0]], requires_grad=True)
    np.prod(x, 1).sum().backward()
    assert_array_equal(x.grad, [[0, 6, 0], [0, 0, 0]])


def test_steps_have_a_gradient_of_zero():
    x = mp.Tensor([0.5, -1.5], requires_grad=True)
    (np.round(x) + np.floor(x) + np.sign(x) + x // 2).backward(np.array([INF, 1]))
    assert_array_equal(x.grad, [0, 0])


def test_a_nan_does_not_reach_earlier_sums_or_other_picks():
    x = np.ones((3, 11))
    x[0, 4], x[1, 10], x[2, 7] = NAN, INF, -INF
    assert_array_equal(in_a_kernel(lambda x: x.cumsum(1), x), x.cumsum(1))
    picks = np.array([[3], [10], [-1]])
    assert_array_equal(in_a_kernel(np.take_along_axis, x, picks), [[1], [INF], [1]])


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_raises(index):
    with pytest.raises(IndexError, match="out of bounds"):
        in_a_kernel(np.take_along_axis, normal(2, 3), np.array([[0], [index]]))


def test_einsum_names_the_axis_that_does_not_fit():
    with pytest.raises(ValueError, match="length of 'f'"):
        np.einsum("ef,fg->eg", mp.Tensor(normal(5, 2)), W)


@pytest.mark.parametrize(
    "case",
    [
        lambda x: np.cumsum(x, 1, np.float32),
        lambda x: np.prod(x, 1, initial=2),
        lambda x: np.pad(x, 1, "mean"),
        lambda x: np.pad(x, 1, "reflect", reflect_type="odd"),
        lambda x: np.einsum(x, [0, 1], [1]),
    ],
)
def test_other_arguments_run_on_the_values_and_drop_no_gradient(case):
    x = normal(5, 3)
    assert_array_equal(case(mp.Tensor(x)), case(x), strict=True)
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        case(mp.Tensor(x, requires_grad=True))


def hard_pairs(dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1 - info.eps, 2.5, 3, 1e9, info.tiny / 4, info.max, INF, NAN]
        special = np.outer([1, -1], sizes)
        random = rng.standard_normal((2, 9000)) * 10.0 ** rng.integers(-8, 9, (2, 9000))
    else:
        info = np.iinfo(dtype)
        special = np.array([0, 1, -1, 2, 7, -7, info.min, info.max]).astype(dtype)
        random = rng.integers(info.min, info.max, (2, 900))
    pairs = zip(np.meshgrid(special, special), random)
    return [np.concatenate(parts, None).astype(dtype)[:, None] for parts in pairs]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u1"])
def test_kernels_round_and_divide_exactly_as_numpy(dtype):
    def every(a, b):
        parts = [a % b, a // b, np.floor(a), np.ceil(a), np.round(a), np.sign(a)]
        return np.hstack(parts if a.dtype.kind == "f" else parts[:2] + parts[4:])

    with np.errstate(all="ignore"):
        got, want = in_a_kernel(every, *hard_pairs(dtype)), every(*hard_pairs(dtype))
    assert_array_equal(got, want, strict=True)
    assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_kernels_find_angles_to_the_last_places(dtype):
    def angles(y, x):
        return np.hstack([np.arctan2(y, x), np.arccos(x)])

    (y, x), info = hard_pairs(dtype), np.finfo(dtype)
    with np.errstate(all="ignore"):
        got, want = in_a_kernel(angles, y, x), angles(y.astype(float), x.astype(float))
    assert_allclose(got, want, rtol=4 * info.eps, atol=info.tiny)
    assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
