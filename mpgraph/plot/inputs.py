"""What a picture is given: a Graph or a NetworkX graph, with arrays, dicts or feature names."""

from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from mpgraph.csr.ids import as_id_list
from mpgraph.graph import Graph
from mpgraph.graph.features import as_dense
from mpgraph.graph.graph import require_graph
from mpgraph.teaching.layout import by_name

MOST_PANELS = 16


class NamedGraph:
    """A Graph, and what the user calls each node: its id, or its label in NetworkX."""

    def __init__(self, g: Any) -> None:
        self.networkx = g if isinstance(g, nx.Graph) else None
        self.graph = require_graph(g) if self.networkx is None else Graph.from_networkx(g, [], [])
        self.names: Sequence[Any] = range(g.num_nodes) if self.networkx is None else list(g)

    def ids(self, nodes: Any, argument: str) -> np.ndarray:
        """The ids of one node or of several."""
        if self.networkx is not None:
            number = {name: i for i, name in enumerate(self.names)}
            is_one = nodes in self.networkx or np.ndim(nodes) == 0
            if is_one and nodes not in self.networkx:
                raise ValueError(f"{argument} is {nodes!r}, which is no node of the graph.")
            nodes = by_name(number, [nodes] if is_one else nodes, "The graph")
        return as_id_list(nodes, self.graph.num_nodes, argument)

    def per_node(self, values: Any, argument: str) -> np.ndarray:
        """`[N]` from an array, a dict by node, or the name of a node feature."""
        if isinstance(values, str):
            values = self._feature("node", values)
        if isinstance(values, Mapping):
            values = by_name(values, self.names, argument)
        array, count = as_dense(values), self.graph.num_nodes
        if array.shape[:1] != (count,) or array.size != count:
            raise ValueError(
                f"{argument} has shape {array.shape}; expected one number for each of {count} "
                "nodes. Of several features, pick one: x[:, 0]."
            )
        return array.reshape(-1)

    def per_head(self, weights: Any) -> np.ndarray:
        """`[E, H]` from an array or the name of an edge feature."""
        if isinstance(weights, str):
            weights = self._feature("edge", weights)
        array, count = as_dense(weights).astype(float), self.graph.num_edges
        heads = int(np.prod(array.shape[1:]))
        if array.shape[:1] != (count,) or not 0 < heads <= MOST_PANELS:
            raise ValueError(
                f"weights has shape {array.shape}; expected a row for each of {count} edges, with "
                f"1 to {MOST_PANELS} numbers in it."
            )
        return array.reshape(count, heads)

    def _feature(self, kind: str, name: str) -> Any:
        graph = self.graph
        if self.networkx is not None:
            wanted = {"node_attrs": [], "edge_attrs": [], f"{kind}_attrs": [name]}
            graph = Graph.from_networkx(self.networkx, **wanted)
        features = graph.node_feat if kind == "node" else graph.edge_feat
        if name not in features:
            raise KeyError(f"The graph has no {kind} feature {name!r}, only {list(features)}.")
        return features[name]


def as_classes(labels: Any, class_names: Sequence[str] | None) -> tuple[np.ndarray, Any]:
    """Each row's class number, negative if it has none, and a name for each number."""
    labels = as_dense(labels).reshape(-1)
    if labels.dtype.kind in "fc":
        raise TypeError(
            f"labels are {labels.dtype}; give class numbers, as in labels.astype(int), or text."
        )
    if labels.dtype.kind in "iu":
        numbers, names = labels, {number: str(number) for number in np.unique(labels)}
    else:
        found, numbers = np.unique(labels.astype(str), return_inverse=True)
        names = dict(enumerate(found))
    if class_names is not None and numbers.max(initial=-1) >= len(class_names):
        raise ValueError(f"There is a class {numbers.max()}, but only {len(class_names)} names.")
    return numbers, names if class_names is None else class_names
