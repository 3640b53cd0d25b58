"""Python's operators and an array's methods, each turned into rows of the op table.

Nodes, Tensors and edge values all get them from `ArrayLike`.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from mpgraph.autograd import ops
from mpgraph.autograd.arrays import as_array

Axis = int | Sequence[int] | None
_LISTS = list | tuple | np.ndarray
_RARE_OPTIONS = {"out", "dtype", "where", "order", "initial"}
_REDUCTIONS = {np.sum, np.mean, np.var, np.std, np.max, np.amax, np.min, np.amin, np.prod}
# What `np.name(x)` calls. `numpy_functions` fills it in. An entry returns NotImplemented for
# arguments that it cannot follow, and the call is then treated as that of an unknown function.
NUMPY_SPELLINGS: dict[Any, Any] = {}


def _operators(
    op: Callable[[Any, Any], Any],
) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return (lambda self, other: op(self, other)), (lambda self, other: op(other, self))


def comparison(op: ops.Op) -> Callable[[Any, Any], Any]:
    return lambda a, b: compare(op, a, b)


def whole_division(op: ops.Op) -> Callable[[Any, Any], Any]:
    """`//` or `%`. NumPy divides two booleans as int8."""

    def divide(a: Any, b: Any) -> Any:
        a, b = (x if isinstance(x, int | float) else shaped(x) for x in (a, b))
        if all(getattr(x, "dtype", type(x)) == np.dtype(bool) for x in (a, b)):
            a = shaped(a).astype(np.int8)
        return op(a, b)

    return divide


def _is_matrix(x: Any) -> bool:
    """Whether `x` is of a class for which `*` is the matrix product, such as `csr_matrix`."""
    sparse = sys.modules.get("scipy.sparse")  # Importing it would slow every program's start.
    return isinstance(x, (np.matrix, getattr(sparse, "spmatrix", ())))


def as_sizes(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    """Sizes or axes, given one by one or as a list."""
    listed = len(sizes) == 1 and isinstance(sizes[0], _LISTS)
    return tuple(map(operator.index, sizes[0] if listed else sizes))


@functools.lru_cache(maxsize=1024)
def _new_shape(old: tuple[int, ...], asked: tuple[int, ...]) -> tuple[int, ...]:
    # With no rows, the size alone cannot tell what -1 stands for.
    skip, new = int(old[:1] == asked[:1] == (0,)), asked
    known = -math.prod(asked[skip:])
    if asked.count(-1) == 1 and known > 0:
        new = tuple(math.prod(old[skip:]) // known if n == -1 else n for n in asked)
    if math.prod(new) != math.prod(old) or min(new, default=0) < 0:
        raise ValueError(f"Cannot reshape a value of shape {old} into {asked}.")
    return new


class ArrayLike(ops.Operand):
    __slots__ = ()
    shape: tuple[int, ...]
    dtype: np.dtype

    __add__, __radd__ = _operators(ops.add)
    __sub__, __rsub__ = _operators(ops.subtract)
    __truediv__, __rtruediv__ = _operators(ops.divide)
    __floordiv__, __rfloordiv__ = _operators(whole_division(ops.floor_divide))
    __mod__, __rmod__ = _operators(whole_division(ops.remainder))
    __and__, __rand__ = _operators(ops.bitwise_and)
    __or__, __ror__ = _operators(ops.bitwise_or)
    __xor__, __rxor__ = _operators(ops.bitwise_xor)
    __lt__, __le__ = comparison(ops.less), comparison(ops.less_equal)
    __gt__, __ge__ = comparison(ops.greater), comparison(ops.greater_equal)
    __rpow__ = _operators(ops.power)[1]
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else compare(ops.equal, self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else compare(ops.not_equal, self, other)

    def __mul__(self, other: Any) -> Self:
        return (matmul if _is_matrix(other) and self.shape else ops.multiply)(self, other)

    def __rmul__(self, other: Any) -> Self:
        return (matmul if _is_matrix(other) and self.shape else ops.multiply)(other, self)

    def __neg__(self) -> Self:
        return ops.negative(self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return ops.absolute(self)

    def __invert__(self) -> Self:
        return ops.invert(self)

    def __pow__(self, exponent: Any) -> Self:
        return power(self, exponent)

    def __matmul__(self, other: Any) -> Self:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return matmul(other, self)

    def __getitem__(self, key: Any) -> Self:
        ranges, kept = basic_index(self.shape, as_key(key))
        shape = tuple(n if r is None else len(r) for n, r in zip(self.shape, ranges))
        whole = all(r is None for r in ranges)
        return (self if whole else ops.window(self, ranges=ranges, shape=shape)).reshape(kept)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Self:
        return self.transpose()

    def astype(self, dtype: DTypeLike) -> Self:
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else ops.cast(self, dtype=dtype)

    def detach(self) -> Self:
        """The same values, cut off from the gradient."""
        return ops.detach(self)

    def reshape(self, *shape: Any) -> Self:
        """Takes a list or separate sizes, one of which may be -1."""
        new = _new_shape(self.shape, as_sizes(shape))
        return self if new == self.shape else ops.reshape(self, shape=new)

    def flatten(self) -> Self:
        return self.reshape(-1)

    def squeeze(self, axis: Axis = None) -> Self:
        ones = [i for i, n in enumerate(self.shape) if n == 1]
        axes = ones if axis is None else self._axes(axis)
        return self.reshape([n for i, n in enumerate(self.shape) if i not in axes])

    def unsqueeze(self, axis: int) -> Self:
        axis = normalize_axis_index(axis, self.ndim + 1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def transpose(self, *axes: Any) -> Self:
        """Takes a list or separate axes; with none, reverses them."""
        order = as_sizes(axes) if axes and axes[0] is not None else range(self.ndim)[::-1]
        if len(order) != self.ndim:
            raise ValueError(f"transpose got the axes {order} for a value of shape {self.shape}.")
        return ops.transpose(self, axes=normalize_axis_tuple(tuple(order), self.ndim))

    def swapaxes(self, first: int, second: int) -> Self:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def _axes(self, axis: Axis) -> tuple[int, ...]:
        ndim = len(self.shape)
        if isinstance(axis, int):
            return (normalize_axis_index(axis, ndim),)
        return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)

    def _fold(self, op: ops.Op, axis: Axis, keepdims: bool) -> Self:
        axes = self._axes(axis)
        if op is not ops.total and any(self.shape[i] == 0 for i in axes):
            raise ValueError(f"An empty axis has no {op.name}, and the shape is {self.shape}.")
        folded = op(self, axis=axes)
        if keepdims:
            return folded
        return ops.reshape(
            folded, shape=tuple([n for i, n in enumerate(self.shape) if i not in axes])
        )

    def sum(self, axis: Axis = None, keepdims: bool = False) -> Self:
        return self.astype(_total_dtype(self.dtype))._fold(ops.total, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Self:
        if axis is None or not self.shape:
            return self.flatten().cumsum(axis or 0)
        axes = self._axes(operator.index(axis))
        return ops.cumsum(self.astype(_total_dtype(self.dtype)), axis=axes, reverse=False)

    def prod(self, axis: Axis = None, keepdims: bool = False) -> Self:
        axes, dtype = self._axes(axis), _total_dtype(self.dtype)
        if any(self.shape[i] == 0 for i in axes):
            return self.sum(axis, keepdims) + 1
        # Partial products could leave the range of float32 where the whole one does not.
        x = self.astype(np.float64 if dtype.kind == "f" else dtype)
        for i in sorted(axes, reverse=True):
            x = _product_along(x, i)
        return (x if keepdims else x.squeeze(axes)).astype(dtype)

    def mean(self, axis: Axis = None, keepdims: bool = False) -> Self:
        count = math.prod(self.shape[i] for i in self._axes(axis))
        return narrowed(widened(self).sum(axis, keepdims) / count, self)

    def max(self, axis: Axis = None, keepdims: bool = False) -> Self:
        """At a tie, the first value gets the gradient."""
        return self._fold(ops.largest, axis, keepdims)

    def min(self, axis: Axis = None, keepdims: bool = False) -> Self:
        """At a tie, the first value gets the gradient."""
        return self._fold(ops.smallest, axis, keepdims)

    def any(self, axis: Axis = None, keepdims: bool = False) -> Self:
        return (self != 0).sum(axis, keepdims) != 0

    def all(self, axis: Axis = None, keepdims: bool = False) -> Self:
        return (self == 0).sum(axis, keepdims) == 0

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc in NUMPY_SPELLINGS:
            return NUMPY_SPELLINGS[ufunc](*args)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._unknown_to_the_table(getattr(ufunc, method), name, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        # A reduction's third argument is `dtype` or `out` to NumPy, but `keepdims` to our methods.
        is_plain = options.keys().isdisjoint(_RARE_OPTIONS) and (
            len(args) < 3 or function not in _REDUCTIONS
        )
        if is_plain and function in NUMPY_SPELLINGS:
            answer = NUMPY_SPELLINGS[function](*args, **options)
            if answer is not NotImplemented:
                return answer
        name = function.__name__ + " with these arguments" * (function in NUMPY_SPELLINGS)
        return self._unknown_to_the_table(function, name, args, options)

    def _unknown_to_the_table(self, function: Any, name: str, args: Any, options: Any) -> Any:
        return NotImplemented


def as_key(key: Any) -> tuple[Any, ...]:
    """An index as a tuple of integers, slices, arrays, None and Ellipsis."""
    return tuple(map(_index_part, key if isinstance(key, tuple) else (key,)))


def basic_index(shape: ops.Shape, key: tuple[Any, ...]) -> tuple[ops.Ranges, ops.Shape]:
    """What an index without arrays takes of each axis, and the shape of the result."""
    result = np.broadcast_to(False, shape)[key].shape  # NumPy checks the index.
    parts = [part for part in key if part is not None]
    at = parts.index(Ellipsis) if Ellipsis in parts else len(parts)
    before, after = parts[:at], parts[at + 1 :]
    parts = [*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]
    ranges: list[range | None] = []
    for n, part in zip(shape, parts):
        taken = range(n)[part] if isinstance(part, slice) else range(part % n, part % n + 1)
        ranges.append(None if taken == range(n) else taken or range(0))
    return tuple(ranges), result


def _index_part(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return int(part)
    array = as_array(part).copy()  # A copy, since the graph keeps it.
    return array if array.size or array.dtype == bool else array.astype(np.intp)


def shaped(x: Any) -> Any:
    if hasattr(x, "shape"):
        return x
    if isinstance(x, list | tuple) and any(isinstance(part, ArrayLike) for part in x):
        return stack(x)
    return as_array(x)


def along(x: Any, axis: int, key: Any) -> Any:
    """`x[:, :, key]`, with `key` on that axis."""
    return x[(*[slice(None)] * axis, key)]


def _total_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype({"b": "i8", "i": "i8", "u": "u8"}.get(dtype.kind, dtype))


def _product_along(x: Any, axis: int) -> Any:
    """Multiplies neighbours until one is left. Nothing divides, so gradients hold at zeros too."""
    while (n := x.shape[axis]) > 1:
        pairs = along(x, axis, slice(0, n - 1, 2)) * along(x, axis, slice(1, n, 2))
        unpaired = [along(x, axis, slice(-1, None))] if n % 2 else []
        # A kernel stores what is joined, even one part. Otherwise it would unroll all the rounds.
        x = concat([pairs, *unpaired], axis)
    return x


def widened(x: Any) -> Any:
    """`x` in a dtype that can hold its sums: float64 for integers, and float32 for float16."""
    return x.astype(float if x.dtype.kind in "biu" else np.promote_types(x.dtype, np.float32))


def narrowed(result: Any, x: Any) -> Any:
    """What was computed from `widened(x)`, back in float16 if `x` is."""
    return result.astype(x.dtype) if x.dtype == np.float16 else result


def squared_magnitude(x: Any) -> Any:
    x = abs(x) if x.dtype.kind == "c" else x
    return x * x


def compare(op: ops.Op, a: Any, b: Any) -> Any:
    """Integers compare exactly, even where no integer dtype holds both."""
    a, b = (x if isinstance(x, int | float | complex) else shaped(x) for x in (a, b))
    if isinstance(b, int) and _is_integer(a) and not _holds(a.dtype, b):
        return op(a.astype(float), math.inf if b > 0 else -math.inf)
    if isinstance(a, int) and _is_integer(b) and not _holds(b.dtype, a):
        return op(math.inf if a > 0 else -math.inf, b.astype(float))
    if _is_integer(a) and _is_integer(b) and np.promote_types(a.dtype, b.dtype).kind == "f":
        # One is uint64 and one signed. Floats round, so they decide only between unlike signs.
        unsigned = op(a.astype(np.uint64), b.astype(np.uint64))
        return ops.where((a < 0) | (b < 0), op(a, b), unsigned)
    return op(a, b)


def _is_integer(x: Any) -> bool:
    return hasattr(x, "dtype") and getattr(x.dtype, "kind", "f") in "iu"


def _holds(dtype: np.dtype, number: int) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= number <= limits.max


def power(x: Any, exponent: Any) -> Any:
    """The usual exponents are spelled out, since a general power costs a hundred products."""
    if isinstance(exponent, int | float | np.number) and x.dtype.kind == "f":
        if exponent == 2:
            return x * x
        if exponent == 3:
            return x * x * x
        if exponent in (0.5, -0.5):
            return ops.sqrt(x) if exponent > 0 else 1 / ops.sqrt(x)
    return ops.power(x, exponent)


def matmul(a: Any, b: Any) -> Any:
    a, b = shaped(a), shaped(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        hint = " For a dot product of each row, write (a * b).sum(axis=-1, keepdims=True)."
        raise ValueError(
            f"Cannot multiply matrices of shapes {a.shape} and {b.shape}."
            + hint * (a.shape == b.shape != ())
        )
    if b.ndim == 1:
        return matmul(a, b[:, None]).squeeze(-1)
    return ops.matmul(a[None], b).squeeze(-2) if a.ndim == 1 else ops.matmul(a, b)


def concat(arrays: Sequence[Any], axis: int = 0) -> Any:
    parts = [shaped(part) for part in arrays]
    axis = normalize_axis_index(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ValueError(f"Cannot join the shapes {shapes}: they may differ on axis {axis} only.")
    first, length = parts[0].shape, sum(part.shape[axis] for part in parts)
    return ops.concat(*parts, axis=axis, shape=(*first[:axis], length, *first[axis + 1 :]))


def stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    return concat([np.expand_dims(part, axis) for part in arrays], axis)


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    if _is_integer(x):  # A bound beyond the dtype's range clips nothing.
        min = None if isinstance(min, int) and min < np.iinfo(x.dtype).min else min
        max = None if isinstance(max, int) and max > np.iinfo(x.dtype).max else max
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)
