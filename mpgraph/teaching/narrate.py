"""A recorded round as a sequence of tables, cut to a size that can be read."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import numpy as np

from mpgraph.csr.ids import as_id_list
from mpgraph.graph.core import GraphCore
from mpgraph.teaching.record import Reduction, Round, Value
from mpgraph.teaching.tables import Table, column
from mpgraph.tensor import numeric

WHOLE_NODES, WHOLE_EDGES = 12, 40  # A graph up to this size is shown whole.
FEW_NODES = 3
LONGEST_INBOX = 12
FEATURE_TITLES = {
    "node_feats": ("Node features", ("src", "dst")),
    "src_feat": ("Source features", ("src",)),
    "dst_feat": ("Destination features", ("dst",)),
}


def walkthrough(
    g: GraphCore,
    message_fn: Callable[[Any, Any, Any], Any],
    reduce_fn: str | Callable[[Any], Any],
    node_feats: Any = None,
    edge_feat: Any = None,
    *,
    src_feat: Any = None,
    dst_feat: Any = None,
    recv_mode: str = "dst",
    fill: float = 0,
    nodes: Any = None,
    gradients: Any = False,
) -> "Walkthrough":
    """Run `g.send` and `g.recv` once, and show each step. Print it, or let a notebook show it.

    The round runs on the whole graph and builds its per-edge arrays, however little is shown.
    The arguments not listed here are those of `send` and `recv`.

    Args:
        g: A Graph or a BiGraph.
        nodes: The receiving nodes to show. By default all of a small graph, and three of a large.
        gradients: True also shows the gradients of the result's sum, and an array those of
            `(result * gradients).sum()`. No Tensor's `.grad` is changed.
    """
    if not isinstance(g, GraphCore):
        raise TypeError(
            f"Expected a Graph or a BiGraph, not {type(g).__name__}; "
            "of a HeterGraph, pass graph[edge_type]."
        )
    chosen = choose_nodes(g, recv_mode, nodes)
    given = {"node_feats": node_feats, "src_feat": src_feat, "dst_feat": dst_feat}
    arguments = {name: x for name, x in given.items() if x is not None}
    if not arguments and g.src_node_feat is g.dst_node_feat:
        arguments = {"node_feats": g.src_node_feat}
    elif node_feats is None:
        arguments = {"src_feat": g.src_node_feat, "dst_feat": g.dst_node_feat} | arguments
    arguments["edge_feat"] = g.edge_feat if edge_feat is None else edge_feat

    is_switch = gradients is None or isinstance(gradients, bool | np.bool_)
    record = Round(g, recv_mode, tracked=not is_switch or bool(gradients))
    result = record.recv(record.send(message_fn, arguments), reduce_fn, fill)
    record.finish(result, None if is_switch else gradients, [message_fn, reduce_fn])
    return Walkthrough(record, result, chosen, is_weighted=not is_switch)


def choose_nodes(g: GraphCore, end: str, nodes: Any) -> np.ndarray:
    degree = np.diff(g.csr(end).indptr)
    if nodes is not None:
        return np.unique(as_id_list(nodes, len(degree), "nodes"))
    if len(degree) <= WHOLE_NODES and g.num_edges <= WHOLE_EDGES:
        return np.arange(len(degree))
    return np.sort(np.argsort(degree == 0, kind="stable")[:FEW_NODES])


class Walkthrough:
    """One round of message passing, as text and as HTML. Its arrays cover the whole graph.

    Attributes:
        messages: Each message by name, with a row per edge. A bare one is called "message".
        weights: The result of each softmax, with a row per edge.
        result: What `recv` returned.
        gradients: Those of the features and of captured parameters, by name, if asked for. With
            separate features for the two ends, the names start with "src." and "dst."; those of
            edge features always start with "edge.".
    """

    def __init__(self, record: Round, result: Any, nodes: np.ndarray, is_weighted: bool) -> None:
        self.messages = {value.name: value.data for value in record.messages}
        self.weights = [step.out.data for step in record.reductions if step.how == "softmax"]
        self.result = result
        self.gradients = {value.name: value.grad for value in record.shared}
        for argument, values in record.features.items():
            prefix = "" if argument == "node_feats" else argument.replace("_feat", ".")
            self.gradients |= {prefix + x.name: x.grad for x in values if x.grad is not None}

        story = Story(record, nodes)
        self._intro, self._tables = story.intro(), story.forward()
        if record.tracked:
            loss = "(result * gradients).sum()" if is_weighted else "the sum of the result"
            self._intro.append(f'"grad x" is the gradient of {loss} with respect to x.')
            self._tables += story.backward()
        for step, table in enumerate(self._tables, 1):
            table.title = f"{step}. {table.title}"

    def __repr__(self) -> str:
        return "\n\n".join(["\n".join(self._intro), *(table.text() for table in self._tables)])

    def _repr_html_(self) -> str:
        intro = "<br>".join(map(escape, self._intro))
        return f"<div><p>{intro}</p>{''.join(table.html() for table in self._tables)}</div>"


class Story:
    """The tables for the chosen nodes, for the edges that they receive, and for the senders."""

    def __init__(self, record: Round, nodes: np.ndarray) -> None:
        self.record, self.nodes, self.topology = record, nodes, record.graph.topology
        indptr, _, edge_ids = record.graph.csr(record.end)
        self.degree = np.diff(indptr)
        self.receivers = np.flatnonzero(self.degree)
        longest = WHOLE_EDGES if len(edge_ids) <= WHOLE_EDGES else LONGEST_INBOX
        self.inboxes = {v: edge_ids[indptr[v] : indptr[v + 1]][:longest] for v in nodes}
        self.edges = np.sort(np.concatenate([edge_ids[:0], *self.inboxes.values()]))

    def intro(self) -> list[str]:
        lines = [f"One round on {self.record.graph!r}."]
        if self.record.end == "src":
            lines.append("Each edge's message goes to its source.")
        if len(self.nodes) < len(self.degree) or len(self.edges) < self.topology.num_edges:
            lines.append(
                f"Showing {len(self.nodes)} of {len(self.degree):,} receiving nodes and "
                f"{len(self.edges)} of {self.topology.num_edges:,} edges; choose with nodes=[...]. "
                "The values are those of the whole graph."
            )
        return lines

    def forward(self) -> list[Table]:
        record = self.record
        on_edges = self._edge_features() + record.messages
        tables = self._feature_tables("", lambda values: values)
        tables.append(self._by_edge("Send: a message on each edge", on_edges))
        tables += [self._by_inbox(title_of(x), [x.inbox, x.out]) for x in record.reductions]
        if not record.reductions:
            tables.append(self._by_inbox("Receive: each node's inbox", record.messages))
        if values := [x for x in record.results if not x.per_edge]:
            tables.append(self._by_node("Result", self.nodes, values))
        if values := [x for x in record.results if x.per_edge]:
            tables.append(self._by_edge("Result, on the edges", values))
        return tables

    def backward(self) -> list[Table]:
        record, tables = self.record, []
        for step in reversed(record.reductions):
            if values := gradients_of([step.out, step.inbox]):
                tables.append(self._by_inbox(f"Backward through the {step.how}", values))
        if values := gradients_of(record.messages + self._edge_features()):
            tables.append(self._by_edge("Backward: at the messages", values))
        tables += self._feature_tables("Backward: ", gradients_of)
        if record.shared:
            spelt = [column(x.name, [x.grad]) for x in record.shared]
            names, cells = [name for name, _ in spelt], [cell for _, [cell] in spelt]
            columns = [("parameter", names), ("grad", cells)]
            tables.append(Table("Backward: parameters, summed over the graph", columns))
        return tables

    def _edge_features(self) -> list[Value]:
        values = self.record.features["edge_feat"]
        return [Value(f"edge.{x.name}", x.data, True, x.grad) for x in values]

    def _feature_tables(self, prefix: str, pick: Callable[[list], list]) -> list[Table]:
        tables = []
        for argument, (title, ends) in FEATURE_TITLES.items():
            if values := pick(self.record.features.get(argument, [])):
                ids = [self.topology.ids[end][self.edges] for end in ends]
                ids += [self.nodes] * (self.record.end in ends)
                title = prefix + title.lower() if prefix else title
                tables.append(self._by_node(title, np.unique(np.concatenate(ids)), values))
        return tables

    def _by_node(self, title: str, nodes: np.ndarray, values: Sequence[Value]) -> Table:
        return Table(title, [("node", [str(v) for v in nodes]), *columns_of(values, nodes)])

    def _by_edge(self, title: str, values: Sequence[Value]) -> Table:
        edges = ("edge", [self._arrow(e) for e in self.edges])
        return Table(title, [edges, *columns_of(values, self.edges)])

    def _by_inbox(self, title: str, values: Sequence[Value]) -> Table:
        """Each node's edges together. What was reduced from them stands beside the first."""
        lines: list[tuple[Any, str, Any]] = []  # A node on its first line, a label, an edge.
        for v, inbox in self.inboxes.items():
            lines += [(None if i else v, self._arrow(e), e) for i, e in enumerate(inbox)]
            if not len(inbox):
                lines.append((v, "(none)", None))
            elif len(inbox) < self.degree[v]:
                lines.append((None, f"and {self.degree[v] - len(inbox):,} more", None))
        columns = [
            ("node", ["" if v is None else str(v) for v, _, _ in lines]),
            ("inbox", [label for _, label, _ in lines]),
        ]
        for value in values:
            rows = [e if value.per_edge else self._reduced_row(value, v) for v, _, e in lines]
            columns += columns_of([value], rows)
        return Table(title, columns)

    def _reduced_row(self, value: Value, node: Any) -> Any:
        """Inside a reducer, only the nodes that receive something have a row."""
        if node is None or not self.degree[node]:
            return None
        return node if len(value.data) == len(self.degree) else self.receivers.searchsorted(node)

    def _arrow(self, edge: int) -> str:
        return f"{self.topology.ids['src'][edge]} -> {self.topology.ids['dst'][edge]}"


def title_of(step: Reduction) -> str:
    if step.how == "softmax":
        return "Receive: a softmax turns each inbox into weights"
    return f"Receive: the {step.how} of each inbox"


def gradients_of(values: Sequence[Value]) -> list[Value]:
    return [Value(f"grad {x.name}", x.grad, x.per_edge) for x in values if x.grad is not None]


def columns_of(values: Sequence[Value], rows: Any) -> list[tuple[str, list[str]]]:
    return [
        column(x.name, [None if i is None else numeric(x.data[[i]])[0, ...] for i in rows])
        for x in values
    ]
