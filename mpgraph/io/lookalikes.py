"""Tables that would pass for an edge list when its ends are taken by position."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpgraph.io.table import HEAD_ROWS, Rows, Table, is_number, listing, shape, words_of

COMPARED_ROWS, COMPARED_COLUMNS = 1_000_000, 8
ZERO = r"0[0.e+]*"
YES_OR_NO = r"(?i)|[01]([.,]0+(e\+00)?)?|true|false|x"
IN_BRACKETS = r"(?s)[\[{].*[\]}]|set\(\)|"
RELATION = r"(r|rel|relation|predicate)(id|idx|type)?"
TIME_WORDS = {"time", "timestamp", "date", "datetime", "year", "valid", "created", "updated"}
DATE = (
    r"(?i)(\d{4}[-/](0\d|1[0-2]|[1-9])([-/]\d\d?)?|\d\d?([-/])\d\d?\4\d{2,4}|\d\d?\.\d\d?\.\d{4}|"
    r"\d\d?:\d\d(:[\d.]+)?)([T +].*|Z)?|"
    r"(\d\d?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -][\d, ]+"
)
THOUSANDS = r"\d{1,2}([, ]\d{3})+"
# An id with a separator in it, as in "1 2", "1:" and "(1, 2)", or an arrow.
NO_ID = r"[\d.]+[\s,|][\s\d.,|]*|.*[,;:]|\(.*,.*\)|<\w+|[-=<>]{2,}"


def is_array(table: Table) -> bool:
    """Whether it may be an adjacency matrix, a table of neighbours or a [2, E] array."""
    rows = table.head()
    if not any(row[-1] for row in rows):  # After a trailing separator.
        rows = [row[:-1] for row in rows]
    height = len(table)
    if height < 2 or (width := len(rows[0])) < 2:
        return False
    if height == 2 and width > 2:
        return len(kinds(cell for row in rows for cell in (row if width == 3 else row[1:]))) == 1
    has_no_loops = height == width and all(re.fullmatch(ZERO, row[i]) for i, row in enumerate(rows))
    if width == 2:
        # 0,1 above 1,0 is the same graph whichever way it is read.
        if height > 2 or table.has_header or rows == [("0", "1"), ("1", "0")]:
            return False
        return has_no_loops or all(re.fullmatch(YES_OR_NO, cell) for cell in rows[0] + rows[1])
    inner = {cell for row in rows[1:] for cell in row[1:]}
    is_binary = all(re.fullmatch(YES_OR_NO, cell) for cell in inner)
    if width == 3:  # Three edges with weights are square too.
        return height == 3 and (is_binary or has_no_loops or rows == list(zip(*rows)))
    holds_numbers = all(is_number(cell.replace(",", ".") or "0") for cell in inner)
    zeros = sum(all(re.fullmatch(ZERO, cell) for cell in row[:2]) for row in rows)
    if is_binary or 2 * zeros > len(rows) or (holds_numbers and height <= width + 1):
        return True
    return has_like_columns(table.names if table.has_header else (), rows)


def has_like_columns(names: Sequence[str], rows: Rows) -> bool:
    """Whether most later columns hold the same sort of numbers as the first two.

    An array's columns are all of one sort. An edge's weight and time are unlike its ends: they
    have fractions, another range or far fewer values, or they are in order.
    """
    if not names and not any(map(is_number, rows[0])):
        names, rows = rows[0], rows[1:]
    if len(set(map(shape, names))) > 1 or not all(is_number(cell) for row in rows for cell in row):
        return False
    columns = np.array(rows, float).T
    if not np.isfinite(columns).all():
        return False
    ends, later = columns[:2], columns[2:]
    low, high = ends.min(), ends.max()
    variety = max(len(set(end)) for end in ends)

    def is_like_ends(column: np.ndarray) -> bool:
        shared_range = min(high, column.max()) - max(low, column.min())
        return bool(
            (column % 1).any() == (ends % 1).any()
            and 4 * shared_range >= max(high, column.max()) - min(low, column.min())
            and 2 * len(set(column)) >= variety
            and (np.diff(column) < 0).any()
        )

    return 2 * sum(map(is_like_ends, later)) > len(later)


def may_be_column_numbers(table: Table) -> bool:
    """pandas heads unnamed columns 0,1. But many lists begin with that edge."""
    rows = table.head()
    names = list(rows[0][1:] if rows[0][0] == "" else rows[0])
    if len(names) < 2 or names != [str(number) for number in range(len(names))]:
        return False
    if len(rows[0]) > 2 or not all(cell.isdecimal() for row in rows for cell in row):
        return True
    # In a ring or a two-way list, each node is a source as often as a target.
    nodes = pa.array({cell for row in rows for cell in row})
    out, into = (Counter(ids.filter(pc.is_in(ids, nodes)).to_pylist()) for ids in table.columns)
    if out == into:
        return False
    is_two_way_without_it = out - Counter(["0"]) == into - Counter(["1"])
    if is_two_way_without_it or rows[0] in rows[1:] or not is_in_order(rows):
        return True
    if table.separator == " " or table.lines[0] > 1:  # Not as pandas writes it.
        return False
    # The header fits above any sorted list, so the edge must be a likely one in this list.
    are_consecutive = abs(np.diff(np.array(rows[1:], float))) == 1
    if are_consecutive.all():  # As in a path.
        return False
    counts_from_one = out["0"] + into["0"] == 1 and out["1"] + into["1"] > 1
    return counts_from_one or (rows[1] != ("0", "2") and are_consecutive.mean() < 0.2)


def is_in_order(rows: Rows) -> bool:
    """Whether edges go on from the first: source by source, or numbering nodes as they are met."""
    ids = np.array(rows, float)
    sources = ids[:, 0]
    is_by_source = sources[1] <= 2 and np.count_nonzero(np.diff(sources)) < len(set(sources))
    is_numbered_as_met = np.diff(np.maximum.accumulate(ids.ravel())).max() <= 1
    return bool(ids[1].any() and (is_by_source or is_numbered_as_met))  # 0,0 would come first.


def doubt_about(table: Table, ends: Sequence[int], free: Sequence[int]) -> str | None:
    """Why `ends` may be the wrong two of the `free` columns."""
    top = table.head()[0]
    odd = [top[end] for end in ends if re.fullmatch(NO_ID, top[end])]
    if len(odd) == 1 and not table.has_header:
        return f"{odd[0][:40]!r} is no single id. Use one separator, and nothing else, between ids."
    if not table.has_header and top[1] == str(len(table) - 1):
        ids = [float(cell) for row in table.head()[1:] for cell in row[:2] if is_number(cell)]
        if ids and top[0].isdecimal() and int(top[0]) >= max(ids):
            return "its first row may count the nodes and edges. If so, remove it."
    columns = sorted({*ends, *(i for i in free[:COMPARED_COLUMNS] if table.keys[i])})
    if len(columns) == 2:
        return None
    values = {i: pc.unique(table.columns[i][:COMPARED_ROWS]) for i in columns}
    three = {i: values[i] for i in [*ends, *(i for i in columns if i > ends[1])][:3]}
    if len(three) == 3 and may_be_triples(table, three):
        first, relation, last = (repr(table.names[i]) for i in three)
        return (
            "its rows may be head, relation, tail: "
            f"the edges' ends could be {first}, {relation} or {first}, {last}."
        )
    if len(three) == 3 and may_be_row_numbers(table, three):
        return f"{table.names[ends[0]]!r} may hold row numbers."

    shared, best = likeliest_ends(values, min(len(values[i]) for i in ends))
    if shared > max(0.3, 2 * overlap(*(values[i] for i in ends))):
        return either(table, ends, best)
    if len(columns) > 2 and holds_times(table, ends[0]):
        return f"{table.names[ends[0]]!r} may hold times, and not ids."
    return None


def likeliest_ends(values: dict[int, pa.Array], nodes: int) -> tuple[float, Sequence[int]]:
    """(their overlap, the two columns that share most of their distinct `values`)."""
    # Ends share their ids. In year,user,friend the first two columns do not. Two columns of yes
    # and no also share their values, so a pair must name many nodes.
    pairs = combinations([i for i in values if len(values[i]) >= min(20, nodes)], 2)
    return max(((overlap(values[i], values[j]), (i, j)) for i, j in pairs), default=(0, ()))


def either(table: Table, ends: Sequence[int], rivals: Sequence[int]) -> str:
    first, second = (listing(table.names[i] for i in pair) for pair in (ends, rivals))
    return f"the edges' ends could be {first} or {second}."


def holds_times(table: Table, column: int) -> bool:
    """Whether the column is named as a time, or most of its values are dates or times of day."""
    cells = list(filter(None, table.columns[column][:HEAD_ROWS].to_pylist()))
    dates = sum(re.fullmatch(DATE, cell) is not None for cell in cells)
    return bool(words_of(table.names[column]) & TIME_WORDS) or 2 * dates > len(cells)


def may_be_period(table: Table, start: int, end: int) -> bool:
    """Whether two columns hold times, or numbers of which the second is hardly ever smaller."""
    rows = [(row[start], row[end]) for row in table.head()]
    in_order = [float(a) <= float(b) for a, b in rows if is_number(a) and is_number(b)]
    return holds_times(table, start) or (bool(in_order) and np.mean(in_order).item() >= 0.9)


def may_be_triples(table: Table, values: dict[int, pa.Array]) -> bool:
    """Whether the second of three columns, given with their distinct values, names relations."""
    if table.has_header:
        return re.fullmatch(RELATION, table.keys[list(values)[1]]) is not None
    heads, relations, tails = values.values()
    if all(pc.all(pc.ascii_is_decimal(column)).as_py() for column in values.values()):
        # Heads and tails are numbered alike. Relations are fewer, so their numbers end sooner.
        head, relation, tail = (pc.max(v.cast(pa.float64())).as_py() for v in values.values())
        are_alike = relation < 0.75 * min(head, tail) and max(head, tail) < 2 * min(head, tail)
        return are_alike and len(relations) < len(tails)
    has_words = [pc.any(pc.match_substring_regex(v[:100], r"\pL")).as_py() for v in values.values()]
    if not has_words[1] or has_words[0] != has_words[2] or len(relations) >= 2 * len(tails):
        return False
    return overlap(heads, relations) + overlap(relations, tails) < 0.01


def lists_neighbours(table: Table, source: int, target: int) -> bool:
    """Whether the targets are lists of ids, in brackets or joined by a mark that sources lack."""
    sources, targets = ([row[i] for row in table.head()] for i in (source, target))
    if any(targets) and all(re.fullmatch(IN_BRACKETS, cell) for cell in targets):
        return not any(re.fullmatch(IN_BRACKETS, cell) for cell in sources)
    for mark in set(",;| ") - set("".join(sources)):
        joined = [cell for cell in targets if mark in cell and not re.fullmatch(THOUSANDS, cell)]
        lists = [{part.strip("()'\" ") for part in cell.split(mark)} - {""} for cell in joined]
        if not any(len(parts) > 1 for parts in lists):
            continue
        known = set(pc.unique(table.columns[source][:COMPARED_ROWS]).to_pylist())
        are_ids = [all(part.isdecimal() or part in known for part in parts) for parts in lists]
        if 2 * sum(are_ids) >= len(lists):
            return True
    return False


def may_be_row_numbers(table: Table, values: dict[int, pa.Array]) -> bool:
    """Whether the first of three columns, given with their distinct values, numbers the rows."""
    first, second, third = ([row[i] for row in table.head()] for i in values)
    one, two, three = values.values()
    if len(one) < max(3, min(len(table), COMPARED_ROWS)) or kinds(second) != kinds(third):
        return False
    before, after = overlap(one, two), overlap(two, three)
    is_path = before > after and second[:-1] == first[1:]
    if is_path or (table.has_header and before > 2 * after):  # As in node,parent,depth.
        return False
    digits = pc.replace_substring_regex(one, r"^\pL+_?", "")
    numbers = np.array([float(cell) for cell in digits.to_pylist() if is_number(cell)])
    return before < after or (len(numbers) == len(one) and np.ptp(numbers) == len(one) - 1)


def overlap(one: pa.Array, other: pa.Array) -> float:
    shared = pc.sum(pc.is_in(one, other)).as_py()
    return shared / (len(one) + len(other) - shared)


def kinds(cells: Iterable[str]) -> set[str]:
    """Which of text, whole numbers and other forms of number are among `cells`."""
    return {shape(cell) if is_number(cell.replace(",", ".")) else "text" for cell in cells}
