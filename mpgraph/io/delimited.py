"""Reads separated text with Arrow, and leaves out its comments, titles and blank rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, read_csv

from mpgraph.io.table import HEAD_ROWS, Table, key, resembles

COMMENT = re.compile(r" *[#%]+( |\r?$)")  # "# a remark" is a comment, while "#python" is an id.
MARKS = "\t;,| "  # The likelier separator first.


def read_delimited(path: Path, text: bytes, lone_column: str | None) -> Table:
    """Every row of the table in `text`, its header among them."""
    lines = (line for line in lines_of(text) if line.strip(MARKS + "\r\n"))
    # A line with a lone quote may be the end of a cell, whatever it starts with.
    lines = (line for line in lines if not COMMENT.match(line) or line.count('"') % 2)
    sample = list(islice(lines, 2 * HEAD_ROWS))
    if all(map(COMMENT.match, sample)):
        raise ValueError(f"{path} has no rows.")
    if lone_column and key(sample[0].replace('"', "")) == key(lone_column):
        return read_rows(path, text, ",", 1)
    return read_rows(path, text, *find_separator(path, "".join(sample).encode()))


def lines_of(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


def find_separator(path: Path, sample: bytes) -> tuple[str, int]:
    """(separator, width): the mark that cuts the most rows into the same number of cells."""
    share, is_even, width = {}, {}, {}
    for mark in MARKS:
        share[mark], is_even[mark], width[mark] = try_separator(sample, mark)
    best = max(MARKS.strip(" "), key=lambda mark: (share[mark], is_even[mark]))
    # Spaces are common in text, so they must do better than the other marks.
    spaces_compete = best != "\t" and is_even[" "]
    if share[best] < 0.5 or (spaces_compete and share[" "] > share[best]):
        best = " "
    elif spaces_compete and share[" "] == share[best] and not is_even[best]:
        raise ValueError(f"{path}: the separator may be {best!r} or a space. Add a header.")
    if width[best] < 2:
        raise ValueError(
            f"{path} has one column; expected at least two, separated by commas, semicolons, "
            "tabs, bars or spaces."
        )
    return best, width[best]


def try_separator(sample: bytes, separator: str) -> tuple[float, bool, int]:
    """(the share of rows of the usual width, whether the first two cells look alike, the width)."""
    (unsplit,), rows = parse(tidy(sample, separator), separator, 1)
    if not rows:
        return 0, False, 1
    if len(rows) > 1 and rows[-1].text.count('"') % 2:  # The sample ends inside a cell.
        rows.pop()
    width, count = Counter(row.actual_columns for row in rows).most_common(1)[0]
    example = next(row.text for row in rows if row.actual_columns == width)
    first, second = (set(cell) & set(MARKS + '"') for cell in cells_of(example, separator)[:2])
    return count / (len(unsplit) + len(rows)), first == second, width


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))


def tidy(text: bytes, separator: str) -> bytes:
    """Remove the spaces that would make Arrow cut a row in the wrong place."""
    if b'"' in text and b"\r" in text:  # A line break in a cell is the same on every system.
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if separator != " ":
        if b" " not in text or b'"' not in text:
            return text
        mark = separator.encode()
        return re.sub(re.escape(mark) + rb' +"(?![",;|\t\n])', mark + b'"', text)
    text = text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    for end in (b"\n", b"\r"):
        if end in text:
            text = text.replace(b" " + end, end).replace(end + b" ", end)
    return text.strip(b" ")


def parse(text: bytes, separator: str, width: int, start: int = 0) -> tuple[list, list[InvalidRow]]:
    """(the columns of the rows that have `width` cells or are empty, the other rows)."""
    misfits = []

    def set_aside(row: InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    # An Arrow thread that lets go of a Python object while Python exits aborts the process. So the
    # threads get a copy of the text, and `set_aside` is for a second try without them.
    copy = pa.allocate_buffer(len(text) - start)
    pa.FixedSizeBufferWriter(copy).write(memoryview(text)[start:])
    names = [str(number) for number in range(width)]
    reading = ReadOptions(column_names=names, block_size=2**22)
    parsing = ParseOptions(
        delimiter=separator, newlines_in_values=b'"' in text, ignore_empty_lines=False
    )
    as_text = ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False)
    with suppress(pa.ArrowInvalid):
        return read_csv(copy, reading, parsing, as_text).columns, []
    reading.use_threads, reading.block_size, parsing.invalid_row_handler = False, 2**30, set_aside
    return read_csv(copy, reading, parsing, as_text).columns, misfits


def read_rows(path: Path, text: bytes, separator: str, width: int) -> Table:
    text = tidy(text, separator)
    # Passing over the opening comments spares most large files the second try.
    opening = list(takewhile(COMMENT.match, lines_of(text)))
    start = len("".join(opening).encode())

    def holds(marks: str) -> bool:
        return any(text.find(mark.encode(), start) >= 0 for mark in marks)

    columns, misfits = parse(text, separator, width, start)
    if holds(" \t".replace(separator, "")) or not text.isascii():
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    lines = np.arange(len(columns[0]) + len(misfits), dtype=np.int32) + (len(opening) + 1)
    if holds('"') and text.count(b"\n", start, -1) >= len(lines):
        lines = first_lines(path, text[start:], separator, len(opening) + 1)
    others = {int(lines[row.number - 1]): row for row in misfits}
    lines = np.delete(lines, [row.number - 1 for row in misfits]) if misfits else lines
    table = Table(path, columns, [f"column {number + 1}" for number in range(width)], lines)
    table = table.without_blank_rows()
    table = without_comments(table, text) if holds("#%") else table
    if not len(table):
        raise ValueError(f"{path} has no rows.")
    head = table.head()
    comment = COMMENT if any(row[0].startswith(("#", "%")) for row in head) else r" *[#%]"
    for line, row in others.items():
        cells = [cell.strip() for cell in cells_of(row.text, separator)]
        cell = cells[0]
        is_filler = re.match(comment, row.text) or not row.text.strip(' \t",;|')
        is_title = line < table.lines[0] and not resembles(cell, head)
        if not (is_filler or is_title):
            raise ValueError(
                f"{path}, line {line}: the table has {width} columns but this row has "
                f"{row.actual_columns}, starting with {cell[:40]!r}. Mend the row, or begin it "
                "with '# ' to leave it out."
            )
        if not is_filler:
            table = replace(table, title=cells, title_line=line)
    above = islice(lines_of(text), table.lines[0] - 1)
    comments = [line.lstrip("#% ").rstrip().split(separator) for line in above]
    comments = [list(map(str.strip, cells)) for cells in comments if len(cells) == width]
    return with_fitted_title(replace(table, comments=comments, separator=separator))


def with_fitted_title(table: Table) -> Table:
    """A title that differs from the rows only by trailing separators counts as a comment."""
    names = list(takewhile(bool, table.title))
    rest = [*table.title[len(names) :], *(c for row in table.head() for c in row[len(names) :])]
    if any(rest) or not 2 <= len(names) <= len(table.columns):
        return table
    names += [""] * (len(table.columns) - len(names))
    return replace(table, title=(), comments=[*table.comments, names])


def first_lines(path: Path, text: bytes, separator: str, first: int) -> np.ndarray:
    """The line on which each row starts. Unlike Arrow, this refuses a quote that is left open."""
    reader = csv.reader(lines_of(text), delimiter=separator, strict=True)
    lines, limit = [first], csv.field_size_limit(2**31 - 1)
    try:
        lines.extend(first + reader.line_num for _ in reader)
    except csv.Error:
        raise ValueError(f"{path}, line {lines[-1]}: a quoted cell does not end.") from None
    finally:
        csv.field_size_limit(limit)
    return np.array(lines[:-1])


def without_comments(table: Table, text: bytes) -> Table:
    """Drop the comments that happen to have as many cells as a row."""
    marked = pc.or_(*(pc.starts_with(table.columns[0], mark) for mark in "#%")).to_numpy()
    # Among numbers, "#12" is a row that was commented out.
    others = [row[0] for row in table.head()[1:] if not row[0].startswith(("#", "%"))]
    is_numbered = bool(others) and all(map(str.isdigit, others))
    lines = list(islice(lines_of(text), table.lines[marked].max(initial=0)))  # With any quotes.
    for row in np.flatnonzero(marked):
        line = lines[table.lines[row] - 1]
        marked[row] = bool(COMMENT.match(line) or (is_numbered and re.match(r"[#%]\d", line)))
    return table.without(marked)
