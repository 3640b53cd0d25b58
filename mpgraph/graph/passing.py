"""`send` and `recv`, and PGL's shorthands for them. All of PGL's spellings are resolved here."""

import operator
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Never

import numpy as np

from mpgraph.autograd.reducers import Reducer
from mpgraph.compiler.walk import walk_of
from mpgraph.csr import Topology
from mpgraph.csr.ids import as_count
from mpgraph.graph.inputs import EdgeFeatures, on_edges, send_arguments
from mpgraph.graph.message import as_edge_value, check_edge_rows, receive
from mpgraph.graph.mistakes import explain
from mpgraph.graph.names import name_captured
from mpgraph.tensor import EdgeValue, Tensor, grad_enabled
from mpgraph.tensor.foreign import is_torch, torch_in, torch_side
from mpgraph.tensor.functions import concat
from mpgraph.tensor.reducing import reduce_now, reducer_name, softmax_at

MESSAGE_OPS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}
# `mp.walkthrough` sets this to a function that does each `recv` itself, and notes the values.
recorder: ContextVar[Callable[..., Any] | None] = ContextVar("recorder", default=None)


class MessagePassing:
    topology: Topology
    src_node_feat: dict[Any, Any]
    dst_node_feat: dict[Any, Any]
    edge_feat: dict[Any, Any]
    _on_edges = staticmethod(on_edges)  # A DistGraph fetches other ranks' rows here.

    def send(
        self,
        message_fn: Callable[[Any, Any, Any], Any] | None = None,
        node_feats: Any = None,
        *unnamed: Never,
        src_feat: Any = None,
        dst_feat: Any = None,
        edge_feat: Any = None,
        message_func: Callable[[Any, Any, Any], Any] | None = None,
        node_feat: Any = None,
        nfeat_list: Any = None,
        efeat_list: Any = None,
    ) -> Any:
        """Call `message_fn(src, dst, edge)` once, on edge values, and return the messages.

        Args:
            message_fn: Returns an edge value or a mapping of them, nested or not.
            node_feats: Node features for both `src` and `dst`: a mapping, or one bare array.
            src_feat: Node features for `src` alone.
            dst_feat: Node features for `dst` alone.
            edge_feat: Edge features, in the order of the edges.
            message_func: PGL 2's name for `message_fn`.
            node_feat: PGL 2's name for `node_feats`.
            nfeat_list: PGL 1's node features: `(name, array)` pairs, or names of the graph's own.
            efeat_list: PGL 1's edge features, likewise.

        Features that are left out are the graph's own.
        """
        if unnamed:
            raise TypeError(
                "After the node features, name each argument: send(function, x, edge_feat=w), or "
                "send(function, src_feat=a, dst_feat=b)."
            )
        function = _one_of(message_fn=message_fn, message_func=message_func)
        if not callable(function):
            raise TypeError(f"send() needs a function of (src, dst, edge) first, not {function!r}.")
        both = _one_of(
            node_feats=node_feats,
            node_feat=node_feat,
            nfeat_list=_listed(nfeat_list, self.src_node_feat),
        )
        src = _one_of(node_feats=both, src_feat=src_feat)
        dst = _one_of(node_feats=both, dst_feat=dst_feat)
        edge = _one_of(edge_feat=edge_feat, efeat_list=_listed(efeat_list, self.edge_feat))
        src = self.src_node_feat if src is None else src
        dst = self.dst_node_feat if dst is None else dst
        edge = self.edge_feat if edge is None else edge
        name_captured(function)
        try:
            if (model := torch_in(src, dst, edge)) is None:
                messages = function(*send_arguments(self.topology, src, dst, edge, self._on_edges))
            else:
                messages = torch_side().send(function, self.topology, (src, dst, edge), model)
        except (AttributeError, TypeError) as error:
            explain(error, function, "src", "dst", "edge")
            raise
        if messages is None:
            raise TypeError(
                "The send function returned None; return a message, such as {'h': src['h']}."
            )
        return self._checked(messages)

    def _checked(self, messages: Any, what: str = "The message", keep: bool = True) -> Any:
        if is_torch(messages):
            check_edge_rows(messages.shape, self.topology, what)
            return messages
        if isinstance(messages, EdgeValue) or not isinstance(messages, Mapping):
            if isinstance(messages, tuple | list | set) and any(
                isinstance(x, Tensor) or is_torch(x) for x in messages
            ):
                raise TypeError(
                    f"{what} is a {type(messages).__name__} of values; "
                    "return one edge value, or a dict of them, such as {'m': value}."
                )
            return as_edge_value(messages, self.topology, what, keep)
        entries = messages.numeric() if isinstance(messages, EdgeFeatures) else messages
        return {
            key: self._checked(value, f"{what}[{key!r}]", keep) for key, value in entries.items()
        }

    def recv(
        self,
        msgs: Any = None,
        reduce_fn: Any = None,
        recv_mode: str = "dst",
        *,
        fill: float = 0,
        msg: Any = None,
        reduce_func: Any = None,
    ) -> Any:
        """Combine the messages that arrive at each node.

        Args:
            msgs: What `send` returned, or any array with a row for each edge.
            reduce_fn: A function of a `Message`, an `mp.Reducer`, or one of the names "sum",
                "mean", "max", "min", "prod" and "softmax". With a name or a `Reducer`, `msgs` must
                be one edge value or a mapping with one entry. "softmax" gives a weight per edge.
            recv_mode: "dst" groups the edges by their destination, and "src" by their source.
            fill: What a node gets if it receives nothing.
            msg: PGL's name for `msgs`.
            reduce_func: PGL's name for `reduce_fn`. PGL 2's order, reducer first, works too.
        """
        if isinstance(msgs, str | Reducer) or callable(msgs):
            if isinstance(reduce_fn, str):
                raise TypeError(
                    "recv() takes what send() returned: recv(send(function, x), 'sum')."
                )
            msgs, reduce_fn = reduce_fn, msgs
        messages = _one_of(msgs=msgs, msg=msg)
        reducer = _one_of(reduce_fn=reduce_fn, reduce_func=reduce_func)
        if messages is None or reducer is None:
            raise TypeError("recv() needs the messages and a reducer, as in recv(msgs, 'sum').")
        if recv_mode not in ("dst", "src"):
            raise ValueError(f"recv_mode is {recv_mode!r}; expected 'dst' or 'src'.")
        if not isinstance(fill, (int, float, np.integer, np.floating, np.bool_)):
            raise TypeError(f"fill must be a single number, not {type(fill).__name__}.")
        if record := recorder.get():
            return record(self, self._checked(messages), reducer, recv_mode, fill)
        if callable(reducer):
            name_captured(reducer)
            return receive(self._checked(messages), reducer, self.topology, recv_mode, fill)
        how = reducer if isinstance(reducer, Reducer) else reducer_name(reducer, ("softmax",))
        value = self._checked(messages, keep=how == "softmax")
        while isinstance(value, dict):
            if len(value) != 1:
                raise ValueError(
                    f"The reducer {how!r} takes one message, but there are {list(value)}. "
                    "Pick one, as in recv(msgs[key], ...), or pass a function."
                )
            [value] = value.values()
        return _recv_by_name(value, self.topology, recv_mode, how, fill)

    def send_recv(
        self, feature: Any, reduce_func: str | Reducer = "sum", out_size: int | None = None
    ) -> Tensor:
        """`out[v]` is `feature[u]` over the edges u->v, combined by a reducer as in `recv`.

        `out_size` is the number of rows to return, if not the number of nodes.
        """
        if is_torch(feature):
            return torch_side().call(MessagePassing.send_recv, self, feature, reduce_func, out_size)
        value = self._on_edges(feature, self.topology, "src", "feature", "feature", keep=False)
        return self._reduced(value, reduce_func, out_size)

    def send_u_recv(
        self, feature: Any, reduce_op: str | Reducer = "sum", out_size: int | None = None
    ) -> Tensor:
        """`send_recv` under its other name."""
        return self.send_recv(feature, reduce_op, out_size)

    def send_ue_recv(
        self,
        feature: Any,
        edge_feature: Any,
        message_op: str = "add",
        reduce_op: str | Reducer = "sum",
        out_size: int | None = None,
    ) -> Tensor:
        """As `send_recv`, but the message on the edge e is `feature[u] + edge_feature[e]`.

        A `message_op` of "sub", "mul" or "div" replaces the +. The axes after the first broadcast
        as in NumPy, so `[N, H, F]` goes with `[E, F]`.
        """
        if is_torch(feature) or is_torch(edge_feature):
            given = feature, edge_feature, message_op, reduce_op, out_size
            return torch_side().call(MessagePassing.send_ue_recv, self, *given)
        keep = grad_enabled() and any(
            getattr(x, "requires_grad", False) for x in (feature, edge_feature)
        )
        source = self._on_edges(feature, self.topology, "src", "feature", "feature", keep)
        edge = self._on_edges(
            edge_feature, self.topology, None, "edge_feature", "edge_feature", keep
        )
        return self._reduced(combined(message_op, source, edge), reduce_op, out_size)

    def send_uv(self, src_feature: Any, dst_feature: Any, message_op: str = "add") -> Tensor:
        """`src_feature[u] + dst_feature[v]` for each edge u->v, as an edge value.

        A `message_op` of "sub", "mul" or "div" replaces the +. The axes after the first broadcast
        as in NumPy, so `[N, H, F]` goes with `[N, F]`.
        """
        src = self._on_edges(src_feature, self.topology, "src", "src_feature", "src_feature")
        dst = self._on_edges(dst_feature, self.topology, "dst", "dst_feature", "dst_feature")
        if (model := torch_in(src, dst)) is not None:
            src, dst = torch_side().like(src, model), torch_side().like(dst, model)
        return combined(message_op, src, dst)

    def _reduced(self, message: EdgeValue, how: str | Reducer, out_size: Any) -> Tensor:
        record = recorder.get()
        out = record(self, message, how, "dst", 0) if record else reduce_now(message, "dst", how)
        size = rows_to_keep(self.topology, out_size)
        if size > len(out):
            return concat([out, np.zeros((size - len(out), *out.shape[1:]), out.dtype)])
        return out if size == len(out) else out[:size]


