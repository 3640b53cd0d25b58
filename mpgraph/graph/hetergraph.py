"""HeterGraph: one set of typed nodes, and a Graph over them for each type of edge."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, cast

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.ids import as_ids, count_ids, split_edges
from mpgraph.csr.sample import join_samples
from mpgraph.csr.topology import join
from mpgraph.graph.base import GraphBase, node_batches
from mpgraph.graph.features import (
    Features,
    as_feature,
    as_features,
    check_rows,
    checked_features,
    describe,
    graph_features,
    join_features,
    split_features,
    stack_rows,
    take_rows,
)
from mpgraph.graph.graph import Graph, stated_count
from mpgraph.graph.node_types import (
    NodeTypes,
    SharedFeatures,
    checked_node_features,
    join_node_features,
    join_sparingly,
    shared_and_typed,
    take_node_features,
)

NO_IDS = np.empty(0, np.int32)


class HeterGraph(GraphBase):
    """A graph with types of edges and nodes. `graph[edge_type]` is a `Graph` over all the nodes.

    Args:
        edges: `[E, 2]` node ids for each edge type.
        num_nodes: By default the length of `node_types`, else as for `Graph`.
        node_types: An `(id, type)` pair for each node, in any order, or just the types in order.
        node_feat: As for `Graph`; the graphs of all edge types share these features. Under the
            name of a node type, a dict of features with a row for each node of that type.
        edge_feat: A dict of features for each edge type that has any.
        graph_feat: As for `Graph`.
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
        graph_feat: Mapping[Any, Any] | None = None,
    ) -> None:
        if not isinstance(edges, Mapping):
            raise TypeError(f"edges must be a dict by edge type, not {type(edges).__name__}.")
        edge_feat = edge_feat or {}
        if unknown := [key for key in edge_feat if key not in edges]:
            raise KeyError(f"edge_feat has {unknown}, but the edge types are {list(edges)}.")
        types = NodeTypes.of(() if node_types is None else node_types)
        if num_nodes is None and node_types is not None:
            num_nodes = len(types.codes)
        shared, typed = (
            shared_and_typed(node_feat) if isinstance(node_feat, Mapping) else (node_feat, {})
        )
        features = as_features(shared, "node_feat")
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
        self._assemble(graphs, count, types, checked_node_features(features | typed, count, types))
        self.graph_feat = graph_features(graph_feat, 1)

    def _assemble(
        self,
        graphs: dict[Any, Graph],
        count: int,
        types: NodeTypes,
        node_feat: Features,
        starts: np.ndarray | None = None,
        graph_feat: Features | None = None,
    ) -> Self:
        """Take parts that are checked. In a batch, `starts` has each graph's first node, then N."""
        if types.names:
            check_rows({"types": types.codes}, count, "node_types")
        self._graphs, self._num_nodes, self._node_feat = graphs, count, node_feat
        self._types, self._starts = types, np.array([0, count]) if starts is None else starts
        self.graph_feat = graph_feat or {}
        for graph in graphs.values():
            graph.src_node_feat = graph.dst_node_feat = node_feat
        return self

    def __repr__(self) -> str:
        shared, typed = shared_and_typed(self.node_feat)
        features = describe("node_feat", shared)
        features += "".join(describe(f"node_feat[{key!r}]", typed[key]) for key in typed)
        features += describe("graph_feat", self.graph_feat)
        batch = f", num_graph={self.num_graph}" if self.num_graph != 1 else ""
        return (
            f"HeterGraph(num_nodes={self.num_nodes}, num_edges={self.num_edges}{batch}{features})"
        )

    def __getitem__(self, edge_type: Any) -> Graph:
        if edge_type not in self._graphs:
            raise KeyError(f"There is no edge type {edge_type!r}, only {self.edge_types}.")
        graph, features = self._graphs[edge_type], self._node_feat
        # Decided here, since the dict is open and may have gained a node type.
        if graph.node_feat is features and shared_and_typed(features)[1]:
            graph.src_node_feat = graph.dst_node_feat = cast(Features, SharedFeatures(features))
        return graph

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
        """The features of all nodes by name, and a dict of further ones by node type."""
        return self._node_feat

    @property
    def node_types(self) -> np.ndarray | None:
        """Each node's type, if they were given. Read-only."""
        return self._types.array if self._types.names else None

    @property
    def edge_feat(self) -> dict[Any, Features]:
        """The features of each edge type."""
        return {key: graph.edge_feat for key, graph in self._graphs.items()}

    @property
    def edge_ids(self) -> dict[Any, np.ndarray]:
        """`Graph.edge_ids` for each edge type. Only a subgraph from a sampler has them."""
        return {key: graph.edge_ids for key, graph in self._graphs.items()}

    def nodes_by_type(self, n_type: Any = None) -> np.ndarray:
        """The ids of the nodes of one type (default: all), in the order of that type's features."""
        return np.arange(self.num_nodes) if n_type is None else self._types.nodes(n_type).copy()

    def num_nodes_by_type(self, n_type: Any = None) -> int:
        """The number of nodes of one type (default: all)."""
        return self.num_nodes if n_type is None else len(self._types.nodes(n_type))

    def merge_rows(self, rows_by_type: Mapping[Any, Any]) -> Any:
        """A row for each node, from rows of one width for the nodes of each type."""
        if not (isinstance(rows_by_type, Mapping) and rows_by_type):
            raise TypeError(f"Expected a dict of rows for the node types {self._types.names}.")
        ids = [self._types.nodes(key) for key in rows_by_type]
        blocks = [as_feature(rows, f"rows[{key!r}]") for key, rows in rows_by_type.items()]
        for key, nodes, block in zip(rows_by_type, ids, blocks):
            check_rows({key: block}, len(nodes), "rows")
        absent = [
            n for n in self._types.names if n not in rows_by_type and self.num_nodes_by_type(n)
        ]
        if absent:
            raise KeyError(f"There are no rows for the nodes of type {absent[0]!r}.")
        if len({block.shape[1:] for block in blocks}) > 1:
            shapes = {key: block.shape for key, block in zip(rows_by_type, blocks)}
            raise ValueError(f"The rows of all types must be equally wide, but are {shapes}.")
        places = np.empty(self.num_nodes, np.int64)
        places[np.concatenate(ids)] = np.arange(self.num_nodes)
        return take_rows(stack_rows(blocks), places)

    def to_homogeneous(self) -> Graph:
        """One Graph with the edges of each type in turn, and the features that all types have.

        `edge_feat["type"]` is the position of each edge's type in `edge_types`.
        """
        graphs, count = list(self._graphs.values()), self.num_nodes
        counts = [graph.num_edges for graph in graphs]
        filled = [graph.edge_feat for graph in graphs if graph.num_edges]
        filled = filled or [graph.edge_feat for graph in graphs]
        names = [n for n in next(iter(filled), {}) if all(n in part for part in filled)]
        if "type" in names:
            raise ValueError("The edge feature 'type' would be overwritten; rename it.")
        parts = [{n: g.edge_feat[n] for n in names if n in g.edge_feat} for g in graphs]
        edge_feat = join_sparingly(parts, counts, "edge_feat") if names else {}
        edge_feat["type"] = np.arange(len(graphs)).repeat(counts)
        src, dst = (
            np.concatenate([NO_IDS, *(graph.topology.ids[end] for graph in graphs)])
            for end in ("src", "dst")
        )
        node_feat = shared_and_typed(self.node_feat)[0]
        starts = {"src": self._starts, "dst": self._starts}
        samples = [graph.topology.sample for graph in graphs]
        sample = join_samples(samples, counts, [count] * len(graphs), sum)
        topology = Topology(src, dst, count, count, sample=sample)
        graph = Graph.from_topology(topology, [node_feat], edge_feat, starts, dict(self.graph_feat))
        return graph.tensor() if self.is_tensor() else graph

    @classmethod
    def batch(cls, graph_list: Iterable[Self]) -> Self:
        """The graphs side by side as one. A graph may lack some of the types."""
        graphs = list(graph_list)
        if not graphs:
            raise ValueError("A batch needs at least one graph, but the list is empty.")
        for graph in graphs:
            if not isinstance(graph, HeterGraph):
                raise TypeError(f"A batch of HeterGraphs cannot hold a {type(graph).__name__}.")
        counts, types = [g.num_nodes for g in graphs], [g._types for g in graphs]
        untyped = [i for i, part in enumerate(types) if len(part.codes) != counts[i]]
        if untyped and any(part.names for part in types):
            raise ValueError(f"Graph {untyped[0]} has no node_types, but others of the batch do.")
        parts = {}
        for key in dict.fromkeys(key for graph in graphs for key in graph):
            of_type = [g._graphs.get(key) or Graph([], g.num_nodes) for g in graphs]
            topology, starts = join([graph.topology for graph in of_type])
            edge_feats, rows = [g.edge_feat for g in of_type], [g.num_edges for g in of_type]
            edge_feat = join_sparingly(edge_feats, rows, f"edge_feat[{key!r}]")
            parts[key] = Graph.from_topology(topology, (), edge_feat, starts)
        node_feat = join_node_features([graph.node_feat for graph in graphs], counts, types)
        labels = join_features([g.graph_feat for g in graphs], [1] * len(graphs), "graph_feat")
        batch, firsts = cls.__new__(cls), np.cumsum([0, *counts])
        batch._assemble(parts, sum(counts), NodeTypes.join(types), node_feat, firsts, labels)
        return graphs[0]._passing_mode_to(batch)

    def unbatch(self) -> list[Self]:
        """The graphs of a batch, each with all of its types and copies of its features."""
        parts = {
            key: Graph.from_topology(graph.topology, (), graph.edge_feat, graph._starts).unbatch()
            for key, graph in self._graphs.items()
        }
        labels = graph_features(self.graph_feat, self.num_graph)
        graphs = []
        for i, own in enumerate(
            split_features(labels, np.arange(self.num_graph + 1), "graph_feat")
        ):
            nodes = np.arange(self._starts[i], self._starts[i + 1])
            edges = {key: parts[key][i] for key in parts}
            graphs.append(self._on_nodes(nodes, edges, self._take_node_features(nodes)))
            graphs[-1].graph_feat = own
        return graphs

    @property
    def num_graph(self) -> int:
        """The number of graphs in this batch; 1 if it is not a batch."""
        return len(self._starts) - 1

    @property
    def graph_node_id(self) -> np.ndarray:
        """For each node, the position of its graph in the batch."""
        return self._answer(np.arange(self.num_graph).repeat(np.diff(self._starts)))

    def node_batch_iter(
        self, batch_size: int, shuffle: bool = False, n_type: Any = None
    ) -> Iterator[np.ndarray]:
        """Every node of one type (default: all) once, in arrays of `batch_size`."""
        return map(self._answer, node_batches(self.nodes_by_type(n_type), batch_size, shuffle))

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
        return self._answer(total)

    def _take_node_features(self, nodes: np.ndarray) -> Features:
        return take_node_features(self.node_feat, self.num_nodes, self._types, nodes)

    def _on_nodes(self, nodes: np.ndarray, graphs: dict[Any, Graph], node_feat: Features) -> Self:
        """The graph whose node i has the type of `nodes[i]`, from parts that are checked."""
        types = self._types.take(nodes) if self._types.names else self._types
        shared, typed = shared_and_typed(node_feat)  # New dicts, which no other graph has.
        graph = type(self).__new__(type(self))._assemble(graphs, len(nodes), types, shared | typed)
        return self._passing_mode_to(graph)

    def _joinable(self, edge_type: Any, end: str) -> np.ndarray | None:
        """The nodes of the types that are at this end of some edge. None stands for all nodes."""
        topology, codes = self[edge_type].topology, self._types.codes
        if not (len(codes) and topology.num_edges):
            return None

        def build() -> np.ndarray:
            return np.flatnonzero(np.isin(codes, np.unique(codes[topology.ids[end]])))

        return topology.remember(("joinable", end), build)
