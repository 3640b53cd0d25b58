"""Layers whose sources and destinations have features of their own, given as a pair.

The pair is `(rows of all sources, rows of the first destinations)`, and the result has a row for
each of the latter. That serves a `BiGraph`, and a sampled hop, whose first nodes are its targets.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mpgraph.csr import Topology
from mpgraph.graph import BiGraph, Graph
from mpgraph.graph.graph import require_graph
from mpgraph.nn.functional import degree_norm
from mpgraph.tensor import Tensor, as_tensor

Size = int | tuple[int, int]


def both_sizes(input_size: Size) -> tuple[int, int]:
    """The widths of the sources' and the destinations' features."""
    if not isinstance(input_size, tuple | list):
        return input_size, input_size
    if len(input_size) != 2:
        raise ValueError(f"input_size is {input_size}, but must be one width or a pair of them.")
    return input_size[0], input_size[1]


def both_ends(graph: Graph | BiGraph, feature: Any) -> tuple[Any, Any]:
    """The checked rows of the sources and of the destinations. One array serves as both."""
    counts = (graph if isinstance(graph, BiGraph) else require_graph(graph)).topology.num_nodes
    is_pair = isinstance(feature, tuple)
    if is_pair and (len(feature) != 2 or not all(np.shape(part) for part in feature)):
        raise ValueError("A tuple of features must be the pair (source rows, destination rows).")
    if not is_pair and counts["src"] != counts["dst"]:
        raise ValueError(
            f"This BiGraph has {counts['src']} sources and {counts['dst']} destinations; "
            "pass the pair (source rows, destination rows)."
        )
    sources, targets = feature if is_pair else (feature, feature)
    check_rows(graph, sources, "src")
    if (count := np.shape(targets)[0]) > counts["dst"]:
        raise ValueError(
            f"There are {count} rows for the destinations, but the graph has {counts['dst']}."
        )
    onto_first(graph, count)
    return sources, targets


def check_rows(graph: Graph | BiGraph, feature: Any, end: str) -> None:
    count = graph.topology.num_nodes[end]
    if np.shape(feature)[:1] != (count,):
        if isinstance(feature, Mapping):
            raise TypeError(f"A layer takes one array, not a mapping of {list(feature)}: x[key].")
        nodes = {"src": "sources", "dst": "destinations"}[end]
        raise ValueError(
            f"The features have shape {np.shape(feature)}, but the graph has {count} "
            f"{nodes if isinstance(graph, BiGraph) else 'nodes'}; give one row for each."
        )


def on_both(function: Callable[[Any], Any], sources: Any, targets: Any) -> tuple[Any, Any]:
    """`function` of each, called once if they are the same rows."""
    result = function(sources)
    return result, result if targets is sources else function(targets)


def onto_first(graph: Graph | BiGraph, count: int) -> Graph | BiGraph:
    """The graph with only `count` destinations, and the first edges, which must enter those.

    The only other edges may be the loops that were added to the later nodes of a hop.
    """
    whole = graph.topology
    if count == whole.num_nodes["dst"]:
        return graph
    if ("onto_first", count) not in whole.derived:
        src, dst = whole.ids.values()
        kept = np.count_nonzero(dst < count)
        ends_in_loops = whole.sample and np.array_equal(src[kept:], dst[kept:])
        if dst[: kept if ends_in_loops else None].max(initial=-1) >= count:
            raise ValueError(
                f"There are {count} rows for the destinations, but node {dst.max()} receives "
                "messages, which would be lost."
            )
        topology = Topology(src[:kept], dst[:kept], whole.num_nodes["src"], count)
        if whole.sample and kept == whole.num_edges:  # A sampler has sorted these already.
            indptr, *rest = whole.csr("dst")
            topology.adopt("dst", indptr[: count + 1], *rest)
        whole.derived["onto_first", count] = BiGraph.from_topology(topology)
    return whole.derived["onto_first", count]


def of_kept_edges(graph: Graph | BiGraph, count: int, values: Any) -> Tensor:
    """`values`, a row for each edge of `graph`, at the edges of `onto_first(graph, count)`."""
    values = as_tensor(values)
    fits = values.shape[:1] == (graph.num_edges,)  # If not, `send` will say so.
    return first_rows(values, onto_first(graph, count).num_edges) if fits else values


def first_rows(x: Tensor, count: int) -> Tensor:
    return x if len(x) == count else x[:count]


def degree_norms(graph: Graph | BiGraph, dtype: type) -> tuple[Tensor, Tensor]:
    """D^-1/2 at the sources and at the destinations. A BiGraph's sources count edges that leave."""
    norm = degree_norm(graph, dtype=dtype)
    return degree_norm(graph, "outdegree", dtype) if isinstance(graph, BiGraph) else norm, norm
