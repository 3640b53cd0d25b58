"""Columns of text that can name the line of any row, and the search for their header."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Rows = Sequence[Sequence[str]]
HEAD_ROWS = 100
NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?$"


@dataclass(frozen=True)
class Table:
    """Trimmed cells, of which none has been read as a number yet."""

    path: Path
    columns: list[pa.ChunkedArray]
    names: list[str]  # "column 1" and so on, until a header is found.
    lines: np.ndarray
    has_header: bool = False
    unit: str = "line"
    comments: Rows = ()  # Those above the rows that have a cell for each column.
    separator: str = ""
    title: Sequence[str] = ()  # The cells of the last title, which may be a header that misfits.
    title_line: int = 0

    def __len__(self) -> int:
        return len(self.lines)

    def head(self) -> list[tuple[str, ...]]:
        return list(zip(*(column[:HEAD_ROWS].to_pylist() for column in self.columns)))

    def from_row(self, row: int) -> Self:
        return replace(
            self, columns=[cells[row:] for cells in self.columns], lines=self.lines[row:]
        )

    def below_header(self, row: int) -> Self:
        """The rows after `row`, which gives the columns their names."""
        return replace(self.from_row(row + 1), names=list(self.head()[row]), has_header=True)

    def without(self, unwanted: np.ndarray) -> Self:
        if not unwanted.any():
            return self
        keep = pa.array(~unwanted)
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[~unwanted])

    def without_blank_rows(self) -> Self:
        blank = np.ones(len(self), bool)
        for column in self.columns:
            if blank.any():
                blank &= pc.binary_length(column).to_numpy() == 0
        return self.without(blank)

    def with_known_header(self, known: Iterable[Sequence[str]]) -> Self:
        """The table below the row that has all the names of a group in `known`, if one does."""
        groups = [set(map(key, names)) for names in known]

        def is_known(row: Sequence[str]) -> bool:
            return any(map(set(map(key, row)).issuperset, groups))

        if self.has_header:
            return self
        rows = self.head()
        for i, row in enumerate(rows):
            is_title = len(row) > 1 and not any(row[1:])
            if not is_title and is_known(row):
                return self.below_header(i)
            if not is_title and resembles(row[0], rows[i + 1 :]):
                break
        for comment in filter(is_known, self.comments):  # As np.savetxt writes a header.
            if not any(heads_numbers(rows)):
                return replace(self, names=list(comment), has_header=True)
        return self

    @cached_property
    def keys(self) -> np.ndarray:
        return np.array([key(name) for name in self.names])

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of `names` that is present, preferring its exact spelling."""
        for name in names:
            similar = np.flatnonzero(self.keys == key(name)).tolist()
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

    def error(self, row: int | np.integer, problem: str) -> ValueError:
        return ValueError(f"{self.path}, {self.unit} {self.lines[row]}: {problem}")

    def misfit_header(self) -> ValueError:
        return ValueError(
            f"{self.path}, line {self.title_line}: {listing(self.title)} may be a header, but the "
            f"rows have {len(self.columns)} cells. Name every column (from R, use write.csv) or, "
            "if the line is a title, begin it with '# '."
        )

    def expect(self, column: int, is_right: np.ndarray, expected: str) -> None:
        """Refuse the first cell of `column` that is not right."""
        if not is_right.all():
            row = np.argmin(is_right)
            value = self.columns[column][row].as_py()[:40]
            found = f"{self.names[column]!r} is {repr(value) if value else 'missing'}"
            raise self.error(row, f"{found}; expected {expected}".strip())

    def filled(self, column: int, advice: str = "") -> pa.ChunkedArray:
        cells = self.columns[column]
        self.expect(
            column, pc.binary_length(cells).to_numpy() > 0, f"a value in every row. {advice}"
        )
        return cells


def resembles(cell: str, rows: Rows) -> bool:
    """Whether `cell`, its digits aside, is also in one of the first two columns of `rows`."""
    return shape(cell) in {shape(text) for row in rows for text in row[:2] if text}


def shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def heads_numbers(rows: Rows) -> list[bool]:
    """For each column, whether it has a word in the first row and only numbers below it."""
    return [
        bool(top and below) and not is_number(top) and all(map(is_number, below))
        for top, *below in zip(*rows)
    ]


def is_number(cell: str) -> bool:
    return re.match(NUMBER, cell) is not None


def key(name: str) -> str:
    """`name` without the differences of case, width and punctuation that people overlook."""
    return re.sub(r"^[#%]|[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())


def words_of(name: str) -> set[str]:
    """{"club", "id"} for club_id, clubId or CLUBId."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z])", " ", name)
    return set(re.findall(r"[^\W\d_]+", spaced.lower()))


def listing(names: Iterable[str], limit: int = 8) -> str:
    """The first few names, quoted, for a message."""
    shown = [repr(name[:40]) for name in names]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
