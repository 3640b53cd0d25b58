"""PyG's layers, fused. Their own code runs as it is, but `x_j` and `x_i` arrive as Deferreds."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.nn.utils import parametrize
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr

from mpgraph.compiler import report
from mpgraph.csr import Topology
from mpgraph.runtime import current_backend
from mpgraph.runtime.settings import setting
from mpgraph.tensor import EdgeValue, grad_mode
from mpgraph.torch.bridge import Lenders, export, on_torchs_threads, replaced
from mpgraph.torch.deferred import (
    Deferred,
    as_edge_rows,
    defer,
    on_edges,
    realise,
    realised,
    realising_leftovers,
    to_front,
    value_of,
)
from mpgraph.torch.edges import Recent, end_of, in_round
from mpgraph.torch.inputs import Bypassed, mode_obstacle, obstacle, sharing_leaves
from mpgraph.torch.scatters import reduce_as_torch
from mpgraph.torch.stand_ins import methods_with_stand_ins, recent

# With fewer edges, or fewer numbers on them, torch is done with a round before we have planned it.
LEAST_EDGES, LEAST_NUMBERS = 4096, 500_000
REDUCERS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
HOOKS = operator.attrgetter(
    *[
        f"_{step}_forward_{kind}"
        for step in ("propagate", "message", "aggregate", "edge_update")
        for kind in ("hooks", "pre_hooks")
    ]
)
OWN_HOOKS = operator.attrgetter(
    "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
)
_calling: ContextVar[Any] = ContextVar("calling", default=None)
_returns_weights = ContextVar("returns_weights", default=False)


def fuse_layers(model: torch.nn.Module) -> None:
    shared = Recent()
    for layer in model.modules():
        if isinstance(layer, MessagePassing):
            layer.__class__ = _class_for(layer)
            layer._recent = shared


def _class_for(layer: Any) -> type:
    """Torch's class for parametrizations stays the outermost, since torch takes it off again."""
    own: Any = type(layer)
    if parametrize.is_parametrized(layer):
        [inner] = own.__bases__
        return type(
            own.__name__, (_fused_class(getattr(inner, "plain_class", inner)),), dict(vars(own))
        )
    return _fused_class(getattr(own, "plain_class", own))


@functools.cache
def _fused_class(plain: type) -> type:
    members = {"plain_class": plain, "__module__": plain.__module__, "__doc__": plain.__doc__}
    return type(plain)(plain.__name__, (FusedLayer, plain), members | methods_with_stand_ins(plain))


def _new_fused(plain: type) -> Any:
    return object.__new__(_fused_class(plain))


def _as_round(name: str) -> property:
    """PyG's explainer assigns to `layer.propagate`, which would hide a method."""

    def get(layer: Any) -> Callable[..., Any]:
        plain = vars(layer).get(name) or getattr(super(FusedLayer, layer), name)
        return functools.partial(layer._round, name, plain)

    return property(get, lambda layer, plain: vars(layer).update({name: plain}))


