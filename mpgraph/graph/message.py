"""The receiving side: what a reducer gets, and how its result becomes a row for every node."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.node import Node, leaf
from mpgraph.autograd.passing import Inbox
from mpgraph.autograd.reducers import Reducer
from mpgraph.compiler.run import compute
from mpgraph.compiler.walk import walk_of
from mpgraph.csr import Topology
from mpgraph.graph.mistakes import ARRAY_MODULES, ValuesByName, array_function_as_reducer, explain
from mpgraph.tensor import EdgeValue, Tensor, as_tensor
from mpgraph.tensor.foreign import Function, is_torch, torch_in, torch_side
from mpgraph.tensor.reducing import over_inbox, reduced, softmax_at, with_fill
from mpgraph.tensor.tensor import as_operands, holder

_receiving: ContextVar["Receiver"] = ContextVar("receiving")


def as_edge_value(value: Any, topology: Topology, what: str, keep: bool = True) -> EdgeValue:
    """An edge value of this graph, from one or from an array with a row for each edge."""
    if isinstance(value, EdgeValue):
        return value.on(topology)
    if isinstance(value, Mapping):
        raise TypeError(f"{what} is a mapping of {list(value)}; pick one entry, as in msg[key].")
    if isinstance(value, str):
        raise TypeError(
            f"{what} is the text {value!r}. Look the value up by its key: msg[{value!r}] in a "
            f"reducer, or src[{value!r}] in a send function."
        )
    if value is None or callable(value):
        raise TypeError(f"{what} is {value!r}; expected a value with a row for each edge.")
    tensor = as_tensor(value, keep)
    check_edge_rows(tensor.shape, topology, what)
    return EdgeValue.of(tensor, topology)


def check_edge_rows(shape: tuple[int, ...], topology: Topology, what: str) -> None:
    if shape[:1] != (topology.num_edges,):
        hint = (
            "Node rows reach the edges through send(), and reduced rows through msg.edge_expand()."
        )
        if not shape:
            hint += " To sum or average within each row, pass axis=-1."
        elif topology.num_edges and shape[0] % topology.num_edges == 0:
            hint += " To join values side by side, pass axis=-1 to concat."
        raise ValueError(
            f"{what} has shape {tuple(shape)}, but the graph has {topology.num_edges} edges and it "
            f"needs a row for each. {hint}"
        )


def _takes_torch(method: Function) -> Function:
    @functools.wraps(method)
    def call(receiver: "Receiver", msg: Any, *args: Any, **options: Any) -> Any:
        if is_torch(msg):
            return torch_side().call(method, receiver, msg, *args, **options)
        return method(receiver, msg, *args, **options)

    return call  # type: ignore[return-value]


class Receiver:
    """The reductions over each node's edges. Their results have a row for each of `nodes`."""

    _topology: Topology
    _end: str
    _float: np.dtype
    _expanded: dict[Node, Node]  # For a reduced value, its form for all nodes.
    _torch: Any = None  # One of the messages, if they are torch's.

    def _start(self, topology: Topology, end: str, dtype: np.dtype) -> None:
        self._topology, self._end, self._float, self._expanded = topology, end, dtype, {}

    @property
    def nodes(self) -> np.ndarray:
        """The nodes that receive something, in rising order."""
        return walk_of(self._topology, self._end).receivers.view()

    @property
    def degree(self) -> Tensor:
        """How many messages each of `nodes` receives: a column, in the messages' dtype."""
        degree = walk_of(self._topology, self._end).degree[self.nodes, None]
        if self._torch is not None:
            is_float = self._torch.is_floating_point()
            return (
                self._torch.new_tensor(degree)
                if is_float
                else self._torch.new_tensor(degree).float()
            )
        return Tensor.borrow(degree.astype(np.promote_types(self._float, np.float32)))

    def _edges(self, value: Any) -> EdgeValue:
        return as_edge_value(value, self._topology, "The value to reduce")

    def _receiving_rows(self, everyone: Node) -> Tensor:
        nodes = walk_of(self._topology, self._end).receivers
        if everyone.shape[0] == len(nodes):
            return holder(everyone)
        rows = ops.lookup(
            everyone, leaf(nodes.astype(np.int32)), shape=(len(nodes), *everyone.shape[1:])
        )
        self._expanded[rows] = everyone
        return holder(rows)

    def _check_rows(self, shape: tuple[int, ...], what: str) -> None:
        walk = walk_of(self._topology, self._end)
        if shape[:1] != walk.receivers.shape:
            raise ValueError(
                f"{what} has shape {tuple(shape)}, but needs a row for each of the "
                f"{len(walk.receivers)} nodes that receive something (the graph has "
                f"{walk.num_rows}). Reduce per-edge values with msg.reduce_sum(value), and pick "
                "node rows with x[msg.nodes]."
            )

    @_takes_torch
    def _all_rows(self, rows: Any, what: str, fill: float = 0) -> Tensor:
        """`rows`, with `fill` for the nodes that receive nothing."""
        if isinstance(rows, EdgeValue):
            raise ValueError(
                f"{what} still has a row for each of {len(rows)} edges, not for each node. Reduce "
                "it, as in msg.reduce_sum(value). An edge value in a dict or tuple is passed on."
            )
        rows, walk = as_tensor(rows), walk_of(self._topology, self._end)
        self._check_rows(rows.shape, what)
        [node] = as_operands([rows])
        if rows.node in self._expanded:
            [node] = as_operands([holder(self._expanded[rows.node])])
        elif len(walk.skipped):
            node = ops.scatter(node, leaf(walk.receivers), shape=(walk.num_rows, *rows.shape[1:]))
        return holder(with_fill(node, Inbox.of(self._topology, self._end), fill))

    @_takes_torch
    def reduce(self, msg: Any, pool_type: str | Reducer = "sum") -> Tensor:
        """Combine each node's edges by a Reducer, or by a reducer's name as in `recv`."""
        return self._receiving_rows(reduced(self._edges(msg), self._end, pool_type))

    def reduce_sum(self, msg: Any) -> Tensor:
        """The sum over each node's edges."""
        return self.reduce(msg, "sum")

    def reduce_mean(self, msg: Any) -> Tensor:
        """The mean over each node's edges."""
        return self.reduce(msg, "mean")

    def reduce_max(self, msg: Any) -> Tensor:
        """The maximum over each node's edges. At a tie, the first edge gets the gradient."""
        return self.reduce(msg, "max")

    def reduce_min(self, msg: Any) -> Tensor:
        """The minimum over each node's edges. At a tie, the first edge gets the gradient."""
        return self.reduce(msg, "min")

    @_takes_torch
    def reduce_softmax(self, msg: Any) -> Tensor:
        """A weight for each edge. A node's weights sum to 1, or to 0 if all its scores are -inf."""
        return softmax_at(self._edges(msg), self._end)

    @_takes_torch
    def reduce_var(self, msg: Any) -> Tensor:
        """The variance over each node's edges, dividing by their number."""
        return self._statistic(msg, Inbox.variance)

    @_takes_torch
    def reduce_std(self, msg: Any) -> Tensor:
        """The square root of `reduce_var`. Where it is 0, so is its gradient."""
        return self._statistic(msg, lambda inbox, x: ops.flat_sqrt(inbox.variance(x)))

    @_takes_torch
    def reduce_logsumexp(self, msg: Any) -> Tensor:
        """log(sum(exp(msg))) over each node's edges, without overflow."""
        return self._statistic(msg, Inbox.logsumexp)

    def _statistic(self, msg: Any, function: Callable[[Inbox, Node], Node]) -> Tensor:
        return self._receiving_rows(over_inbox(self._edges(msg).as_float(), self._end, function))

    @_takes_torch
    def edge_expand(self, msg: Any) -> Tensor:
        """Give each edge the row of the node that receives it."""
        everyone = self._all_rows(msg, "The value given to edge_expand")
        return EdgeValue.of(everyone, self._topology, self._end)


