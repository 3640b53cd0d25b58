"""Reads an edge list, and numbers its nodes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from os.path import basename, getsize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from mpgraph.graph import Graph
from mpgraph.io.edge_columns import (
    USUAL_ENDS,
    USUAL_WEIGHTS,
    find_weight,
    first_ends,
    named_ends,
    with_other_header,
)
from mpgraph.io.formats import read_table
from mpgraph.io.lookalikes import lists_neighbours
from mpgraph.io.strays import ID_ALONE, STRAY_TEXT, check_outer_rows
from mpgraph.io.table import Table, listing
from mpgraph.io.values import composed, factorize_ids, read_numbers

NUMBER_FORMS = r"^\p{Nd}+([,\xa0]\d{3})*(\.\d+)?([eE]\+\d\d)?$"  # 1,000 and 1000.0 and 1e+03
WHOLE_NUMBER = r"(0|[1-9]\d*)(\.00?)?|[1-9]\d{0,2}([,\xa0]\d{3})+|\d(\.\d+)?[eE]\+\d\d"
LARGE_FILE_BYTES = 10_000_000


@dataclass(frozen=True)
class EdgeList:
    """A table of edges whose columns have been identified."""

    table: Table
    source: int
    target: int
    weight: int | None

    def names(self) -> list[str]:
        """The header's names for the source, the target and any weight."""
        columns = [self.source, self.target, self.weight] if self.table.has_header else []
        return [self.table.names[column] for column in columns if column is not None]

    def describe(self) -> str:
        names = [repr(name) if self.table.has_header else name for name in self.table.names]
        weights = "no weights" if self.weight is None else f"weights from {names[self.weight]}"
        used = (self.source, self.target, self.weight)
        unused = [name for i, name in enumerate(self.table.names) if name and i not in used]
        rest = f"; not used: {listing(unused)}" if unused else ""
        return f"from {names[self.source]} to {names[self.target]}, {weights}{rest}"

    def endpoints(self) -> tuple[np.ndarray, np.ndarray]:
        """(edges, ids): edges is [E, 2], and its values are positions in the sorted ids."""
        chunks = self.table.filled(self.source).chunks + self.table.filled(self.target).chunks
        codes, ids = factorize_ids(pa.chunked_array(chunks))
        edges = codes.reshape(2, -1).T
        if ids.dtype.kind == "U":
            self._refuse_stray_text(edges, ids)
        return edges, ids

    def _refuse_stray_text(self, edges: np.ndarray, ids: np.ndarray) -> None:
        """Text that got among the ids by accident would pass for further nodes."""
        text = pa.array(ids)

        def matching(pattern: str) -> np.ndarray:
            return np.array(pc.match_substring_regex(text, pattern))

        def refuse(is_stray: np.ndarray, expected: str) -> None:
            if is_stray.any():
                self.table.expect(self.source, ~is_stray[edges[:, 0]], expected)
                self.table.expect(self.target, ~is_stray[edges[:, 1]], expected)

        refuse(matching(STRAY_TEXT), ID_ALONE)

        is_plain = matching(r"^\d+$")
        is_twin = matching(NUMBER_FORMS) & ~is_plain
        plain = [str(value_of(number)).removesuffix(".0") for number in ids[is_twin]]
        is_twin[is_twin] = pc.is_in(pa.array(plain, pa.string()), text.filter(is_plain))
        refuse(is_twin, "plain digits as elsewhere, or there would be two nodes.")

        names = self.names()[:2] or ["source", "target"]
        is_words = (ids == names[0])[edges[:, 0]] & (ids == names[1])[edges[:, 1]]
        if len(ids) > 4 and np.count_nonzero(~is_plain) <= 2:  # One row of words among numbers.
            is_word = ~is_plain[edges]
            is_words |= is_word.all(axis=1) & (is_word.sum() == 2)
        self.table.expect(self.source, ~is_words, "an id, not a header, units or a footer.")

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
    """Read an edge list (Parquet, or CSV, TSV or SNAP text, gzipped or not) as a directed Graph.

    Each row is one edge, in the file's order. Nodes are numbered in the order of their ids, which
    `node_feat["id"]` holds: as int64 if all are whole numbers, else as strings. Weights are in
    `edge_feat["weight"]`, [E, 1].

    Args:
        path: the file.
        source: the name of the column that edges start from; found from the header by default.
            Without a header, the columns are "column 1", "column 2" and so on.
        target: likewise, of the column that they lead to.
        weight: the name of the weight column, or False for none. By default it is the column
            called "weight" or, with no header, a third column of numbers.
        header: whether the first row holds column names; worked out from the file by default.
        progress: show a bar on standard error if the file is large.
    """
    with reading_bar([path], progress) as bar:
        edge_list = read_edge_list(path, source=source, target=target, weight=weight, header=header)
        bar.update()
        edges, ids = by_value(*edge_list.endpoints())
        bar.update()
        graph = Graph(edges, len(ids), {"id": ids}, edge_list.weights())
        bar.update()
    return graph


def by_value(edges: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ids that np.savetxt or a spreadsheet wrote as 2.0 or 1,000 become the integers they were."""
    if ids.dtype.kind != "U" or not all(map(re.compile(WHOLE_NUMBER).fullmatch, ids)):
        return edges, ids
    values, ranks = np.unique([value_of(text) for text in ids], return_inverse=True)
    if len(values) < len(ids) or (values % 1).any() or values[-1] >= 2**53:
        return edges, ids
    return ranks[edges], values.astype(np.int64)


def value_of(number: str) -> float:
    return float(number.replace(",", "").replace("\xa0", ""))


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
    nodes: Sequence[str] = (),
    earlier_names: Sequence[str] = (),
) -> EdgeList:
    """Identify the columns of an edge list; the first five arguments are those of `read_edges`.

    `nodes`, the ids that edges may name, settles whether the first row is a header.
    `earlier_names` are the source, target and weight columns of another file, tried first.
    """
    if (source is None) != (target is None):
        raise ValueError("Name both the source and the target column, or neither.")
    given, usual = ([source, target], []) if source and target else (earlier_names[:2], USUAL_ENDS)
    table = read_table(path)
    if header is not False and source not in table.names:  # "column 2" names no header.
        table = table.with_known_header(names for names in (given, *usual) if names)
    ends = named_ends(table, given, usual)
    if not ends:
        is_named = header is None and (source or isinstance(weight, str))
        table = with_other_header(table, True if is_named else header, nodes)
    check_outer_rows(table)

    if isinstance(weight, str):
        weight_column: int | None = table.require(weight)
    else:
        weight_column = find_weight(table, ends, [*earlier_names[2:], *USUAL_WEIGHTS])
    if source and target:
        ends = [table.require(source), table.require(target)]
    ends = ends or first_ends(table, weight_column)
    if ends[0] == ends[1]:
        raise ValueError(f"The source and the target are the same column, {source!r}.")
    if not source and lists_neighbours(table, *ends):
        raise ValueError(
            f"{table.path} may be an adjacency list: {table.names[ends[1]]!r} holds lists of ids. "
            "Write a row for each edge. If each cell is one id, name the ends with --source and "
            "--target."
        )
    if weight is False or weight_column in ends:
        weight_column = None
    for column, cells in enumerate(table.columns):
        if weight is True and weight_column is None and column not in ends:
            expected = "no NetworkX attributes. Write the file with nx.write_weighted_edgelist."
            table.expect(column, ~pc.match_like(cells, "{%_weight_:%").to_numpy(), expected)
    return EdgeList(table, ends[0], ends[1], weight_column)