def rows_to_keep(topology: Topology, out_size: Any) -> int:
    # For PGL, a size of 0 or less means that none was given.
    if out_size is None or (size := as_count(out_size, "out_size", least=-1)) <= 0:
        return topology.num_nodes["dst"]
    if (
        size < topology.num_nodes["dst"]
        and (last := walk_of(topology, "dst").receivers.max(initial=0)) >= size
    ):
        raise ValueError(
            f"out_size is {size}, but node {last} receives messages, which would be lost."
        )
    return size


def _recv_by_name(value: Any, topology: Topology, end: str, how: Any, fill: float) -> Tensor:
    if is_torch(value):
        return torch_side().call(_recv_by_name, value, topology, end, how, fill)
    value = EdgeValue.of(value, topology)
    return softmax_at(value, end) if how == "softmax" else reduce_now(value, end, how, fill)


def _one_of(**spellings: Any) -> Any:
    """The argument that was given under one of several names, or None."""
    given = None
    for name, value in spellings.items():
        if value is not None:
            if given:
                raise TypeError(f"Got both {given} and {name}; give only one of them.")
            given = name
    return given and spellings[given]


def _listed(entries: Any, own: dict[Any, Any]) -> dict[Any, Any] | None:
    """PGL 1's list of features, as a dict."""
    if entries is None:
        return None
    if not isinstance(entries, list | tuple) or not all(map(_is_entry, entries)):
        raise TypeError(
            "nfeat_list and efeat_list take a list of names and (name, array) pairs, such as "
            "[('h', x)]. A dict or a bare array goes in node_feats or edge_feat."
        )
    for entry in entries:
        if isinstance(entry, str) and entry not in own:
            raise KeyError(f"The graph has no feature {entry!r}; it has {list(own)}.")
    return dict((entry, own[entry]) if isinstance(entry, str) else entry for entry in entries)


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, str) or (isinstance(entry, list | tuple) and len(entry) == 2)


def combined(message_op: str, a: Any, b: Any) -> Any:
    if str(message_op).lower() not in MESSAGE_OPS:
        raise ValueError(f"message_op is {message_op!r}; expected one of {', '.join(MESSAGE_OPS)}.")
    ndim = max(a.ndim, b.ndim)
    a, b = (x.reshape(len(x), *[1] * (ndim - x.ndim), *x.shape[1:]) for x in (a, b))
    return MESSAGE_OPS[message_op.lower()](a, b)
