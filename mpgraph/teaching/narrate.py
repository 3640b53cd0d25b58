"""A recorded round as a sequence of tables, cut to a size that can be read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpgraph.teaching.record import Reduction, Round, Value
from mpgraph.teaching.tables import MAX_NUMBERS, Table, column
from mpgraph.tensor import numeric

FEW_NODES = 3
LONGEST_INBOX = 12
FEATURE_TITLES = {
    "node_feats": ("Node features", ("src", "dst")),
    "src_feat": ("Source features", ("src",)),
    "dst_feat": ("Destination features", ("dst",)),
}


class Story:
    """The tables for some receiving nodes, for the edges that they receive, and for the senders.

    Without `nodes`, a graph within `whole`, a number of nodes and of edges, is shown whole.
    """

    def __init__(self, record: Round, nodes: np.ndarray | None, whole: tuple[int, int]) -> None:
        self.record, self.topology = record, record.graph.topology
        indptr, _, edge_ids = record.graph.csr(record.end)
        self.degree = np.diff(indptr)
        self.receivers = np.flatnonzero(self.degree)
        has_few_edges = len(edge_ids) <= whole[1]
        self.is_small = has_few_edges and len(self.degree) <= whole[0]
        if nodes is None:
            receivers_first = np.argsort(self.degree == 0, kind="stable")
            nodes = np.sort(receivers_first if self.is_small else receivers_first[:FEW_NODES])
        self.nodes, longest = nodes, None if has_few_edges else LONGEST_INBOX
        self.inboxes = {v: edge_ids[indptr[v] : indptr[v + 1]][:longest] for v in nodes}
        self.edges = np.sort(np.concatenate([edge_ids[:0], *self.inboxes.values()]))

    def remarks(self) -> list[str]:
        lines = []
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
            tables.append(self.by_node("Result", self.nodes, values))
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
        return tables

    def _edge_features(self) -> list[Value]:
        return self.record.features.get("edge_feat", [])

    def _feature_tables(self, prefix: str, pick: Callable[[list], list]) -> list[Table]:
        tables = []
        for argument, (title, ends) in FEATURE_TITLES.items():
            if values := pick(self.record.features.get(argument, [])):
                ids = [self.topology.ids[end][self.edges] for end in ends]
                ids += [self.nodes] * (self.record.end in ends)
                title = prefix + title.lower() if prefix else title
                tables.append(self.by_node(title, np.unique(np.concatenate(ids)), values))
        return tables

    def by_node(self, title: str, nodes: np.ndarray, values: Sequence[Value]) -> Table:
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
            rows = [e if value.per_edge else self.reduced_row(value, v) for v, _, e in lines]
            columns += columns_of([value], rows)
        return Table(title, columns)

    def reduced_row(self, value: Value, node: Any) -> Any:
        """Inside a reducer, only the nodes that receive something have a row."""
        if node is None or not self.degree[node]:
            return None
        return node if len(value.data) == len(self.degree) else self.receivers.searchsorted(node)

    def _arrow(self, edge: int) -> str:
        return f"{self.topology.ids['src'][edge]} -> {self.topology.ids['dst'][edge]}"


def parameter_table(parameters: Sequence[Value]) -> Table:
    spelt = [column(x.name, [x.grad]) for x in parameters]
    names, cells = [name for name, _ in spelt], [cell for _, [cell] in spelt]
    columns = [("parameter", names), ("grad", cells)]
    return Table("Backward: parameters, summed over the graph", columns)


def title_of(step: Reduction) -> str:
    if step.how == "softmax":
        return "Receive: a softmax turns each inbox into weights"
    return f"Receive: the {step.how} of each inbox"


def gradients_of(values: Sequence[Value]) -> list[Value]:
    return [Value(f"grad {x.name}", x.grad, x.per_edge) for x in values if x.grad is not None]


def columns_of(
    values: Sequence[Value], rows: Any, most: int = MAX_NUMBERS
) -> list[tuple[str, list[str]]]:
    return [
        column(x.name, [None if i is None else numeric(x.data[[i]])[0, ...] for i in rows], most)
        for x in values
    ]
