"""A text file as columns of strings, parsed by Arrow, that can name the line of any row."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mpgraph.io.layout import COMMENT, Layout, find_layout, wrong_width

HEAD_ROWS = 100


@dataclass(frozen=True)
class Table:
    """Trimmed cells, without blank rows and comments. Nothing has been read as a number yet."""

    layout: Layout
    columns: list[pa.ChunkedArray]
    names: list[str]
    positions: range | np.ndarray  # Of each row, among the rows that the parser gave.

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def path(self) -> Path:
        return self.layout.path

    def head(self, count: int = HEAD_ROWS) -> list[list[str]]:
        return [list(row) for row in zip(*(column[:count].to_pylist() for column in self.columns))]

    def from_row(self, row: int) -> Self:
        columns = [column[row:] for column in self.columns]
        return replace(self, columns=columns, positions=self.positions[row:])

    def below_header(self, row: int) -> Self:
        """The rows after `row`, which gives the columns their names."""
        return replace(self.from_row(row + 1), names=self.head(row + 1)[row])

    def without(self, unwanted: pa.ChunkedArray) -> Self:
        if not pc.any(unwanted).as_py():
            return self
        keep = pc.invert(unwanted)
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, positions=np.asarray(self.positions)[keep.to_numpy()])

    @cached_property
    def _columns_by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            columns.setdefault(key(name), []).append(column)
        return columns

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of `names` that is present, preferring its exact spelling."""
        for name in names:
            similar = self._columns_by_key.get(key(name), [])
            matches = [column for column in similar if self.names[column] == name] or similar
            if len(matches) > 1:
                raise ValueError(f"{self.path} has {len(matches)} columns named {name!r}.")
            if matches:
                return matches[0]
        return None

    def require(self, name: str) -> int:
        column = self.find([name])
        if column is None:
            raise ValueError(
                f"{self.path} has no column {name!r}; its columns are {listing(self.names)}."
            )
        return column

    def line(self, row: int) -> int:
        parsed = (line for line, cells in self.layout.rows() if len(cells) == self.layout.width)
        return next(islice(parsed, int(self.positions[row]), None))

    def error(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.line(row)}: {problem}")


def read_table(path: str | PathLike, may_stand_alone: str | None = None) -> Table:
    """Every row of the table in `path`, its header among them. See `find_layout`."""
    layout = find_layout(Path(path), may_stand_alone)
    columns = parse(layout)
    if layout.holds('"'):
        refuse_open_quotes(layout, columns)
    if layout.holds(" \t".replace(layout.separator, "")) or not layout.text.isascii():
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    names = [f"column {number + 1}" for number in range(layout.width)]
    table = Table(layout, columns, names, range(len(columns[0])))
    table = without_comments(without_blank_rows(table))
    if not len(table):
        raise ValueError(f"{path} has no rows.")
    refuse_totals(table)
    return table


def parse(layout: Layout) -> list[pa.ChunkedArray]:
    def is_filler(line: str) -> bool:
        return not line.strip(' \t"' + layout.separator) or line.lstrip().startswith(("#", "%"))

    longest = max(map(len, islice(layout.lines(), HEAD_ROWS)))
    names = [str(number) for number in range(layout.width)]
    # An Arrow thread that lets go of a Python object while Python exits aborts the process. So the
    # threads get a copy of the text, and `skip_filler` is for a second try without them.
    text = pa.allocate_buffer(len(layout.text) - layout.start)
    pa.FixedSizeBufferWriter(text).write(memoryview(layout.text)[layout.start :])

    def skip_filler(row: pyarrow.csv.InvalidRow) -> str:
        return "skip" if is_filler(row.text) else "error"

    def read(threads: bool) -> list[pa.ChunkedArray]:
        return pyarrow.csv.read_csv(
            text,
            pyarrow.csv.ReadOptions(
                use_threads=threads, column_names=names, block_size=max(2**22, 16 * longest)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=layout.holds('"'),
                invalid_row_handler=None if threads else skip_filler,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        ).columns

    with suppress(pa.ArrowInvalid):
        return read(threads=True)
    try:
        return read(threads=False)
    except pa.ArrowInvalid as error:
        # Arrow counts rows, not lines, so look for the row again.
        for line, cells in layout.rows(strict=True):
            if len(cells) != layout.width and not is_filler(layout.separator.join(cells)):
                raise wrong_width(layout.path, line, cells, layout.width) from None
        raise ValueError(f"{layout.path} cannot be read as a table: {error}") from None


def refuse_open_quotes(layout: Layout, columns: list[pa.ChunkedArray]) -> None:
    """Arrow lets a quote that is never closed swallow the rows after it."""
    # A chunk's third buffer is the text of all its cells, end to end.
    texts = (chunk.buffers()[2].to_pybytes() for column in columns for chunk in column.chunks)
    if any(b"\n" in text or b"\r" in text for text in texts):
        for _ in layout.rows(strict=True):
            pass


def without_blank_rows(table: Table) -> Table:
    blank = pc.equal(pc.binary_length(table.columns[0]), 0)
    for column in table.columns[1:]:
        if pc.any(blank).as_py():
            blank = pc.and_(blank, pc.equal(column, ""))
    return table.without(blank)


def without_comments(table: Table) -> Table:
    """Drop the comments that happen to have as many cells as a row."""
    if not table.layout.holds("#%"):
        return table
    first = table.columns[0]
    marked = pc.or_(pc.starts_with(first, "#"), pc.starts_with(first, "%"))
    if not pc.any(marked).as_py():
        return table
    # Among numbers "#12" is a row that was commented out; among words "#python" is an id.
    others = first.filter(pc.invert(marked))[1:HEAD_ROWS].to_pylist()
    numbered = others and all(cell.isdigit() for cell in others)
    pattern = rf"^({COMMENT}|[#%]\d)" if numbered else "^" + COMMENT
    return table.without(pc.match_substring_regex(first, pattern))


def refuse_totals(table: Table) -> None:
    """A spreadsheet's row of totals would pass for a node or an edge."""
    row = len(table) - 1
    first, *rest = table.from_row(row).head()[0]
    if re.fullmatch("(grand ?)?totals?:?|sum", key(first)) and not any(
        re.search(r"[^\W\d]", cell) for cell in rest
    ):
        raise table.error(row, f"{first!r} looks like a row of totals. Remove it.")


def key(name: str) -> str:
    """`name` without the differences of case, width and punctuation that people overlook."""
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())


def listing(names: Iterable[str], limit: int = 8) -> str:
    """The first few names, quoted, for a message."""
    shown = [repr(name[:40]) for name in names]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
