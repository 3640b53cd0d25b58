"""The user's code on the real engine, keeping each value of each round, and its gradient."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from mpgraph.autograd import passing
from mpgraph.autograd.node import Node
from mpgraph.autograd.reducers import Reducer
from mpgraph.graph.core import GraphCore
from mpgraph.graph.features import as_dense
from mpgraph.graph.message import Receiver, as_edge_value
from mpgraph.graph.passing import recorder
from mpgraph.teaching.formula import Formula, formula_of
from mpgraph.teaching.tables import number
from mpgraph.tensor import EdgeValue, Tensor, as_tensor, custom_op, grad_mode, is_sparse
from mpgraph.tensor.foreign import is_torch
from mpgraph.tensor.reducing import reducer_name
from mpgraph.tensor.tensor import holder, leaf_gradients, seed_for

NOT_TORCH = (
    "mp.walkthrough follows mpgraph's own operations, not torch's. Write the functions or the "
    "layer with mp and mp.nn to see them step by step."
)


@dataclass(eq=False)
class Value:
    """An array that a round used or made, and the gradient that reached it, if any.

    A value that the edges read from their nodes, such as `src["h"]`, has that `feature` and `end`.
    """

    name: str
    data: Any
    per_edge: bool
    grad: np.ndarray | None = None
    formula: Formula | None = None
    feature: "Value | None" = None
    end: str = ""


@dataclass
class Reduction:
    """One call such as `msg.reduce_sum(inbox)`. A softmax's `out` is per edge."""

    how: str
    inbox: Value
    out: Value


def map_parts(change: Callable[[str, Any], Any], whole: Any, name: str, top: bool = True) -> Any:
    """Nested mappings with `change(name, part)` for each part. `name` is for a bare value."""
    if not isinstance(whole, Mapping):
        return change(name, whole)
    return {
        key: map_parts(change, part, str(key) if top else f"{name}.{key}", top=False)
        for key, part in whole.items()
    }


def result_parts(whole: Any, name: str = "result") -> list[tuple[str, Tensor]]:
    if isinstance(whole, Tensor):
        return [(name, whole)]
    if not isinstance(whole, Mapping | tuple | list):
        return []
    items = whole.items() if isinstance(whole, Mapping) else enumerate(whole)
    return [found for key, part in items for found in result_parts(part, f"{name}[{key!r}]")]


def operands_of(values: Sequence[Value]) -> list[Value]:
    """The per-edge values that these were computed from, each once."""
    operands = [x for value in values if value.formula for x in value.formula.operands]
    return list(dict.fromkeys(x for x in operands if x.per_edge))


def name_of(reducer: Any) -> str:
    if isinstance(reducer, Reducer):
        return reducer.name or "reduction"
    return reducer_name(reducer, also=("softmax",))


@contextmanager
def recorded_by(function: Callable[..., Any] | None) -> Iterator[None]:
    token = recorder.set(function)
    try:
        yield
    finally:
        recorder.reset(token)


