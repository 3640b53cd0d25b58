"""Tensor: an array that is never written, and remembers how it was computed.

An operation on Tensors only adds a node to the graph. The values are computed when they are read,
or when a `recv` or a `backward` needs them, so that several operations can become one kernel.
"""

import functools
import math
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from mpgraph.autograd import ops, passing, sparse, text
from mpgraph.autograd.arrays import as_array
from mpgraph.autograd.node import INPUT, NUMBERS, Node, build, leaf, opaque, promoted
from mpgraph.autograd.ops import Kind, Op
from mpgraph.autograd.spelling import ArrayLike, as_key, clip, stack
from mpgraph.compiler import report
from mpgraph.compiler.run import array_of, compute, free_history, gradients
from mpgraph.csr.pattern import entries_of
from mpgraph.runtime import bulk
from mpgraph.runtime.settings import setting
from mpgraph.tensor.callers import is_assigning, is_sparse_product
from mpgraph.tensor.foreign import TORCH_METHODS, Size, missing_method, takes_dim, torch_side
from mpgraph.tensor.indexing import row_ids, slices_features
from mpgraph.tensor.memory import borrowed, frozen, is_sparse, own_arrays
from mpgraph.tensor.waiting import may_wait

_NUMPY_VALUES = np.generic | np.ndarray
_SAVERS = (np.save, np.savetxt, np.savez, np.savez_compressed)

_recording = ContextVar("recording", default=True)
grad_enabled = _recording.get
_retained: weakref.WeakValueDictionary[int, "Tensor"] = weakref.WeakValueDictionary()


def grad_mode(enabled: bool) -> setting:
    return setting(_recording, enabled)


@contextmanager
def no_grad() -> Iterator[None]:
    """Within the block, and in this thread only, nothing is recorded for `backward`."""
    with grad_mode(False):
        yield


