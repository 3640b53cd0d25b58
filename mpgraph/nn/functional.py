"""Graph operations without parameters, and the losses."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpgraph.csr import Topology
from mpgraph.graph import BiGraph, Graph
from mpgraph.graph.graph import require_graph
from mpgraph.nn.losses import (
    accuracy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
)
from mpgraph.tensor import Tensor, as_tensor

__all__ = [
    "accuracy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "degree_norm",
    "edge_scale",
    "edge_softmax",
    "graph_norm",
    "graph_pool",
    "huber_loss",
    "l1_loss",
    "mse_loss",
]


def degree_norm(
    graph: Graph | BiGraph, mode: str = "indegree", dtype: DTypeLike = np.float32
) -> Tensor:
    """max(degree, 1) ** -0.5 as an (N, 1) column. `mode` is "indegree" or "outdegree".

    On a sampler's hop, the degrees are those of the whole graph.
    """
    if mode not in ("indegree", "outdegree"):
        raise ValueError(f"mode is 'indegree' or 'outdegree', not {mode!r}.")

    def build() -> np.ndarray:
        return 1 / np.sqrt(np.maximum(_degree(graph, mode)[:, None], 1, dtype=dtype))

    return Tensor(graph.topology.remember(("degree_norm", mode, np.dtype(dtype)), build))


def _degree(graph: Graph | BiGraph, mode: str) -> np.ndarray:
    sample = graph.topology.sample
    if sample is None:
        return getattr(graph, mode)()
    ends = graph.topology.ids["dst" if mode == "indegree" else "src"]
    left_out = sample.left_out[mode]()
    return left_out + np.bincount(ends[sample.known_scale() > 0], minlength=len(left_out))


def edge_scale(graph: Graph | BiGraph, dtype: DTypeLike = np.float32) -> Tensor:
    """(E, 1): how many edges of the whole graph each edge stands for; 1 unless on a sampler's hop.

    A sum of messages times this is an unbiased estimate of their sum in the whole graph.
    """
    sample = graph.topology.sample
    if sample and sample.zeros_in:
        name = next(iter(sample.zeros_in))
        raise ValueError(
            f"This hop was drawn by the weight {name!r}, and edges of weight 0 are never drawn, so "
            "it cannot estimate a sum over all edges. Remove those edges from the graph, give "
            f"them a small weight, or pass GCNConv edge_weight=hop.edge_feat[{name!r}] "
            "of a hop whose edges and weights are unchanged."
        )

    def build() -> np.ndarray:
        return (sample.known_scale() if sample else np.ones(graph.num_edges)).astype(dtype)[:, None]

    return Tensor(graph.topology.remember(("edge_scale", np.dtype(dtype)), build))


def edge_softmax(graph: Graph, logits: Any, norm_by: str = "dst") -> Tensor:
    """Softmax of (E, ...) `logits` over the edges that share a "dst", or a "src"."""
    return graph.recv(logits, "softmax", recv_mode=norm_by)


def graph_pool(graph: Graph, feature: Any, pool_type: str) -> Tensor:
    """One row for each graph of a batch: its nodes' rows, reduced by a name as in `recv`."""
    return membership(graph).send_recv(feature, pool_type.lower())


def graph_norm(graph: Graph, feature: Any) -> Tensor:
    """Each node's row over the square root of its graph's number of nodes."""
    feature = node_rows(graph, feature)
    scale = degree_norm(membership(graph), dtype=float_dtype(feature))[graph.graph_node_id]
    return feature * scale.reshape(len(scale), *[1] * (feature.ndim - 1))


def membership(graph: Graph) -> BiGraph:
    """An edge from each node of a batch to its graph, so that pooling is message passing.

    Edge i is node i's, so node rows serve as its edge features.
    """
    derived = require_graph(graph).topology.derived
    if "membership" not in derived:
        nodes = np.arange(graph.num_nodes, dtype=np.int32)
        owners = graph.graph_node_id.astype(np.int32)
        topology = Topology(nodes, owners, graph.num_nodes, graph.num_graph)
        derived["membership"] = BiGraph.from_topology(topology)
    return derived["membership"]


def node_rows(graph: Graph, feature: Any) -> Tensor:
    """`feature` as a Tensor of floats, which must have a row for each node."""
    feature = as_floats(feature)
    if feature.shape[:1] != (require_graph(graph).num_nodes,):
        raise ValueError(
            f"The features have shape {feature.shape}, but the graph has {graph.num_nodes} nodes; "
            "give one row for each."
        )
    return feature


def as_floats(feature: Any) -> Tensor:
    """Integers become float32, as the weights are. Their mean would be float64."""
    feature = as_tensor(feature)
    return feature if feature.dtype.kind == "f" else feature.astype(np.float32)


def float_dtype(feature: Tensor) -> type:
    """The dtype for constants that meet `feature`, so that float64 keeps all of its digits."""
    return np.float64 if feature.dtype == np.float64 else np.float32
