"""Node tables: their ids, labels and split."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pyarrow.compute as pc

from mpgraph.io.table import Table, key, listing, read_table
from mpgraph.io.values import (
    NO_NUMBER,
    composed,
    factorize,
    first_true,
    holds_numbers,
    require_filled,
)

USUAL_IDS = ["id", "nodeid", "node"]
PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2}


def read_node_table(path: str | PathLike, known_column: str) -> Table:
    """The rows below the header, which is the first row that names `known_column`."""
    table = read_table(path)
    rows = table.head()
    filled = [i for i, row in enumerate(rows) if sum(map(bool, row)) > 1] or [0]
    named = (i for i in filled if key(known_column) in map(key, rows[i]))
    table = table.below_header(next(named, filled[0]))
    table.require(known_column)
    if not len(table):
        raise ValueError(f"{path} has a header but no nodes.")
    return table


def find_id_column(table: Table, taken: Sequence[int | None]) -> int:
    """The column called "id" or the like, else the first one."""
    usual = table.find(USUAL_IDS)
    if usual is not None and usual not in taken:
        return usual
    free = [column for column in range(len(table.columns)) if column not in taken]
    if not free:
        raise ValueError(f"{table.path} has no column of node ids.")
    for column in free:
        named_id = table.names[column].lower().endswith(("_id", " id", "-id"))
        if named_id and pc.count_distinct(table.columns[column]).as_py() == len(table):
            return column
    return free[0]


def read_ids(table: Table, column: int) -> list[str]:
    """The ids as they are written, checked to be present and distinct."""
    require_filled(table, column)
    codes, distinct = factorize(table.columns[column])
    if len(distinct) < len(codes):
        _, first_rows = np.unique(codes, return_index=True)
        row = int(np.argmax(first_rows[codes] != np.arange(len(codes))))
        raise table.error(
            row,
            f"the id {distinct[codes[row]][:40]!r} (column {table.names[column]!r}) is already on "
            f"line {table.line(first_rows[codes[row]])}. Each node needs one row.",
        )
    return table.columns[column].to_pylist()


def read_labels(table: Table, column: int) -> tuple[np.ndarray, list[str]]:
    """(labels, class names); the label is -1 where the cell is empty."""
    cells, name = table.columns[column], table.names[column]
    if holds_numbers(cells):
        row = first_true(
            pc.and_(pc.match_substring_regex(cells, NO_NUMBER), pc.not_equal(cells, ""))
        )
        if row is not None:
            raise table.error(
                row,
                f"the label {cells[row].as_py()!r} stands among numbers. "
                "Leave the cell empty where the label is unknown.",
            )
    codes, classes = factorize(cells)
    labels = codes.astype(np.int64)
    if classes[0] == "":
        labels, classes = labels - 1, classes[1:]
    if len(classes) < 2:
        raise ValueError(
            f"{table.path}: training needs two or more classes, but column {name!r} has "
            f"{listing(classes) or 'none'}."
        )
    if len(classes) > max(20, (labels >= 0).sum() / 2):
        raise ValueError(
            f"{table.path}: column {name!r} has {len(classes):,} different values, most of them "
            "on one node only. The label must be a class, not a measurement or a name."
        )
    return labels, [composed(text) for text in classes]


def read_split(table: Table, column: int) -> np.ndarray:
    """For each node 0 (train), 1 (validation), 2 (test) or -1 (an empty cell)."""
    codes, words = factorize(table.columns[column])
    parts = np.array([PARTS.get(key(word), -2) if word else -1 for word in words])[codes]
    row = first_true(parts == -2)
    if row is not None:
        raise table.error(
            row,
            f"{table.names[column]!r} is {words[codes[row]][:40]!r}; expected train, val, test or "
            "nothing. If this column is no split, leave it out with --ignore.",
        )
    return parts
