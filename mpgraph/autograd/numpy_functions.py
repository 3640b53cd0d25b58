"""NumPy's functions, each turned into rows of the op table. The list of them is at the end."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpgraph.autograd import ops
from mpgraph.autograd.einsum import einsum
from mpgraph.autograd.picking import pad, take_along_axis
from mpgraph.autograd.spelling import (
    NUMPY_SPELLINGS,
    ArrayLike,
    Axis,
    along,
    as_sizes,
    clip,
    comparison,
    concat,
    matmul,
    narrowed,
    power,
    shaped,
    squared_magnitude,
    stack,
    whole_division,
    widened,
)


def _split(x: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis = normalize_axis_index(axis, x.ndim)
    pieces = np.split(np.arange(x.shape[axis]), indices_or_sections)
    ranges = [slice(int(p[0]), int(p[-1]) + 1) if len(p) else slice(0) for p in pieces]
    return [along(x, axis, part) for part in ranges]


def _copies(x: ArrayLike, count: int, axis: int, side_by_side: bool) -> Any:
    """`count` copies along an axis: of each element side by side, or of the whole axis in turn."""
    if count == 1:
        return x
    new = axis + side_by_side
    copies = ops.broadcast_to(x.unsqueeze(new), shape=(*x.shape[:new], count, *x.shape[new:]))
    return copies.reshape(*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])


def _broadcast_to(x: ArrayLike, shape: Any) -> Any:
    shape = as_sizes((shape,))
    if np.broadcast_shapes(x.shape, shape) != shape:
        raise ValueError(f"Cannot broadcast a value of shape {x.shape} to {shape}.")
    return ops.broadcast_to(x, shape=shape)


def _repeat(x: ArrayLike, repeats: Any, axis: int | None = None) -> Any:
    x, axis = (x.flatten(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if np.ndim(repeats) or repeats < 1:
        return along(x, axis, np.arange(x.shape[axis]).repeat(repeats))
    return _copies(x, operator.index(repeats), axis, side_by_side=True)


def _tile(x: ArrayLike, reps: Any) -> Any:
    counts = as_sizes((reps,))
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _copies(x, count, axis, side_by_side=False)
    return x


def _variance(x: ArrayLike, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    wide, count = widened(x), math.prod(x.shape[i] for i in x._axes(axis))
    squares = squared_magnitude(wide - wide.mean(axis, keepdims=True))
    return narrowed(squares.sum(axis, keepdims) / max(count - ddof, 0), x)


def _deviation(x: ArrayLike, *args: Any, **options: Any) -> Any:
    return narrowed(ops.flat_sqrt(_variance(widened(x), *args, **options)), x)


def _norm(x: ArrayLike, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    if ord is None or (ord == 2 and len(x._axes(axis)) == 1):
        return narrowed(ops.flat_sqrt(squared_magnitude(widened(x)).sum(axis, keepdims)), x)
    if ord == 1 and len(x._axes(axis)) == 1:
        return narrowed(abs(widened(x)).sum(axis, keepdims), x)
    return x._unknown_to_the_table(np.linalg.norm, "linalg.norm", (x, ord, axis, keepdims), {})


def _dot(a: Any, b: Any) -> Any:
    if 0 in (np.ndim(a), np.ndim(b)):
        return a * b
    if np.ndim(b) > 2:
        raise TypeError("np.dot takes Tensors of at most 2 axes on the right; use @ or .numpy().")
    return matmul(a, b)


def _round(a: ArrayLike, decimals: int = 0, *out: Any) -> Any:
    if out or a.dtype.kind != "f":
        return a if a.dtype.kind in "iu" and decimals >= 0 and not out else NotImplemented
    if operator.index(decimals) == 0:
        return ops.rint(a)
    scale = 10.0 ** abs(decimals)
    return ops.rint(a * scale) / scale if decimals > 0 else ops.rint(a / scale) * scale


def _cumsum(a: ArrayLike, axis: int | None = None, *dtype_and_out: Any) -> Any:
    return NotImplemented if dtype_and_out else a.cumsum(axis)


def _moved(x: Any, old: int, new: int) -> Any:
    """`np.moveaxis` for one axis."""
    old, new = (normalize_axis_index(axis, x.ndim) for axis in (old, new))
    order = [i for i in range(x.ndim) if i != old]
    return x if old == new else x.transpose(*order[:new], old, *order[new:])


def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _moved(shaped(a), axisa, -1), _moved(shaped(b), axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        return NotImplemented
    (ax, ay, az), (bx, by, bz) = np.split(a, 3, -1), np.split(b, 3, -1)
    return _moved(concat([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1), -1, axisc)


_NAMESAKES: dict[Any, Any] = {
    ufunc: comparison(op) if op.test else op
    for op in vars(ops).values()
    if isinstance(op, ops.Op) and isinstance(ufunc := getattr(np, op.name, None), np.ufunc)
}
_COMPOSED: dict[Any, Any] = {
    np.power: lambda x, exponent: (
        power(x, exponent) if isinstance(x, ArrayLike) else ops.power(x, exponent)
    ),
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: (1 / x).astype(x.dtype),
    np.positive: ArrayLike.__pos__,
    np.fabs: lambda x: narrowed(abs(widened(x)), x),
    np.log2: lambda x: ops.log(x) / math.log(2),
    np.log10: lambda x: ops.log(x) / math.log(10),
    np.isnan: lambda x: x != x,
    np.logical_and: lambda a, b: (a != 0) & (b != 0),
    np.logical_or: lambda a, b: (a != 0) | (b != 0),
    np.logical_not: lambda x: x == 0,
    np.where: lambda test, *cases: ops.where(test, *cases) if cases else np.nonzero(test),
    np.clip: lambda x, a_min=None, a_max=None, min=None, max=None: clip(
        clip(x, a_min, a_max), min, max
    ),
    np.floor: lambda x: x if x.dtype.kind in "biu" else ops.floor(x),
    np.ceil: lambda x: x if x.dtype.kind in "biu" else ops.ceil(x),
    np.floor_divide: whole_division(ops.floor_divide),
    np.remainder: whole_division(ops.remainder),
    **dict.fromkeys([np.round, np.around], _round),
    np.einsum: einsum,
    np.cross: _cross,
    np.pad: pad,
    np.take_along_axis: take_along_axis,
    np.cumsum: _cumsum,
    np.prod: lambda a, axis=None, keepdims=False: a.prod(axis, keepdims),
    np.matmul: matmul,
    np.dot: _dot,
    np.concatenate: concat,
    np.stack: stack,
    np.hstack: lambda parts: concat(parts, min(1, np.ndim(parts[0]) - 1)),
    np.vstack: lambda parts: (stack if np.ndim(parts[0]) == 1 else concat)(parts),
    np.split: _split,
    np.repeat: _repeat,
    np.tile: _tile,
    np.reshape: lambda x, shape: x.reshape(shape),
    np.transpose: lambda x, axes=None: x.transpose(axes),
    np.swapaxes: ArrayLike.swapaxes,
    np.squeeze: lambda x, axis=None: x.squeeze(axis),
    np.expand_dims: ArrayLike.unsqueeze,
    np.broadcast_to: _broadcast_to,
    np.sum: ArrayLike.sum,
    np.mean: ArrayLike.mean,
    np.var: _variance,
    np.std: _deviation,
    np.linalg.norm: _norm,
    **dict.fromkeys([np.max, np.amax], ArrayLike.max),
    **dict.fromkeys([np.min, np.amin], ArrayLike.min),
    np.shape: operator.attrgetter("shape"),
    np.ndim: operator.attrgetter("ndim"),
}
NUMPY_SPELLINGS.update(_NAMESAKES | _COMPOSED)
