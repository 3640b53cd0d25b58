"""Torch tensors whose values wait in our graph, so that plain torch code builds that graph.

In `lin(x_j).relu()`, `x_j` is a Deferred. Torch hands each call on it to `__torch_function__`,
which finds the operation in the table of spellings and returns another Deferred. For any other
operation the operands are *realised*: computed, and given to torch as ordinary tensors.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import torch

from mpgraph.autograd.node import Node
from mpgraph.autograd.passing import as_rows, edge_softmax
from mpgraph.compiler import report
from mpgraph.compiler.run import compute
from mpgraph.runtime.settings import setting
from mpgraph.tensor import EdgeValue, Tensor, grad_mode
from mpgraph.tensor.tensor import holder
from mpgraph.torch.bridge import (
    Lenders,
    Waiting,
    connect,
    export,
    lenders_of,
    on_torchs_threads,
    replaced,
    saving_hooks,
)
from mpgraph.torch.edges import End, current_round, end_of
from mpgraph.torch.inputs import DTYPES, Bypassed, Unknown, leaf_on, unseen
from mpgraph.torch.spellings import COMPOSED, METADATA, SAME, SHAPE_ONLY, SPELLINGS, Axes, Spelling

TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}
ANY_EDGES: Any = SimpleNamespace(
    derived={}
)  # Of rows that were given before their graph was known.
CPU = torch.device("cpu")
NUMPY_WORDS = {"axis": "dim", "keepdims": "keepdim"}  # Torch takes these too.


class Deferred(torch.Tensor):
    """It has a shape, a dtype and a place on torch's tape, but no memory.

    Attributes:
        value: What it stands for, with `axis` moved to the front.
        axis: Which of its axes counts the edges or nodes. It is 0 except under PyG's `node_dim`.
        lenders: The tensors that its gradient goes to.
        entry: Its entry on torch's tape, as we made it.
        hooks: The `saving_hooks` under which it was made.
        ordinary: The ordinary tensor, once it has been realised. It is used from then on.
        source: What makes `ordinary`, if `value` must not: a view needs its base's memory.
        base: What it is a view of.
        is_aliased: Whether a write to it would show elsewhere.
        is_given: Whether it only marks a tensor of the user's as having a row for each edge.
        is_used: Whether later values were computed from `value`.
    """

    value: Tensor
    axis: int
    lenders: Lenders
    entry: Any
    hooks: Any
    ordinary: torch.Tensor | None = None
    source: Callable[[], torch.Tensor] | None = None
    base: "Deferred | None" = None
    is_aliased = is_given = is_used = False
    is_deferred = True

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return dispatch(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Below torch's tape, for an operation that did not come through `__torch_function__`."""
        args, kwargs = replaced((args, kwargs or {}), Deferred, _bare_values)
        return func(*args, **kwargs)

    def is_waiting(self) -> bool:
        """Inside a checkpoint it is not: its recomputation must find it as it was."""
        if self.ordinary is not None or self.hooks != saving_hooks():
            return False
        return self.base is None or self.base.is_waiting()


_made: ContextVar[list[weakref.ref[Deferred]] | None] = ContextVar("made", default=None)


@contextmanager
def realising_leftovers(owner: torch.nn.Module) -> Iterator[None]:
    """A Deferred that outlives the block, as in `self.weights = alpha`, gets its values then."""
    made: list[weakref.ref[Deferred]] = []
    with setting(_made, made):
        yield
    if leftovers := [x for reference in made if (x := reference()) is not None]:
        for x in reversed(leftovers):
            realise(x)
        vars(owner).update({k: realise(x) for k, x in vars(owner).items() if type(x) is Deferred})


# ---- Into the graph


def value_of(x: torch.Tensor | Tensor, lenders: Lenders, is_table: bool = False) -> Tensor:
    """`x` in our graph. What its gradient goes to is added to `lenders`."""
    if isinstance(x, Tensor):
        lenders |= lenders_of([x.node])
        return x
    if type(x) is Deferred:
        with unseen():
            if x.is_waiting() and x.grad_fn is x.entry:
                lenders |= x.lenders
                return x.value
        x = realise(x)
    leaf = leaf_on(x, is_table)
    if leaf.node.tracked:
        lenders[leaf.node] = leaf.node.owner.lender
    return leaf


