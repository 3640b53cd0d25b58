"""Decides whether an edge list has a header and which columns are the ends, or refuses to."""

import re
from collections.abc import Sequence
from functools import cache, reduce

import pyarrow as pa
import pyarrow.compute as pc

from mpgraph.io.lookalikes import (
    COMPARED_COLUMNS,
    COMPARED_ROWS,
    doubt_about,
    either,
    holds_times,
    is_array,
    likeliest_ends,
    may_be_column_numbers,
    may_be_period,
)
from mpgraph.io.table import (
    Rows,
    Table,
    heads_numbers,
    is_number,
    key,
    listing,
    resembles,
    words_of,
)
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
SOURCE_WORDS, TARGET_WORDS = map(set, zip(*(pair.split("/") for pair in END_WORDS.split())))
PERIOD_NAMES = {"from", "to", "start", "end"}
USUAL_WEIGHTS = ["weight", "weights", "edgeweight", "w"]
ROW_NUMBERS = {"", "id", "edge", "edgeid", "index", "idx", "row", "no", "nr", "unnamed:0"}
NO_WEIGHT = r"time|date|year|stamp|type|label|^ts?$|id$"
NAME_THEM = "Head the ends 'source' and 'target', or pass their names to --source and --target."


def named_ends(table: Table, given: Sequence[str], usual: Rows) -> list[int]:
    """The columns with the `given` names, else the likeliest with `usual` ones, if any."""
    pairs = []
    for names in (given, *usual):
        if len(names) == 2 and set(map(key, names)) <= set(table.keys):
            pairs.append([table.require(name) for name in names])
            if names is given or (len(pairs) == 1 and key(names[0]) in ("source", "src")):
                return pairs[0]
    if not pairs:
        return []
    ends = pairs[0]
    named = [pair for pair in pairs[1:] if table.keys[pair[0]] not in PERIOD_NAMES]
    in_front = [pair for pair in named if max(pair) < min(ends)]
    if in_front and is_period(table, ends):
        return in_front[0]
    if rivals := rival_ends(table, ends, named):
        raise ValueError(f"{table.path}: {either(table, ends, rivals)} {NAME_THEM}")
    return ends


def is_period(table: Table, ends: Sequence[int]) -> bool:
    return table.keys[ends[0]] in PERIOD_NAMES and may_be_period(table, *ends)


def rival_ends(table: Table, ends: Sequence[int], named: Sequence[list[int]]) -> Sequence[int]:
    """Two columns that are as likely the ends as `ends` are. `named` pairs have usual names."""
    no_ids = {*ROW_NUMBERS, *USUAL_WEIGHTS, *PERIOD_NAMES}
    free = [i for i, name in enumerate(table.keys) if name not in no_ids and i not in ends]
    free = [i for i in free[:COMPARED_COLUMNS] if not holds_times(table, i)]
    if len(free) < 2:
        return ()
    in_front = [i for i in free if i < min(ends)]

    @cache
    def values(column: int) -> pa.Array:
        return pc.unique(table.columns[column][:COMPARED_ROWS])

    period = is_period(table, ends)
    if period and (named or holds_times(table, ends[0])):
        return named[0] if named else free[:2]
    # Users and items share no ids. But unlike kinds or colours, they are many.
    many = min(20, len(values(ends[0])))
    if period and len(in_front) > 1 and any(len(values(i)) >= many for i in in_front):
        return in_front[:2]
    rivals: list[Sequence[int]] = [pair for pair in named if max(pair) < min(ends)]
    compared = free if period else in_front
    if table.keys[ends[0]] in PERIOD_NAMES and len(compared) > 1:
        shared, pair = likeliest_ends({i: values(i) for i in compared}, len(values(ends[0])))
        rivals += [pair] if shared > 0.3 else []
    for pair in rivals:
        # The nodes' names beside their ids are as many as the ids, and give the same graph.
        if any(len(values(i)) != len(values(end)) for i, end in zip(pair, ends)):
            return pair
    return ()


def with_other_header(table: Table, header: bool | None, nodes: Sequence[str]) -> Table:
    """The edges of a table in which no row has the usual names. `nodes` may be empty."""
    may_have_header = header is not False and not table.has_header
    if may_have_header and title_may_be_header(table) and is_header(table, nodes) is False:
        raise table.misfit_header()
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


def title_may_be_header(table: Table) -> bool:
    """Whether the line above the rows names two ends, or is one cell short, as R writes it."""
    names, width = table.title, len(table.columns)
    if not 2 <= len(names) <= width + 1:
        return False
    words = set().union(*map(words_of, names))
    # Spaces cut any title into cells.
    is_short = len(names) == width - 1 and table.separator != " "
    is_worded = not any(name[:1].isdigit() for name in names)
    return bool(words & SOURCE_WORDS and words & TARGET_WORDS) or (is_short and is_worded)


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
    if all(map(is_number, ends)):
        return False
    # A name may be a number, as a year is. But such a row is never surely a header.
    has_number = any(map(is_number, first))
    is_numbered = all(cell.isdecimal() for row in rest for cell in row[:2])
    if has_number and is_numbered:
        return None if any(heads_numbers(rows)[:2]) else False
    if any(is_number(cell) and resembles(cell, rest) for cell in ends):
        return False
    # Files that were joined repeat their header, so a copy of the row shows nothing.
    is_copy = reduce(pc.and_, map(pc.equal, table.columns, first[:3] if has_number else ends))
    others = table.without(is_copy.to_numpy())
    rest = others.head()
    is_met_again = (pc.any(pc.is_in(cells, pa.array(ends))).as_py() for cells in others.columns[:2])
    if not rest or any(is_met_again):
        return False
    if any(heads_numbers([first, *rest])):
        return None if has_number else True
    if any(resembles(cell, rest) for cell in ends):
        return False
    return True if nodes and not has_number else None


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
    one, two = words_of(first), words_of(second)
    is_forward = one & SOURCE_WORDS and two & TARGET_WORDS
    return bool(one & TARGET_WORDS and two & SOURCE_WORDS) and not is_forward
