"""`mp.walkthrough`: run a pair of functions or a layer, and keep what happened for showing."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd.reducers import Reducer
from mpgraph.csr.ids import as_count, as_id_list
from mpgraph.graph.base import GraphBase
from mpgraph.graph.core import GraphCore
from mpgraph.graph.graph import require_graph
from mpgraph.graph.mistakes import can_take
from mpgraph.graph.names import captured_names
from mpgraph.teaching import layout, page
from mpgraph.teaching.narrate import Story, parameter_table
from mpgraph.teaching.record import NOT_TORCH, Recording, Round, Value, result_parts
from mpgraph.teaching.tables import Table
from mpgraph.tensor.foreign import is_torch

IN_TABLES = 12, 40  # Up to this many nodes and edges, the tables have the whole graph.


def walkthrough(
    g: Any,
    message_fn: Callable[..., Any],
    reduce_fn: Any = None,
    node_feats: Any = None,
    edge_feat: Any = None,
    *,
    src_feat: Any = None,
    dst_feat: Any = None,
    recv_mode: str = "dst",
    fill: float = 0,
    rounds: int = 1,
    nodes: Any = None,
    gradients: Any = False,
    positions: Any = None,
) -> "Walkthrough":
    """Pass messages, and show each step. Print it, save it as a page, or let a notebook show it.

    `walkthrough(g, message_fn, reduce_fn, features)` runs `g.send` and `g.recv`, and the arguments
    not listed here are theirs. `walkthrough(g, layer, x)` runs `layer(g, x)`, and shows a round for
    each `recv` in it. The layer may be a Module, a whole model or a plain function.

    It runs on the whole graph and builds the per-edge arrays, however little is shown.

    Args:
        g: A Graph or a BiGraph. With a layer, a HeterGraph too.
        rounds: How often to run it. Each result becomes the next round's node features.
        nodes: The receiving nodes to show. By default all of a small graph, and three of a large.
        gradients: True also shows the gradients of the result's sum, and an array those of
            `(result * gradients).sum()`. No Tensor's `.grad` is changed.
        positions: Where to draw the nodes of a Graph: `[N, 2]`, or a dict by node.
    """
    is_layer = not (isinstance(reduce_fn, str | Reducer) or callable(reduce_fn))
    if not callable(message_fn):
        raise TypeError("After the graph comes a message function or a layer, and then its inputs.")
    kind: Any = GraphBase if is_layer else GraphCore
    if not isinstance(g, kind):
        raise TypeError(
            f"Expected a Graph or a BiGraph, not {type(g).__name__}; "
            "of a HeterGraph, pass graph[edge_type]."
        )
    names = captured_names([message_fn, reduce_fn])
    if hasattr(message_fn, "named_parameters"):
        names |= {parameter: name for name, parameter in message_fn.named_parameters()}
    if any(map(is_torch, names)):
        raise TypeError(NOT_TORCH)
    is_switch = gradients is None or isinstance(gradients, bool | np.bool_)
    recording = Recording(names, tracked=not is_switch or bool(gradients))
    rounds = as_count(rounds, "rounds", least=1)
    if positions is not None:
        everyone = np.arange(require_graph(g).num_nodes)
        positions = layout.given_points(positions, range(g.num_nodes), everyone)
    with recording.running():
        if is_layer:
            arguments = [x for x in (reduce_fn, node_feats, edge_feat) if x is not None]
            result, inputs = run_layer(recording, g, message_fn, arguments, rounds)
        else:
            features = send_arguments(g, node_feats, src_feat, dst_feat, edge_feat)
            receiving = {"reduce_fn": reduce_fn, "recv_mode": recv_mode, "fill": fill}
            result, inputs = run_functions(recording, g, message_fn, receiving, features, rounds)
    loss = "the sum of the result" if is_switch else "(result * gradients).sum()"
    if recording.tracked:
        recording.backward(result, None if is_switch else gradients)
    return Walkthrough(g, recording, inputs, result, is_layer, nodes, positions, loss)


def send_arguments(
    g: GraphCore, node_feats: Any, src_feat: Any, dst_feat: Any, edge_feat: Any
) -> dict[str, Any]:
    """The features that `send` would use, with the graph's own in place of those left out."""
    given = {"node_feats": node_feats, "src_feat": src_feat, "dst_feat": dst_feat}
    arguments = {name: x for name, x in given.items() if x is not None}
    if not arguments and g.src_node_feat is g.dst_node_feat:
        arguments = {"node_feats": g.src_node_feat}
    elif node_feats is None:
        arguments = {"src_feat": g.src_node_feat, "dst_feat": g.dst_node_feat} | arguments
    return arguments | {"edge_feat": g.edge_feat if edge_feat is None else edge_feat}


