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
from mpgraph.io.table import Table, listing
from mpgraph.io.values import factorize

USUAL_IDS = ["id", "nodeid", "node"]
ID_ENDING = r"([_ -](?i:id)|[a-z]I[dD])$"
# Such a column holds row numbers, or follows a trailing separator.
UNNAMED = ("", "#", "Unnamed: 0")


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
        features = [c for c in free if c != id_column and table.names[c] not in UNNAMED]
        return cls(id_column, label_column, parts, features)


def find_id_column(table: Table, free: Sequence[int]) -> int:
    """Of the `free` columns, the one called "id" or the like, else the first."""

    def is_distinct(column: int) -> bool:
        return pc.count_distinct(table.columns[column]).as_py() == len(table)

    usual = table.find(USUAL_IDS)
    if usual is not None and usual in free:
        return usual
    if not free:
        raise ValueError(f"{table.path} has no column of node ids.")
    for column in free:
        if re.search(ID_ENDING, table.names[column]) and is_distinct(column):
            return column
    # pandas and R write row numbers in front of the ids, and these would pass for other nodes.
    first = table.columns[free[0]]
    is_numbered = table.names[free[0]] in UNNAMED and pc.all(pc.ascii_is_decimal(first)).as_py()
    for column in filter(is_distinct, free[1:2]):
        cells = table.columns[column]
        if is_numbered and not pc.any(pc.match_substring_regex(cells, r"^[-+]?\d*[.,]\d")).as_py():
            return column
        if pc.all(pc.is_in(cells, first.combine_chunks())).as_py() and not cells.equals(first):
            names = listing(table.names[i] for i in free[:2])
            raise ValueError(f"{table.path}: either of {names} may hold the ids. Pass one to --id.")
    return free[0]


def read_node_table(path: str | PathLike, known_column: str) -> Table:
    """The rows below the header, which is the first row that names `known_column`."""
    table = read_table(path, known_column).with_known_header([[known_column]])
    if not table.has_header:  # Then the message lists what seems to be the header.
        table = table.below_header(int(np.argmax([any(row[1:]) for row in table.head()])))
    table.require(known_column)
    table.check_last_row()
    return table


def read_ids(table: Table, column: int) -> list[str]:
    """The ids as they are written, checked to be present and distinct."""
    codes, _ = factorize(table.filled(column))
    first_rows = np.unique(codes, return_index=True)[1][codes]
    is_first = first_rows == np.arange(len(codes))
    earlier = f"{table.unit} {table.lines[first_rows[np.argmin(is_first)]]}"
    table.expect(column, is_first, f"a new id, but this is already on {earlier}.")
    return table.columns[column].to_pylist()