class FusedLayer:
    """Goes in front of a layer's own class, whose members it uses."""

    propagate, edge_updater = _as_round("propagate"), _as_round("edge_updater")

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        """`type(layer)(...)` makes an unfused layer, since PyG inspects a new layer's methods."""
        self.__class__ = self.plain_class
        self.__class__.__init__(self, *args, **kwargs)

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        return _new_fused, (self.plain_class,), self.__getstate__()

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would put a `propagate` of its own into this class."""

    def __prepare_scriptable__(self: Any) -> Any:
        plain = self._plain_twin()
        plain._set_jittable_templates()
        return plain

    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self._call_fused(args, kwargs)
        is_small = not _is_worth_it(_num_edges(args, kwargs) or LEAST_EDGES)
        # Hooks are given the module, and parametrizations live in a further subclass.
        if (
            is_small
            and "plain_class" in vars(type(self))
            and not any((*OWN_HOOKS(self), *HOOKS(self)))
        ):
            return self._plain_twin()(*args, **kwargs)
        return self._call_fused(args, kwargs)

    def _plain_twin(self: Any) -> Any:
        """The layer as PyG made it, with the very same attributes."""
        twin = object.__new__(self.plain_class)
        object.__setattr__(twin, "__dict__", vars(self))
        return twin

    @torch.compiler.disable
    def _call_fused(self: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with _call_of(self, bool(kwargs.get("return_attention_weights"))):
            return self._call_with_edges_marked(args, kwargs)

    def _call_with_edges_marked(self: Any, args: Any, kwargs: Any) -> Any:
        if len(args) + len(kwargs) > 2 and not torch.jit.is_tracing():
            mark = functools.partial(self._marked_if_wide, _num_edges(args, kwargs))
            args, kwargs = (
                (*args[:1], *map(mark, args[1:])),
                {k: mark(x) for k, x in kwargs.items()},
            )
        return realised(super().__call__(*args, **kwargs))  # type: ignore[misc]

    def _marked_if_wide(self: Any, num_edges: int, x: Any) -> Any:
        """A layer may run a network on its edge features before it propagates, as SchNet does."""
        if not (_has_edge_rows(x, num_edges) and x.is_floating_point() and x.ndim > 1):
            return x
        is_fused = _is_worth_it(num_edges, x.numel() // num_edges) and not self._obstacle([x])
        return as_edge_rows(x) if is_fused else x

    def _src_row(self: Any) -> int:
        return int(self.flow == "target_to_source")

    def _obstacle(self: Any, tensors: list[torch.Tensor]) -> str:
        if self.explain:
            return "PyG's explainer is on"
        if any(HOOKS(self)) or self._backward_hooks or any(map(_has_hooks, self.children())):
            return "it has hooks"
        return mode_obstacle() or next(filter(None, map(obstacle, tensors)), "")

    @torch.compiler.disable
    def _round(self: Any, step: str, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _calling.get() is not self:  # It was called directly, and not from `forward`.
            with _call_of(self, returns_weights=False):
                return realised(self._round(step, plain, *args, **kwargs))
        kwargs = replaced(kwargs, Deferred, lambda x: x if x.is_waiting() else realise(x))
        if not args and "edge_index" in kwargs:
            edge_index, inputs = (
                kwargs["edge_index"],
                {k: x for k, x in kwargs.items() if k != "edge_index"},
            )
        else:
            edge_index, inputs = args[0] if len(args) == 1 else None, dict(kwargs)
        if isinstance(edge_index, EdgeIndex):
            inputs["size"], edge_index = edge_index.sparse_size(), edge_index.as_tensor()
        names = self._user_args if step == "propagate" else self._edge_user_args
        edges = self._edges_to_fuse(step, names, edge_index, inputs)
        if edges is None:
            with in_round(None):
                return plain(*realised(args), **realised(kwargs))
        for name in names:
            x: Any = inputs.get(name)
            if _has_edge_rows(x, edges.num_edges) and (x.ndim > 1 or x.dtype == torch.int64):
                inputs[name] = as_edge_rows(x)
        with in_round(edges, edge_index, self._src_row(), _returns_weights.get()):
            out = plain(edge_index, **inputs) if args else plain(edge_index=edge_index, **inputs)
        return realised(out) if _returns_weights.get() else out

    def _edges_to_fuse(
        self: Any, step: str, names: list[str], edge_index: Any, inputs: dict[str, Any]
    ) -> Topology | None:
        """None if this round runs in torch. `mp.explain` is told why."""
        if torch.jit.is_tracing():  # It would warn of each size that is looked at below.
            return None
        tensors: list[torch.Tensor] = []
        replaced(inputs, torch.Tensor, tensors.append)
        edges, reason = None, "its adjacency is sparse, or its arguments are not PyG's own"
        if _is_edge_index(edge_index):
            sizes, width = self._sizes(names, inputs.get("size"), inputs)
            if step == "edge_updater":
                width = max(width, self._attention_width())
            is_begun = any(type(x) is Deferred for x in tensors)
            if not (is_begun or _is_worth_it(edge_index.shape[1], width)):
                return None
            reason = self._obstacle([edge_index, *tensors])
            if not reason and edge_index.shape[1] > 1 and sizes:
                edges = self._recent.graph(edge_index, self._src_row(), sizes)
            reason = reason or "it has no edges, no node features, or ids out of range"
        if edges is None:
            report.add_in_torch(f"{type(self).__name__}.{step}", reason)
        return edges

    def _attention_width(self) -> int:
        """Scores are narrow, but are fused with messages that torch builds and then weights."""
        width: Any = getattr(self, "heads", 1), getattr(self, "out_channels", None)
        return 2 * math.prod(width) if all(type(n) is int for n in width) else 0

    def _sizes(
        self: Any, names: list[str], size: Any, kwargs: dict[str, Any]
    ) -> tuple[tuple[int, int] | None, int]:
        """As PyG counts the sources and destinations. Then the width of their rows on an edge."""
        counts: list[Any] = list(size or (None, None))
        width = 0
        src_row = self._src_row()
        for name in (name for name in names if name[-2:] in ("_i", "_j")):
            x = kwargs.get(name[:-2])
            for row, rows in enumerate(x if isinstance(x, tuple | list) else (x, x)):
                is_read = row == (src_row if name[-1] == "j" else 1 - src_row)
                if isinstance(rows, torch.Tensor) and (is_read or rows is not x) and row < 2:
                    if not -rows.ndim <= self.node_dim < rows.ndim:
                        return None, 0
                    counts[row] = rows.size(self.node_dim) if counts[row] is None else counts[row]
                    width += is_read * rows.numel() // max(counts[row], 1)
        src, dst = counts[src_row], counts[1 - src_row]
        if src is None and dst is None:
            return None, 0
        return (dst if src is None else src, src if dst is None else dst), width

    def _index_select(self: Any, src: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        src, at = realised(src), end_of(index)
        axis = self.node_dim % src.ndim
        if at is None or src.size(axis) != at.edges.num_nodes[at.end] or obstacle(src):
            return super()._index_select(src, index)  # type: ignore[misc]
        lenders: Lenders = {}
        with grad_mode(torch.is_grad_enabled()):
            table = value_of(src, lenders, is_table=True)
            rows = defer(EdgeValue.of(to_front(table, axis), at.edges, at.end), lenders, axis)
        copy = table.node.owner.lender
        rows.source = lambda: copy.index_select(axis, index)
        return rows

    def aggregate(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The plain reductions skip PyG's code for them, which takes longer to follow."""
        how, at = self._plain_reducer(), end_of(kwargs.get("index"))
        inputs: Any = args[0] if len(args) == 1 else None
        if how and at and type(inputs) is Deferred and inputs.is_waiting():
            value, counts = inputs.value, (at.edges.num_edges, at.edges.num_nodes[at.end])
            fits = (*value.shape[:1], kwargs.get("dim_size")) == counts and value.dtype.kind == "f"
            if fits and inputs.axis == self.node_dim % value.ndim:
                with grad_mode(torch.is_grad_enabled()):
                    rows = reduce_as_torch(on_edges(value_of(inputs, {}), at.edges), at.end, how)
                inputs.is_used = True
                if inputs.axis:
                    return realise(defer(rows, None, inputs.axis))
                # The gradient of a sum does not need the sum, so torch may write to it.
                return export([rows.node], gives_away=how in ("sum", "mean"))[0]
        return realised(super().aggregate(*args, **kwargs))  # type: ignore[misc]

    def _plain_reducer(self: Any) -> str | None:
        is_own = self.plain_class.aggregate is not MessagePassing.aggregate
        how = None if is_own else REDUCERS.get(type(self.aggr_module))
        return None if not how or self.aggr_module._forward_pre_hooks else how


