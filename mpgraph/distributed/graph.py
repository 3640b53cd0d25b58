"""DistGraph: one rank's part, which layers take for a Graph of the nodes that it owns."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Op
from mpgraph.autograd.passing import Inbox
from mpgraph.csr import Topology
from mpgraph.csr.ids import as_ids, as_selection
from mpgraph.distributed.exchange import fetch
from mpgraph.distributed.parts import KIND, Part, load_part
from mpgraph.distributed.world import world
from mpgraph.graph import Graph
from mpgraph.graph.features import Features, take_features
from mpgraph.graph.inputs import check_rows, on_edges, sendable
from mpgraph.graph.passing import MessagePassing
from mpgraph.tensor import EdgeValue, Tensor, is_sparse
from mpgraph.tensor.foreign import torch_in
from mpgraph.tensor.functions import where
from mpgraph.tensor.tensor import as_operands


def _refuse(what: str, instead: str) -> NoReturn:
    raise NotImplementedError(
        f"{what} needs the whole graph, and a DistGraph is one rank's part of it. {instead}"
    )


class SourceRows(EdgeValue):
    """A node feature at each edge's source. It is fetched when something first needs it.

    Until then a product that narrows it is taken at the owners, so that less is sent.
    """

    __slots__ = ("is_bypassed", "label", "own", "part", "rows", "spread")

    def __init__(self, rows: Tensor, part: Part, label: str) -> None:
        [self.own] = as_operands([rows])
        self.rows, self.part, self.label, self.edges = rows, part, label, part.edges
        self.shape, self.dtype = (part.edges.num_edges, *rows.shape[1:]), rows.dtype
        self.grad, self.is_bypassed = None, False
        self.spread: Node | None = None

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self.spread is None:
            read = fetch(self.own, self.part.halo).named(self.label)
            self.spread = Inbox.of(self.edges, "src").spread(read)
        return self.spread

    def apply(self, op: Op, args: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        if op is ops.matmul and args[0] is self and self.spread is None and self._narrows(args[1]):
            self.is_bypassed = True
            return SourceRows(self._sent_rows() @ args[1], self.part, self.label)
        return super().apply(op, args, attrs)

    def _watched(self) -> Node:
        if self.is_bypassed:
            raise NotImplementedError(
                "These source rows have no gradient of their own, since they were multiplied "
                "before they were sent. Ask for that of the node feature, or of a copy: src * 1."
            )
        return self.node

    def _narrows(self, weight: Any) -> bool:
        is_matrix = np.ndim(weight) == 2 and not isinstance(weight, EdgeValue)
        return is_matrix and weight.shape[1] < weight.shape[0]

    def _sent_rows(self) -> Tensor:
        """A node that no edge leaves may hold NaN, which must not reach a weight's gradient."""

        def find() -> np.ndarray:
            is_sent = np.diff(self.part.edges.csr("src").indptr)[: len(self.rows)] > 0
            is_sent[self.part.halo.rows] = True
            return is_sent

        is_sent = self.part.edges.remember("is_sent", find)
        if is_sent.all() or is_sparse(self.rows):
            return self.rows
        return where(is_sent.reshape(-1, *[1] * (self.ndim - 1)), self.rows, 0)


class _Round(MessagePassing):
    """One call of `send`, `recv` or a shorthand, on the part's bipartite graph."""

    def __init__(self, graph: "DistGraph") -> None:
        self.own_counts, self.topology = graph.topology, graph.part.edges
        self.src_node_feat = self.dst_node_feat = graph.node_feat
        self.edge_feat, self.part = graph.edge_feat, graph.part
        self.sources: dict[int, SourceRows] = {}  # A feature under two names is sent once.

    def _on_edges(
        self,
        feature: Any,
        topology: Topology,
        end: str | None,
        what: str,
        label: str = "",
        keep: bool = True,
    ) -> EdgeValue:
        if end != "src":
            return on_edges(feature, topology, end, what, label, keep)
        rows = sendable(feature, what, keep)
        check_rows(rows.shape, self.own_counts, end, what)
        if isinstance(rows, EdgeValue):
            rows = rows.built("it is used as a node feature")
        if id(rows) not in self.sources:
            self.sources[id(rows)] = SourceRows(rows, self.part, label)
        return self.sources[id(rows)]

    def _checked(self, messages: Any, what: str = "The message", keep: bool = True) -> Any:
        checked = super()._checked(messages, what, keep)
        if isinstance(checked, SourceRows):
            _ = checked.node  # Fetch it now: a message is fixed when it is sent.
        return checked

    def recv(
        self, msgs: Any = None, reduce_fn: Any = None, recv_mode: str = "dst", **options: Any
    ) -> Any:
        if recv_mode == "src":
            _refuse(
                "Grouping edges by their source",
                "A part has the edges into its nodes; write the parts of the reversed graph.",
            )
        return super().recv(msgs, reduce_fn, recv_mode, **options)


