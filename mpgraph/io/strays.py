"""Rows that would pass for an edge or a node: rules, types, further headers and footers."""

import re

import numpy as np
import pyarrow.compute as pc

from mpgraph.io.table import Table, key, listing

# An id that ends in a comment or a separator, a rule, NetworkX's {}, or a spreadsheet's error.
STRAY_TEXT = r"^(\d+( +#( .*)?|[,;])|:?---+:?|\{\}|#(N/A|DIV/0!|REF!|VALUE!|NAME\?))$"
ID_ALONE = "an id alone, not a comment, a rule, an error or a further separator."
RULE = r"[:+]?[-=_~][-=_~+]*:?"
TYPE = (
    r"(?i)<?(str(ing)?|text|utf8|(n?var)?char(acter)?|chr|object|u?int(eger)?|bigint|long|float|"
    r"double|dbl|real|decimal|num(ber|eric)?|bool(ean)?|lgl|date(time)?|categor(y|ical)|cat|enum|"
    r"factor|fct|nominal|discrete|continuous|class|meta)\d*(\(.*\))?>?"
)
SUMMARY = (
    r"(grand|sub)?totals?|sum|average|avg|mean|median|min(imum)?|max(imum)?|std(dev)?|count|all|"
    r"overall|(sources?|notes?):.*|\(?\d+rows.*"
)
OUTER_ROWS = 3
REMOVE_IT = "Remove the row, or begin it with '# '."


def check_outer_rows(table: Table) -> None:
    """Refuse a table with no rows, or with a rule, types or totals at its top or bottom."""
    if not len(table):
        raise ValueError(f"{table.path} has a header but no rows below it.")
    head, tail = table.head(), table.from_row(-OUTER_ROWS).head()
    outer = [*enumerate(head[:OUTER_ROWS]), *enumerate(tail, -len(tail))]
    for pattern, name in ((RULE, "a rule"), (TYPE, "the columns' types")):
        # In a graph of signs or of types, such words also stand beside others.
        ordinary = {cell for row in head if not consists_of(pattern, row) for cell in row if cell}
        for i, row in outer:
            if ordinary and consists_of(pattern, row) and ordinary.isdisjoint(row):
                raise table.error(i, f"{listing(filter(None, row))} looks like {name}. {REMOVE_IT}")
    first, *rest = tail[-1]
    has_words = any(re.search(r"[^\W\d]", cell) for cell in rest)
    if re.fullmatch("(grand)?totals?:?|sum", key(first)) and not has_words:
        raise table.error(-1, f"{first!r} looks like a row of totals. Remove it.")


def consists_of(pattern: str, row: tuple[str, ...]) -> bool:
    return sum(map(bool, row)) > 1 and all(re.fullmatch(pattern, cell) for cell in row if cell)


def check_ids(table: Table, column: int) -> None:
    """Refuse stray text among a node table's ids, and its header where files were joined."""
    is_stray = pc.match_substring_regex(table.columns[column], STRAY_TEXT).to_numpy()
    table.expect(column, ~is_stray, ID_ALONE)
    is_name = pc.equal(pc.utf8_lower(table.columns[column]), table.names[column].lower())
    for row in np.flatnonzero(is_name.to_numpy()):
        same = sum(
            key(cells[row].as_py()) == name for cells, name in zip(table.columns, table.keys)
        )
        if same >= min(2, len(table.columns)):
            raise table.error(row, f"the header recurs. {REMOVE_IT}")


def check_isolated_nodes(table: Table, column: int, labels: np.ndarray, edges: np.ndarray) -> None:
    """Refuse a node that no edge names, if its row may be a footer or more of the header."""
    is_isolated = np.bincount(edges.ravel(), minlength=len(table)) == 0
    # The rows above the first node with an edge, and those below the last.
    is_outer = np.minimum.accumulate(is_isolated) | np.minimum.accumulate(is_isolated[::-1])[::-1]
    ids = table.columns[column]
    is_word = ~pc.ascii_is_decimal(ids).to_numpy()
    sizes = np.bincount(labels[labels >= 0])
    is_odd = is_word & (len(table) >= 20 and not (is_word & ~is_outer).any() and is_word.sum() <= 8)
    # A second header has a label that no node shares, where the other classes are large.
    if labels[0] >= 0 and sizes[labels[0]] == 1 and np.sort(sizes)[1] >= 5:
        is_odd[0] |= is_word[0]
    for row in np.flatnonzero(is_outer):
        name = ids[row].as_py()
        has_no_class = labels[row] < 0 or sizes[labels[row]] == 1
        is_summary = has_no_class and re.fullmatch(f"({SUMMARY}):?", key(name))
        if is_odd[row] or is_summary:
            raise table.error(
                row,
                f"no edge names {name[:40]!r}, so this may be a footer or more of the header. "
                f"{REMOVE_IT} If it is a node, pass --id {table.names[column]!r}.",
            )