def run_functions(
    recording: Recording,
    g: GraphCore,
    message_fn: Callable[..., Any],
    receiving: dict[str, Any],
    features: dict[str, Any],
    rounds: int,
) -> tuple[Any, dict[str, Value]]:
    """The last result, and the first round's features by their names in `walk.gradients`."""
    edge_feat, on_edges = recording.inputs(features.pop("edge_feat"), "w", g.num_edges, True)
    for value in on_edges:
        value.name = f"edge.{value.name}"
    inputs, result = {x.name: x for x in on_edges}, None
    for i in range(rounds):
        if i:
            features = {"node_feats": next_features(features.get("node_feats"), result)}
        values = {"edge_feat": on_edges}
        for argument, given in features.items():
            count = g.topology.num_nodes["dst" if argument == "dst_feat" else "src"]
            features[argument], values[argument] = recording.inputs(given, "x", count)
            prefix = "" if argument == "node_feats" else argument.replace("_feat", ".")
            inputs = {prefix + x.name: x for x in values[argument]} | inputs
        result = g.recv(g.send(message_fn, edge_feat=edge_feat, **features), **receiving)
        recording.rounds[-1].features = values
    return result, inputs


def next_features(features: Any, result: Any) -> Any:
    if isinstance(features, Mapping) and isinstance(result, Mapping):
        return {**features, **result}
    if isinstance(features, Mapping) and len(features) == 1:
        return dict.fromkeys(features, result)
    if features is None or isinstance(features, Mapping):
        raise ValueError(
            "With rounds=, the result must replace a node feature. Pass one in node_feats, or pass "
            "several and have the reducer return a dict of those to replace, such as {'h': ...}."
        )
    return result


def run_layer(
    recording: Recording, g: Any, layer: Any, arguments: list[Any], rounds: int
) -> tuple[Any, dict[str, Value]]:
    """The layer's output, and its inputs by their names in `walk.gradients`."""
    if not can_take(getattr(layer, "forward", layer), g, *arguments):
        raise TypeError(
            "Call walkthrough(g, layer, x) with all the inputs of the layer. A message function "
            "needs a reducer after it, as in walkthrough(g, message, 'sum', features)."
        )
    inputs: dict[str, Value] = {}
    for i, x in enumerate(arguments):
        if not isinstance(x, tuple | int | float):
            arguments[i], values = recording.inputs(x, f"x{i + 1}" if i else "x", None)
            inputs |= {value.name: value for value in values}
    # Looking must not disturb a training run, and BatchNorm learns on every call.
    buffers = dict(layer.named_buffers()) if hasattr(layer, "named_buffers") else {}
    try:
        for _ in range(rounds):
            arguments[:1] = [layer(g, *arguments)]
    finally:
        if buffers:
            layer.load_state_dict(buffers, strict=False)
    if not recording.rounds:
        raise ValueError("The layer passed no messages: it called neither recv nor send_recv.")
    return arguments[0], inputs


