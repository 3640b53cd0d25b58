"""Tensor: an array that is never written, and remembers how it was computed."""

import functools
import math
import mmap
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from mpgraph.autograd import ops
from mpgraph.autograd.arrays import as_array
from mpgraph.autograd.spelling import ArrayLike, stack
from mpgraph.autograd.tape import Node, backpropagate, bases, grad_enabled
from mpgraph.runtime import bulk
from mpgraph.runtime.buffers import Lease


class Hooks:
    """What the layers above add to Tensors. Autograd is whole without them."""

    # Runs an operation on large arrays as a kernel, or returns None.
    accelerate: Callable[[ops.Op, list["Tensor"], dict[str, Any]], "Tensor | None"] | None = None
    from_sparse: Callable[[Any], "Tensor"] | None = None


ACCELERATED_SIZE = 1 << 14
MOVE = ops.Kind.MOVE
_NUMBERS = int | float | complex | np.integer | np.inexact | np.bool_
_NUMPY_VALUES = np.generic | np.ndarray
_SAVERS = (np.save, np.savetxt, np.savez, np.savez_compressed)


class Tensor(ArrayLike):
    """An array with a gradient. `Tensor(data)` copies `data` unless nobody can write to it.

    Attributes:
        grad: What `backward` has added up for a Tensor made with `requires_grad=True`: a NumPy
            array, or None.
        requires_grad: Whether gradients flow back through this Tensor.
    """

    __slots__ = ("__weakref__", "_array", "dtype", "grad", "node", "requires_grad", "shape")
    is_per_edge = False

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self._hold(frozen(data), None)
        if requires_grad and self.dtype.kind != "f":
            raise TypeError(f"Only floats have gradients, and this data is {self.dtype}.")
        self.requires_grad = requires_grad

    def _hold(self, array: np.ndarray, node: Node | None) -> None:
        array.setflags(write=False)
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.node, self.requires_grad = node, node is not None
        self.grad: np.ndarray | None = None

    @staticmethod
    def borrow(array: Any, requires_grad: bool = False) -> "Tensor":
        """A Tensor on the caller's own memory, which must not change while the Tensor is in use."""
        array = numeric(array)
        tensor = result(array.view() if array.dtype.isnative else bulk.copy(array))
        tensor.requires_grad = requires_grad
        return tensor

    @property
    def data(self) -> np.ndarray:
        """The values, read-only. Assigning to it calls `assign`."""
        return self._array

    @data.setter
    def data(self, array: Any) -> None:
        self.assign(array)

    def assign(self, data: Any) -> None:
        """Put a new array of the same shape in this one's place. Past results do not change."""
        array = frozen(data, self.dtype)
        if array.shape != self.shape:
            raise ValueError(
                f"Cannot assign shape {array.shape} to a Tensor of shape {self.shape}."
            )
        self._array = array

    def numpy(self) -> np.ndarray:
        """The values, read-only."""
        return self.data

    def item(self) -> Any:
        return self.data.item()

    def tolist(self) -> Any:
        return self.data.tolist()

    def astype(self, dtype: DTypeLike) -> Self:
        if self.requires_grad and np.dtype(dtype).kind == "c" and grad_enabled():
            raise TypeError(
                "Complex numbers have no gradient in mpgraph, and this Tensor needs one. Compute "
                "the real and imaginary parts apart, or call .numpy() to drop it on purpose."
            )
        return super().astype(dtype)

    def argmax(self, axis: int | None = None) -> "Tensor":
        return result(self.data.argmax(axis))

    def tape_entry(self) -> Any:
        """Where this Tensor's gradient goes: a Node, the Tensor itself if it is a leaf, or None."""
        if not self.requires_grad:
            return None
        return self if self.node is None else self.node

    def snapshot(self, tracked: bool) -> "Tensor":
        """The values as they are now, whatever is assigned later. `tracked` keeps the gradient."""
        twin = Tensor.__new__(Tensor)
        twin._array, twin.shape, twin.dtype, twin.grad = self._array, self.shape, self.dtype, None
        twin.node, twin.requires_grad = self.tape_entry() if tracked else None, tracked
        return twin

    def backward(self, grad: Any = None, *, create_graph: bool = False) -> None:
        """Add the gradient of `(self * grad).sum()` to the `.grad` of every Tensor behind it."""
        if create_graph or (isinstance(grad, Tensor) and grad.requires_grad):
            raise NotImplementedError(
                "Second derivatives are not supported: gradients are plain NumPy arrays."
            )
        if not self.requires_grad:
            raise RuntimeError(
                "This Tensor has no gradient: none of its inputs has requires_grad=True, "
                "or it was computed under no_grad()."
            )
        if grad is None and self.size != 1:
            raise ValueError(
                f"backward() needs a single number, not shape {self.shape}; "
                "call .sum() first, or pass a gradient of that shape."
            )
        seed = np.ones(self.shape, self.dtype) if grad is None else as_array(grad, self.dtype)
        if seed.shape != self.shape:
            raise ValueError(f"The gradient has shape {seed.shape}, but the Tensor {self.shape}.")
        backpropagate(self.tape_entry(), Tensor.borrow(seed).data)

    def apply(self, op: ops.Op, args: Sequence[Any], attrs: dict[str, Any]) -> "Tensor":
        operands = promoted(op, args, keep=False)
        is_large = False
        for operand in operands:
            if operand.rank:
                return operand.apply(op, args, attrs)
            is_large |= operand._array.size >= ACCELERATED_SIZE
        if is_large and op.kind is not MOVE and Hooks.accelerate:
            accelerated = Hooks.accelerate(op, operands, attrs)
            if accelerated is not None:
                return accelerated
        return run_on_numpy(op, operands, attrs)

    def _unknown_to_the_table(self, function: Any, name: str, args: Any, options: Any) -> Any:
        """Run it on the values, unless that would lose a gradient."""
        found: list[Tensor] = []
        args, options = _unwrap(args, found), {k: _unwrap(x, found) for k, x in options.items()}
        if name.endswith("_like"):  # It takes only the shape of its first argument.
            del found[0]
        tracked = grad_enabled() and any(x.requires_grad for x in found)
        if tracked and options.get("out") is not None:
            raise _cut_gradient(name.split()[0] + " with out=")
        answer = function(*args, **options)
        parts = answer if isinstance(answer, list | tuple) else [answer]
        # A function that returns nothing, such as np.add.at, has written its result somewhere.
        carries_values = any(part is None or np.asarray(part).dtype.kind in "fc" for part in parts)
        if tracked and carries_values and function not in _SAVERS:
            raise _cut_gradient(name)
        return answer

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if _is_sparse_product(sys._getframe(1)):
            return np.array(None)
        if self.requires_grad and grad_enabled():
            raise TypeError(
                "This Tensor needs a gradient, which a NumPy array would drop. To drop it on "
                "purpose, call .numpy(). To keep it, use operators and mpgraph's functions: "
                "`A @ x` for `A.dot(x)`, and mp.stack for a list of Tensors."
            )
        return np.array(self.data, dtype, copy=copy)

    def __floordiv__(self, other: Any) -> "Tensor":
        a, b = promoted(ops.add, (self, other))
        return as_tensor(np.floor_divide(a, b), keep=False)

    def __mod__(self, other: Any) -> "Tensor":
        a, b = promoted(ops.add, (self, other))
        return as_tensor(np.mod(a, b), keep=False)

    def __iadd__(self, other: Any) -> "Tensor":
        self._refuse_step_in_place(other)
        return self + other

    def __isub__(self, other: Any) -> "Tensor":
        self._refuse_step_in_place(other)
        return self - other

    def _refuse_step_in_place(self, step: Any) -> None:
        """`for p in parameters: p -= lr * p.grad` would only rebind `p`, and train nothing."""
        if self.grad is not None and isinstance(step, _NUMPY_VALUES):
            raise TypeError(
                "A Tensor is never written to, so += and -= would leave this parameter as it is. "
                "Write `p.data = p.data - step` to update it, or `p + x` for a new Tensor."
            )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A Tensor that holds a single number has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.data)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __getitem__(self, key: Any) -> Self:
        rows = super().__getitem__(key)
        for part in key if isinstance(key, tuple) else (key,):
            if getattr(part, "is_per_edge", False):
                part.note_lookup(rows)
                break
        return rows

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("A Tensor is never written to; build a new one with mp.where or mp.concat.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a leaf: the tape stays behind."""
        kind = Tensor if self.rank else type(self)
        return _restore, (kind, self.data, self.requires_grad)

    def __repr__(self) -> str:
        name = type(self).__name__ + "("
        values = np.array2string(self.data, separator=", ", prefix=name)
        return f"{name}{values}, {self.dtype}{', requires_grad=True' * self.requires_grad})"


def _is_sparse_product(caller: FrameType) -> bool:
    """Whether SciPy is converting the `t` of `matrix @ t`.

    SciPy ignores `__array_ufunc__` and `__array_priority__`. It leaves the product to our
    `__rmatmul__` only if `np.asanyarray(t)` gives an opaque object, and nothing but the caller
    tells that conversion from a user's.
    """
    module = caller.f_globals.get("__name__", "")
    return module.startswith("scipy.sparse.") and caller.f_code.co_name == "_matmul_dispatch"


def _unwrap(x: Any, found: list[Tensor]) -> Any:
    if isinstance(x, Tensor):
        found.append(x)
        return x.data
    return type(x)(_unwrap(part, found) for part in x) if type(x) in (list, tuple) else x


def _restore(kind: type[Tensor], array: np.ndarray, requires_grad: bool) -> Tensor:
    tensor = kind.__new__(kind)
    Tensor.__init__(tensor, array, requires_grad)
    return tensor


def _cut_gradient(name: str) -> TypeError:
    return TypeError(
        f"np.{name} has no gradient in mpgraph, and its input needs one. Call .numpy() on the "
        "input to drop the gradient on purpose, or supply one with mp.custom_op."
    )


def is_sparse(x: Any) -> bool:
    """Whether `x` is a sparse matrix or Tensor, or the class of one."""
    return hasattr(x, "tocsr")  # Importing SciPy to ask would slow every program's start.


def holds_tensors(x: Any) -> bool:
    """Whether `x` is a list or tuple with a Tensor in it, at any depth."""
    if type(x) not in (list, tuple):
        return False
    kinds = set(map(type, x))  # Much quicker than asking each of many numbers.
    if any(issubclass(kind, Tensor) for kind in kinds):
        return True
    return not kinds.isdisjoint((list, tuple)) and any(map(holds_tensors, x))


def numeric(data: Any) -> np.ndarray:
    if type(data) is np.ndarray:
        array = data
    elif is_sparse(data):
        array = data.toarray()
    elif isinstance(data, Mapping):
        raise TypeError(f"Expected numbers, got a mapping of {list(data)}; pick one, as in x[key].")
    else:
        array = as_array(data)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"Expected numbers, got {type(data).__name__} of dtype {array.dtype}.")
    return array


