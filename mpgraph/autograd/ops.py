"""The op table: each row has an operation's value, its gradients and its spelling in a kernel.

Values and gradients are written in NumPy's words. Called on arrays they compute, and called on
nodes they extend the graph. So a gradient is a graph too, and has gradients of its own.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from mpgraph.runtime import hashing

Shape = tuple[int, ...]
Axes = tuple[int, ...]


class Operand:
    """Something that carries out operations itself. Of several, the highest priority does."""

    __slots__ = ()
    dispatch_priority = 0

    def apply(self, op: "Op", args: Sequence[Any], attrs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Kind(Enum):
    ELEMENTWISE = auto()
    ALONG_AXIS = auto()  # Keeps the shape, and mixes values along `axis`.
    FOLD = auto()  # Reduces `axis` to length 1.
    MOVE = auto()  # Only rearranges values.
    PRODUCT = auto()  # Multiplies matrices.
    ALIAS = auto()  # Has the value of its first operand, and another gradient.
    INDEXED = auto()  # Has operands that are not numbers to compute with, such as ids or edges.


@dataclass(eq=False, repr=False)
class Op:
    """One operation. `forward(*operands, **attrs)` gives its value.

    Attributes:
        grads: For each operand a rule `(g, out, *operands, **attrs)`, or None if no gradient flows
            to it. An op with any number of operands has one rule, which gets the operand's number
            first.
        template: How a kernel spells it. Without one, kernels spell out `forward`.
        floats: Whether integer operands become floats.
        test: Whether the result is boolean.
        cost: Roughly, in vector instructions.
        shape: `shape(*operand_shapes, **attrs)`, where neither the kind nor a `shape` attribute
            tells the result's.
        rising: Whether a larger operand never gives a smaller result, and only NaN gives NaN.
        per_edge: Whether the result has a row per edge. None means that it does if an operand does.
    """

    name: str
    forward: Callable[..., Any]
    grads: Any = ()
    template: str | None = None
    kind: Kind = Kind.ELEMENTWISE
    floats: bool = False
    test: bool = False
    cost: int = 1
    _: KW_ONLY
    shape: Callable[..., Shape] | None = None
    rising: bool = False
    per_edge: bool | None = None

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        first = None
        for arg in args:
            if isinstance(arg, Operand) and (
                first is None or arg.dispatch_priority > first.dispatch_priority
            ):
                first = arg
        return self.forward(*args, **attrs) if first is None else first.apply(self, args, attrs)

    def __repr__(self) -> str:
        return self.name

    def gradient(self, i: int, g: Any, out: Any, args: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """The gradient of operand `i` in that operand's shape, or None."""
        if callable(self.grads):
            share = self.grads(i, g, out, *args, **attrs)
        else:
            share = self.grads[i] and self.grads[i](g, out, *args, **attrs)
        return None if share is None else unbroadcast(share, args[i].shape)


def unbroadcast(g: Any, shape: Shape) -> Any:
    """Sum `g` over the axes along which a value of `shape` was repeated."""
    if g.shape == shape:
        return g
    padded = (1,) * (len(g.shape) - len(shape)) + shape
    repeated = tuple(i for i, (have, want) in enumerate(zip(g.shape, padded)) if have != want)
    return reshape(total(g, axis=repeated) if repeated else g, shape=shape)


@functools.lru_cache(maxsize=4096)
def operand_dtypes(op: Op, kinds: Any) -> tuple[np.dtype, ...]:
    """What the operands are cast to. `kinds` holds a dtype per array and a type per scalar.

    Scalars and integers take the float operand's dtype; the rest is NumPy's promotion, in which
    a NumPy scalar has a width of its own and a Python number has none.
    """
    if op is dropout:
        return kinds[0], *[np.dtype(np.uint32)] * 2, kinds[0]
    if op is where:
        return np.dtype(bool), *operand_dtypes(add, kinds[1:])
    if op is relu:
        return operand_dtypes(maximum, (*kinds, int))[:1]
    floats: list[Any] = [k for k in kinds if isinstance(k, np.dtype) and k.kind in "fc"]
    if floats and any(np.dtype(kind).kind == "c" for kind in kinds):
        floats.append(0j)
    common = np.result_type(*(floats or [k if isinstance(k, np.dtype) else k() for k in kinds]))
    return (np.dtype(float) if op.floats and common.kind in "biu" else common,) * len(kinds)


def _primitive(name: str, forward: Any, grad: Any, cost: int, rising: bool = False) -> Op:
    """A function of one float that kernels have under the same name."""
    return Op(name, forward, [grad], name + "({})", floats=True, cost=cost, rising=rising)


