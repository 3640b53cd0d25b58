"""Node tables: what each column is for, and the ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Self

import numpy as np
import pyarrow.compute as pc

from mpgraph.io.formats import read_table
from mpgraph.io.labels import find_split_columns
from mpgraph.io.strays import check_ids, check_outer_rows
from mpgraph.io.table import Table, key, listing
from mpgraph.io.values import factorize

USUAL_IDS = ["id", "nodeid", "node"]
ID_ENDING = r"([_ -](?i:id)|[a-z]I[dD])$"
# Such a column holds row numbers, or follows a trailing separator.
UNNAMED = r"|#|Unnamed: \d+(\.\d+)*|\.\.\.\d+"
COUNTER = r"index|idx|level0|row(id|n[ro]|num(ber)?|names?)?|n[ro]"


@dataclass(frozen=True)
class Roles:
    """What each column of a node table is for."""

    id: int
    label: int
    split: list[int]
    features: list[int]

    @classmethod
    def find(
        cls, table: Table, label: str, id: str | None, split: str | None, ignore: Sequence[str]
    ) -> Self:
        label_column = table.require(label)
        for role, name in (("ids", id), ("split", split)):
            if name is not None and table.require(name) == label_column:
                raise ValueError(f"Column {label!r} cannot hold both the {role} and the labels.")
        taken = {label_column, *map(table.require, ignore)}
        free = [column for column in range(len(table.columns)) if column not in taken]
        parts = find_split_columns(table, free) if split is None else [table.require(split)]
        free = [column for column in free if column not in parts]
        id_column = find_id_column(table, free) if id is None else table.require(id)
        features = [c for c in free if c != id_column and not is_index(table, c)]
        return cls(id_column, label_column, parts, features)


def is_distinct(table: Table, column: int) -> bool:
    return pc.count_distinct(table.columns[column]).as_py() == len(table)


def is_unnamed(table: Table, column: int) -> bool:
    return re.fullmatch(UNNAMED, table.names[column]) is not None


def is_numbered(table: Table, column: int) -> bool:
    return pc.all(pc.ascii_is_decimal(table.columns[column])).as_py()


def is_index(table: Table, column: int) -> bool:
    """Whether the column has no name, or numbers the rows under one such as "index"."""
    if re.fullmatch(COUNTER, table.keys[column]):
        return is_numbered(table, column) and is_distinct(table, column)
    return is_unnamed(table, column)


def find_id_column(table: Table, free: Sequence[int]) -> int:
    """Of the `free` columns, the one called "id" or the like, else the first."""
    usual = table.find(USUAL_IDS)
    if usual is not None and usual in free:
        return usual
    if not free:
        raise ValueError(f"{table.path} has no column of node ids.")
    named = [column for column in free if not is_index(table, column)]
    for column in named:
        if re.search(ID_ENDING, table.names[column]) and is_distinct(table, column):
            return column
    # pandas and R write row numbers in front of the ids, and these would pass for other nodes.
    found = free[0]
    has_row_numbers = is_index(table, found) and is_numbered(table, found)
    if has_row_numbers and is_unnamed(table, found):
        for column in [i for i in free if not is_unnamed(table, i)][:1]:
            has_fractions = pc.match_substring_regex(table.columns[column], r"^[-+]?\d*[.,]\d")
            if is_distinct(table, column) and not pc.any(has_fractions).as_py():
                found = column
    ids = table.columns[found]
    for column in free if has_row_numbers else free[1:2]:
        cells = table.columns[column]
        if is_unnamed(table, column) or not is_distinct(table, column) or cells.equals(ids):
            continue
        shared = pc.sum(pc.is_in(cells, ids.combine_chunks())).as_py() / len(table)
        if shared == 1 or (has_row_numbers and shared > 0.5):
            names = listing(table.names[i] for i in (found, column))
            raise ValueError(f"{table.path}: either of {names} may hold the ids. Pass one to --id.")
    return found


def read_node_table(path: str | PathLike, known_column: str) -> Table:
    """The rows below the header, which is the first row that names `known_column`."""
    table = read_table(path, known_column)
    for first, *cells in table.head():
        # A header's names differ, while a row of labels repeats a few.
        values = list(filter(None, cells))
        if key(first) == key(known_column) and 1 < len(set(values)) <= 2 * len(values) / 3:
            raise ValueError(
                f"{table.path} may be transposed: {first!r} heads a row. Write a row for each node."
            )
        if key(known_column) in map(key, [first, *cells]) or table.has_header:
            break
    table = table.with_known_header([[known_column]])
    if not table.has_header and key(known_column) in map(key, table.title):
        raise table.misfit_header()
    if not table.has_header:  # Then the message lists what seems to be the header.
        table = table.below_header(int(np.argmax([any(row[1:]) for row in table.head()])))
    table.require(known_column)
    check_outer_rows(table)
    return table


def read_ids(table: Table, column: int) -> list[str]:
    """The ids as they are written, checked to be present and distinct."""
    check_ids(table, column)
    codes, _ = factorize(table.filled(column))
    first_rows = np.unique(codes, return_index=True)[1][codes]
    is_first = first_rows == np.arange(len(codes))
    earlier = f"{table.unit} {table.lines[first_rows[np.argmin(is_first)]]}"
    table.expect(column, is_first, f"a new id, but this is already on {earlier}.")
    return table.columns[column].to_pylist()
