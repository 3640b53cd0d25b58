"""Graph: directed edges among one set of nodes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.ids import as_count, count_ids, graph_starts, split_edges
from mpgraph.csr.pairs import edge_codes, edges_without_reverse, reverse_ids
from mpgraph.csr.sample import Sample, unknown_counts, unknown_sample
from mpgraph.csr.topology import line_edges
from mpgraph.graph import convert, pyg
from mpgraph.graph.base import node_batches
from mpgraph.graph.core import GraphCore
from mpgraph.graph.features import (
    Features,
    append_filled,
    as_dense,
    as_features,
    check_rows,
    checked_features,
    first_row_count,
    graph_features,
    take_features,
)
from mpgraph.graph.mistakes import edges_hint
from mpgraph.graph.periodic import SHIFT, image_numbers, is_periodic, shift_of
from mpgraph.graph.points import as_points, near_edges
from mpgraph.tensor import Tensor


class Graph(GraphCore):
    """A directed graph with features. Its structure never changes; its feature dicts may.

    Args:
        edges: `[E, 2]` node ids, source then destination. Duplicates and self-loops count as edges.
            A Tensor puts the graph in tensor mode.
        num_nodes: By default the rows of `node_feat`, else the largest id plus one.
        node_feat: Arrays, lists, Tensors or SciPy sparse matrices by name, with a row per node.
        edge_feat: Likewise, with a row per edge.
        graph_feat: Labels and the like, with one row: a number, or an array `[1, ...]`. A batch
            has a row per graph.
    """

    KIND = "Graph"
    SIDES: ClassVar[dict[str, str]] = {"dst": ""}

    def __init__(
        self,
        edges: Any,
        num_nodes: int | None = None,
        node_feat: Mapping[Any, Any] | None = None,
        edge_feat: Mapping[Any, Any] | None = None,
        graph_feat: Mapping[Any, Any] | None = None,
    ) -> None:
        self.src_node_feat = self.dst_node_feat = as_features(node_feat, "node_feat")
        if hasattr(edges, "adjacency"):  # Its nodes would pass for edges if they are pairs.
            raise TypeError("For a NetworkX graph, use mp.Graph.from_networkx(graph).")
        try:
            count = stated_count(num_nodes, self.node_feat, "")
            src, dst = split_edges(edges, count, count)
        except (TypeError, ValueError) as error:
            if hint := edges_hint(edges, num_nodes):
                raise type(error)(f"{error}{hint}") from None
            raise
        if count is None:
            count = count_ids(src, dst)
        self.topology = Topology(src, dst, count, count)
        self.edge_feat = checked_features(edge_feat, len(src), "edge_feat")
        self.graph_feat = graph_features(graph_feat, 1)
        if isinstance(edges, Tensor):
            self.tensor()

    @property
    def node_feat(self) -> Features:
        """The node features by name."""
        return self.dst_node_feat

    @node_feat.setter
    def node_feat(self, features: Mapping[Any, Any]) -> None:
        checked = checked_features(features, self.num_nodes, "node_feat")
        self.src_node_feat = self.dst_node_feat = checked

    @property
    def num_nodes(self) -> int:
        """The number of nodes, N."""
        return self.topology.num_nodes["dst"]

    @property
    def nodes(self) -> np.ndarray:
        """The ids 0 to N - 1."""
        return np.arange(self.num_nodes)

    @property
    def graph_node_id(self) -> Any:
        """For each node, the position of its graph in the batch. Read-only."""
        return self._answer(self._graph_id("dst"))

    def node_batch_iter(self, batch_size: int, shuffle: bool = True) -> Iterator[Any]:
        """Every node id once, in arrays of `batch_size`; the last may be shorter."""
        return map(self._answer, node_batches(np.arange(self.num_nodes), batch_size, shuffle))

    def add_self_loops(self, fill: float = 1) -> Self:
        """A new graph with a loop at each node that lacks one. New edges' features are `fill`.

        In a periodic graph, a loop has the shift 0.
        """
        lacks_loop = np.ones(self.num_nodes, bool)
        lacks_loop[self._ends()["dst"][self._is_loop()]] = False
        loops = np.flatnonzero(lacks_loop)
        shifts = shift_of(self.edge_feat)
        edge_feat = {
            key: append_filled(value, len(loops), 0 if key in shifts else fill)
            for key, value in checked_features(self.edge_feat, self.num_edges, "edge_feat").items()
        }
        if sample := self.topology.sample:
            # Where the whole graph has a loop that was not drawn, the new one must not count too.
            sample = sample.with_more_edges(sample.left_out["loops"]()[loops] == 0)
        return self._with_more_edges(loops, loops, edge_feat, sample)

    def to_undirected(self) -> Self:
        """A new graph with each missing edge v->u appended. It gets the features of u->v.

        In a periodic graph, it gets the opposite shift.
        """
        src, dst = self.topology.ids.values()
        lonely = edges_without_reverse(*edge_codes(src, dst, self._images()))
        rows = np.concatenate([np.arange(self.num_edges), lonely])
        edge_feat = take_features(self.edge_feat, self.num_edges, rows, "edge_feat")
        if is_periodic(edge_feat):
            shift = edge_feat[SHIFT]
            edge_feat[SHIFT] = np.concatenate([shift[: self.num_edges], -shift[self.num_edges :]])
        if sample := self.topology.sample:
            sample = sample.with_only(slice(None), unknown_counts(self.num_nodes))
            sample = sample.with_more_edges(np.ones(len(lonely)))
        return self._with_more_edges(dst[lonely], src[lonely], edge_feat, sample)

    def reverse_edge_ids(self) -> np.ndarray:
        """For each edge u->v, the id of an edge v->u. Raises if an edge has none of its own.

        For an edge value `m`, `m[g.reverse_edge_ids()]` is what travels the other way.
        In a periodic graph, the reverse has the opposite shift.
        """
        src, dst = self.topology.ids.values()
        return self.topology.remember("reverse", lambda: reverse_ids(src, dst, self._images()))

    def line_graph(self, backtracking: bool = True) -> Self:
        """A graph whose node i is edge i, with its features. Edge u->v leads to each edge v->w.

        Without `backtracking`, w is never u, except for another periodic image of u.
        A batch gives a batch.
        """
        first, second = line_edges(self.topology)
        if not backtracking:
            goes_on = self.topology.ids["src"][first] != self.topology.ids["dst"][second]
            if (images := self._images()) is not None:
                goes_on |= images[first] != -images[second]
            first, second = first[goes_on], second[goes_on]
        owners = self._edge_owners()
        if np.any(owners[1:] < owners[:-1]):
            raise ValueError(
                "The edges of this batch are not listed graph by graph, as the nodes of its line "
                "graph must be. Graph.batch(g.unbatch()) puts them in that order."
            )
        starts = graph_starts(owners, self.num_edges, "graph_edge_id", self.num_graph)
        sample = self.topology.sample and unknown_sample(len(first), self.num_edges)
        lines = self.from_topology(
            Topology(first, second, self.num_edges, self.num_edges, sample=sample),
            [checked_features(self.edge_feat, self.num_edges, "edge_feat")],
            starts={"src": starts, "dst": starts},
            graph_feat=dict(self.graph_feat),
        )
        return self._passing_mode_to(lines)

    def _divide(self, graph_ids: Any, name: str, least: int = 1) -> None:
        """Make a new graph a batch, in which node v belongs to graph `graph_ids[v]`."""
        starts = graph_starts(graph_ids, self.num_nodes, name, least)
        self._starts = {"src": starts, "dst": starts}
        sources = self._graph_id("dst")[self.topology.ids["src"]]
        if len(strays := np.flatnonzero(sources != self._edge_owners())):
            e = strays[0]
            raise ValueError(
                f"Edge {e} leads from graph {sources[e]} to graph {self._edge_owners()[e]}, "
                f"going by {name}, but the graphs of a batch are separate."
            )

    def _shifts(self) -> np.ndarray | None:
        """`[E, D]`, if the graph is periodic."""
        shifts = checked_features(shift_of(self.edge_feat), self.num_edges, "edge_feat")
        return as_dense(shifts[SHIFT]) if shifts else None

    def _images(self) -> np.ndarray | None:
        shifts = self._shifts()
        return None if shifts is None else image_numbers(shifts.T)

    def _ends(self) -> dict[str, np.ndarray]:
        """The edges' sources and destinations, for work that is right on one rank's part too."""
        return self.topology.ids

    def _is_loop(self) -> np.ndarray:
        """For each edge, whether it comes from its destination itself, and not from an image."""
        src, dst = self._ends().values()
        shifts = self._shifts()
        return src == dst if shifts is None else (src == dst) & ~shifts.any(axis=1)

    def _bare(self) -> Self:
        """The same edges, with no features but those that tell them apart."""
        return self.from_topology(self.topology, edge_feat=shift_of(self.edge_feat))

    def _with_edges(
        self, src: np.ndarray, dst: np.ndarray, edge_feat: Features, sample: Sample | None
    ) -> Self:
        """The same nodes, node features and batch, with other edges that are already checked."""
        topology = Topology(src, dst, self.num_nodes, self.num_nodes, sample=sample)
        return self._with_topology(topology, edge_feat)

    def _with_more_edges(
        self, src: np.ndarray, dst: np.ndarray, edge_feat: Features, sample: Sample | None
    ) -> Self:
        ids = self._ends()
        return self._with_edges(
            np.concatenate([ids["src"], src], dtype=np.int32),
            np.concatenate([ids["dst"], dst], dtype=np.int32),
            edge_feat,
            sample,
        )

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Any,
        num_nodes: int | None = None,
        node_feat: Mapping[Any, Any] | None = None,
        edge_feat: Mapping[Any, Any] | None = None,
        batch: Any = None,
    ) -> Self:
        """From PyG's `[2, E]` layout: a row of sources, then a row of destinations.

        With `batch`, the graph of each node in rising order, the result is a batch.
        """
        if batch is not None and num_nodes is None:
            num_nodes = math.prod(np.shape(batch))
        graph = cls(convert.edges_of_index(edge_index), num_nodes, node_feat, edge_feat)
        if batch is not None:
            graph._divide(batch, "batch")
        return graph

    @classmethod
    def from_pyg(cls, data: Any) -> Self:
        """From PyG's `Data` or `Batch`. Attributes become NumPy features of the same names."""
        edge_index, counts, features = pyg.parts_of_data(data)
        graph = cls.from_edge_index(edge_index, counts["node"], features["node"], features["edge"])
        if data.batch is not None:
            graph._divide(data.batch.cpu(), "batch", counts["graph"])
        graph.graph_feat = features["graph"]
        return graph

    def to_pyg(self) -> Any:
        """PyG's `Data`, or its `Batch` for several graphs, with the features as attributes."""
        if self.num_graph == 1:
            return pyg.to_data(self)
        from torch_geometric.data import Batch

        return Batch.from_data_list([pyg.to_data(graph) for graph in self.unbatch()])

    @classmethod
    def from_points(
        cls,
        positions: Any,
        radius: float | None = None,
        k: int | None = None,
        graph_ids: Any = None,
        box: Any = None,
    ) -> Self:
        """A node for each point, with an edge from each of its neighbours but not from itself.

        Args:
            positions: `[N, D]`. No gradient flows through the choice of neighbours.
            radius: The neighbours are the points at most this far away.
            k: The neighbours are the `k` nearest points; with `radius`, of those within it.
            graph_ids: The graph of each point, in rising order. The result is then a batch.
            box: A periodic box: a length, `[D]` lengths or `[D, D]` edge vectors as rows. With
                `graph_ids`, the last form is `[G, D]` or `[G, D, D]`, a box for each graph. Every
                image of a point counts, and `edge_feat["shift"]`, `[E, D]`, is what to add to
                the source's position to get the image.
        """
        points = as_points(positions)
        count = len(points)
        starts = None if graph_ids is None else graph_starts(graph_ids, count, "graph_ids")
        src, dst, edge_feat = near_edges(points, radius, k, starts, box)
        ends = None if starts is None else {"src": starts, "dst": starts}
        return cls.from_topology(Topology(src, dst, count, count), (), edge_feat, ends)

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """An edge u->v for each nonzero `matrix[u, v]`.

        The values go to `edge_feat["weight"]`, which has the shape `[E, 1]`.
        """
        edges, (rows, columns), edge_feat = convert.edges_of_matrix(matrix)
        if rows != columns:
            raise ValueError(
                f"The matrix is {rows} by {columns}, but a Graph's is square; "
                "use BiGraph.from_scipy."
            )
        return cls(edges, rows, edge_feat=edge_feat)

    @classmethod
    def from_networkx(
        cls, graph: Any, node_attrs: convert.Names = None, edge_attrs: convert.Names = None
    ) -> Self:
        """From any NetworkX graph. An undirected edge becomes one edge each way.

        Node i is `list(graph)[i]`; labels other than 0 to N - 1 are kept in `node_feat["id"]`,
        and an attribute named "id" then goes to "id_". The attributes that `node_attrs` and
        `edge_attrs` name (one or a list; by default all) become features.
        """
        return cls(*convert.parts_of_networkx(graph, node_attrs, edge_attrs))

    def to_networkx(self) -> Any:
        """A `DiGraph` with the features as attributes; a `MultiDiGraph` if an edge is repeated."""
        return convert.to_networkx(self.topology, self.node_feat, self.edge_feat)