def _composite(name: str, forward: Any, grad: Any, cost: int, rising: bool = False) -> Op:
    """A function of one float whose `forward` is made of other operations."""
    return Op(name, forward, [grad], floats=True, cost=cost, rising=rising)


def _test(forward: Any, template: str) -> Op:
    return Op(forward.__name__, forward, (), template, test=True)


# ---- Arithmetic

add = Op("add", np.add, [lambda g, *_: g, lambda g, *_: g], "{} + {}")
subtract = Op("subtract", np.subtract, [lambda g, *_: g, lambda g, *_: -g], "{} - {}")
multiply = Op(
    "multiply", np.multiply, [lambda g, out, a, b: g * b, lambda g, out, a, b: g * a], "{} * {}"
)
divide = Op(
    "divide",
    np.divide,
    [lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b],
    "{} / {}",
    floats=True,
    cost=6,
)
negative = Op("negative", np.negative, [lambda g, *_: -g], "-{}")
power: Op = Op(
    "power",
    np.power,
    [
        lambda g, out, a, b: g * np.where(b == 0, 0, b * power(a, b - 1)),
        lambda g, out, a, b: g * np.where(a == 0, 0, out * np.log(a)),
    ],
    "power({}, {})",
    cost=100,
)
absolute = Op(
    "abs", np.abs, [lambda g, out, x: np.where(x == 0, 0, np.where(x < 0, -g, g))], "abs({})"
)
# At a tie the first operand gets the gradient.
maximum = Op(
    "maximum",
    np.maximum,
    [lambda g, out, a, b: np.where(b > a, 0, g), lambda g, out, a, b: np.where(b > a, g, 0)],
    "maximum({}, {})",
)
minimum = Op(
    "minimum",
    np.minimum,
    [lambda g, out, a, b: np.where(b < a, 0, g), lambda g, out, a, b: np.where(b < a, g, 0)],
    "minimum({}, {})",
)
# As `maximum`, in one instruction, because it skips a NaN in `b`.
larger = Op("larger", lambda a, b: np.where(b > a, b, a), (), "larger({}, {})")
where = Op(
    "where",
    np.where,
    [None, lambda g, out, c, *_: np.where(c, g, 0), lambda g, out, c, *_: np.where(c, 0, g)],
    "where({}, {}, {})",
)
cast: Op = Op(
    "astype",
    lambda x, dtype: x.astype(dtype),
    [lambda g, out, x, dtype: cast(g, dtype=x.dtype)],
    "cast({}, {dtype})",
)
detach = Op("detach", lambda x: x, kind=Kind.ALIAS, cost=0)

less, less_equal = _test(np.less, "{} < {}"), _test(np.less_equal, "{} <= {}")
greater, greater_equal = _test(np.greater, "{} > {}"), _test(np.greater_equal, "{} >= {}")
equal, not_equal = _test(np.equal, "{} == {}"), _test(np.not_equal, "{} != {}")
bitwise_and = Op("bitwise_and", np.bitwise_and, (), "{} & {}")
bitwise_or = Op("bitwise_or", np.bitwise_or, (), "{} | {}")
bitwise_xor = Op("bitwise_xor", np.bitwise_xor, (), "{} ^ {}")
invert = Op("invert", np.invert, (), "~{}")


# ---- Rounding


def _no_slope(g: Any, *_: Any) -> Any:
    """Zeros that stay in the graph as `g` does, so that they have gradients too."""
    return np.where(g < g, g, 0)


floor = Op("floor", np.floor, [_no_slope], "floor({})", floats=True)
ceil = Op("ceil", np.ceil, [_no_slope], "ceil({})", floats=True)
rint = Op("rint", np.rint, [_no_slope], "rint({})", floats=True)
sign = Op("sign", np.sign, [_no_slope], "sign({})", cost=4)
floor_divide = Op("floor_divide", np.floor_divide, [_no_slope] * 2, "floor_divide({}, {})", cost=35)
remainder = Op(
    "remainder",
    np.remainder,
    [lambda g, *_: g, lambda g, out, a, b: -g * floor_divide(a, b)],
    "remainder({}, {})",
    cost=20,
)


# ---- Angles


def _over_squared_radius(top: Any, y: Any, x: Any) -> Any:
    """The origin has no angle. Its gradients are 0, as those of a norm are."""
    squared = x * x + y * y
    return np.where(squared == 0, 0, top / np.where(squared == 0, 1, squared))


