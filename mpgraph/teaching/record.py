"""One round of send and recv on the real engine, keeping each value and its gradient."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpgraph.graph.core import GraphCore
from mpgraph.graph.features import as_dense
from mpgraph.graph.message import Receiver, as_edge_value
from mpgraph.graph.names import captured_names
from mpgraph.tensor import EdgeValue, Tensor, as_tensor, custom_op, grad_mode, is_sparse
from mpgraph.tensor.reducing import reducer_name
from mpgraph.tensor.tensor import leaf_gradients, seed_for


@dataclass
class Value:
    """An array that the round used or made, and the gradient that reached it, if any."""

    name: str
    data: Any
    per_edge: bool
    grad: np.ndarray | None = None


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
    items = whole.items() if isinstance(whole, Mapping) else enumerate(whole)
    return [found for key, part in items for found in result_parts(part, f"{name}[{key!r}]")]


class Round:
    """Call `send`, `recv` and `finish`, in that order; the attributes fill up."""

    def __init__(self, graph: GraphCore, end: str, tracked: bool) -> None:
        self.graph, self.end, self.tracked = graph, end, tracked
        self.features: dict[str, list[Value]] = {}  # By the argument of `send` that gave them.
        self.messages: list[Value] = []
        self.reductions: list[Reduction] = []
        self.results: list[Value] = []
        self.shared: list[Value] = []
        self._inputs: dict[Tensor, Value] = {}
        self._names: dict[Any, str] = {}  # Of the edge values seen so far, by their node.
        self._is_reducing = False

    def send(self, message_fn: Any, arguments: dict[str, Any]) -> Any:
        given = {key: self._features(key, features) for key, features in arguments.items()}
        with grad_mode(self.tracked):
            return map_parts(self._message, self.graph.send(message_fn, **given), "message")

    def recv(self, messages: Any, reduce_fn: Any, fill: float) -> Any:
        def run(messages: Any, reducer: Any = reduce_fn) -> Any:
            return self.graph.recv(messages, reducer, self.end, fill=fill)

        with grad_mode(self.tracked):
            if callable(reduce_fn):
                return run(messages, lambda msg: reduce_fn(self._observed(msg)))
            how = reducer_name(reduce_fn, also=("softmax",))
            if len(self.messages) != 1:
                return run(messages)  # For its error.
            while isinstance(messages, Mapping):
                [messages] = messages.values()
            return self._reduce(how, run, messages)

    def finish(self, result: Any, seed: Any, functions: list[Any]) -> None:
        """Keep the result, and if tracked, send `seed` back from it: None for all ones."""
        with grad_mode(self.tracked):
            watched = [self._watch(name, part) for name, part in result_parts(result)]
            self.results = [value for value, _ in watched]
            if not self.tracked:
                return
            parts = [part for _, part in watched if part.requires_grad]
            if not parts:
                raise ValueError(
                    "The result has no gradient, since it depends on no float feature or "
                    "parameter. Give the features as floats: x.astype(float)."
                )
            if seed is not None and len(watched) > 1:
                raise ValueError(
                    f"The result has {len(watched)} parts, so one array cannot be its gradient; "
                    "pass gradients=True."
                )
            root = parts[0] if seed is not None else sum(part.sum() for part in parts)
        self._backward(as_tensor(root), seed, captured_names(functions))

    def _backward(self, root: Tensor, seed: Any, names: dict[Tensor, str]) -> None:
        """Looking must not disturb a training run, so no `.grad` is set."""
        for leaf, gradient in leaf_gradients([root], [seed_for(root, seed)]):
            if leaf in self._inputs:
                self._inputs[leaf].grad = gradient
            else:
                name = names.get(leaf, f"unnamed {len(self.shared) + 1}")
                self.shared.append(Value(name, leaf.data, False, gradient))

    def _features(self, argument: str, features: Any) -> Any:
        """The features to send. If tracked, floats become leaves of this round's own."""
        per_edge = argument == "edge_feat"
        topology = self.graph.topology
        counts = topology.num_nodes["dst" if argument == "dst_feat" else "src"]
        kept = self.features[argument] = []

        def keep(name: str, feature: Any) -> Any:
            data = feature.tocsr() if is_sparse(feature) else as_dense(feature)
            # `send` objects to the rest, but only if the function reads them.
            if data.dtype.kind not in "biufc" or data.shape[:1] != (
                topology.num_edges if per_edge else counts,
            ):
                return feature
            kept.append(Value(name, data, per_edge))
            if self.tracked and data.dtype.kind == "f" and not is_sparse(data):
                feature = Tensor(data, requires_grad=True)
                self._inputs[feature] = kept[-1]
            return feature

        return map_parts(keep, features, "w" if per_edge else "x")

    def _watch(self, name: str, tensor: Tensor) -> tuple[Value, Tensor]:
        """Its values, and a stand-in for it that notes the gradient on its way back."""
        value = Value(name, tensor.numpy(), isinstance(tensor, EdgeValue))
        if self.tracked and tensor.requires_grad:
            value.grad = np.zeros_like(value.data)

            def note(g: np.ndarray, *_: Any) -> np.ndarray:
                value.grad = g
                return g

            tensor = custom_op(lambda x: x, note)(tensor)
            if value.per_edge:
                tensor = EdgeValue.of(tensor, self.graph.topology)
        if isinstance(tensor, EdgeValue):
            self._names[tensor.node] = name
        return value, tensor

    def _message(self, name: str, message: Tensor) -> Tensor:
        value, message = self._watch(name, message)
        self.messages.append(value)
        return message

    def _reduce(self, how: str, reduce: Callable[[Tensor], Tensor], value: Any) -> Tensor:
        edges = as_edge_value(value, self.graph.topology, "The value to reduce")
        inbox, watched = self._watch(self._names.get(edges.node, "value"), edges)
        self._is_reducing = True
        try:
            out, reduced = self._watch("weight" if how == "softmax" else how, reduce(watched))
        finally:
            self._is_reducing = False
        self.reductions.append(Reduction(how, inbox, out))
        return reduced

    def _observed(self, msg: Receiver) -> Receiver:
        """Wrap this one message's reductions. `mp.sequence_pool` goes through them too."""

        def wrap(name: str, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
            def observed(msg: Any, *args: Any, **options: Any) -> Tensor:
                if self._is_reducing:  # A variance is made of means, but is shown as one step.
                    return method(msg, *args, **options)
                how = name.partition("_")[2] or reducer_name([*args, *options.values(), "sum"][0])
                return self._reduce(how, lambda value: method(value, *args, **options), msg)

            return observed

        for name in dir(Receiver):
            if name.startswith("reduce"):
                setattr(msg, name, wrap(name, getattr(msg, name)))
        return msg
