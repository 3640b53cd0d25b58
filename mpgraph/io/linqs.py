"""The LINQS text format: NAME.content (id, words, class) and NAME.cites (cited, citing)."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

from mpgraph.io.edges import read_edge_list
from mpgraph.io.features import Feature, feature_matrix
from mpgraph.io.formats import read_table
from mpgraph.io.nodes import read_ids
from mpgraph.io.table import Table
from mpgraph.io.values import encode


class Linqs(NamedTuple):
    """A LINQS data set as it is written. Edges run from the cited paper to the citing one."""

    ids: list[str]
    words: scipy.sparse.csr_matrix
    labels: np.ndarray
    class_names: list[str]
    edges: np.ndarray


def read_linqs(content: str | PathLike, cites: str | PathLike | None = None) -> Linqs:
    """Read NAME.content and, unless `cites` names another file, NAME.cites beside it.

    As in PGL, nodes keep the file's order and classes are numbered as they first appear.
    """
    table = read_content(content)
    ids = read_ids(table, 0)
    words = feature_matrix(table, [Feature(name) for name in table.names[1:-1]], [])
    labels, class_names = encode(table.filled(-1))
    citations = read_edge_list(cites or Path(content).with_suffix(".cites"), header=False)
    edges = citations.between(ids, table.path)
    words = scipy.sparse.csr_matrix(words)
    return Linqs(ids, words, labels.astype(np.int64), class_names.to_pylist(), edges)


def is_content(path: str | PathLike) -> bool:
    return ".content" in Path(path).suffixes[-2:]


def read_content(path: str | PathLike, label: str = "label") -> Table:
    """A .content file as a node table, with the header that the format implies."""
    table = read_table(path)
    if len(table.columns) < 3:
        raise ValueError(f"{path} has two columns; expected an id, the words and a class.")
    return replace(table, names=["id", *word_columns(len(table.columns) - 2), label])


def word_columns(count: int) -> list[str]:
    return [f"word {number + 1}" for number in range(count)]