def frozen(data: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """`data` as an array that nobody can write to: itself if it already is one, else a copy."""
    is_tensor = isinstance(data, Tensor)
    array = data.data if is_tensor else numeric(data)
    fits = array.dtype.isnative and (dtype is None or dtype == array.dtype)
    if not (fits and (is_tensor or all(map(_is_read_only, bases(array))))):
        array = bulk.copy(array, dtype)
        array.setflags(write=False)
    return array


def _is_read_only(memory: Any) -> bool:
    if isinstance(memory, np.ndarray):
        return not memory.flags.writeable
    return (
        memoryview(memory).readonly
        if isinstance(memory, mmap.mmap)
        else isinstance(memory, (bytes, Lease))
    )


def as_tensor(x: Any, keep: bool = True) -> Tensor:
    """`x` as a Tensor. With `keep=False` it is used at once, so an array needs no copy."""
    if isinstance(x, Tensor):
        return x
    if Hooks.from_sparse and is_sparse(x):
        return Hooks.from_sparse(x)
    if holds_tensors(x):
        return stack([as_tensor(part) for part in x])
    return Tensor(x) if keep else Tensor.borrow(x)


def result(array: Any, parents: Sequence[Any] = (), backward: Any = None) -> Tensor:
    """A Tensor on a new array, put on the tape if it has a `backward`."""
    tensor = Tensor.__new__(Tensor)
    tensor._hold(np.asarray(array), backward and Node(parents, backward))
    return tensor


def as_scalar(x: Any) -> Any:
    """A Python or NumPy number for anything that counts as a scalar, else None."""
    if isinstance(x, np.ndarray) and not x.ndim:
        x = as_array(x)[()]
    return x if isinstance(x, _NUMBERS) else None


@functools.lru_cache(maxsize=256, typed=True)
def _scalar(number: float, dtype: np.dtype, negative: bool) -> Tensor:
    """`negative` tells -0.0 from 0.0, which are equal as keys."""
    with np.errstate(over="ignore"):
        return result(np.array(number, dtype))


def promoted(op: ops.Op, args: Sequence[Any], keep: bool = True) -> list[Tensor]:
    """The operands as Tensors of the dtypes that the operation computes in.

    With `keep=False`, a caller's array is copied only if the tape or the result will refer to it.
    """
    values, kinds = [], []
    kind: Any
    for arg in args:
        if isinstance(arg, Tensor):
            kind = arg.dtype
        elif (number := as_scalar(arg)) is not None:
            arg, kind = number, type(number)
        else:
            tracked = grad_enabled() and any(getattr(x, "requires_grad", False) for x in args)
            arg = as_tensor(arg, keep or tracked or op.kind is MOVE)
            kind = arg.dtype
        values.append(arg)
        kinds.append(kind)
    for i, dtype in enumerate(ops.operand_dtypes(op, tuple(kinds))):
        x = values[i]
        if not isinstance(x, Tensor):
            values[i] = _scalar(x, dtype, x == 0 and math.copysign(1, x.real) < 0)
        elif x.dtype is not dtype:
            values[i] = x.astype(dtype)
    return values


class Outline(NamedTuple):
    """Stands in for an operand whose values the gradient does not need."""

    shape: tuple[int, ...]


@np.errstate(all="ignore")  # Kernels cannot warn either.
def _quietly(function: Callable[..., Any], arrays: list[Any], attrs: dict[str, Any]) -> Any:
    return function(*arrays, **attrs)


def run_on_numpy(op: ops.Op, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor:
    arrays: list[Any] = []
    tracked, moves = False, op.kind is MOVE
    for x in operands:
        arrays.append(x._array)
        tracked |= x.requires_grad
    out = np.asarray(op.forward(*arrays, **attrs) if moves else _quietly(op.forward, arrays, attrs))
    if not (tracked and grad_enabled() and out.dtype.kind == "f") or op is ops.detach:
        return result(out)
    parents = [x.tape_entry() for x in operands]
    kept = None if moves or op is ops.matmul else out
    if moves:
        arrays = [Outline(array.shape) for array in arrays]

    def backward(g: np.ndarray) -> list[Any]:
        return [
            None if parent is None else op.gradient(i, g, kept, arrays, attrs)
            for i, parent in enumerate(parents)
        ]

    return result(out, parents, backward)