class Recording:
    """Inside `running()`, each `recv` adds a Round. `backward` then fills in the gradients."""

    def __init__(self, names: dict[Tensor, str], tracked: bool) -> None:
        self.names, self.tracked = names, tracked
        self.rounds: list[Round] = []
        self.parameters: list[Value] = []
        self._wanted: dict[Tensor, Value] = {}
        self._inputs: set[Tensor] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        with grad_mode(self.tracked), recorded_by(self._recv):
            yield

    def _recv(self, graph: GraphCore, messages: Any, reducer: Any, end: str, fill: float) -> Any:
        self.rounds.append(record := Round(self, graph, end))
        with recorded_by(None):
            return record.recv(messages, reducer, fill)

    def inputs(
        self, features: Any, name: str, count: int | None, per_edge: bool = False
    ) -> tuple[Any, list[Value]]:
        """Features to use, and their values. If tracked, floats get a gradient of their own."""
        values = []

        def keep(name: str, feature: Any) -> Any:
            data = feature.tocsr() if is_sparse(feature) else as_dense(feature)
            # `send` objects to the rest, but only if the function reads them.
            if data.dtype.kind not in "biufc" or count not in (None, *data.shape[:1]):
                return feature
            values.append(Value(name, data, per_edge))
            if self.tracked and data.dtype.kind == "f" and not is_sparse(data):
                # A later round's features must stay joined to the rounds before it.
                if not (self.rounds and getattr(feature, "requires_grad", False)):
                    feature = Tensor(data, requires_grad=True)
                    self._inputs.add(feature)
                self.follow(feature.node, values[-1])
            return data if is_torch(feature) else feature

        return map_parts(keep, features, name), values

    def follow(self, node: Node, value: Value) -> Value:
        """Have `backward` put the gradient at `node` into `value`."""
        if self.tracked and node.tracked:
            self._wanted[holder(node)] = value
        return value

    def backward(self, result: Any, seed: Any) -> None:
        """Send `seed` back from the result: None for all ones. No Tensor's `.grad` is set."""
        every = [part for _, part in result_parts(result)]
        parts = [part for part in every if part.requires_grad]
        if not parts:
            raise ValueError(
                "The result has no gradient, since it depends on no float feature or "
                "parameter. Give the features as floats: x.astype(float)."
            )
        if seed is not None and len(every) > 1:
            raise ValueError(
                f"The result has {len(every)} parts, so one array cannot be its gradient; "
                "pass gradients=True."
            )
        with grad_mode(True):
            root = as_tensor(parts[0] if seed is not None else sum(part.sum() for part in parts))
        for tensor, gradient in leaf_gradients([root], [seed_for(root, seed)], self._wanted):
            if tensor in self._wanted:
                self._wanted[tensor].grad = gradient
            elif tensor not in self._inputs:
                name = self.names.get(tensor, f"unnamed {len(self.parameters) + 1}")
                self.parameters.append(Value(name, tensor.data, False, gradient))

    def shared(self, node: Node) -> Value:
        """An operand that is the same for all edges, as a Value of one row."""
        data = holder(node).numpy()
        names = [name for tensor, name in self.names.items() if tensor.node.value is data]
        shape = "x".join(map(str, data.shape))
        unnamed = number(data.flat[0]) if data.size == 1 else f"array({shape})"
        return Value(names[0].removeprefix("self.") if names else unnamed, data[None], False)


