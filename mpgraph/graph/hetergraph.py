"""HeterGraph: one set of typed nodes, and a Graph over them for each type of edge."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.ids import as_ids, count_ids, split_edges
from mpgraph.csr.renumber import distinct_ids
from mpgraph.graph.base import GraphBase, node_batches
from mpgraph.graph.features import Features, as_features, check_rows, checked_features, describe
from mpgraph.graph.graph import Graph, stated_count


class HeterGraph(GraphBase):
    """A graph with types of edges and nodes. `graph[edge_type]` is a `Graph` over all the nodes.

    Args:
        edges: `[E, 2]` node ids for each edge type.
        num_nodes: By default the length of `node_types`, else as for `Graph`.
        node_types: An `(id, type)` pair for each node, in any order, or just the types in order.
        node_feat: As for `Graph`. The graphs of all edge types share this dict.
        edge_feat: A dict of features for each edge type that has any.
    """

    KIND = "HeterGraph"
    OF_ONE_TYPE = Graph

    def __init__(
        self,
        edges: Mapping[Any, Any],
        num_nodes: int | None = None,
        node_types: Any = None,
        node_feat: Mapping[Any, Any] | None = None,
        edge_feat: Mapping[Any, Mapping[Any, Any]] | None = None,
    ) -> None:
        if not isinstance(edges, Mapping):
            raise TypeError(f"edges must be a dict by edge type, not {type(edges).__name__}.")
        edge_feat = edge_feat or {}
        if unknown := [key for key in edge_feat if key not in edges]:
            raise KeyError(f"edge_feat has {unknown}, but the edge types are {list(edges)}.")
        types = None if node_types is None else _types_by_id(node_types)
        if num_nodes is None and types is not None:
            num_nodes = len(types)
        features = as_features(node_feat, "node_feat")
        count = stated_count(num_nodes, features, "")
        ends = {key: split_edges(e, count, count, f"edges[{key!r}]") for key, e in edges.items()}
        if count is None:
            count = max((count_ids(*pair) for pair in ends.values()), default=0)
        graphs = {
            key: Graph.from_topology(
                Topology(src, dst, count, count),
                edge_feat=checked_features(edge_feat.get(key), len(src), f"edge_feat[{key!r}]"),
            )
            for key, (src, dst) in ends.items()
        }
        self._assemble(graphs, count, types, features)

    def _assemble(
        self, graphs: dict[Any, Graph], count: int, types: np.ndarray | None, node_feat: Features
    ) -> Self:
        if types is not None:
            check_rows({"types": types}, count, "node_types")
        self._graphs, self._num_nodes, self._node_feat = graphs, count, node_feat
        self.node_types = types
        for graph in graphs.values():
            graph.src_node_feat = graph.dst_node_feat = node_feat
        return self

    def __repr__(self) -> str:
        features = describe("node_feat", self.node_feat)
        return f"HeterGraph(num_nodes={self.num_nodes}, num_edges={self.num_edges}{features})"

    def __getitem__(self, edge_type: Any) -> Graph:
        if edge_type not in self._graphs:
            raise KeyError(f"There is no edge type {edge_type!r}, only {self.edge_types}.")
        return self._graphs[edge_type]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._graphs)

    @property
    def edge_types(self) -> list[Any]:
        """The edge types, in the order given."""
        return list(self._graphs)

    def edge_types_info(self) -> list[Any]:
        """The same as `edge_types`."""
        return self.edge_types

    @property
    def num_nodes(self) -> int:
        """The number of nodes of all types."""
        return self._num_nodes

    @property
    def num_edges(self) -> dict[Any, int]:
        """The number of edges of each type."""
        return {key: graph.num_edges for key, graph in self._graphs.items()}

    @property
    def nodes(self) -> np.ndarray:
        """The ids of all nodes."""
        return np.arange(self.num_nodes)

    @property
    def node_feat(self) -> Features:
        """The node features by name."""
        return self._node_feat

    @property
    def edge_feat(self) -> dict[Any, Features]:
        """The features of each edge type."""
        return {key: graph.edge_feat for key, graph in self._graphs.items()}

    def num_nodes_by_type(self, n_type: Any = None) -> int:
        """The number of nodes of one type (default: all)."""
        return len(self._nodes_of(n_type))

    def node_batch_iter(
        self, batch_size: int, shuffle: bool = False, n_type: Any = None
    ) -> Iterator[np.ndarray]:
        """Every node of one type (default: all) once, in arrays of `batch_size`."""
        return node_batches(self._nodes_of(n_type), batch_size, shuffle)

    def indegree(self, nodes: Any = None, edge_type: Any = None) -> np.ndarray:
        """The number of edges of one type (default: all) into each of `nodes` (default: all)."""
        return self._degree("dst", nodes, edge_type)

    def outdegree(self, nodes: Any = None, edge_type: Any = None) -> np.ndarray:
        """As `indegree`, for the edges that go out."""
        return self._degree("src", nodes, edge_type)

    def successor(self, edge_type: Any, *args: Any, **kwargs: Any) -> Any:
        """`Graph.successor` over the edges of one type."""
        return self[edge_type].successor(*args, **kwargs)

    def predecessor(self, edge_type: Any, *args: Any, **kwargs: Any) -> Any:
        """`Graph.predecessor` over the edges of one type."""
        return self[edge_type].predecessor(*args, **kwargs)

    def sample_successor(self, edge_type: Any, *args: Any, **kwargs: Any) -> Any:
        """`Graph.sample_successor` over the edges of one type."""
        return self[edge_type].sample_successor(*args, **kwargs)

    def sample_predecessor(self, edge_type: Any, *args: Any, **kwargs: Any) -> Any:
        """`Graph.sample_predecessor` over the edges of one type."""
        return self[edge_type].sample_predecessor(*args, **kwargs)

    def dump(
        self, path: str | os.PathLike, indegree: bool = False, outdegree: bool = False
    ) -> None:
        """As `Graph.dump`. Both indexes are always saved, whatever PGL's two switches say."""
        super().dump(path)

    def _degree(self, end: str, nodes: Any, edge_type: Any) -> np.ndarray:
        ids = None if nodes is None else as_ids(nodes, self.num_nodes, "nodes")
        total = np.zeros(self.num_nodes if ids is None else ids.shape, np.int64)
        for key in self._graphs if edge_type is None else [edge_type]:
            total = total + self[key]._degree(end, ids)
        return total

    def _nodes_of(self, n_type: Any) -> np.ndarray:
        if n_type is None:
            return self.nodes
        types = np.empty(0, object) if self.node_types is None else self.node_types
        nodes = np.flatnonzero(types == n_type)
        if not len(nodes):
            raise KeyError(f"No node has type {n_type!r}; there are {list(dict.fromkeys(types))}.")
        return nodes


def _types_by_id(node_types: Any) -> np.ndarray:
    entries = list(node_types.items() if isinstance(node_types, Mapping) else node_types)
    if not entries or np.ndim(entries[0]) == 0:
        return np.array(entries, object)
    ids = distinct_ids([node for node, _ in entries], len(entries), "node_types")
    types = np.empty(len(ids), object)
    types[ids] = [node_type for _, node_type in entries]
    return types
