"""The graphs that kernels are timed on: their sizes, their skew and the order of their nodes."""

import itertools
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np

from mpgraph.bench.synthetic import DISTRIBUTIONS, SKEW, random_edges
from mpgraph.graph import Graph

CITATION_GRAPHS = ("cora", "citeseer", "pubmed")
GRAPHS = DISTRIBUTIONS + CITATION_GRAPHS
ORDERS = ("given", "random", "degree", "rcm")


def variants(
    graph: Graph | str,
    sizes: Sequence[tuple[int, int]],
    skews: Sequence[float | None],
    data_dir: str | PathLike | None,
) -> Iterator[tuple[Graph, float | None]]:
    """A generated graph at each size and skew that applies to it, or any other as it is."""
    if isinstance(graph, Graph):
        yield graph, None
    elif graph in CITATION_GRAPHS:
        yield _citation_graph(graph, data_dir), None
    else:
        if graph == "grid":  # Its nodes decide its edges.
            sizes = list(dict(sizes).items())
        for size, skew in itertools.product(sizes, skews if graph == "power-law" else [None]):
            edges = random_edges(graph, *size, skew=SKEW if skew is None else skew)
            yield Graph(edges, size[0]), skew


def _citation_graph(name: str, data_dir: str | PathLike | None) -> Graph:
    from mpgraph import dataset

    if name == "cora" and data_dir is None:
        return dataset.CoraDataset().graph  # Bundled, so it needs no network.
    return dataset.CitationDataset(name, data_dir).graph


def renumbered(graph: Graph, order: str) -> Graph:
    """The same graph with its nodes in one of ORDERS."""
    if order == "given":
        return graph
    edges, count = np.asarray(graph.edges), graph.num_nodes
    if order == "random":
        old_ids = np.random.default_rng(0).permutation(count)
    elif order == "degree":
        old_ids = np.argsort(-np.bincount(edges.ravel(), minlength=count), kind="stable")
    else:
        from scipy.sparse import csgraph, csr_array

        matrix = csr_array((np.ones(len(edges), bool), tuple(edges.T)), (count, count))
        old_ids = csgraph.reverse_cuthill_mckee(matrix)
    return Graph(np.argsort(old_ids)[edges], count)


def by_destination(graph: Graph) -> Graph:
    """The same edges sorted by destination, with both indexes built, as every contender gets."""
    graph = Graph(np.asarray(graph.edges)[graph.csr("dst")[2]], graph.num_nodes)
    graph.csr("src")
    return graph


def statistics(graph: Any) -> dict[str, Any]:
    """The fields of a Result that describe the graph."""
    if not graph.num_edges:
        raise ValueError("The graph has no edges, so there is nothing to time.")
    degree = np.diff(graph.csr("dst")[0])
    return {
        "num_nodes": len(degree),
        "num_edges": int(degree.sum()),
        "median_degree": float(np.median(degree)),
        "max_degree": int(degree.max()),
        "degree_deviation": float(degree.std()),
        "empty_rows": int((degree == 0).sum()),
    }