class Round:
    """One `recv`, and the messages that it got.

    Attributes:
        features: By the argument of `send` that gave them. In a layer, those that were read.
        reads: What the edges read of the features.
    """

    def __init__(self, recording: Recording, graph: GraphCore, end: str) -> None:
        self.graph, self.end = graph, end
        self.features: dict[str, list[Value]] = {}
        self.reads: list[Value] = []
        self.messages: list[Value] = []
        self.reductions: list[Reduction] = []
        self.results: list[Value] = []
        self.result: Any = None
        self._recording = recording
        self._known: dict[Node, Value] = {}
        self._is_reducing = False

    def recv(self, messages: Any, reduce_fn: Any, fill: float) -> Any:
        def run(messages: Any, reducer: Any = reduce_fn) -> Any:
            return self.graph.recv(messages, reducer, self.end, fill=fill)

        # All are read before any is computed, since a computed value forgets its operations.
        formulas = map_parts(lambda name, x: (self._formula(x), x), messages, "message")
        messages = map_parts(self._message, formulas, "message")
        self.reads = operands_of(self.messages)
        self._list_features()
        if callable(reduce_fn):

            @wraps(reduce_fn, updated=())  # So that an error can say what is wrong with it.
            def observed(msg: Receiver) -> Any:
                return reduce_fn(self._observed(msg))

            self.result = run(messages, observed)
        elif len(self.messages) != 1:
            run(messages)  # For its error.
        else:
            while isinstance(messages, Mapping):
                [messages] = messages.values()
            self.result = self._reduce(name_of(reduce_fn), run, messages)
        for name, part in result_parts(self.result):
            self.results.append(Value(name, part.numpy(), isinstance(part, EdgeValue)))
        return self.result

    def _formula(self, value: Tensor) -> Formula:
        if is_torch(value):
            raise TypeError(NOT_TORCH)
        return formula_of(value.node, self._operand, self._known)

    def _operand(self, node: Node) -> Value:
        if not node.per_edge:
            return self._recording.shared(node)
        if node not in self._known:
            if node.op is passing.gather and node.args:
                end, feature = node.attrs["end"], self._node_feature(node.args[0])
                name = f"{end}.{feature.name}"
            else:
                end, feature = "", None
                name = f"edge.{(node.args[0] if node.args else node).name or 'array'}"
            value = Value(name, holder(node).numpy(), True, feature=feature, end=end)
            self._known[node] = self._recording.follow(node, value)
        return self._known[node]

    def _node_feature(self, rows: Node) -> Value:
        if rows not in self._known:
            value = Value(rows.name or "value", holder(rows).numpy(), False)
            self._known[rows] = self._recording.follow(rows, value)
        return self._known[rows]

    def _list_features(self) -> None:
        is_bipartite = self.graph.src_node_feat is not self.graph.dst_node_feat
        for read in self.reads:
            argument = f"{read.end}_feat" if is_bipartite else "node_feats"
            listed = self.features.setdefault(argument if read.feature else "edge_feat", [])
            if (read.feature or read) not in listed:
                listed.append(read.feature or read)

    def _watch(self, name: str, tensor: Tensor, formula: Formula | None) -> tuple[Value, Tensor]:
        """Its values, and a stand-in for it that notes the gradient on its way back."""
        value = Value(name, tensor.numpy(), isinstance(tensor, EdgeValue), formula=formula)
        if self._recording.tracked and tensor.requires_grad:
            value.grad = np.zeros_like(value.data)

            def note(g: np.ndarray, *_: Any) -> np.ndarray:
                value.grad = g
                return g

            tensor = custom_op(lambda x: x, note)(tensor)
        else:
            tensor = Tensor.borrow(value.data)
        if value.per_edge:
            tensor = EdgeValue.of(tensor, self.graph.topology)
        self._known[tensor.node] = value
        return value, tensor

    def _message(self, name: str, sent: tuple[Formula, Tensor]) -> Tensor:
        value, message = self._watch(name, sent[1], sent[0])
        self.messages.append(value)
        return message

    def _reduce(self, how: str, reduce: Callable[[Tensor], Tensor], value: Any) -> Tensor:
        edges = as_edge_value(value, self.graph.topology, "The value to reduce")
        if edges.node in self._known:
            inbox, watched = self._watch(self._known[edges.node].name, edges, None)
        else:
            name = "term" if any(x.name == "value" for x in self.messages) else "value"
            inbox, watched = self._watch(name, edges, self._formula(edges))
        self._is_reducing = True
        try:
            reduced = reduce(watched)
        finally:
            self._is_reducing = False
        out, reduced = self._watch("weight" if how == "softmax" else how, reduced, None)
        self.reductions.append(Reduction(how, inbox, out))
        return reduced

    def _observed(self, msg: Receiver) -> Receiver:
        """Wrap this one message's reductions. `mp.sequence_pool` goes through them too."""

        def wrap(name: str, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
            def observed(msg: Any, *args: Any, **options: Any) -> Tensor:
                if self._is_reducing:  # A variance is made of means, but is shown as one step.
                    return method(msg, *args, **options)
                how = name.partition("_")[2] or name_of([*args, *options.values(), "sum"][0])
                return self._reduce(how, lambda value: method(value, *args, **options), msg)

            return observed

        for name in dir(Receiver):
            if name.startswith("reduce"):
                setattr(msg, name, wrap(name, getattr(msg, name)))
        return msg