def require_graph(graph: Any) -> Graph:
    """Refuse anything but a Graph, where an edge's destination must be usable as a source."""
    if not isinstance(graph, Graph):
        name, hint = type(graph).__name__, "of a HeterGraph, pass graph[edge_type]"
        if hasattr(graph, "adjacency"):
            name, hint = f"NetworkX's {name}", "convert it with mp.Graph.from_networkx"
        elif _holds_graphs(graph):
            hint = "join graphs with mp.Graph.batch, which can be a Dataloader's collate_fn"
        elif hasattr(graph, "shape") or isinstance(graph, list):
            hint = "the graph comes first, as in layer(g, x), and mp.Graph(edges) makes one"
        raise TypeError(f"Expected a Graph, not {name}; {hint}.")
    return graph


def _holds_graphs(items: Any) -> bool:
    """Whether it is a list of graphs, or of examples such as (graph, label)."""
    if not (isinstance(items, list | tuple) and items):
        return False
    return isinstance(items[0], GraphCore) or _holds_graphs(items[0])


def stated_count(num_nodes: Any, node_feat: Features, prefix: str) -> int | None:
    """The number of nodes that the caller gave, outright or as rows of features."""
    count = first_row_count(node_feat) if num_nodes is None else num_nodes
    if count is not None:
        count = as_count(count, f"{prefix}num_nodes")
        check_rows(node_feat, count, f"{prefix}node_feat")
    return count
