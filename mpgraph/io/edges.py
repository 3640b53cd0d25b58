"""Reads an edge list, and numbers its nodes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from os.path import basename, getsize

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from mpgraph.graph import Graph
from mpgraph.io.edge_columns import USUAL_ENDS, USUAL_WEIGHTS, find_ends, split_header
from mpgraph.io.table import Table, listing, read_table
from mpgraph.io.values import (
    composed,
    factorize_ids,
    first_true,
    holds_numbers,
    read_numbers,
    require_filled,
)

LARGE_FILE_BYTES = 10_000_000


@dataclass(frozen=True)
class EdgeList:
    """A table of edges whose columns have been identified."""

    table: Table
    source: int
    target: int
    weight: int | None
    has_header: bool

    def names(self) -> list[str]:
        """The header's names for the source, the target and any weight."""
        columns = [self.source, self.target, self.weight] if self.has_header else []
        return [self.table.names[column] for column in columns if column is not None]

    def describe(self) -> str:
        names = [repr(name) if self.has_header else name for name in self.table.names]
        weights = "no weights" if self.weight is None else f"weights from {names[self.weight]}"
        used = (self.source, self.target, self.weight)
        unused = [name for i, name in enumerate(self.table.names) if name and i not in used]
        rest = f"; not used: {listing(unused)}" if unused else ""
        return f"from {names[self.source]} to {names[self.target]}, {weights}{rest}"

    def endpoints(self) -> tuple[np.ndarray, np.ndarray]:
        """(edges, ids): edges is [E, 2], and its values are positions in the sorted ids."""
        ends = (self.source, self.target)
        for column in ends:
            require_filled(self.table, column)
        chunks = [chunk for column in ends for chunk in self.table.columns[column].chunks]
        codes, ids = factorize_ids(pa.chunked_array(chunks, pa.string()))
        edges = codes.reshape(2, -1).T
        if ids.dtype.kind == "U":
            self._refuse_stray_text(edges, ids)
        return edges, ids

    def _refuse_stray_text(self, edges: np.ndarray, ids: np.ndarray) -> None:
        """Text that got among the ids by accident would pass for further nodes."""

        def refuse(node: np.integer, problem: str) -> ValueError:
            return self.table.error(int(np.argmax((edges == node).any(axis=1))), problem)

        header = [np.flatnonzero(ids == name) for name in self.names()[:2]]
        if header and all(map(len, header)):
            row = first_true((edges == np.concatenate(header)).all(axis=1))
            if row is not None:
                raise self.table.error(row, "the header is repeated here. Remove this line.")
        for node in np.flatnonzero(np.strings.find(ids, " #") > 0):
            if re.match(r"\d+ +#( |$)", ids[node]):
                raise refuse(node, f"the id {str(ids[node])[:40]!r} ends in a comment. Remove it.")
        pointed = np.flatnonzero(np.strings.endswith(ids, ".0"))
        known = set(ids.tolist()) if len(pointed) else set()
        for node in pointed:
            if (whole := str(ids[node])[:-2]).isdigit() and whole in known:
                raise refuse(
                    node,
                    f"the ids {whole}.0 and {whole} would be two nodes. Write both in one way.",
                )

    def weights(self) -> dict[str, np.ndarray]:
        """The edge features: {"weight": [E, 1]}, or nothing."""
        if self.weight is None:
            return {}
        advice = "To leave the weights out, pass weight=False (--no-weight)."
        return {"weight": read_numbers(self.table, self.weight, advice).astype(np.float32)[:, None]}

    def between(self, nodes: Sequence[str], nodes_path: PathLike) -> np.ndarray:
        """The edges as [E, 2] positions in `nodes`, which must hold every id that they name."""
        edges, ids = self.endpoints()
        position = {composed(name): row for row, name in enumerate(nodes)}
        rows = np.array([position.get(composed(str(name)), -1) for name in ids.tolist()], np.int32)
        placed = rows[edges]
        if (rows < 0).any():
            row, end = np.argwhere(placed < 0)[0]
            raise self.table.error(
                row,
                f"{str(ids[edges[row, end]])[:40]!r} is not a node of {nodes_path}, whose ids are "
                f"{listing(nodes, 3)}. Add the node, remove the edge, or name another --id column "
                f"({(placed < 0).any(axis=1).sum():,} of {len(edges):,} edges have an unknown id).",
            )
        return placed


def read_edges(
    path: str | PathLike,
    *,
    source: str | None = None,
    target: str | None = None,
    weight: str | bool = True,
    header: bool | None = None,
    progress: bool = True,
) -> Graph:
    """Read an edge list (CSV, TSV or SNAP text, gzipped or not) as a directed Graph.

    Each row is one edge, in the file's order. Nodes are numbered in the order of their ids, which
    `node_feat["id"]` holds: as int64 if all are plain integers, else as strings. Weights are in
    `edge_feat["weight"]`, [E, 1].

    Args:
        path: the file.
        source: the name of the column that edges start from; found from the header by default.
        target: likewise, of the column that they lead to.
        weight: the name of the weight column, or False for none. By default it is the column
            called "weight" or, with no header, a third column of numbers.
        header: whether the first row holds column names; worked out from the file by default.
        progress: show a bar on standard error if the file is large.
    """
    with reading_bar([path], progress) as bar:
        edge_list = read_edge_list(path, source=source, target=target, weight=weight, header=header)
        bar.update()
        edges, ids = edge_list.endpoints()
        bar.update()
        graph = Graph(edges, len(ids), {"id": ids}, edge_list.weights())
        bar.update()
    return graph


def reading_bar(files: Sequence[str | PathLike], shown: bool) -> tqdm:
    """A bar over the three steps of loading, which stays hidden for small files."""
    large = sum(map(getsize, files)) > LARGE_FILE_BYTES
    return tqdm(
        desc=f"reading {' and '.join(map(basename, files))}",
        total=3,
        bar_format="{desc}: step {n} of {total} |{bar:20}| {elapsed}",
        disable=not (shown and large),
    )


def read_edge_list(
    path: str | PathLike,
    *,
    source: str | None = None,
    target: str | None = None,
    weight: str | bool = True,
    header: bool | None = None,
    nodes: Sequence[str] | None = None,
    earlier_names: Sequence[str] = (),
) -> EdgeList:
    """Identify the columns of an edge list; the first five arguments are those of `read_edges`.

    `nodes`, the ids that edges may name, settles whether the first row is a header.
    `earlier_names` are the source, target and weight columns of another file, tried first.
    """
    if (source is None) != (target is None):
        raise ValueError("Name both the source and the target column, or neither.")
    end_names = [(source, target)] if source and target else USUAL_ENDS
    if earlier_names and source is None:
        end_names = [(earlier_names[0], earlier_names[1]), *end_names]
    if header is None and (source or isinstance(weight, str)):
        header = True
    table, has_header = split_header(read_table(path), header, end_names, nodes)
    if not len(table):
        raise ValueError(f"{path} has a header but no edges.")

    weight_column = None
    if isinstance(weight, str):
        weight_column = table.require(weight)
    elif has_header:
        weight_column = table.find([*earlier_names[2:], *USUAL_WEIGHTS])
    elif len(table.columns) > 2 and holds_numbers(table.columns[2][:1000]):
        weight_column = 2
    if source and target:
        ends = table.require(source), table.require(target)
    else:
        ends = find_ends(table, end_names, weight_column)
    if ends[0] == ends[1]:
        raise ValueError(f"The source and the target are the same column, {source!r}.")
    if weight is False or weight_column in ends:
        weight_column = None
    return EdgeList(table, *ends, weight_column, has_header)
