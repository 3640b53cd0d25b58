"""What GCN-style layers do on a sampler's hop, to estimate their rows in the whole graph."""

from typing import Any

import numpy as np

from mpgraph.csr.sample import Sample
from mpgraph.graph import Graph
from mpgraph.graph.features import as_dense
from mpgraph.nn.functional import edge_scale, float_dtype
from mpgraph.tensor import Tensor, as_tensor

# Graphs for one layer after another, each with the number of its first nodes that get a row.
Hops = list[tuple[Graph, int]]


def rounds_on(graph: Graph | Hops, depth: int) -> Hops:
    """What each of `depth` layers runs on: the last get the hops that are nearest the seeds.

    Layers for which there is no hop of their own run on all the nodes of the outermost.
    """
    if isinstance(graph, Graph):
        return [(graph, graph.num_nodes)] * depth
    spare = len(graph) - depth
    return graph[spare:] if spare >= 0 else rounds_on(graph[0][0], -spare) + graph


def scaled(graph: Graph, like: Any, weight: Any = None) -> Any:
    """`weight` times `edge_scale`. Off a hop it is `weight` itself, which may be None for ones.

    `like` has the dtype and the number of axes of the messages.
    """
    sample = graph.topology.sample
    if sample is None:
        return weight
    like = as_tensor(like, keep=False)
    if sample.zeros_in and all(_is_feature(graph, sample, k, weight) for k in sample.zeros_in):
        # The edges that could not be drawn would have added nothing.
        scale = Tensor(sample.known_scale().astype(float_dtype(like))[:, None])
    else:
        scale = edge_scale(graph, float_dtype(like))
    scale = scale if weight is None else scale * weight
    return scale.reshape(graph.num_edges, *[1] * (like.ndim - 1))


def scaled_sum(graph: Graph, h: Any, weight: Any = None) -> Tensor:
    """out[v] = sum over u->v of weight h[u], in the whole graph. weight: (E, 1)."""
    weight = scaled(graph, h, weight)
    return graph.send_recv(h) if weight is None else graph.send_ue_recv(h, weight, "mul")


def incoming_weight(graph: Graph, weight: Tensor, given: Any) -> Tensor:
    """(N, 1): the sum of `weight` into each node, in the whole graph.

    `given` is `weight` as the caller passed it, which tells equal features apart.
    """
    sample = graph.topology.sample
    if sample is None:
        return graph.recv(weight, "sum")
    counts = sample.known_scale()[:, None] > 0
    features = {k: v for k, v in graph.edge_feat.items() if ("weight", k) in sample.left_out}
    names = [name for name, feature in features.items() if feature is given]
    names = names[:1] or [name for name, feature in features.items() if _equal(feature, weight)]
    if len(names) != 1:
        raise ValueError(
            "On a sampled hop, GCNConv needs the weights of the edges that were not drawn too. "
            "Keep edge_weight in the whole graph's edge_feat and "
            "pass hop.edge_feat[name]; or pass norm=, the whole graph's D^-1/2 at these nodes."
        )
    if not _is_as_drawn(graph, sample, names[0]):
        raise ValueError(
            f"edge_feat[{names[0]!r}] was changed after this hop was sampled, so it no longer fits "
            "the weights of the edges that were not drawn. Change it in the whole graph before "
            "sampling; or pass GCNConv norm=, the whole graph's D^-1/2 at these nodes."
        )
    left_out = as_tensor(sample.left_out["weight", names[0]]()).astype(weight.dtype)
    return graph.recv(weight * counts, "sum") + left_out.reshape(graph.num_nodes, 1)


def _is_feature(graph: Graph, sample: Sample, name: Any, weight: Any) -> bool:
    feature = graph.edge_feat.get(name)
    if feature is None or not isinstance(weight, Tensor):
        return False
    return _equal(feature, weight) and _is_as_drawn(graph, sample, name)


def _is_as_drawn(graph: Graph, sample: Sample, name: Any) -> bool:
    """Whether the feature's sum over the drawn edges into each node is still the whole graph's."""
    if ("drawn", name) not in sample.left_out:
        return False
    drawn = sample.edge_ids() >= 0
    values = as_dense(graph.edge_feat[name]).astype(np.float64).ravel()
    sums = np.bincount(graph.topology.ids["dst"][drawn], values[drawn], graph.num_nodes)
    # The tolerance allows for a cast to float32.
    return np.allclose(sums, sample.left_out["drawn", name](), rtol=1e-6, atol=0, equal_nan=True)


def _equal(feature: Any, weight: Tensor) -> bool:
    values = as_tensor(feature, keep=False).numpy().astype(weight.dtype)
    return np.array_equal(values.ravel(), weight.numpy().ravel(), equal_nan=True)
