"""Tables of small arrays, as aligned text for a terminal and as HTML for a notebook."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

MAX_NUMBERS = 6  # In one cell.
CELL_STYLE = "text-align: left; white-space: pre; font-family: monospace; padding: 1px 10px"


@dataclass
class Table:
    """A title, and columns of equal length, each with a heading."""

    title: str
    columns: list[tuple[str, list[str]]]

    def rows(self) -> Iterator[tuple[str, ...]]:
        """The headings, then the cells."""
        return zip(*([printable(x) for x in (heading, *cells)] for heading, cells in self.columns))

    def text(self) -> str:
        headings, *body = self.rows()
        widths = [max(map(len, column)) for column in zip(headings, *body)]
        rule = tuple("-" * width for width in widths)
        lines = ["  ".join(map(str.ljust, row, widths)) for row in (headings, rule, *body)]
        return "\n".join([printable(self.title), *(f"   {line}".rstrip() for line in lines)])

    def html(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            cells = "".join(f'<{tag} style="{CELL_STYLE}">{escape(x)}</{tag}>' for x in row)
            return f"<tr>{cells}</tr>"

        headings, *body = self.rows()
        return (
            f"<p><strong>{escape(self.title)}</strong></p><table>"
            f"<thead>{line('th', headings)}</thead>"
            f"<tbody>{''.join(line('td', row) for row in body)}</tbody></table>"
        )


def printable(text: str) -> str:
    """A feature's name may hold a line break, or a code that a terminal would obey."""
    return text if text.isprintable() else repr(text)


def number(x: Any, decimals: int = 3) -> str:
    """A short spelling: 2, 0.333, 1.5e-5."""
    if isinstance(x, int | np.integer | np.bool_ | np.complexfloating):
        return str(x)
    x = float(x)
    if x and not 10.0**-decimals <= abs(x) < 1e6:
        return np.format_float_scientific(x, precision=1, trim="-", exp_digits=1)
    return f"{x + 0.0:.{decimals}f}".rstrip("0").rstrip(".")  # Adding 0 turns -0 into 0.


def column(
    name: str, rows: Sequence[np.ndarray | None], most: int = MAX_NUMBERS
) -> tuple[str, list[str]]:
    """One cell for each array, with the numbers lined up. None leaves its cell empty.

    An array of over `most` numbers is cut to two thirds of that many.
    """
    shape = next((row.shape for row in rows if row is not None), ())
    sizes = [size for size in shape if size != 1]
    shown, cut_to = list(sizes), 2 * most // 3
    while math.prod(sizes) > most and math.prod(shown) > cut_to:
        shown[shown.index(max(shown))] = min(max(shown) - 1, cut_to)
    corners = [None if x is None else x.reshape(sizes)[tuple(map(slice, shown))] for x in rows]
    width = max((len(number(x)) for c in corners if c is not None for x in c.flat), default=0)

    def spell(part: Any, axis: int) -> str:
        if axis == len(sizes):
            return number(part[()]).rjust(width)
        cut = ["..."] * (shown[axis] < sizes[axis])
        return f"[{' '.join([spell(x, axis + 1) for x in part] + cut)}]"

    heading = f"{name} ({'x'.join(map(str, shape))})" if shown != sizes else name
    return heading, ["" if corner is None else spell(corner, 0) for corner in corners]