@contextmanager
def _call_of(layer: Any, returns_weights: bool) -> Iterator[None]:
    with (
        setting(_calling, layer),
        setting(recent, layer._recent),
        setting(_returns_weights, returns_weights),
        on_torchs_threads(),
        sharing_leaves(),
        realising_leftovers(layer),
    ):
        yield


def _has_hooks(module: torch.nn.Module) -> bool:
    """These expect tensors whose gradients are their own."""
    own = module._forward_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own) or any(map(_has_hooks, module.children()))


def _is_edge_index(x: Any) -> bool:
    if type(x) not in (torch.Tensor, EdgeIndex) or x.layout != torch.strided:
        return False
    return x.dtype in (torch.int64, torch.int32) and x.ndim == 2 and x.shape[0] == 2


def _num_edges(args: Any, kwargs: dict[str, Any]) -> int:
    """In the largest `edge_index` of a call, or 0 if it has none."""
    return max((x.shape[1] for x in (*args, *kwargs.values()) if _is_edge_index(x)), default=0)


def _has_edge_rows(x: Any, num_edges: int) -> bool:
    is_ordinary = type(x) in (torch.Tensor, torch.nn.Parameter, Bypassed)
    return is_ordinary and num_edges > 0 and x.shape[:1] == (num_edges,)


def _is_worth_it(num_edges: int, width: int = LEAST_NUMBERS) -> bool:
    """Within `mp.explain` all sizes are, so that a small example shows what a large one runs."""
    is_large = num_edges >= LEAST_EDGES and num_edges * width >= LEAST_NUMBERS
    return is_large or current_backend() != "auto" or bool(report.active())