class Message(Receiver, ValuesByName):
    """What a reducer gets: the mapping that the send function returned, and the reductions."""

    variable = "msg"

    def __init__(self, messages: Mapping[Any, Any], topology: Topology, end: str) -> None:
        self._messages = dict(messages)
        floats = [
            x.dtype for x in messages.values() if isinstance(x, Tensor) and x.dtype.kind == "f"
        ]
        self._start(topology, end, min(floats, default=np.dtype(np.float32)))
        self._torch = torch_in(self._messages)

    def __getitem__(self, key: Any) -> Any:
        if key not in self._messages:
            raise KeyError(f"The message has no {key!r}; the send function returned {list(self)}.")
        return self._messages[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._messages[key] = value

    def __iter__(self) -> Iterator[Any]:
        return iter(self._messages)

    def __len__(self) -> int:
        return len(self._messages)

    def __repr__(self) -> str:
        entries = ", ".join(
            f"{k!r}: {f'{x.dtype}{list(x.shape)}' if hasattr(x, 'shape') else '{...}'}"
            for k, x in self.items()
        )
        return f"Message({{{entries}}}, received by {len(self.nodes)} nodes at {self._end})"


class BareMessage(Receiver, EdgeValue):
    """A message that is a single edge value, with the reductions as further members."""

    def __init__(self, value: EdgeValue, topology: Topology, end: str) -> None:
        super().__init__(value.node, topology)
        self._start(topology, end, value.dtype if value.dtype.kind == "f" else np.dtype(np.float32))


def receive(
    messages: Any, reducer: Callable[[Any], Any], topology: Topology, end: str, fill: float
) -> Any:
    if getattr(reducer, "__module__", "") in ARRAY_MODULES and hasattr(reducer, "__name__"):
        raise array_function_as_reducer(reducer)
    receiver: Any
    if is_torch(messages):
        receiver = Message({"": messages}, topology, end)
        argument = torch_side().with_reductions(messages, receiver)
    else:
        kind: Any = Message if isinstance(messages, Mapping) else BareMessage
        receiver = argument = kind(messages, topology, end)
    token = _receiving.set(receiver)
    try:
        answer = reducer(argument)
    except (AttributeError, TypeError) as error:
        explain(error, reducer, "msg")
        raise
    except ValueError as error:
        # NumPy's own words for mixing reduced rows with a row for every node say nothing of why.
        rows, everyone = len(receiver.nodes), topology.num_nodes[end]
        if rows != everyone and f"({rows}," in str(error) and f"({everyone}," in str(error):
            raise ValueError(
                f"{str(error).strip()}\nReduced values have a row for each of the {rows} nodes "
                f"that receive something, out of {everyone}. Pick the same rows with x[msg.nodes]."
            ) from error
        raise
    finally:
        _receiving.reset(token)
    results: list[Any] = []
    completed = _completed(answer, receiver, fill, results, is_inside=False)
    if receiver._torch is not None or torch_in(results) is not None:
        return torch_side().finished(completed, results)
    compute([x.node for x in results])  # Together, so that they share their passes over the edges.
    return completed


def _completed(
    part: Any, receiver: Receiver, fill: float, results: list[Any], is_inside: bool = True
) -> Any:
    """A reducer's result, or a part of it, with a row for every node. Those go in `results` too."""
    if isinstance(part, Tensor) or is_torch(part):
        if not (is_inside and _is_per_edge(part, receiver)):
            part = receiver._all_rows(part, "The reducer's result", fill)
            results.append(part)
        return part
    if part is None:
        raise TypeError(
            "The reducer returned None; return a value such as msg.reduce_sum(msg['h'])."
        )
    if part is receiver:
        raise ValueError(
            "The reducer returned its message unreduced; call msg.reduce_sum(msg[key])."
        )
    if isinstance(part, Mapping):
        return {key: _completed(value, receiver, fill, results) for key, value in part.items()}
    if isinstance(part, tuple | list):
        return getattr(part, "_make", type(part))(
            _completed(x, receiver, fill, results) for x in part
        )
    return _completed(as_tensor(part), receiver, fill, results)


def _is_per_edge(part: Any, receiver: Receiver) -> bool:
    """Of a torch tensor that has its values, only the length tells."""
    if getattr(getattr(part, "value", part), "is_per_edge", False):
        return True
    num_edges = receiver._topology.num_edges
    return is_torch(part) and part.shape[:1] == (num_edges,) and num_edges != len(receiver.nodes)


def _current(name: str) -> Receiver:
    receiver = _receiving.get(None)
    if receiver is None:
        raise RuntimeError(
            f"mp.{name} works inside a reducer that recv() calls, whose graph it uses. "
            "Elsewhere, use the functions of mp.math."
        )
    return receiver


def sequence_pool(value: Any, pool_type: str) -> Tensor:
    """PGL 1's `msg.reduce(value, pool_type)`. It uses the graph of the enclosing `recv`."""
    return _current("sequence_pool").reduce(value, pool_type)


def sequence_softmax(value: Any) -> Tensor:
    """PGL 1's `msg.reduce_softmax(value)`. It uses the graph of the enclosing `recv`."""
    return _current("sequence_softmax").reduce_softmax(value)
