"""What every data set holds, and the preparation that the citation graphs share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from mpgraph.graph import Graph


@dataclass(eq=False, repr=False)
class NodeDataset:
    """A graph whose nodes are to be classified. Build one to train on your own arrays.

    Attributes:
        graph: The graph, with N nodes.
        features: `[N, F]`, a NumPy array (which may be memory-mapped) or a SciPy CSR matrix.
        y: `[N]`, each node's class, or -1 where it is unknown.
        train_index: The nodes to train on.
        val_index: The nodes that decide when to stop.
        test_index: The nodes that are scored once, at the end.
    """

    graph: Graph
    features: Any
    y: np.ndarray
    train_index: np.ndarray
    val_index: np.ndarray
    test_index: np.ndarray

    @property
    def num_classes(self) -> int:
        """The number of classes."""
        return int(np.max(self.y)) + 1

    @cached_property
    def class_names(self) -> list[str]:
        """A name for each class; its number, if the data has no names."""
        return [str(number) for number in range(self.num_classes)]

    @cached_property
    def ids(self) -> list[str]:
        """Each node's id in the data's own files; its number, if they have no ids."""
        return [str(node) for node in range(self.graph.num_nodes)]

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.graph.num_nodes} nodes, {self.graph.num_edges} edges, "
            f"{self.features.shape[1]} features, {self.num_classes} classes)"
        )


def normalize_rows(words: Any) -> scipy.sparse.csr_matrix:
    """A float32 copy in which each row sums to 1, or is empty."""
    words = scipy.sparse.csr_matrix(words, dtype=np.float32, copy=True)
    words.eliminate_zeros()
    totals = abs(words) @ np.ones(words.shape[1], np.float32)
    words.data /= np.repeat(totals, np.diff(words.indptr))
    return words


def citation_graph(
    edges: np.ndarray, words: scipy.sparse.csr_matrix, symmetry_edges: bool, self_loop: bool
) -> Graph:
    """PGL's graph: each edge once, and the words as a dense node feature."""
    count = words.shape[0]
    src, dst = edges.astype(np.int64).T
    keys = [src * count + dst]
    if symmetry_edges:
        keys.append(dst * count + src)
    if self_loop:
        keys.append(np.arange(count) * (count + 1))
    ordered = np.sort(np.concatenate(keys))
    distinct = ordered[np.diff(ordered, prepend=-1) > 0]
    return Graph(np.stack(np.divmod(distinct, count), axis=1), count, {"words": words.toarray()})
