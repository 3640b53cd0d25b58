"""Decides whether an edge list has a header and which columns are the ends, or refuses to."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mpgraph.io.lookalikes import doubt_about, is_array, may_be_column_numbers
from mpgraph.io.table import Rows, Table, heads_numbers, is_number, listing, resembles, words_of
from mpgraph.io.values import holds_numbers

END_WORDS = (
    "source/target source/destination source/dest src/dst src/dest src/tgt from/to start/end "
    "origin/destination head/tail citing/cited sender/receiver sender/recipient caller/callee"
)
USUAL_ENDS = [
    [word + suffix for word in pair.split("/")]
    for suffix in ("", "id", "node", "nodeid")
    for pair in END_WORDS.split()
]
ROW_NUMBERS = {"", "id", "edge", "edgeid", "index", "idx", "row", "no", "nr", "unnamed:0"}
NO_WEIGHT = r"time|date|year|stamp|type|label|^ts?$|id$"
NAME_THEM = "Head the ends 'source' and 'target', or pass their names to --source and --target."


def named_ends(table: Table, known: Rows) -> list[int]:
    """The columns of the first pair of names in `known` that the table has, if any."""
    for names in known:
        found = [column for name in names if (column := table.find([name])) is not None]
        if len(found) == 2:
            return found
    return []


def with_other_header(table: Table, header: bool | None, nodes: Sequence[str]) -> Table:
    """The edges of a table in which no row has the usual names. `nodes` may be empty."""
    may_have_header = header is not False and not table.has_header
    while may_have_header and is_title(table.head()):
        table = table.from_row(1)
    if is_array(table):
        raise ValueError(
            f"{table.path} may be an adjacency matrix, a table of each node's neighbours or a "
            "[2, E] array, not a row for each edge. In Python, use from_scipy of mp.Graph or "
            f"mp.BiGraph, or from_edge_index. If it lists edges: {NAME_THEM}"
        )
    header = may_have_header and (header or is_header(table, nodes))
    if header is None:
        raise table.error(
            0,
            f"{listing(table.head()[0])} could be a header or an edge. Head the ends 'source' and "
            "'target', or in Python pass header=True or header=False.",
        )
    return table.below_header(0) if header else table


def is_title(rows: Rows) -> bool:
    """Whether the first row is a title: padded by a spreadsheet, or above a header of numbers."""
    if len(rows) < 2 or any(map(is_number, rows[0])) or resembles(rows[0][0], rows[1:]):
        return False
    return not any(rows[0][1:]) or heads_numbers(rows[1:])[:2] == [True, True]


def is_header(table: Table, nodes: Sequence[str]) -> bool | None:
    """Whether the first row names the columns, or None if that is in doubt."""
    first, *rest = rows = table.head()
    ends = first[:2]
    if rest and may_be_column_numbers(table):
        return None
    if any(cell in nodes for cell in ends):
        return False
    if not rest:  # Words alone may be the header of an empty list.
        return False if re.search(r"\d", "".join(first)) else None
    if all(map(is_number, ends)) and not any(is_number(cell) for row in rest for cell in row):
        return None  # Numbered columns above names.
    if any(map(is_number, first)):
        is_numbered = all(cell.isdecimal() for row in rest for cell in row[:2])
        return None if is_numbered and any(heads_numbers(rows)[:2]) else False
    # Files that were joined repeat their header, so a copy of the row shows nothing.
    is_copy = pc.and_(*(pc.equal(cells, end) for cells, end in zip(table.columns, ends)))
    others = table.without(is_copy.to_numpy())
    rest = others.head()
    is_met_again = (pc.any(pc.is_in(cells, pa.array(ends))).as_py() for cells in others.columns[:2])
    if not rest or any(is_met_again):
        return False
    if any(heads_numbers([first, *rest])):
        return True
    if any(resembles(cell, rest) for cell in ends):
        return False
    return True if nodes else None


def find_weight(table: Table, ends: Sequence[int], names: Sequence[str]) -> int | None:
    """The column with one of `names`. Without a header row, the third if it holds numbers."""
    named = table.find(names)
    has_header_row = table.has_header and table.names not in table.comments
    if named is not None or has_header_row or len(table.columns) < 3 or 2 in ends:
        return named
    is_weight = holds_numbers(table.columns[2][:1000]) and not re.search(NO_WEIGHT, table.keys[2])
    return 2 if is_weight else None


def first_ends(table: Table, weight: int | None) -> list[int]:
    """The first two columns that may hold ids."""
    if len(table.columns) < 2:
        raise ValueError(f"{table.path} has one column; expected at least two.")
    # Without a header, the weights were only taken by position, and may be ids as well.
    free = [i for i in range(len(table.columns)) if i != weight or not table.has_header]
    ends = [i for i in free if table.keys[i] not in ROW_NUMBERS][:2]
    ends = ends if len(ends) == 2 else [0, 1]
    if table.has_header and weight in ends and table.keys[weight] != "w":  # v,w are two nodes.
        raise ValueError(f"{table.path} has weights, but not two ends beside them. {NAME_THEM}")
    if doubt := doubt_about(table, ends, free):
        raise ValueError(f"{table.path}: {doubt} {NAME_THEM}")
    headers = [table.names] if table.has_header else table.comments
    return ends[::-1] if any(is_reversed(*(row[i] for i in ends)) for row in headers) else ends


def is_reversed(first: str, second: str) -> bool:
    """Whether the names' words put the target first, as in to_user,from_user."""
    sources, targets = map(set, zip(*(pair.split("/") for pair in END_WORDS.split())))
    one, two = words_of(first), words_of(second)
    return bool(one & targets and two & sources) and not (one & sources and two & targets)