arctan2 = Op(
    "arctan2",
    np.arctan2,
    [
        lambda g, out, y, x: g * _over_squared_radius(x, y, x),
        lambda g, out, y, x: g * _over_squared_radius(-y, y, x),
    ],
    "arctan2({}, {})",
    floats=True,
    cost=40,
)
arccos = _primitive("arccos", np.arccos, lambda g, out, x: -g / np.sqrt((1 - x) * (1 + x)), 50)


# ---- Functions of one number


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr

    return ndtr(x)


def _normal_pdf(x: Any) -> Any:
    return np.exp(x * x * -0.5) * (2 * math.pi) ** -0.5


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + _log1p_up_to_one(exp_up_to_zero(-np.abs(x)))


def _softplus_slope(x: Any) -> Any:
    """The sigmoid, from the same `exp` as softplus itself, so that a kernel needs it only once."""
    small = exp_up_to_zero(-np.abs(x))
    return np.where(x > 0, 1, small) / (1 + small)


def _silu_grad(g: Any, out: Any, x: Any) -> Any:
    return g * (out + sigmoid(x) * (1 - out))


exp = _primitive("exp", np.exp, lambda g, out, x: g * out, 14, rising=True)
expm1 = _primitive("expm1", np.expm1, lambda g, out, x: g * np.exp(x), 14, rising=True)
log = _primitive("log", np.log, lambda g, out, x: g / x, 25)
log1p = _primitive("log1p", np.log1p, lambda g, out, x: g / (1 + x), 30)
sqrt = _primitive("sqrt", np.sqrt, lambda g, out, x: g * 0.5 / out, 8)
sin = _primitive("sin", np.sin, lambda g, out, x: g * np.cos(x), 30)
cos = _primitive("cos", np.cos, lambda g, out, x: -g * np.sin(x), 30)
tanh = _primitive("tanh", np.tanh, lambda g, out, x: g * (1 - out * out), 22, rising=True)
normal_cdf = _primitive("normal_cdf", _normal_cdf, lambda g, out, x: g * _normal_pdf(x), 35)
sigmoid = _primitive(
    "sigmoid",
    lambda x: 1 / (1 + np.exp(-x)),
    lambda g, out, x: g * (out * (1 - out)),
    22,
    rising=True,
)
# For operands in these ranges, kernels have quicker forms.
exp_up_to_zero = _primitive("exp_up_to_zero", lambda x: np.exp(x), exp.grads[0], 12)
_log1p_up_to_one = _primitive("log1p_up_to_one", lambda x: np.log1p(x), log1p.grads[0], 10)
_slope = _composite("sigmoid", _softplus_slope, sigmoid.grads[0], 24)
softplus = _composite("softplus", _softplus, lambda g, out, x: g * _slope(x), 28, rising=True)
silu = _composite("silu", lambda x: x * sigmoid(x), _silu_grad, 23)
gelu = _composite(
    "gelu",
    lambda x: x * normal_cdf(x),
    lambda g, out, x: g * (normal_cdf(x) + x * _normal_pdf(x)),
    36,
)
# The root in a norm or a deviation: at 0 its gradients are 0, not infinite.
flat_sqrt = _composite(
    "flat_sqrt",
    np.sqrt,
    lambda g, out, x: np.where(x == 0, 0, g * 0.5 / np.where(x == 0, 1, out)),
    8,
)
# At the kink, these three take the slope of the left side.
relu = Op(
    "relu", lambda x: np.maximum(x, 0), [lambda g, out, x: np.where(x > 0, g, 0)], rising=True
)
leaky_relu = Op(
    "leaky_relu",
    lambda x, slope: np.where(x > 0, x, x * slope),
    [
        lambda g, out, x, slope: np.where(x > 0, g, g * slope),
        lambda g, out, x, slope: np.where(x > 0, 0, g * x),
    ],
    floats=True,
    cost=3,
)
elu = Op(
    "elu",
    lambda x, alpha: np.where(x > 0, x, np.expm1(x) * alpha),
    [
        lambda g, out, x, alpha: np.where(x > 0, g, g * (np.exp(np.minimum(x, 0)) * alpha)),
        lambda g, out, x, alpha: np.where(x > 0, 0, g * np.expm1(np.minimum(x, 0))),
    ],
    floats=True,
    cost=17,
)


# ---- Dropout


def _count_up(x: np.ndarray) -> np.ndarray:
    return np.arange(x.size).astype(np.uint32).reshape(x.shape)


def _dropout(x: Any, key: Any, threshold: Any, scale: Any) -> Any:
    """The mask is a hash of each element's place, so every pass and backend draws the same."""
    return x * np.where(random_bits(positions(x), key) >= threshold, scale, 0)