def _on_part(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def call(graph: "DistGraph", *args: Any, **options: Any) -> Any:
        if torch_in(*args, *options.values()) is not None:
            raise TypeError("A DistGraph takes arrays and mpgraph's Tensors, not torch's.")
        return getattr(_Round(graph), method.__name__)(*args, **options)

    return call


class DistGraph(Graph):
    """The nodes that this rank owns, and the edges into them. `DistGraph.load` makes one.

    It has a row for each of those nodes and edges, and `send` fetches the rows of other ranks'
    nodes. So layers give these nodes' rows in the whole graph. What cannot do that is refused.
    """

    KIND = KIND
    topology: "PartTopology"

    def __init__(self, *args: Any, **options: Any) -> None:
        raise TypeError("Write the parts with dump_parts, and open them with DistGraph.load.")

    @classmethod
    def load(cls, path: str | os.PathLike, mmap_mode: str | None = "r") -> Self:
        """This rank's part of what `dump_parts` wrote. Every rank must call it."""
        part, (nodes, edges, labels) = load_part(path, mmap_mode)
        world().has_part = True
        return cls.from_topology(PartTopology(part), [nodes], edges, graph_feat=labels)

    send, recv = _on_part(Graph.send), _on_part(Graph.recv)
    send_recv, send_uv = _on_part(Graph.send_recv), _on_part(Graph.send_uv)
    send_ue_recv = _on_part(Graph.send_ue_recv)

    @property
    def part(self) -> Part:
        return self.topology.part

    @property
    def owned(self) -> np.ndarray:
        """The whole graph's id of each of this rank's nodes, in rising order."""
        return self.part.owned

    @property
    def nodes(self) -> NoReturn:
        _refuse("`nodes`", "Its nodes' ids are g.owned, and their rows np.arange(g.num_nodes).")

    def node_batch_iter(self, batch_size: int, shuffle: bool = True) -> NoReturn:
        _refuse("`node_batch_iter`", "Every step takes all of its nodes.")

    @property
    def total_nodes(self) -> int:
        """The number of nodes in the whole graph."""
        return self.part.total_nodes

    def __repr__(self) -> str:
        return (
            f"DistGraph({self.num_nodes} of {self.total_nodes} nodes, {self.num_edges} edges, "
            f"a halo of {self.part.halo.num_read - self.num_nodes} nodes)"
        )

    def edge_subgraph(self, mask_or_ids: Any) -> Self:
        """As in `Graph`, of this rank's edges."""
        chosen = as_selection(mask_or_ids, self.num_edges, "mask_or_ids")
        src, dst = (ids[chosen] for ids in self._ends().values())
        edge_feat = take_features(self.edge_feat, self.num_edges, chosen, "edge_feat")
        return self._with_edges(src, dst, edge_feat, None)

    def _ends(self) -> dict[str, np.ndarray]:
        return self.part.edges.ids

    def _with_edges(
        self, src: np.ndarray, dst: np.ndarray, edge_feat: Features, sample: Any
    ) -> Self:
        edges = Topology(src, dst, *self.part.edges.num_nodes.values())
        return self._with_topology(PartTopology(replace(self.part, edges=edges)), edge_feat)

    def _degree(self, end: str, nodes: Any) -> np.ndarray:
        degree = np.diff(self.part.edges.csr(end).indptr)
        if end == "src":
            degree = self.part.halo.sum_at_owners(degree, "counts out-degrees")
        return degree if nodes is None else degree[as_ids(nodes, len(degree), "nodes")]

    def _graph_starts(self, end: str) -> NoReturn:
        _refuse(
            "Pooling, and all else that treats a graph as one,",
            "For a sum over all nodes, call mp.distributed.sum_over_ranks(x.sum(0)).",
        )


class PartTopology(Topology):
    """What layers see of a part: its counts. Code that reads the edges would miss most of them."""

    graph_class = DistGraph

    def __init__(self, part: Part) -> None:
        self.part, self.sample, self.derived = part, None, {}
        self.num_nodes = dict.fromkeys(("src", "dst"), len(part.owned))
        self.num_edges = part.edges.num_edges

    @property
    def ids(self) -> NoReturn:  # type: ignore[override]
        _refuse("Reading or changing the list of edges", "Do it before dump_parts.")

    def csr(self, end: str) -> NoReturn:
        _refuse("Sampling, or listing a node's neighbours,", "Do it before dump_parts.")