class RoundArrays(NamedTuple):
    messages: dict[str, np.ndarray]
    weights: list[np.ndarray]
    result: Any

    @staticmethod
    def of(record: Round) -> "RoundArrays":
        weights = [step.out.data for step in record.reductions if step.how == "softmax"]
        return RoundArrays({x.name: x.data for x in record.messages}, weights, record.result)


class Walkthrough:
    """Rounds of message passing, as text and as a page. Its arrays cover the whole graph.

    Attributes:
        messages: The last round's messages by name, with a row per edge. A bare one is "message".
        weights: The result of each softmax, with a row per edge.
        result: What the last `recv`, or the layer, returned.
        rounds: For each round, its own `messages`, `weights` and `result`.
        gradients: Those of the features and of the parameters, by name, if asked for. With
            separate features for the two ends, the names start with "src." and "dst."; those of
            edge features always start with "edge.". A layer's input is "x".
    """

    def __init__(
        self,
        g: Any,
        recording: Recording,
        inputs: dict[str, Value],
        result: Any,
        is_layer: bool,
        nodes: Any,
        positions: Any,
        loss: str,
    ) -> None:
        self.rounds = [RoundArrays.of(record) for record in recording.rounds]
        self.messages = self.rounds[-1].messages
        self.weights = [weights for arrays in self.rounds for weights in arrays.weights]
        self.result = result
        named = {x.name: x for x in recording.parameters} | inputs
        self.gradients = {name: x.grad for name, x in named.items() if x.grad is not None}

        self._recording, self._positions = recording, positions
        count = len(self.rounds)
        self._intro = [f"{f'{count} rounds' if count > 1 else 'One round'} on {g!r}."]
        if recording.tracked:
            self._intro.append(f'"grad x" is the gradient of {loss} with respect to x.')
        self._stories = [
            Story(record, chosen, IN_TABLES)
            for record, chosen in zip(recording.rounds, chosen_nodes(recording.rounds, nodes))
        ]
        self._is_chosen = nodes is not None
        self._output = [
            Value(name, part.numpy(), False)
            for name, part in result_parts(result if is_layer else None, "output")
            if not part.is_per_edge and part.shape[:1] == self._stories[-1].degree.shape
        ]

    def _tables(self) -> list[Table]:
        forward = []
        backward: list[tuple[str, Table]] = []
        for i, story in enumerate(self._stories, 1):
            prefix = f"Round {i}. " * (len(self._stories) > 1)
            forward += [(prefix, table) for table in story.forward()]
            if self._recording.tracked:
                backward[:0] = [(prefix, table) for table in story.backward()]
        if self._output:
            forward.append(("", story.by_node("Output", story.nodes, self._output)))
        if self._recording.parameters:
            backward.append(("", parameter_table(self._recording.parameters)))
        return [
            Table(f"{step}. {prefix}{table.title}", table.columns)
            for step, (prefix, table) in enumerate(forward + backward, 1)
        ]

    def _remarks(self) -> list[str]:
        return list(dict.fromkeys(line for story in self._stories for line in story.remarks()))

    def __repr__(self) -> str:
        intro = "\n".join([self._intro[0], *self._remarks(), *self._intro[1:]])
        return "\n\n".join([intro, *(table.text() for table in self._tables())])

    def _repr_html_(self) -> str:
        content = page.content(
            self._stories, self._is_chosen, self._positions, self._output, self._recording
        )
        return page.html(self._intro, content, self._remarks(), self._tables())

    def save(self, path: str | PathLike) -> None:
        """Write a web page that holds everything, and so needs no network."""
        Path(path).write_text(page.document(self._repr_html_()), "utf-8")


def chosen_nodes(records: list[Round], nodes: Any) -> list[np.ndarray | None]:
    """`nodes` for each round. One with other receivers than the first, as in pooling, has None."""
    if nodes is None:
        return [None] * len(records)
    counts = [record.graph.topology.num_nodes[record.end] for record in records]
    ids = np.unique(as_id_list(nodes, counts[0], "nodes"))
    return [ids if count == counts[0] else None for count in counts]
