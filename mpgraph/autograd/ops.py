"""The op table: each row has an operation's value, its gradients and its spelling in a kernel.

Values and gradients are written in NumPy's words. The tape calls them on arrays, and the fusing
engine calls the very same functions on expressions.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from mpgraph import runtime
from mpgraph.runtime import hashing

Axes = tuple[int, ...]


class Operand:
    """Something that decides for itself what an operation on it means. The highest rank decides."""

    __slots__ = ()
    rank = 0

    def apply(self, op: "Op", args: Sequence[Any], attrs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Kind(Enum):
    ELEMENTWISE = auto()
    ALONG_AXIS = auto()  # Keeps the shape, and mixes values along `axis`.
    FOLD = auto()  # Reduces `axis` to length 1.
    MOVE = auto()  # Only moves values, so its gradient needs nothing but shapes.
    OTHER = auto()


@dataclass(eq=False, repr=False)
class Op:
    """`grads` has a rule `(g, out, *operands, **attrs)` per operand, or None where there is none.

    An elementwise op without a `template` is a composite: kernels spell out its `forward`.
    """

    name: str
    forward: Callable[..., Any]
    grads: Any = ()  # For any number of operands, one rule that takes the operand's index first.
    template: str | None = None
    kind: Kind = Kind.ELEMENTWISE
    floats: bool = False  # Integer operands become floats.
    test: bool = False  # The result is boolean.
    cost: int = 1  # Roughly, in vector instructions.

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        decider = None
        for arg in args:
            if isinstance(arg, Operand) and (decider is None or arg.rank > decider.rank):
                decider = arg
        return self.forward(*args, **attrs) if decider is None else decider.apply(self, args, attrs)

    def __repr__(self) -> str:
        return self.name

    def gradient(self, i: int, g: Any, out: Any, args: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """The gradient of operand `i` in that operand's shape, or None."""
        rule = functools.partial(self.grads, i) if callable(self.grads) else self.grads[i]
        return rule and unbroadcast(rule(g, out, *args, **attrs), args[i].shape)


def unbroadcast(g: Any, shape: Axes) -> Any:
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


def _unary(name: str, forward: Any, grad: Any, cost: int, composite: bool = False) -> Op:
    return Op(name, forward, [grad], None if composite else name + "({})", floats=True, cost=cost)


def _test(forward: Any, template: str) -> Op:
    return Op(forward.__name__, forward, [None, None], template, test=True)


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
where = Op(
    "where",
    np.where,
    [None, lambda g, out, c, *_: np.where(c, g, 0), lambda g, out, c, *_: np.where(c, 0, g)],
    "where({}, {}, {})",
)
cast: Op = Op(
    "astype",
    lambda x, dtype: runtime.bulk.copy(np.asarray(x), dtype),
    [lambda g, out, x, dtype: cast(g, dtype=x.dtype)],
    "cast({}, {dtype})",
)
detach = Op("detach", lambda x: x, [None], "{}", cost=0)

less, less_equal = _test(np.less, "{} < {}"), _test(np.less_equal, "{} <= {}")
greater, greater_equal = _test(np.greater, "{} > {}"), _test(np.greater_equal, "{} >= {}")
equal, not_equal = _test(np.equal, "{} == {}"), _test(np.not_equal, "{} != {}")
bitwise_and = Op("and", np.bitwise_and, [None, None], "{} & {}")
bitwise_or = Op("or", np.bitwise_or, [None, None], "{} | {}")
bitwise_xor = Op("xor", np.bitwise_xor, [None, None], "{} ^ {}")
invert = Op("invert", np.invert, [None], "~{}")


# ---- Functions of one number


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr

    return ndtr(x)


def _normal_pdf(x: Any) -> Any:
    return np.exp(x * x * -0.5) * (2 * math.pi) ** -0.5


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))  # This exp cannot overflow.


def _silu_grad(g: Any, out: Any, x: Any) -> Any:
    return g * (out + sigmoid(x) * (1 - out))


exp = _unary("exp", np.exp, lambda g, out, x: g * out, 14)
expm1 = _unary("expm1", np.expm1, lambda g, out, x: g * np.exp(x), 14)
log = _unary("log", np.log, lambda g, out, x: g / x, 25)
log1p = _unary("log1p", np.log1p, lambda g, out, x: g / (1 + x), 30)
sqrt = _unary("sqrt", np.sqrt, lambda g, out, x: g * 0.5 / out, 8)
sin = _unary("sin", np.sin, lambda g, out, x: g * np.cos(x), 30)
cos = _unary("cos", np.cos, lambda g, out, x: -g * np.sin(x), 30)
tanh = _unary("tanh", np.tanh, lambda g, out, x: g * (1 - out * out), 22)
normal_cdf = _unary("normal_cdf", _normal_cdf, lambda g, out, x: g * _normal_pdf(x), 35)
sigmoid = _unary(
    "sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda g, out, x: g * (out * (1 - out)), 22, True
)
softplus = _unary("softplus", _softplus, lambda g, out, x: g * sigmoid(x), 45, True)
silu = _unary("silu", lambda x: x * sigmoid(x), _silu_grad, 23, True)
gelu = _unary(
    "gelu",
    lambda x: x * normal_cdf(x),
    lambda g, out, x: g * (normal_cdf(x) + x * _normal_pdf(x)),
    36,
    True,
)
# A standard deviation's root: where the variance is 0 the gradient is 0, not infinite.
flat_sqrt = _unary(
    "flat_sqrt", np.sqrt, lambda g, out, x: np.where(x == 0, 0, g * 0.5 / out), 8, True
)
# At the kink, these three take the slope of the left side.
relu = Op("relu", lambda x: np.maximum(x, 0), [lambda g, out, x: np.where(x > 0, g, 0)])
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
        lambda g, out, x, alpha: np.where(x > 0, g, g * (np.exp(x) * alpha)),
        lambda g, out, x, alpha: np.where(x > 0, 0, g * np.expm1(x)),
    ],
    floats=True,
    cost=17,
)


