"""Works out which row of an edge list is the header, and which columns are the ends."""

import re
from collections.abc import Sequence
from itertools import combinations

import pyarrow.compute as pc

from mpgraph.io.layout import resembles
from mpgraph.io.table import Table, key, listing
from mpgraph.io.values import NUMBER

END_WORDS = [
    ("source", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("start", "end"),
    ("head", "tail"),
    ("citing", "cited"),
    ("sender", "receiver"),
    ("sender", "recipient"),
]
USUAL_ENDS = [
    (source + suffix, target + suffix)
    for suffix in ("", "id", "node", "nodeid")
    for source, target in END_WORDS
]
USUAL_WEIGHTS = ["weight", "weights", "edgeweight", "w"]
ROW_NUMBERS = {"", "id", "edge", "edgeid", "index", "unnamed:0"}
COMPARED_ROWS, COMPARED_COLUMNS = 1_000_000, 8


def find_ends(table: Table, usual: list[tuple[str, str]], weight: int | None) -> tuple[int, int]:
    """The columns with the usual names, else the first two that may hold ids."""
    for names in usual:
        source, target = (table.find([name]) for name in names)
        if source is not None and target is not None:
            return source, target
    others = [
        i for i, name in enumerate(table.names) if i != weight and key(name) not in ROW_NUMBERS
    ]
    ends = (others[0], others[1]) if len(others) > 1 else (0, 1)
    refuse_likelier_ends(table, ends, weight)
    return ends


def refuse_likelier_ends(table: Table, ends: tuple[int, int], weight: int | None) -> None:
    """Ends share their ids. In `year,user,friend`, the first two columns do not."""
    named = [i for i, name in enumerate(table.names) if name and i != weight]
    columns = sorted({*ends, *named[:COMPARED_COLUMNS]})
    if len(columns) == 2:
        return
    values = {i: pc.unique(table.columns[i][:COMPARED_ROWS]) for i in columns}

    def overlap(pair: tuple[int, int]) -> float:
        one, other = (values[i] for i in pair)
        shared = pc.sum(pc.is_in(one, other)).as_py()
        return shared / (len(one) + len(other) - shared)

    # Two columns of yes and no also share their values, so a pair must name many nodes.
    fewest = min(20, *(len(values[i]) for i in ends))
    pairs = combinations([i for i in columns if len(values[i]) >= fewest], 2)
    best = max(pairs, key=overlap)
    if overlap(best) > max(0.3, 2 * overlap(ends)):
        first, likelier = (listing(table.names[i] for i in pair) for pair in (ends, best))
        raise ValueError(
            f"{table.path}: the edges' ends could be {first} or {likelier}. Head their columns "
            "'source' and 'target', or pass their names to --source and --target."
        )


def split_header(
    table: Table, header: bool | None, usual: list[tuple[str, str]], nodes: Sequence[str] | None
) -> tuple[Table, bool]:
    """The rows that are edges, and whether a header stood above them."""
    rows = table.head()
    if header is False:
        return table, False
    first_edge = next(
        (i for i, row in enumerate(rows) if resembles(row[0] or row[1], rows[i + 1 :])),
        len(rows) - 1,
    )
    for i, row in enumerate(rows[: first_edge + 1]):
        cells = {key(cell) for cell in row}
        if any(key(source) in cells and key(target) in cells for source, target in usual):
            return table.below_header(i), True

    # A spreadsheet pads a title to the width of the table.
    start = next((i for i in range(first_edge) if not is_title(rows[i])), first_edge)
    numbered = all(is_number(cell) for row in rows[first_edge:] for cell in row[:2])
    if numbered and first_edge > start and not any(map(is_number, rows[first_edge - 1])):
        start = first_edge - 1  # The last line of words above a table of numbers.
    if header or is_header(table.from_row(start), nodes):
        return table.below_header(start), True
    return table.from_row(start), False


def is_header(table: Table, nodes: Sequence[str] | None) -> bool:
    """Whether the first row, whose cells are none of the usual names, names the columns."""
    first, *rest = table.head()
    ends = first[:2]
    if any(map(is_number, first)) or not rest:
        return False
    if any(
        cell in (nodes or ()) or pc.any(pc.equal(column[1:], cell)).as_py()
        for cell in ends
        for column in table.columns[:2]
    ):
        return False
    if any(cell and all(is_number(row[i]) for row in rest) for i, cell in enumerate(first)):
        return True
    if any(resembles(cell, rest) for cell in ends):
        return False
    if nodes is not None:
        return True
    raise table.error(
        0,
        f"{listing(ends)} could be a header or an edge. Name the columns 'source' and 'target', "
        "or pass header=True or header=False.",
    )


def is_title(row: list[str]) -> bool:
    return not any(row[1:]) and not is_number(row[0])


def is_number(cell: str) -> bool:
    return re.match(NUMBER, cell) is not None