# Both number the elements of `x`. In a kernel, `positions_in_row` starts again in each row.
positions = Op("positions", _count_up, kind=Kind.INDEXED)
positions_in_row = Op("positions_in_row", _count_up, kind=Kind.INDEXED)
random_bits = Op("random_bits", hashing.random_bits, (), "random_bits({}, {})", cost=12)
dropout: Op = Op(
    "dropout", _dropout, [lambda g, out, x, *draw: dropout(g, *draw), None, None, None], cost=16
)


# ---- Along axes


def _sum(x: np.ndarray, axis: Axes) -> np.ndarray:
    # NumPy adds along most axes one term at a time, which in float32 drifts by percents.
    if x.dtype == np.float32 and math.prod([x.shape[i] for i in axis]) > 256:
        return np.add.reduce(x, axis, np.float64, keepdims=True).astype(np.float32)
    return np.add.reduce(x, axis, keepdims=True)


def _first_largest(x: Any, axis: Axes) -> Any:
    """1 at the first of the largest values, or at the first NaN, and 0 elsewhere."""
    place = positions_in_row(x)
    wins = (x == largest(x, axis=axis)) | (x != x)
    return (place == smallest(np.where(wins, place, 2**32 - 1), axis=axis)).astype(x.dtype)


def _minus_largest(x: Any, axis: Axes) -> Any:
    """No exp of this can overflow. The floor keeps -inf from meeting -inf."""
    return x - np.maximum(largest(x, axis=axis), float(np.finfo(x.dtype).min))


def _sum_of_exp(x: Any, axis: Axes) -> Any:
    """At least 1, from the largest term, unless every term is -inf: those get weight 0."""
    return np.maximum(total(exp_up_to_zero(x), axis=axis), 1)


def _softmax(x: Any, axis: Axes) -> Any:
    x = _minus_largest(x, axis)
    return exp_up_to_zero(x) / _sum_of_exp(x, axis)


def _log_softmax(x: Any, axis: Axes) -> Any:
    x = _minus_largest(x, axis)
    return x - np.log(_sum_of_exp(x, axis))


def _cumsum(x: Any, axis: Axes, reverse: bool) -> Any:
    """With `reverse`, the sums run from the last element to the first."""
    [i] = axis
    if isinstance(x, np.ndarray):
        return np.flip(np.flip(x, i).cumsum(i), i) if reverse else x.cumsum(i)
    # In a kernel, each element adds the one 1 place before it, then 2, then 4, and so on.
    n, shape, shift = x.shape[i], x.shape, 1
    while shift < n:
        early, late = (
            tuple(part if j == i else None for j in range(len(shape)))
            for part in (range(n - shift), range(shift, n))
        )
        source, target = (late, early) if reverse else (early, late)
        moved = window(x, ranges=source, shape=_with_length(shape, i, n - shift))
        x, shift = x + pad(moved, ranges=target, shape=shape), 2 * shift
    return x


cumsum: Op = Op(
    "cumsum",
    _cumsum,
    [lambda g, out, x, axis, reverse: cumsum(g, axis=axis, reverse=not reverse)],
    kind=Kind.ALONG_AXIS,
    cost=12,
)
total = Op("sum", _sum, [lambda g, out, x, axis: broadcast_to(g, shape=x.shape)], kind=Kind.FOLD)
first_largest = Op("first_largest", _first_largest, kind=Kind.ALONG_AXIS, cost=8)
largest = Op(
    "max",
    lambda x, axis: x.max(axis, keepdims=True),
    [lambda g, out, x, axis: np.where(first_largest(x, axis=axis) > 0, g, 0)],
    kind=Kind.FOLD,
)
smallest = Op(
    "min",
    lambda x, axis: x.min(axis, keepdims=True),
    [lambda g, out, x, axis: np.where(first_largest(-x, axis=axis) > 0, g, 0)],
    kind=Kind.FOLD,
)
softmax = Op(
    "softmax",
    _softmax,
    [lambda g, out, x, axis: out * (g - total(g * out, axis=axis))],
    kind=Kind.ALONG_AXIS,
    floats=True,
    cost=30,
)
log_softmax = Op(
    "log_softmax",
    _log_softmax,
    [lambda g, out, x, axis: g - np.exp(out) * total(g, axis=axis)],
    kind=Kind.ALONG_AXIS,
    floats=True,
    cost=30,
)


# ---- Moving values. Most come in pairs, and each of a pair is the other's gradient.

Ranges = tuple[range | None, ...]  # What is taken of each axis. None is all of it.


