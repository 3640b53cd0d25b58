"""Finds the table in a text file: its separator, its width and the line on which it starts."""

import csv
import gzip
import io
import re
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

# "# a remark" is a comment, while "#python" may be an id: the table decides about those.
COMMENT = r"[#%]([\s#%]|$)"
SAMPLE_LINES = 200


@dataclass(frozen=True)
class Layout:
    """A file's text, as UTF-8, and the shape of the table in it."""

    path: Path
    text: bytes
    separator: str
    width: int
    skipped_lines: int

    @cached_property
    def start(self) -> int:
        """The position in `text` of the table's first row."""
        return len("".join(islice(lines_of(self.text), self.skipped_lines)).encode())

    def holds(self, marks: str) -> bool:
        """Whether any of these characters is in the table. Far quicker than looking at cells."""
        return any(self.text.find(mark.encode(), self.start) >= 0 for mark in marks)

    def lines(self) -> Iterator[str]:
        """The lines from the table's first row on."""
        return islice(lines_of(self.text), self.skipped_lines, None)

    def rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """(line number, cells) for each row. Slow: for samples and for placing errors."""
        reader = csv.reader(self.lines(), delimiter=self.separator, strict=strict)
        line = self.skipped_lines + 1
        try:
            for cells in reader:
                yield line, cells
                line = self.skipped_lines + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {line}: a quoted cell does not end properly ({error})."
            ) from None


def find_layout(path: Path, may_stand_alone: str | None = None) -> Layout:
    """Read `path` and work out its layout from its first lines.

    A table has two columns or more, unless its header is just `may_stand_alone`.
    """
    text = read_utf8(path)
    sample = sample_lines(text)
    if not sample:
        raise ValueError(f"{path} has no rows.")
    top, top_line = next(iter(sample.items()))
    refuse_other_formats(path, text, top_line)
    separator = choose_separator(list(sample.values()))
    is_lone_name = may_stand_alone and top_line.strip('" \r\n').lower() == may_stand_alone.lower()
    if is_lone_name and separator == " ":
        return Layout(path, text, ",", 1, top)
    text = tidy_spaces(text, separator)
    rows = {number: split(line, separator) for number, line in sample_lines(text).items()}
    width, _ = usual_width(rows.values())
    if width < 2:
        raise ValueError(
            f"{path} has one column; expected at least two, separated by commas, semicolons, "
            "tabs, bars or spaces."
        )
    first = next(number for number, cells in rows.items() if len(cells) == width)
    for number, cells in rows.items():
        # What stands above the table is a title, unless it looks like a row that lost a cell.
        if number < first and resembles(cells[0], [r for r in rows.values() if len(r) == width]):
            raise wrong_width(path, number + 1, cells, width)
    return Layout(path, text, separator, width, first)


def refuse_other_formats(path: Path, text: bytes, top_line: str) -> None:
    """These would pass for edge lists, with an edge too many or with their weights lost."""
    if text.startswith(b"%%MatrixMarket"):
        raise ValueError(
            f"{path} is a Matrix Market file, not a table. In Python, read it with "
            "mp.Graph.from_scipy(scipy.io.mmread(path))."
        )
    if re.match(r"\S+ \S+ \{'", top_line):
        raise ValueError(
            f"{path} has NetworkX's attribute dictionaries. Write it with "
            "nx.write_weighted_edgelist, or with nx.write_edgelist(..., data=False)."
        )


def read_utf8(path: Path) -> bytes:
    """The file's text as valid UTF-8, without a byte-order mark."""
    text = path.read_bytes()
    try:
        if path.suffix.lower() == ".gz":
            text = gzip.decompress(text)
        if text.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            text = text.decode("utf-16").encode()
        if not text.isascii():
            text.decode()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is not a whole gzip file ({error}).") from None
    except UnicodeDecodeError as error:
        line = text.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}: this is not UTF-8 text. Save the table as CSV in UTF-8; "
            "if it is gzipped, end its name in .gz."
        ) from None
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise ValueError(f"{path}, line {line}: a NUL byte; expected a table in plain text.")
    return text.removeprefix(BOM_UTF8)


def lines_of(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")


def sample_lines(text: bytes) -> dict[int, str]:
    """The first lines that are neither blank nor comments, by their position."""
    numbered = enumerate(lines_of(text))
    content = (
        (number, line)
        for number, line in numbered
        if line.strip(" \t\r\n,;|") and not re.match(COMMENT, line.lstrip())
    )
    return dict(islice(content, SAMPLE_LINES))


def split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell longer than the csv module allows.
        return line.split(separator)


def usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Earlier rows win a tie."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def choose_separator(lines: list[str]) -> str:
    """The mark that cuts most lines into the same number of cells; failing that, spaces."""
    fitting = {mark: usual_width(split(line, mark) for line in lines)[1] for mark in "\t;,|"}
    best = max(fitting, key=fitting.__getitem__)
    return best if 2 * fitting[best] >= len(lines) else " "


def tidy_spaces(text: bytes, separator: str) -> bytes:
    """Remove the spaces that would make the parser cut a row in the wrong place."""
    if separator != " ":
        mark = separator.encode()
        if b" " in text and b'"' in text:
            return re.sub(re.escape(mark) + rb' +"(?!")', mark + b'"', text)
        return text
    text = text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    for end in (b"\n", b"\r"):
        text = text.replace(b" " + end, end).replace(end + b" ", end)
    return text.strip(b" ")


def resembles(cell: str, rows: Iterable[list[str]]) -> bool:
    """Whether `cell`, its digits aside, is also in one of the first two columns of `rows`."""
    shapes = {re.sub(r"\d+", "0", text.strip()) for row in rows for text in row[:2]}
    return bool(cell.strip()) and re.sub(r"\d+", "0", cell.strip()) in shapes


def wrong_width(path: Path, line: int, cells: list[str], width: int) -> ValueError:
    return ValueError(
        f"{path}, line {line}: the table has {width} columns but this row has {len(cells)}, "
        f"starting with {cells[0][:40]!r}. Mend the row, or begin it with '# ' to leave it out."
    )