def defer(
    value: Tensor, lenders: Lenders | None = None, axis: int = 0, into: Deferred | None = None
) -> Deferred:
    """A Deferred that stands for `value`: a new one, or after an operation in place, `into`."""
    x = into
    if x is None:
        shape = [value.shape[i] for i in _order(value.ndim, axis)] if axis else value.shape
        dtype = TORCH_DTYPES[value.dtype]
        x = torch.Tensor._make_wrapper_subclass(Deferred, shape, dtype=dtype, device=CPU)
        if (made := _made.get()) is not None:
            made.append(weakref.ref(x))
    x.value, x.axis, x.lenders, x.source, x.is_used = value, axis, {}, None, False
    x.hooks = saving_hooks()
    with unseen():
        if value.node.tracked:
            x.lenders = lenders_of([value.node]) if lenders is None else lenders
            overwritten = [] if into is None else [into]
            connect(Waiting, x, [_in_torchs_order(x)], x.lenders, *overwritten)
        x.entry = x.grad_fn
    return x


def as_edge_rows(x: torch.Tensor) -> Deferred:
    """A tensor with a row for each edge, so that what is computed from it is fused too."""
    lenders: Lenders = {}
    rows = defer(EdgeValue.of(value_of(x, lenders), ANY_EDGES), lenders)
    rows.source, rows.is_aliased, rows.is_given = lambda: x, True, True
    return rows


def on_edges(value: Tensor, edges: Any) -> EdgeValue:
    """A value with a row for each of these edges."""
    if isinstance(value, EdgeValue) and value.edges is ANY_EDGES:
        return EdgeValue(value.node, edges)
    return EdgeValue.of(value, edges)


def to_front(value: Tensor, axis: int) -> Tensor:
    return value.transpose(axis, *(i for i in range(value.ndim) if i != axis)) if axis else value


def _order(ndim: int, axis: int) -> list[int]:
    """The transpose that undoes `to_front`."""
    return [*range(1, axis + 1), 0, *range(axis + 1, ndim)]


# ---- Out of the graph


def _in_torchs_order(x: Deferred) -> Node:
    node = x.value.node
    if not x.axis:
        return node
    rows = as_rows(node, reason="torch needs its values") if node.per_edge else node
    return rows.transpose(_order(node.ndim, x.axis))


def _bare_values(x: Deferred) -> torch.Tensor:
    if x.ordinary is not None:
        return x.ordinary.detach()
    return torch.from_numpy(holder(_in_torchs_order(x)).numpy().copy())


def _outside_checkpoint(x: Deferred) -> Any:
    """It is realised only once, so a checkpoint that began later must not count what it saves."""
    if x.hooks == saving_hooks():
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)


def realise(x: Deferred) -> torch.Tensor:
    if x.ordinary is None:
        with unseen(), torch.set_grad_enabled(x.requires_grad), _outside_checkpoint(x):
            if x.grad_fn is not x.entry:  # A custom Function returned it, and has its gradient.
                ordinary = x.clone()
            else:
                ordinary = x.source() if x.source else export([_in_torchs_order(x)])[0]
            is_bypassed = x.is_used and x.requires_grad and not x.is_given
            x.ordinary = ordinary.as_subclass(Bypassed) if is_bypassed else ordinary
    return x.ordinary


def realised(value: Any) -> Any:
    """`value` with ordinary tensors for its Deferreds. They share their passes over the edges."""
    found: list[Deferred] = []
    replaced(value, Deferred, found.append)
    if len(found) > 1:
        nodes = [x.value.node for x in found if x.ordinary is None and not x.source]
        lenders_of(nodes)  # For its check.
        with on_torchs_threads():
            compute(nodes)
    return replaced(value, Deferred, realise) if found else value


# ---- Following torch's operations