def _move(name: str, forward: Any, grad: Any, **facts: Any) -> Op:
    return Op(name, forward, [grad], kind=Kind.MOVE, cost=0, **facts)


def _as_key(ranges: Ranges) -> tuple[slice, ...]:
    return tuple(
        slice(None) if r is None else slice(r.start, r.stop if r.stop >= 0 else None, r.step)
        for r in ranges
    )


def _zeros_with(x: np.ndarray, key: Any, shape: Shape) -> np.ndarray:
    """Zeros, to which `x` is added at `key`."""
    out = np.zeros(shape, x.dtype)
    if isinstance(key, tuple) and not any(isinstance(part, np.ndarray) for part in key):
        out[key] = x
    else:
        np.add.at(out, key, x)
    return out


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _concat_grad(i: int, g: Any, out: Any, *parts: Any, axis: int, shape: Shape) -> Any:
    lengths = tuple(part.shape[axis] for part in parts)
    return split(g, axis=axis, lengths=lengths, part=i, shape=parts[i].shape)


def _split(x: np.ndarray, axis: int, lengths: Shape, part: int, shape: Shape) -> np.ndarray:
    start = sum(lengths[:part])
    return x[(*[slice(None)] * axis, slice(start, start + lengths[part]))]


def _split_grad(g: Any, out: Any, x: Any, axis: int, lengths: Shape, part: int, **_: Any) -> Any:
    parts = [g.filled(0, _with_length(g.shape, axis, length)) for length in lengths]
    parts[part] = g
    return concat(*parts, axis=axis, shape=x.shape)


reshape: Op = _move(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, out, x, shape: reshape(g, shape=x.shape)
)
broadcast_to: Op = _move("broadcast_to", np.broadcast_to, lambda g, *_, shape: g)
transpose: Op = _move(
    "transpose",
    np.transpose,
    lambda g, *_, axes: transpose(g, axes=tuple(map(axes.index, range(len(axes))))),
    shape=lambda old, axes: tuple(old[i] for i in axes),
)
window: Op = _move(
    "window",
    lambda x, ranges, shape: x[_as_key(ranges)],
    lambda g, out, x, ranges, shape: pad(g, ranges=ranges, shape=x.shape),
)
pad: Op = _move(
    "pad",
    lambda x, ranges, shape: _zeros_with(x, _as_key(ranges), shape),
    lambda g, out, x, ranges, shape: window(g, ranges=ranges, shape=x.shape),
)
concat = Op(
    "concat", lambda *parts, axis, shape: np.concatenate(parts, axis), _concat_grad, kind=Kind.MOVE
)
split: Op = _move("split", _split, _split_grad)


def _indexing(take_name: str, put_name: str, **of_put: Any) -> tuple[Op, Op]:
    """`x[key]`, and its gradient, which adds values to zeros at `key`."""
    take: Op = Op(
        take_name,
        lambda x, key, shape: x[key],
        [lambda g, out, x, key, shape: put(g, key, shape=x.shape), None],
        kind=Kind.INDEXED,
    )
    put: Op = Op(
        put_name,
        _zeros_with,
        [lambda g, out, x, key, shape: take(g, key, shape=x.shape), None],
        kind=Kind.INDEXED,
        **of_put,
    )
    return take, put


# `key` is an operand: a 1-D array of row ids for `lookup`, and any NumPy index for `index`.
lookup, scatter = _indexing("lookup", "scatter", per_edge=False)
index, unindex = _indexing("index", "unindex")


# ---- Matrix products


def _product_shape(a: Shape, b: Shape) -> Shape:
    stacks = a[:-2] if len(b) == 2 else np.broadcast_shapes(a[:-2], b[:-2])
    return (*stacks, a[-2], b[-1])


def as_matrix(x: np.ndarray) -> np.ndarray:
    """`x` with all axes but the last joined."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


matmul: Op = Op(
    "matmul",
    np.matmul,
    [
        lambda g, out, a, b: matmul(g, b.swapaxes(-1, -2)),
        lambda g, out, a, b: outer_sum(a, g) if b.ndim == 2 else matmul(a.swapaxes(-1, -2), g),
    ],
    kind=Kind.PRODUCT,
    cost=100,
    shape=_product_shape,
)
# a.T @ b, the sum of the outer products of their rows: the gradient of a weight matrix.
outer_sum: Op = Op(
    "outer_sum",
    lambda a, b: as_matrix(a).T @ as_matrix(b),
    [lambda g, out, a, b: matmul(b, g.T), lambda g, out, a, b: matmul(a, g)],
    kind=Kind.PRODUCT,
    shape=lambda a, b: (a[-1], b[-1]),
    per_edge=False,
)