class Tensor(ArrayLike):
    """An array with a gradient. `Tensor(data)` copies `data` if it could change later.

    Attributes:
        grad: What `backward` has added up for a Tensor made with `requires_grad=True`: a NumPy
            array, or None.
    """

    __slots__ = ("__weakref__", "dtype", "grad", "node", "shape")
    is_per_edge = False
    node: Node

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self.grad: np.ndarray | None = None
        self._hold(frozen(data), requires_grad)

    def _hold(self, array: np.ndarray, requires_grad: bool) -> None:
        """Become a leaf of the graph. What was computed from the old values stays as it is."""
        if requires_grad and array.dtype.kind != "f":
            raise TypeError(f"Only floats have gradients, and this data is {array.dtype}.")
        self.node, self.shape, self.dtype = leaf(array, requires_grad), array.shape, array.dtype
        if requires_grad:
            self.node.owner = weakref.ref(self)

    @staticmethod
    def borrow(array: Any, requires_grad: bool = False) -> "Tensor":
        """A Tensor on the caller's own memory, which must not change while the Tensor is in use."""
        tensor = Tensor.__new__(Tensor)
        tensor.grad = None
        tensor._hold(borrowed(array), requires_grad)
        return tensor

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back through this Tensor."""
        return self.node.tracked

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted != self.requires_grad:
            self._hold(self.data, bool(wanted))

    @property
    def is_leaf(self) -> bool:
        """False if its gradient flows on to the Tensors that it was computed from."""
        return self.node.op is INPUT or not self.node.tracked

    @property
    def data(self) -> np.ndarray:
        """The values, read-only. Assigning to it calls `assign`."""
        return array_of(self.node)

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
        if not self.is_leaf:
            raise TypeError(
                "This Tensor was computed from others that need a gradient, which new values "
                "would not match. Assign to those, or make a new Tensor."
            )
        self._hold(array, self.requires_grad)

    def numpy(self) -> np.ndarray:
        """The values, read-only."""
        return self.data

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.data.item()

    def tolist(self) -> Any:
        return self.data.tolist()

    @property
    def size(self) -> int:
        return Size(math.prod(self.shape))

    def std(self, axis: Any = None, **options: Any) -> Any:
        return np.std(self, axis, **options)

    def var(self, axis: Any = None, **options: Any) -> Any:
        return np.var(self, axis, **options)

    def clip(self, min: Any = None, max: Any = None) -> "Tensor":
        return clip(self, min, max)

    def ravel(self) -> "Tensor":
        return self.flatten()

    def argsort(self, axis: int = -1) -> "Tensor":
        return Tensor.borrow(self.data.argsort(axis))

    def nonzero(self) -> tuple[np.ndarray, ...]:
        return self.data.nonzero()

    def argmax(self, axis: int | None = None) -> "Tensor":
        return Tensor.borrow(self.data.argmax(axis))

    def detach(self) -> Self:
        """The same values, cut off from the gradient."""
        return holder(leaf(self.data))  # type: ignore[return-value]

    def history(self) -> str:
        """The recorded operations that make this Tensor, one to a line. Print the result."""
        return text.listing([self.node])

    def _watched(self) -> Node:
        """The node through which all of this Tensor's gradient passes."""
        return self.node

    def retain_grad(self) -> None:
        """Have `backward` fill this Tensor's `.grad` too, although it was computed from others."""
        if not self.requires_grad:
            raise _no_gradient()
        if not self.is_leaf:
            _retained[id(self)] = self

    def backward(self, grad: Any = None, *, create_graph: bool = False) -> None:
        """Add this Tensor's gradient to the `.grad` of the Tensors that it was computed from.

        Only parameters and Tensors made with `requires_grad=True` get one; see also `retain_grad`.
        With `grad`, it is the gradient of `(self * grad).sum()`. `create_graph=True` raises: for
        second derivatives, use `mp.grad`.
        """
        if create_graph or (isinstance(grad, Tensor) and grad.requires_grad):
            raise NotImplementedError(
                "Second derivatives do not go through .grad, which is a plain NumPy array. "
                "Use mp.grad(output, inputs, create_graph=True)."
            )
        for tensor, gradient in leaf_gradients([self], [seed_for(self, grad)], _retained.values()):
            tensor.grad = gradient if tensor.grad is None else bulk.add(tensor.grad, gradient)
        free_history(self.node)

    def apply(self, op: Op, args: Sequence[Any], attrs: dict[str, Any]) -> "Tensor":
        if op.kind is Kind.PRODUCT:
            return _product(op, args)
        return result(build(op, promoted(op, as_operands(args), scalar), attrs))

    def __getitem__(self, key: Any) -> Any:
        parts, [node] = as_key(key), as_operands([self])
        if slices_features(parts, self.ndim) and (node.tracked or node.value is None):
            return super().__getitem__(parts)
        by_edge = any(getattr(x, "is_per_edge", 0) for x in (key if type(key) is tuple else [key]))
        ids = parts[0] if len(parts) == 1 else None
        if not (isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and self.shape):
            # Only NumPy can tell the shape, and a slice is free, so this does not wait.
            value = np.asarray(self.data[parts])
            value.setflags(write=False)
            if by_edge:
                report.add_array(value.shape, "it is the result of a lookup on each edge")
            if not node.tracked:
                return holder(leaf(value))
            node = ops.index(node, opaque(parts), shape=value.shape)
            node.value = value
            return holder(node)
        ids = row_ids(ids, len(self))
        if by_edge and isinstance(key, Tensor):
            return key.looked_up(node, ids)  # type: ignore[attr-defined]
        rows = ops.lookup(node, leaf(ids.reshape(-1)), shape=(ids.size, *self.shape[1:]))
        return result(rows).reshape(*ids.shape, *self.shape[1:])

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
        if is_sparse_product(sys._getframe(1)):
            return np.array(None)
        if self.requires_grad and grad_enabled():
            raise TypeError(
                "This Tensor needs a gradient, which a NumPy array would drop. To drop it on "
                "purpose, call .numpy(). To keep it, use operators and mpgraph's functions: "
                "`A @ x` for `A.dot(x)`, and mp.stack for a list of Tensors."
            )
        return np.array(self.data, dtype, copy=copy)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """A torch function or module on a Tensor gives a torch tensor, and is fused on edges."""
        return torch_side().dispatch(func, args, kwargs or {})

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
        if self.requires_grad and grad_enabled() and is_assigning(sys._getframe(1)):
            raise TypeError(
                "This Tensor needs a gradient, which an element of a NumPy array would drop. To "
                "drop it on purpose, call .item() or .numpy(). To keep it, use mp.stack."
            )
        return float(self.item())

    def __index__(self) -> int:
        return self.data.__index__()

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("A Tensor is never written to; build a new one with mp.where or mp.concat.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a leaf: its history stays behind."""
        kind = Tensor if self.dispatch_priority else type(self)
        return _restore, (kind, self.data, self.requires_grad)

    def __repr__(self) -> str:
        name = type(self).__name__ + "("
        values = np.array2string(self.data, separator=", ", prefix=name)
        return f"{name}{values}, {self.dtype}{', requires_grad=True' * self.requires_grad})"


for _name in (
    "sum",
    "mean",
    "prod",
    "cumsum",
    "max",
    "min",
    "any",
    "all",
    "argmax",
    "std",
    "var",
    "squeeze",
    "unsqueeze",
):
    setattr(Tensor, _name, takes_dim(getattr(Tensor, _name)))
for _name in TORCH_METHODS:
    setattr(Tensor, _name, missing_method(_name))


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


def _no_gradient() -> RuntimeError:
    return RuntimeError(
        "This Tensor has no gradient: none of its inputs has requires_grad=True, "
        "or it was computed under no_grad(), or from mp.grad without create_graph=True."
    )


def holds_tensors(x: Any) -> bool:
    """Whether `x` is a list or tuple with a Tensor in it, at any depth."""
    if type(x) not in (list, tuple):
        return False
    kinds = set(map(type, x))  # Much quicker than asking each of many numbers.
    if any(issubclass(kind, Tensor) for kind in kinds):
        return True
    return not kinds.isdisjoint((list, tuple)) and any(map(holds_tensors, x))


# ---- Between Tensors and nodes


def holder(node: Node) -> Tensor:
    """A Tensor on a node."""
    tensor = Tensor.__new__(Tensor)
    tensor.node, tensor.shape, tensor.dtype, tensor.grad = node, node.shape, node.dtype, None
    node.holder = weakref.ref(tensor)
    return tensor


def result(node: Node) -> Tensor:
    """A Tensor on a new node, which is computed now unless it may wait."""
    if not may_wait(node):
        compute([node])
    return holder(node)


def as_node(x: Any, keep: bool = True) -> Node:
    """Any array-like that is no Tensor. With `keep=False` it is used at once, and needs no copy."""
    if is_sparse(x) and x.ndim == 2:
        pattern, entries = entries_of(x)
        edges = opaque(pattern, (pattern.num_edges,))
        return sparse.matrix(leaf(frozen(entries)[:, None]), edges, shape=x.shape)
    if holds_tensors(x):
        return stack([holder(as_operands([part], numbers=False)[0]) for part in x]).node
    return leaf(frozen(x) if keep else borrowed(x))


def as_operands(args: Sequence[Any], keep: bool = True, numbers: bool = True) -> list[Any]:
    """A node for each argument, with no gradient under `no_grad`. Plain `numbers` stay so."""
    operands, recording = [], grad_enabled()
    for x in args:
        if isinstance(x, Tensor):
            x = x.node
            if x.tracked and not recording:
                x = ops.detach(x) if x.value is None or x.per_edge else leaf(x.value).named(x.name)
        elif not numbers:
            x = as_node(x, keep)
        elif not isinstance(x, NUMBERS):
            x = as_array(x)[()] if isinstance(x, np.ndarray) and not x.ndim else x
            x = x if isinstance(x, NUMBERS) else as_node(x, keep)
        operands.append(x)
    return operands


def scalar(number: Any, dtype: np.dtype) -> Node:
    """A user's number is an input, so that changing it compiles nothing."""
    return leaf(_scalar_array(number, dtype, number == 0 and math.copysign(1, number.real) < 0))


@functools.lru_cache(maxsize=256, typed=True)
def _scalar_array(number: float, dtype: np.dtype, negative: bool) -> np.ndarray:
    """`negative` tells -0.0 from 0.0, which are equal as keys."""
    with np.errstate(over="ignore"):
        return frozen(np.array(number, dtype))


def _product(op: Op, args: Sequence[Any]) -> Tensor:
    # Copying a caller's features can cost as much as the product. So it runs at once if it can.
    at_once = any(type(x) is np.ndarray for x in args) and not (
        grad_enabled() and any(getattr(x, "requires_grad", False) for x in args)
    )
    a, b = as_operands(args, keep=not at_once)
    if a.op is sparse.matrix and b.ndim == 2:
        node = sparse.product(a.args[0], a.args[1], a.shape[0], b)
    else:
        node = build(op, promoted(op, [a, b], scalar), {})
    if at_once:
        compute([node])
    return result(node)


# ---- Gradients


def seed_for(output: Tensor, grad: Any) -> Node:
    """The checked gradient of `output`, from which a backward pass starts."""
    if not output.requires_grad:
        raise _no_gradient()
    if grad is None:
        if output.size != 1:
            raise ValueError(
                f"A gradient needs a single number, not shape {output.shape}; "
                "call .sum() first, or pass a gradient of that shape."
            )
        return scalar(1, output.dtype)
    seed = grad.node if isinstance(grad, Tensor) else leaf(borrowed(as_array(grad, output.dtype)))
    if seed.shape != output.shape:
        raise ValueError(f"The gradient has shape {seed.shape}, but the Tensor {output.shape}.")
    return (passing.as_rows(seed, reason="it is a gradient") if seed.per_edge else seed).astype(
        output.dtype
    )


def leaf_gradients(
    outputs: Sequence[Tensor], seeds: Sequence[Node], others: Any = ()
) -> list[tuple[Tensor, np.ndarray]]:
    """Each leaf behind `outputs`, and each of `others`, with a gradient array of its own."""
    others = list(others)
    found = gradients(
        [x.node for x in outputs], seeds, [x._watched() for x in others], lambda _: True
    )
    pairs = [(node.owner(), gradient) for node, gradient in found.items() if node.owner]
    pairs += [(x, found[x.node]) for x in others if x.node in found]
    totals: dict[Tensor, np.ndarray] = {}
    for (tensor, _), gradient in zip(pairs, own_arrays(array for _, array in pairs)):
        if tensor is not None:  # Else nobody holds this leaf any more.
            # It has several gradients if it was used before and after an `assign`.
            totals[tensor] = bulk.add(totals[tensor], gradient) if tensor in totals else gradient
    return list(totals.items())
