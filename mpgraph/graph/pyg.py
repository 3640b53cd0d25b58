"""To and from PyG's `Data` and `Batch`. Attributes and features keep their names."""

from typing import Any

import numpy as np

from mpgraph.autograd.arrays import as_array
from mpgraph.graph.features import Features, as_dense, checked_features, graph_features

STRUCTURE = ("edge_index", "num_nodes", "batch", "ptr")


def parts_of_data(data: Any) -> tuple[Any, dict[str, int], dict[str, Features]]:
    """The `edge_index`; and for "node", "edge" and "graph", their number and their features."""
    from torch_geometric.data import Data

    if not isinstance(data, Data):
        raise TypeError(
            f"Expected PyG's Data or Batch, not {type(data).__name__}; "
            "of a HeteroData, pass data.to_homogeneous()."
        )
    if "adj_t" in data or "adj" in data:
        raise ValueError("The edges are in a sparse adjacency matrix, but must be in edge_index.")
    edge_index = np.empty((2, 0), int) if data.edge_index is None else data.edge_index.cpu()
    num_graph = 1
    if data.batch is not None:
        num_graph = len(data.ptr) - 1 if "ptr" in data else int(data.batch.max()) + 1
    counts = {"node": data.num_nodes or 0, "edge": edge_index.shape[-1], "graph": num_graph}
    features: dict[str, Features] = {kind: {} for kind in counts}
    for name, value in data.to_dict().items():
        if name not in STRUCTURE:
            array = _as_numpy(name, value)
            features[_kind(name, array, counts)][name] = np.atleast_1d(array)
    return edge_index, counts, features


def _as_numpy(name: str, value: Any) -> np.ndarray:
    import torch

    if isinstance(value, torch.Tensor):
        if value.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"data.{name} needs a gradient, which a graph's feature would drop. "
                "Convert data.detach(), and give the tensor itself to send or to the layer."
            )
        value = value.to_dense().numpy(force=True)
    return as_array(value)


def _kind(name: str, array: np.ndarray, counts: dict[str, int]) -> str:
    """What an attribute has a row for. Where the counts are equal, PyG's usual names decide."""
    kinds = ["node", "graph", "edge"]
    if name.endswith(("_index", "face")):  # Columns of ids, whose rows may match a count by chance.
        kinds = []
    elif name == "y" or not array.ndim:
        kinds.insert(0, "graph")
    elif "edge" in name:
        kinds.insert(0, "edge")
    for kind in kinds:
        if len(np.atleast_1d(array)) == counts[kind]:
            return kind
    raise ValueError(
        f"data.{name} has shape {array.shape}, and is not a row for each of the {counts['node']} "
        f"nodes, {counts['edge']} edges or {counts['graph']} graphs. Take it out with "
        f"data.pop({name!r}), or if it is a label of one graph, give it the shape [1, ...]."
    )


def to_data(graph: Any) -> Any:
    """A `Data` with copies of the edges and features of a single graph."""
    import torch
    from torch_geometric.data import Data

    attributes = {"edge_index": torch.tensor(graph.to_edge_index()), "num_nodes": graph.num_nodes}
    by_kind = {
        "node": checked_features(graph.node_feat, graph.num_nodes, "node_feat"),
        "edge": checked_features(graph.edge_feat, graph.num_edges, "edge_feat"),
        "graph": graph_features(graph.graph_feat, 1),
    }
    for kind, features in by_kind.items():
        for key, value in features.items():
            name, rows = str(key), as_dense(value)
            while name in attributes or name in STRUCTURE:
                name = f"{kind}_{name}"
            if rows.dtype.kind in "biufc":
                attributes[name] = torch.from_numpy(rows.copy())
            else:
                attributes[name] = rows.tolist()[0] if kind == "graph" else rows.tolist()
    return Data.from_dict(attributes)
