"""How a pair of files becomes a model's input, in training and again in prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np

from mpgraph.dataset.base import normalize_rows
from mpgraph.graph import Graph
from mpgraph.io import linqs
from mpgraph.io.edges import EdgeList, read_edge_list
from mpgraph.io.features import Feature, feature_matrix
from mpgraph.io.nodes import read_ids, read_node_table
from mpgraph.io.table import Table


@dataclass(frozen=True)
class Schema:
    """How a pair of files was read, so that a later pair can be read in the same way."""

    id_column: str
    features: list[Feature]
    edge_columns: list[str]  # Source, target and weight, as far as a header named them.
    weighted: bool = False
    directed: bool = False
    normalize_rows: bool = False

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    @property
    def is_featureless(self) -> bool:
        return self.features[0].name == self.id_column

    @classmethod
    def of_words(cls, count: int) -> Self:
        """That of a citation graph, in the LINQS format."""
        words = [Feature(name) for name in linqs.word_columns(count)]
        return cls("id", words, [], normalize_rows=True)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        fields = dict(saved)
        fields["features"] = [Feature(**feature) for feature in saved["features"]]
        return cls(**fields)

    def read(
        self, edges: str | PathLike, nodes: str | PathLike, notes: list[str], **edge_options: Any
    ) -> tuple[list[str], Graph, Any]:
        """(ids, graph, features) of new files. `edge_options` go to `read_edge_list`."""
        is_content = linqs.is_content(nodes)
        table = linqs.read_content(nodes) if is_content else read_node_table(nodes, self.id_column)
        ids = read_ids(table, table.require(self.id_column))
        features = feature_matrix(table, self.features, notes)
        if not self.weighted:
            if edge_options.get("weight"):
                raise ValueError("The model was trained without edge weights; drop --weight.")
            edge_options["weight"] = False
        edge_list = read_edge_list(
            edges, nodes=ids, earlier_names=self.edge_columns, **edge_options
        )
        if self.weighted and edge_list.weight is None:
            raise ValueError(f"The model was trained with edge weights, but {edges} has none.")
        if edge_list.names() != self.edge_columns:
            notes.append(f"the edges run {edge_list.describe()}")
        graph = prepared(listed_graph(edge_list, ids, table), self.directed)
        return ids, graph, normalize_rows(features) if self.normalize_rows else features


def listed_graph(edge_list: EdgeList, ids: Sequence[str], nodes: Table) -> Graph:
    """The edges just as the file lists them, between the rows of `nodes`."""
    graph = Graph(edge_list.between(ids, nodes.path), len(ids), edge_feat=edge_list.weights())
    if edge_list.weight is not None:
        expected = "a weight that is not negative. To train without weights, pass --no-weight."
        edge_list.table.expect(edge_list.weight, graph.edge_feat["weight"][:, 0] >= 0, expected)
    return graph


def prepared(graph: Graph, directed: bool) -> Graph:
    """`graph` as a model sees it. Weights get a mean of 1, like the loops, whatever their unit."""
    if "weight" in graph.edge_feat:
        weight = graph.edge_feat["weight"]
        graph.edge_feat["weight"] = weight / (float(weight.mean(dtype=np.float64)) or 1)
    return (graph if directed else graph.to_undirected()).add_self_loops()
