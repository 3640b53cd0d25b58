"""BiGraph: edges from one set of nodes to another."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.ids import count_ids, split_edges
from mpgraph.graph import convert
from mpgraph.graph.base import node_batches
from mpgraph.graph.core import GraphCore
from mpgraph.graph.features import as_features, checked_features, graph_features
from mpgraph.graph.graph import stated_count
from mpgraph.tensor import Tensor


class BiGraph(GraphCore):
    """A bipartite graph: sources and destinations are separate nodes, each numbered from 0.

    The arguments are those of `Graph`, with a count and a dict of features for each side.
    """

    KIND = "BiGraph"
    SIDES: ClassVar[dict[str, str]] = {"src": "src_", "dst": "dst_"}

    def __init__(
        self,
        edges: Any,
        src_num_nodes: int | None = None,
        dst_num_nodes: int | None = None,
        src_node_feat: Mapping[Any, Any] | None = None,
        dst_node_feat: Mapping[Any, Any] | None = None,
        edge_feat: Mapping[Any, Any] | None = None,
        graph_feat: Mapping[Any, Any] | None = None,
    ) -> None:
        self.src_node_feat = as_features(src_node_feat, "src_node_feat")
        self.dst_node_feat = as_features(dst_node_feat, "dst_node_feat")
        num_src = stated_count(src_num_nodes, self.src_node_feat, "src_")
        num_dst = stated_count(dst_num_nodes, self.dst_node_feat, "dst_")
        src, dst = split_edges(edges, num_src, num_dst)
        self.topology = Topology(src, dst, num_src or count_ids(src), num_dst or count_ids(dst))
        self.edge_feat = checked_features(edge_feat, len(src), "edge_feat")
        self.graph_feat = graph_features(graph_feat, 1)
        if isinstance(edges, Tensor):
            self.tensor()

    @property
    def src_num_nodes(self) -> int:
        """The number of source nodes."""
        return self.topology.num_nodes["src"]

    @property
    def dst_num_nodes(self) -> int:
        """The number of destination nodes."""
        return self.topology.num_nodes["dst"]

    @property
    def src_nodes(self) -> Any:
        """The ids of all source nodes."""
        return self._answer(np.arange(self.src_num_nodes))

    @property
    def dst_nodes(self) -> Any:
        """The ids of all destination nodes."""
        return self._answer(np.arange(self.dst_num_nodes))

    @property
    def graph_src_node_id(self) -> Any:
        """For each source node, the position of its graph in the batch. Read-only."""
        return self._answer(self._graph_id("src"))

    @property
    def graph_dst_node_id(self) -> Any:
        """For each destination node, the position of its graph in the batch. Read-only."""
        return self._answer(self._graph_id("dst"))

    def node_batch_iter(
        self, batch_size: int, shuffle: bool = True, mode: str = "src_node"
    ) -> Iterator[Any]:
        """Every id of one side, "src_node" or "dst_node", once, in arrays of `batch_size`."""
        if mode not in ("src_node", "dst_node"):
            raise ValueError(f"mode is 'src_node' or 'dst_node', not {mode!r}.")
        nodes = np.arange(self.src_num_nodes if mode == "src_node" else self.dst_num_nodes)
        return map(self._answer, node_batches(nodes, batch_size, shuffle))

    @classmethod
    def from_edge_index(
        cls, edge_index: Any, src_num_nodes: int | None = None, dst_num_nodes: int | None = None
    ) -> Self:
        """From PyG's `[2, E]` layout: a row of sources, then a row of destinations."""
        return cls(convert.edges_of_index(edge_index), src_num_nodes, dst_num_nodes)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """As `Graph.from_scipy`, with a source for each row and a destination for each column."""
        edges, (rows, columns), edge_feat = convert.edges_of_matrix(matrix)
        return cls(edges, rows, columns, edge_feat=edge_feat)