def dispatch(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if func in METADATA and type(args[0]) is Deferred:
        with unseen():
            return func(
                args[0] if args[0].ordinary is None else args[0].ordinary, *args[1:], **kwargs
            )
    operands: list[Any] = []
    replaced((args, kwargs), (Deferred, Tensor), operands.append)
    waiting = [x for x in operands if isinstance(x, Tensor) or x.is_waiting()]
    reason = "mpgraph has no such operation"
    try:
        if waiting and func in SPELLINGS:
            with unseen(), grad_mode(torch.is_grad_enabled()):
                return _follow(func, args, kwargs, waiting)
        if waiting and func in COMPOSED:
            return COMPOSED[func](*args, **kwargs)
    except Unknown as error:
        reason = str(error)
    except (TypeError, ValueError, IndexError):  # If the call itself is wrong, torch will say so.
        reason = "mpgraph cannot follow these arguments"
    if func in SHAPE_ONLY and args and type(args[0]) is Deferred and args[0].is_waiting():
        stand_in = torch.empty(args[0].shape, dtype=args[0].dtype, device="cpu")
        return func(stand_in, *args[1:], **kwargs)
    if report.active() and any(map(_needs_edge_array, waiting)):
        report.add_in_torch(
            getattr(getattr(func, "__self__", func), "__name__", func.__name__), reason
        )
    args, kwargs = replaced(realised((args, kwargs)), Tensor, lambda x: export([x.node])[0])
    return func(*args, **kwargs)


def _needs_edge_array(x: Deferred | Tensor) -> bool:
    return x.is_per_edge if isinstance(x, Tensor) else x.value.is_per_edge and not x.is_given


def _follow(func: Any, args: Sequence[Any], kwargs: dict[str, Any], waiting: list[Any]) -> Any:
    spelling = SPELLINGS[func]
    first: Any = args[0] if args else None
    options = {NUMPY_WORDS.get(key, key): value for key, value in kwargs.items()}
    in_place = options.pop("inplace", False) or spelling.in_place
    is_own = type(first) is Deferred and first.is_waiting()
    can_rebind = is_own and not first.is_aliased and first.grad_fn is first.entry
    if in_place and not (can_rebind or spelling.takes_ids):
        raise Unknown("it writes to a tensor that shares its memory")
    if not spelling.takes_ids and all(x.dtype == torch.int64 for x in waiting):
        raise Unknown("it works on ids alone")

    lenders: Lenders = {}
    value, axis = _apply(spelling, args, options, waiting, lenders)
    if value is SAME:
        return first
    if in_place:
        keeps_gradient = value.requires_grad or not first.requires_grad
        if not keeps_gradient or (value.shape, TORCH_DTYPES[value.dtype]) != (
            first.value.shape if is_own else first.shape,
            first.dtype,
        ):
            raise Unknown("it cannot be done in place")
    for x in waiting:
        if type(x) is Deferred and value.requires_grad:
            x.is_used = True
    if in_place and can_rebind:
        return defer(value, lenders, axis, into=first)
    result = defer(value, lenders, axis)
    if in_place:
        return realised(first).copy_(realise(result))
    if value.node.op is edge_softmax and (this := current_round()) and this.returns_weights:
        return realise(result)
    if spelling.is_view and is_own:
        result.base, result.source = first, lambda: func(*realised(args), **kwargs)
        result.is_aliased = first.is_aliased = True
    return result


def _apply(
    spelling: Spelling, args: Any, options: Any, waiting: list[Any], lenders: Lenders
) -> tuple[Any, int]:
    """The spelling on our values, and which axis of torch's result is their first."""
    moved = [x for x in waiting if type(x) is Deferred and x.axis]
    axis, ndim = (moved[0].axis, moved[0].ndim) if moved else (0, 0)
    if moved and (spelling.axes is Axes.ANY or (spelling.axes is Axes.LAST and axis == ndim - 1)):
        raise Unknown("under node_dim, only elementwise operations and linear layers are fused")
    values: list[Any] = []

    def convert(x: Any) -> Any:
        value: Any = (spelling.takes_ids and end_of(x)) or value_of(x, lenders)
        if moved and spelling.axes is Axes.NONE:
            value = _aligned(
                value,
                getattr(x, "axis", 0) if value is getattr(x, "value", None) else 0,
                axis,
                ndim,
            )
        values.append(value)
        return value

    args, options = replaced((args, options), (torch.Tensor, Tensor), convert)
    graphs = [
        x.edges for x in values if isinstance(x, EdgeValue | End) and x.edges is not ANY_EDGES
    ]
    if graphs and any(isinstance(x, EdgeValue) and x.edges is ANY_EDGES for x in values):
        args, options = replaced((args, options), EdgeValue, lambda x: on_edges(x, graphs[0]))
    floats = {x.dtype for x in values if isinstance(x, Tensor) and x.dtype.kind == "f"}
    if len(floats) > 1:
        raise Unknown("it mixes float32 and float64")
    value = spelling.function(*args, **options)
    if value is not SAME:
        if not isinstance(value, Tensor):
            raise Unknown("its result is no tensor")
        is_promoted = value.dtype.kind == "f" and value.dtype not in floats and not spelling.casts
        if is_promoted or value.dtype not in TORCH_DTYPES:
            raise Unknown("torch promotes its dtypes in another way")
    return value, axis


def _aligned(value: Tensor, own_axis: int, axis: int, ndim: int) -> Tensor:
    """An operand of an elementwise operation, with the result's `axis` of `ndim` in front."""
    missing = ndim - value.ndim
    if missing < 0 or ((own_axis or value.is_per_edge) and own_axis + missing != axis):
        raise Unknown("its operands count the edges on different axes")
    if own_axis or value.is_per_edge:
        return value.reshape(len(value), *[1] * missing, *value.shape[1:])
    return to_front(value.reshape(*[1] * missing, *value.shape), axis)
