"""Quicker forms of the PyG helpers that a layer's own methods call.

A fused layer's class gets copies of those methods, which find these under the helpers' names. PyG's
modules stay as they are.
"""

import dis
import functools
import inspect
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch_geometric import utils
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from mpgraph.tensor import grad_mode
from mpgraph.torch.bridge import Lenders, replaced
from mpgraph.torch.deferred import Deferred, defer, on_edges, realise, value_of
from mpgraph.torch.edges import Recent, current_round, end_of
from mpgraph.torch.inputs import mode_obstacle, obstacle
from mpgraph.torch.scatters import softmax_as_torch

recent: ContextVar[Recent | None] = ContextVar("recent", default=None)  # Of the layer that runs.


def softmax(
    src: Any, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
) -> Any:
    """Following PyG's own would give the same graph, but takes a dozen operations."""
    at, this = end_of(index), current_round()
    if not (this and at and type(src) is Deferred and src.is_waiting() and ptr is None):
        return utils.softmax(src, index, ptr, num_nodes, dim)
    lenders: Lenders = {}
    score = value_of(src, lenders)
    fits = at.shape == score.shape[:1] and num_nodes in (None, at.edges.num_nodes[at.end])
    if not fits or dim or src.axis or score.dtype.kind != "f":
        return utils.softmax(src, index, ptr, num_nodes, dim)
    with grad_mode(torch.is_grad_enabled()):
        weights = defer(softmax_as_torch(on_edges(score, at.edges), at.end), lenders)
    src.is_used = True
    return realise(weights) if this.returns_weights else weights


def remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Layers add self-loops and normalise on every call, though the edges seldom change."""

    def call(edge_index: Any, *args: Any, **options: Any) -> Any:
        known, settings = recent.get(), (*args, *options.values())
        is_plain = all(
            x is None or type(x) in (bool, int, float, str, torch.dtype) for x in settings
        )
        if not (known and is_plain and type(edge_index) is torch.Tensor):
            return function(edge_index, *args, **options)
        if mode_obstacle() or obstacle(edge_index):
            return function(edge_index, *args, **options)
        key = (
            function,
            settings,
            tuple(map(type, settings)),
            tuple(options),
            torch.get_default_dtype(),
        )
        answer = known.result(key, edge_index, lambda: function(edge_index, *args, **options))
        return replaced(answer, torch.Tensor, torch.Tensor.clone)  # The layer may write to them.

    return call


OF_THE_EDGES = (
    gcn_norm,
    utils.add_self_loops,
    utils.remove_self_loops,
    utils.add_remaining_self_loops,
)
STAND_INS = {id(utils.softmax): softmax, **{id(f): remembered(f) for f in OF_THE_EDGES}}


class _Globals(dict):
    """Some names, in front of a module's own."""

    def __init__(self, own: dict[str, Any], module: dict[str, Any]) -> None:
        super().__init__(own, __builtins__=module["__builtins__"], __name__=module["__name__"])
        self.module = module

    def __missing__(self, name: str) -> Any:
        return self.module[name]


def methods_with_stand_ins(layer_class: type) -> dict[str, Any]:
    methods = {}
    for name in ("forward", "message", "edge_update"):
        method = inspect.getattr_static(layer_class, name)
        if not inspect.isfunction(method):
            continue
        code, module = method.__code__, method.__globals__
        own = {x: STAND_INS[id(module[x])] for x in code.co_names if id(module.get(x)) in STAND_INS}
        if own and not any(step.opname == "STORE_GLOBAL" for step in dis.get_instructions(code)):
            copy = types.FunctionType(
                code, _Globals(own, module), name, method.__defaults__, method.__closure__
            )
            copy.__kwdefaults__ = method.__kwdefaults__
            methods[name] = functools.update_wrapper(copy, method)
    return methods
