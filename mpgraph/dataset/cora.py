"""Cora as PGL has it. The data is bundled; scripts/pack_cora.py made it from the LINQS files."""

from os import PathLike
from pathlib import Path

import numpy as np
import scipy.sparse

from mpgraph.dataset.base import NodeDataset, citation_graph, normalize_rows

BUNDLED = Path(__file__).with_name("cora.npz")


class CoraDataset(NodeDataset):
    """2,708 papers in 7 topics, with 1,433 words (McCallum et al. 2000; Sen et al. 2008).

    The node order, class numbers and split are PGL's: rows 0-139 train, 200-499 validate and
    500-1499 test. For the papers' split use `CitationDataset("cora")`. The row-normalised words
    are in `features` (sparse) and in `graph.node_feat["words"]` (dense).

    Args:
        symmetry_edges: Add the reverse of each edge. Without it, edges run from the cited paper
            to the citing one.
        self_loop: Add a loop at each node.
        data_dir: A folder with `cora.content` and `cora.cites`, read instead of the bundled copy.
    """

    def __init__(
        self,
        symmetry_edges: bool = True,
        self_loop: bool = True,
        data_dir: str | PathLike | None = None,
    ) -> None:
        self.ids, words, labels, self.class_names, edges = (
            read_bundled() if data_dir is None else read_folder(Path(data_dir))
        )
        features = normalize_rows(words)
        graph = citation_graph(edges, features, symmetry_edges, self_loop)
        super().__init__(
            graph, features, labels, np.arange(140), np.arange(200, 500), np.arange(500, 1500)
        )


def read_bundled() -> tuple:
    with np.load(BUNDLED) as packed:
        indices = packed["words_indices"]
        parts = (np.ones(len(indices), np.float32), indices, packed["words_indptr"])
        return (
            [str(paper) for paper in packed["ids"].tolist()],
            scipy.sparse.csr_matrix(parts, tuple(packed["words_shape"])),
            packed["labels"].astype(np.int64),
            packed["class_names"].tolist(),
            packed["edges"],
        )


def read_folder(folder: Path) -> tuple:
    from mpgraph.io import read_linqs

    if not (folder / "cora.content").exists():
        raise FileNotFoundError(
            f"{folder} has no cora.content. For the ind.cora.* files and the papers' split, use "
            "CitationDataset('cora'), which is --dataset planetoid-cora."
        )
    return read_linqs(folder / "cora.content")
