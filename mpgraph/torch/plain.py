"""Message passing as torch's own gathers and scatters, for other devices and for bfloat16.

Each function stands in for mpgraph's of the same name, and takes the same arguments.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from mpgraph import math
from mpgraph.autograd.passing import Edges
from mpgraph.autograd.reducers import Reducer
from mpgraph.compiler.walk import ends_of, walk_of
from mpgraph.csr.segments import Segments
from mpgraph.graph.inputs import check_rows
from mpgraph.graph.message import Receiver, check_edge_rows
from mpgraph.graph.passing import combined, rows_to_keep
from mpgraph.tensor.reducing import reducer_name


def _ends(edges: Edges, end: str, like: torch.Tensor) -> torch.Tensor:
    key = "torch", end, like.device
    if key not in edges.derived:
        with torch.inference_mode(False):
            edges.derived[key] = torch.tensor(
                ends_of(edges, end), dtype=torch.int64, device=like.device
            )
    return edges.derived[key]


def _spread(rows: torch.Tensor, edges: Edges, end: str) -> torch.Tensor:
    return rows.index_select(0, _ends(edges, end, rows))


def _as_column(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def _scatter(x: torch.Tensor, edges: Edges, end: str, how: str) -> torch.Tensor:
    zeros, ids = x.new_zeros(edges.num_nodes[end], *x.shape[1:]), _ends(edges, end, x)
    return zeros.scatter_reduce(0, _as_column(ids, x).expand_as(x), x, how, include_self=False)


def _widened(x: torch.Tensor) -> torch.Tensor:
    """In 16 bits, a sum stops growing after a few hundred terms."""
    return x.to(
        torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.int64
    )


def _reduce(x: torch.Tensor, edges: Edges, end: str, how: Any, fill: float = 0) -> torch.Tensor:
    if isinstance(how, Reducer):
        raise TypeError("An mp.Reducer needs CPU tensors of float32 or float64.")
    how = reducer_name(how)
    if how in ("max", "min"):  # At a tie, the first edge gets the gradient.
        best = _spread(_scatter(x.detach(), edges, end, f"a{how}"), edges, end)
        numbers = _as_column(torch.arange(len(x), device=x.device), x)
        first = _scatter(torch.where((x == best) | x.isnan(), numbers, len(x)), edges, end, "amin")
        x, how = torch.where(numbers == _spread(first, edges, end), x, 0).to(x.dtype), "sum"
    x = x.double() if how == "mean" and not x.is_floating_point() else x
    out = _scatter(_widened(x), edges, end, how)
    out = out.to(x.dtype) if x.is_floating_point() else out
    return out.index_fill(0, torch.tensor(walk_of(edges, end).skipped, device=x.device), fill)


def _minus_largest(x: torch.Tensor, edges: Edges, end: str) -> tuple[torch.Tensor, torch.Tensor]:
    x = _widened(x)
    top = _scatter(x.detach(), edges, end, "amax").clamp(min=torch.finfo(x.dtype).min)
    return x - _spread(top, edges, end), top


def _softmax(x: torch.Tensor, edges: Edges, end: str) -> torch.Tensor:
    raw = _minus_largest(x, edges, end)[0].exp()
    return (raw / _spread(_scatter(raw, edges, end, "sum").clamp(min=1), edges, end)).to(x.dtype)


# ---- A graph's methods


def on_edges(feature: Any, topology: Any, end: Any, what: str, *_: Any) -> torch.Tensor:
    check_rows(feature.shape, topology, end, what)
    return feature if end is None else _spread(feature, topology, end)


def recv_by_name(value: Any, topology: Any, end: str, how: Any, fill: float) -> torch.Tensor:
    return (
        _softmax(value, topology, end)
        if how == "softmax"
        else _reduce(value, topology, end, how, fill)
    )


def _resized(out: torch.Tensor, graph: Any, out_size: Any) -> torch.Tensor:
    size = rows_to_keep(graph.topology, out_size)
    return F.pad(out, (0, 0) * (out.ndim - 1) + (0, size - len(out)))


def send_recv(graph: Any, feature: Any, how: Any, out_size: Any) -> torch.Tensor:
    source = on_edges(feature, graph.topology, "src", "feature")
    return _resized(_reduce(source, graph.topology, "dst", how), graph, out_size)


def send_ue_recv(
    graph: Any, feature: Any, edge_feature: Any, op: str, how: Any, out_size: Any
) -> torch.Tensor:
    source = on_edges(feature, graph.topology, "src", "feature")
    message = combined(op, source, on_edges(edge_feature, graph.topology, None, "edge_feature"))
    return _resized(_reduce(message, graph.topology, "dst", how), graph, out_size)


# ---- A message's methods


def _inbox(msg: Receiver, x: torch.Tensor) -> tuple[torch.Tensor, Edges, str]:
    check_edge_rows(x.shape, msg._topology, "The value to reduce")
    return x, msg._topology, msg._end


def _nodes(msg: Receiver, like: torch.Tensor) -> torch.Tensor:
    return torch.tensor(msg.nodes, device=like.device)


def reduce(msg: Receiver, x: torch.Tensor, pool_type: Any = "sum") -> torch.Tensor:
    return _reduce(*_inbox(msg, x), pool_type)[_nodes(msg, x)]


def reduce_softmax(msg: Receiver, x: torch.Tensor) -> torch.Tensor:
    return _softmax(*_inbox(msg, x))


def reduce_var(msg: Receiver, x: torch.Tensor) -> torch.Tensor:
    return reduce(msg, (x - edge_expand(msg, reduce(msg, x, "mean"))).square(), "mean")


def reduce_std(msg: Receiver, x: torch.Tensor) -> torch.Tensor:
    variance = reduce_var(msg, x)
    return torch.where(variance == 0, 0, torch.where(variance == 0, 1, variance).sqrt())


def reduce_logsumexp(msg: Receiver, x: torch.Tensor) -> torch.Tensor:
    below, top = _minus_largest(*_inbox(msg, x))
    return (top[_nodes(msg, x)] + reduce(msg, below.exp(), "sum").log()).to(x.dtype)


def all_rows(msg: Receiver, rows: torch.Tensor, what: str, fill: float = 0) -> torch.Tensor:
    msg._check_rows(rows.shape, what)
    everyone = rows.new_full((msg._topology.num_nodes[msg._end], *rows.shape[1:]), fill)
    return everyone.index_copy(0, _nodes(msg, rows), rows)


def edge_expand(msg: Receiver, rows: torch.Tensor) -> torch.Tensor:
    everyone = all_rows(msg, rows, "The value given to edge_expand")
    return _spread(everyone, msg._topology, msg._end)


# ---- `mp.math`


def _segments(data: torch.Tensor, ids: Any, count: int | None = None) -> Segments:
    segments = Segments(torch.as_tensor(ids).cpu().numpy(), count)
    math.check_rows(data.shape, segments)
    return segments


def segment_pool(data: Any, ids: Any, how: Any, *, num_segments: Any) -> torch.Tensor:
    return _reduce(data, _segments(data, ids, num_segments), "dst", how)


def segment_softmax(data: Any, ids: Any) -> torch.Tensor:
    return _softmax(data, _segments(data, ids), "dst")


def segment_padding(data: Any, ids: Any) -> tuple[torch.Tensor, ...]:
    answer = math.segment_padding(np.arange(len(data)), torch.as_tensor(ids).cpu().numpy())
    layout, lengths, index = (torch.tensor(x.numpy(), device=data.device) for x in answer)
    padded = data.new_zeros(*layout.shape, *data.shape[1:]).index_put(tuple(index.T), data)
    return padded, lengths, index


def segment_topk(
    x: Any, scores: Any, ids: Any, ratio: Any, min_score: Any, return_index: bool
) -> Any:
    arrays = scores.detach().cpu().double().numpy(), torch.as_tensor(ids).cpu().numpy()
    kept = torch.tensor(
        math.segment_topk(np.arange(len(x)), *arrays, ratio, min_score).numpy(), device=x.device
    )
    return (x[kept], kept) if return_index else x[kept]


# ---- `mp.exp` and the like

_NAMESAKES = (
    "exp",
    "log",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tanh",
    "sigmoid",
    "relu",
    "where",
    "matmul",
)
FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in (*_NAMESAKES, "clip", "concat", "stack")},
    **{
        name: getattr(F, name)
        for name in ("gelu", "silu", "softplus", "leaky_relu", "elu", "dropout")
    },
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "maximum": lambda a, b: torch.where((b > a) | (b != b), b, a),
    "minimum": lambda a, b: torch.where((b < a) | (b != b), b, a),
}
