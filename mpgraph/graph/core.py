"""What Graph and BiGraph share: edges from source to destination nodes, queries and batching."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mpgraph.csr import CSR, Topology
from mpgraph.csr.draw import as_fan_out, sample_rows, sample_rows_by_weight
from mpgraph.csr.ids import as_id_list, as_ids, as_selection
from mpgraph.csr.sample import unknown_counts
from mpgraph.csr.sort import sort_edges
from mpgraph.csr.topology import OTHER_END, join, split
from mpgraph.graph import convert
from mpgraph.graph.base import GraphBase
from mpgraph.graph.features import (
    Features,
    describe,
    graph_features,
    join_features,
    split_features,
    take_features,
)
from mpgraph.graph.passing import MessagePassing
from mpgraph.graph.weights import sampling_weights


class Rows(np.ndarray):
    """A 1-D object array with an array of ids for each node."""

    def tolist(self) -> Any:
        """Lists of ids if the rows are equally long, since PGL's array then has two axes."""
        rows = super().tolist()
        if self.ndim == 1 and self.dtype == object and len(set(map(np.shape, rows))) == 1:
            return np.array(rows).tolist()
        return rows


class GraphCore(MessagePassing, GraphBase):
    """Edges from source to destination nodes. In a `Graph` those are the same nodes."""

    # The ends that have nodes of their own, with the prefix of their members' names.
    SIDES: ClassVar[dict[str, str]]

    topology: Topology
    src_node_feat: Features
    dst_node_feat: Features
    edge_feat: Features
    # In a batch: for each end, the first node of each graph and then the number of nodes.
    _starts: dict[str, np.ndarray] | None = None

    @classmethod
    def from_topology(
        cls,
        topology: Topology,
        node_feats: Iterable[Features] = (),
        edge_feat: Features | None = None,
        starts: dict[str, np.ndarray] | None = None,
        graph_feat: Features | None = None,
    ) -> Self:
        """Wrap parts that are already checked; `node_feats` has one dict for each of `SIDES`."""
        kind: Any = getattr(topology, "graph_class", cls)  # One rank's part stays a DistGraph.
        graph = kind.__new__(kind)
        feats = list(node_feats) or [{} for _ in cls.SIDES]
        graph.topology, graph._starts = topology, starts
        graph.src_node_feat, graph.dst_node_feat = feats[0], feats[-1]
        graph.edge_feat = {} if edge_feat is None else edge_feat
        if graph_feat is not None:
            graph.graph_feat = graph_feat
        return graph

    def __repr__(self) -> str:
        counts = [f"{p}num_nodes={self.topology.num_nodes[end]}" for end, p in self.SIDES.items()]
        counts.append(f"num_edges={self.num_edges}")
        if self.num_graph != 1:
            counts.append(f"num_graph={self.num_graph}")
        names = [f"{prefix}node_feat" for prefix in self.SIDES.values()] + [
            "edge_feat",
            "graph_feat",
        ]
        features = "".join(describe(name, getattr(self, name)) for name in names)
        return f"{type(self).__name__}({', '.join(counts)}{features})"

    @cached_property
    def graph_feat(self) -> Features:
        """Labels and the like by name, with a row for each graph of a batch."""
        return {}

    @property
    def num_edges(self) -> int:
        """The number of edges, E."""
        return self.topology.num_edges

    @property
    def edges(self) -> Any:
        """`[E, 2]`, source then destination, in the order given. Read-only."""
        ends = list(self.topology.ids.values())
        edges = self.topology.remember("edges", lambda: np.stack(ends, axis=1, dtype=np.int64))
        return self._answer(edges)

    @property
    def edge_ids(self) -> np.ndarray:
        """Each edge's id in the graph that this one was sampled from; -1 for one added later."""
        if self.topology.sample is None:
            raise AttributeError("Only a sampler's hop has edge_ids; this is a graph of its own.")
        return self.topology.sample.edge_ids().copy()

    def csr(self, end: str = "dst") -> CSR:
        """Read-only `(indptr, indices, edge_ids)`: the edges stably sorted by "dst" or "src"."""
        return self.topology.csr(end)

    def sorted_edges(self, sort_by: str = "src") -> tuple[Any, ...]:
        """`(src, dst, edge ids)`, stably sorted by "src" or "dst"."""
        indptr, indices, edge_ids = self.csr(sort_by)
        ends = {
            sort_by: np.arange(len(indptr) - 1).repeat(np.diff(indptr)),
            OTHER_END[sort_by]: indices.astype(np.int64),
        }
        return tuple(map(self._answer, (ends["src"], ends["dst"], edge_ids.astype(np.int64))))

    def indegree(self, nodes: Any = None) -> Any:
        """The number of edges into each of `nodes` (default: all)."""
        return self._answer(self._degree("dst", nodes))

    def outdegree(self, nodes: Any = None) -> Any:
        """The number of edges out of each of `nodes` (default: all)."""
        return self._answer(self._degree("src", nodes))

    def successor(self, nodes: Any = None, return_eids: bool = False) -> Any:
        """For each of `nodes` (default: all), an array of the nodes that its edges lead to.

        The arrays come in a 1-D object array. With `return_eids`, a second one has the edges' ids.
        """
        return self._neighbors("src", nodes, return_eids)

    def predecessor(self, nodes: Any = None, return_eids: bool = False) -> Any:
        """As `successor`, for the nodes that its edges come from."""
        return self._neighbors("dst", nodes, return_eids)

    def sample_successor(
        self,
        nodes: Any,
        max_degree: int,
        return_eids: bool = False,
        shuffle: bool = False,
        weight: Any = None,
    ) -> Any:
        """As `successor`, in lists, with at most `max_degree` edges a node, drawn uniformly.

        A node with no more than that keeps all of its edges, in order unless `shuffle` is set.
        `weight` names an edge feature to draw in proportion to; a 0 is never drawn.
        """
        return self._sample("src", nodes, max_degree, return_eids, shuffle, weight)

    def sample_predecessor(
        self,
        nodes: Any,
        max_degree: int,
        return_eids: bool = False,
        shuffle: bool = False,
        weight: Any = None,
    ) -> Any:
        """As `sample_successor`, for the edges that come in."""
        return self._sample("dst", nodes, max_degree, return_eids, shuffle, weight)

    @classmethod
    def batch(cls, graph_list: Iterable[Self]) -> Self:
        """The graphs side by side as one, which remembers the graph that each node came from."""
        return cls.disjoint(graph_list)

    @classmethod
    def disjoint(cls, graph_list: Iterable[Self], merged_graph_index: bool = False) -> Self:
        """As `batch`; with `merged_graph_index` the result counts as a single graph."""
        graphs = list(graph_list)
        if not graphs:
            raise ValueError("A batch needs at least one graph, but the list is empty.")
        for kind in set(map(type, graphs)):
            if getattr(kind, "SIDES", None) != cls.SIDES:
                raise TypeError(f"A batch of {cls.__name__}s cannot hold a {kind.__name__}.")
        parts = [graph.topology for graph in graphs]
        topology, starts = join(parts)
        node_feats = [
            join_features(
                [g.src_node_feat if end == "src" else g.dst_node_feat for g in graphs],
                [part.num_nodes[end] for part in parts],
                f"{prefix}node_feat",
            )
            for end, prefix in cls.SIDES.items()
        ]
        edge_counts = [part.num_edges for part in parts]
        edge_feat = join_features([g.edge_feat for g in graphs], edge_counts, "edge_feat")
        if merged_graph_index:
            return graphs[0]._passing_mode_to(cls.from_topology(topology, node_feats, edge_feat))
        labels = join_features([g.graph_feat for g in graphs], [1] * len(graphs), "graph_feat")
        batch = cls.from_topology(topology, node_feats, edge_feat, starts, labels)
        return graphs[0]._passing_mode_to(batch)

    def unbatch(self) -> list[Self]:
        """The graphs of a batch, each with copies of its features and its edges in their order."""
        owners = self._edge_owners().astype(np.int32)
        by_graph = CSR(*sort_edges(owners, owners, self.num_graph))
        starts = {end: self._graph_starts(end) for end in OTHER_END}
        node_feats = [
            split_features(getattr(self, f"{prefix}node_feat"), starts[end], f"{prefix}node_feat")
            for end, prefix in self.SIDES.items()
        ]
        edge_feat = take_features(self.edge_feat, self.num_edges, by_graph.edge_ids, "edge_feat")
        labels = graph_features(self.graph_feat, self.num_graph)
        parts = zip(
            split(self.topology, starts, by_graph),
            zip(*node_feats),
            split_features(edge_feat, by_graph.indptr, "edge_feat"),
            split_features(labels, np.arange(self.num_graph + 1), "graph_feat"),
        )
        return [
            self._passing_mode_to(self.from_topology(part, nodes, edges, None, own))
            for part, nodes, edges, own in parts
        ]

    def edge_subgraph(self, mask_or_ids: Any) -> Self:
        """A new graph with all the nodes, and only the chosen edges, in the order of the ids."""
        chosen = as_selection(mask_or_ids, self.num_edges, "mask_or_ids")
        src, dst = (ids[chosen] for ids in self.topology.ids.values())
        edge_feat = take_features(self.edge_feat, self.num_edges, chosen, "edge_feat")
        whole = self.topology
        part = Topology(src, dst, *whole.num_nodes.values())
        if sample := whole.sample:
            # A copy, since the sample reads it later and the caller's array may change.
            part.sample = sample.with_only(chosen.copy(), unknown_counts(whole.num_nodes["dst"]))
        return self._with_topology(part, edge_feat)

    @property
    def num_graph(self) -> int:
        """The number of graphs in this batch; 1 if it is not a batch."""
        return len(self._graph_starts("dst")) - 1

    @property
    def graph_edge_id(self) -> Any:
        """For each edge, the position of its graph in the batch. Read-only."""
        return self._answer(self._edge_owners())

    def to_edge_index(self) -> np.ndarray:
        """PyG's `[2, E]` layout: a row of sources, then a row of destinations."""
        return np.stack(list(self.topology.ids.values()), dtype=np.int64)

    def to_scipy(self, weight: Any = "weight") -> Any:
        """A `csr_array` whose `[u, v]` is the sum of `edge_feat[weight]` over the edges u->v.

        Each edge counts 1 if `weight` is None or the graph has no feature named "weight".
        """
        return convert.to_matrix(self.topology, self.edge_feat, weight)

    def _with_topology(self, topology: Topology, edge_feat: Features) -> Self:
        """The same nodes, batch and features of both, with other edges."""
        node_feats = [dict(getattr(self, f"{prefix}node_feat")) for prefix in self.SIDES.values()]
        labels = dict(self.graph_feat)
        graph = self.from_topology(topology, node_feats, edge_feat, self._starts, labels)
        return self._passing_mode_to(graph)

    def _edge_owners(self) -> np.ndarray:
        dst = self.topology.ids["dst"]
        return self.topology.remember("graph_edge_id", lambda: self._graph_id("dst")[dst])

    def _graph_starts(self, end: str) -> np.ndarray:
        return self._starts[end] if self._starts else np.array([0, self.topology.num_nodes[end]])

    def _graph_id(self, end: str) -> np.ndarray:
        def build() -> np.ndarray:
            return np.arange(self.num_graph).repeat(np.diff(self._graph_starts(end)))

        return self.topology.remember(("graph_id", end), build)

    def _degree(self, end: str, nodes: Any) -> np.ndarray:
        indptr = self.csr(end).indptr
        if nodes is None:
            return indptr[1:] - indptr[:-1]
        ids = as_ids(nodes, len(indptr) - 1, "nodes")
        return indptr[ids + 1] - indptr[ids]

    def _node_list(self, end: str, nodes: Any) -> np.ndarray:
        count = self.topology.num_nodes[end]
        return np.arange(count) if nodes is None else as_id_list(nodes, count, "nodes")

    def _neighbors(self, end: str, nodes: Any, return_eids: bool) -> Any:
        indptr, indices, edge_ids = self.csr(end)
        ids = self._node_list(end, nodes)
        spans = indptr[ids], indptr[ids + 1]

        def rows(values: np.ndarray) -> np.ndarray:
            return np.fromiter(_slices(values, *spans), object, len(ids)).view(Rows)

        return (rows(indices), rows(edge_ids)) if return_eids else rows(indices)

    def _sample(
        self, end: str, nodes: Any, limit: int, return_eids: bool, shuffle: bool, weight: Any
    ) -> Any:
        csr, ids = self.csr(end), self._node_list(end, nodes)
        fan_out = as_fan_out(limit, "max_degree")
        if weight is None:
            offsets, neighbors, places = sample_rows(csr, ids, fan_out, bool(shuffle))
        else:
            drawn = sample_rows_by_weight(
                csr, ids, fan_out, sampling_weights(self, weight), bool(shuffle)
            )
            offsets, neighbors, places, _ = drawn

        def rows(values: np.ndarray) -> list[np.ndarray]:
            return list(_slices(values.astype(np.int64), offsets[:-1], offsets[1:]))

        return (rows(neighbors), rows(csr.edge_ids[places])) if return_eids else rows(neighbors)


def _slices(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Iterator[np.ndarray]:
    for start, stop in zip(starts.tolist(), stops.tolist()):
        yield values[start:stop].astype(np.int64, copy=False)
