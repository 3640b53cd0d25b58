"""Cora, Citeseer and Pubmed with the papers' split, from Planetoid's files."""

from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from mpgraph import safe_pickle
from mpgraph.csr.ids import check_matrix
from mpgraph.dataset import download
from mpgraph.dataset.base import NodeDataset, citation_graph, normalize_rows

VALIDATION_NODES = 500
# The files are pickles, and may name nothing else.
ALLOWED = safe_pickle.NUMPY | {
    ("scipy.sparse.csr", "csr_matrix"): safe_pickle.Record,
    ("__builtin__", "list"): list,
    ("collections", "defaultdict"): defaultdict,
}


class CitationDataset(NodeDataset):
    """A citation graph (Sen et al. 2008) with the split of Yang, Cohen and Salakhutdinov (2016).

    The row-normalised words are in `features` (sparse) and in `graph.node_feat["words"]` (dense).
    15 nodes of Citeseer have no words, and the label -1.

    Args:
        name: "cora", "citeseer" or "pubmed".
        data_dir: The folder with the `ind.NAME.*` files. By default they are taken from the folder
            `MPGRAPH_DATA` if it has them, and else downloaded once into the user's cache.
        symmetry_edges: PGL's argument. The files already list each citation both ways.
        self_loop: Add a loop at each node that lacks one.
    """

    def __init__(
        self,
        name: str,
        data_dir: str | PathLike | None = None,
        *,
        symmetry_edges: bool = True,
        self_loop: bool = True,
    ) -> None:
        self.name = name.lower()
        folder = download.planetoid_folder(self.name, data_dir)
        try:
            words, labels, edges, num_train, test = read_planetoid(folder / f"ind.{self.name}")
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(
                f"The files ind.{self.name}.* in {folder} are not Planetoid's, or are damaged; "
                f"fetch them again. {error}"
            ) from error
        features = normalize_rows(words)
        graph = citation_graph(edges, features, symmetry_edges, self_loop)
        validation = np.arange(num_train, num_train + VALIDATION_NODES)
        super().__init__(graph, features, labels, np.arange(num_train), validation, np.sort(test))


def read_planetoid(stem: Path) -> tuple[Any, np.ndarray, np.ndarray, int, np.ndarray]:
    """(words, labels, edges, the number of training nodes, the test nodes)."""

    def load(part: str) -> Any:
        with open(f"{stem}.{part}", "rb") as file:
            return safe_pickle.load(file, ALLOWED)

    neighbours = load("graph")
    count = len(neighbours)
    edges = np.array([(u, v) for u, others in neighbours.items() for v in others], np.int64)
    if edges.min() < 0 or edges.max() >= count:
        raise ValueError(f"The graph has {count} nodes, but edges at other ids.")

    # "all" holds the first nodes in order, and "t" the test nodes in the order of the index file.
    test = np.array(Path(f"{stem}.test.index").read_bytes().split(), np.int64)
    stored = scipy.sparse.vstack([as_matrix(load("allx")), as_matrix(load("tx"))], format="coo")
    nodes = np.concatenate([np.arange(stored.shape[0] - len(test)), test])
    if len(set(nodes.tolist())) != stored.shape[0]:
        raise ValueError("The test index does not match the features.")
    words = scipy.sparse.csr_matrix(
        (stored.data, (nodes[stored.row], stored.col)), (count, stored.shape[1])
    )
    labels = np.full(count, -1)
    labels[nodes] = np.vstack([load("ally"), load("ty")]).argmax(axis=1)
    return words, labels, edges, len(load("y")), test


def as_matrix(record: safe_pickle.Record) -> scipy.sparse.csr_matrix:
    parts = tuple(np.asarray(record.state[key]) for key in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_matrix(parts, record.state["_shape"])
    check_matrix(matrix)
    return matrix