# ---- Dropout


def _count_up(x: np.ndarray) -> np.ndarray:
    return np.arange(x.size).astype(np.uint32).reshape(x.shape)


def dropout_mask(x: Any, key: Any, threshold: Any, scale: Any) -> Any:
    """A hash of each element's place, so that every pass and backend draws the same mask."""
    return np.where(random_bits(positions(x), key) >= threshold, scale, 0)


# On an array these two are the same. On an edge value, `lanes` starts again at each edge.
positions = Op("positions", _count_up, kind=Kind.OTHER)
lanes = Op("lanes", _count_up, kind=Kind.OTHER)
random_bits = Op("random_bits", hashing.random_bits, [None, None], "random_bits({}, {})", cost=12)
dropout = Op(
    "dropout",
    lambda x, key, threshold, scale: x * dropout_mask(x, key, threshold, scale),
    [lambda g, out, x, *draw: g * dropout_mask(g, *draw), None, None, None],
    cost=16,
)


# ---- Along axes


def _sum(x: np.ndarray, axis: Axes) -> np.ndarray:
    # NumPy adds along most axes one term at a time, which in float32 drifts by percents.
    if x.dtype == np.float32 and math.prod([x.shape[i] for i in axis]) > 256:
        return np.add.reduce(x, axis, np.float64, keepdims=True).astype(np.float32)
    return np.add.reduce(x, axis, keepdims=True)


def _extreme_grad(g: Any, out: Any, x: Any, axis: Axes) -> Any:
    """The first of the tied values gets the gradient."""
    lane = lanes(x)
    first = smallest(np.where((x == out) | (x != x), lane, 2**31 - 1), axis=axis)
    return np.where(lane == first, g, 0)


def _minus_largest(x: Any, axis: Axes) -> Any:
    """No exp of this can overflow. The floor keeps -inf from meeting -inf."""
    return x - np.maximum(largest(x, axis=axis), float(np.finfo(x.dtype).min))


def _sum_of_exp(x: Any, axis: Axes) -> Any:
    """At least 1, from the largest term, unless every term is -inf: those get weight 0."""
    return np.maximum(total(np.exp(x), axis=axis), 1)


def _softmax(x: Any, axis: Axes) -> Any:
    x = _minus_largest(x, axis)
    return np.exp(x) / _sum_of_exp(x, axis)


def _log_softmax(x: Any, axis: Axes) -> Any:
    x = _minus_largest(x, axis)
    return x - np.log(_sum_of_exp(x, axis))


total = Op("sum", _sum, [lambda g, out, x, axis: broadcast_to(g, shape=x.shape)], kind=Kind.FOLD)
largest = Op("max", lambda x, axis: x.max(axis, keepdims=True), [_extreme_grad], kind=Kind.FOLD)
smallest = Op("min", lambda x, axis: x.min(axis, keepdims=True), [_extreme_grad], kind=Kind.FOLD)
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


# ---- Moving values


def is_basic(key: tuple[Any, ...]) -> bool:
    """Whether an index holds no array, and so picks no element twice."""
    return not any(isinstance(part, np.ndarray) for part in key)


def _picks_rows(key: tuple[Any, ...]) -> bool:
    return len(key) == 1 and getattr(key[0], "ndim", 0) == 1 and key[0].dtype.kind in "iu"


def _index(x: np.ndarray, key: tuple[Any, ...]) -> np.ndarray:
    return runtime.bulk.take_rows(x, key[0]) if _picks_rows(key) and x.ndim else x[key]


def _unindex(g: np.ndarray, key: tuple[Any, ...], shape: Axes) -> np.ndarray:
    if _picks_rows(key):
        return runtime.bulk.add_rows(g, key[0], shape[0])
    out = runtime.bulk.zeros(shape, g.dtype)
    if is_basic(key):
        out[key] = g
    else:
        np.add.at(out, key, g)
    return out


def _concat(*parts: np.ndarray, axis: int) -> np.ndarray:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return np.concatenate(parts, axis, out=runtime.empty(tuple(shape), parts[0].dtype))


def concat_key(i: int, parts: Sequence[Any], axis: int) -> tuple[slice, ...]:
    """Where part `i` lies in a concatenation."""
    start = sum(part.shape[axis] for part in parts[:i])
    return (*[slice(None)] * axis, slice(start, start + parts[i].shape[axis]))


def _move(name: str, forward: Any, grad: Any) -> Op:
    return Op(name, forward, [grad], kind=Kind.MOVE, cost=0)


reshape: Op = _move(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, out, x, shape: reshape(g, shape=x.shape)
)
broadcast_to: Op = _move("broadcast_to", np.broadcast_to, lambda g, *_, shape: g)
transpose: Op = _move(
    "transpose",
    np.transpose,
    lambda g, *_, axes: transpose(g, axes=tuple(map(axes.index, range(len(axes))))),
)
index = _move("index", _index, lambda g, out, x, key: unindex(g, key=key, shape=x.shape))
unindex: Op = _move("unindex", _unindex, lambda g, *_, key, shape: index(g, key=key))
concat = Op(
    "concat",
    _concat,
    lambda i, g, out, *parts, axis: index(g, key=concat_key(i, parts, axis)),
    kind=Kind.MOVE,
)
matmul: Op = Op(
    "matmul",
    runtime.matmul,
    [
        lambda g, out, a, b: matmul(g, b.swapaxes(-1, -2)),
        lambda g, out, a, b: matmul(a.swapaxes(-1, -2), g),
    ],
    kind=Kind.OTHER,
)
