"""A matrix product over a block of edges, as a function that kernels call.

A model's kernels have dozens of products but only a few shapes, and each shape compiles once.
"""

from typing import Any, NamedTuple

from mpgraph.compiler.loops import Assign, Code, Comment, For, Function, Statement

PARAMETERS = ("a", "a_start", "b", "b_start", "out", "out_start", "first", "last")


class Product(NamedTuple):
    """`out[i] = a[i] @ b` for the rows `first` to `last`, or with `is_outer`, `a.T @ b` over them.

    Attributes:
        inner: How many numbers a row of `a` has. A row of `b` or `out` has `columns`.
        steps: For `a`, `b` and `out`, the distance from one row to the next.
        tile: How many rows and columns of the result stay in the registers at a time.
        adds: Whether the result is added to what `out` holds.
    """

    is_outer: bool
    inner: int
    columns: int
    steps: tuple[int, ...]
    tile: tuple[int, int]
    dtype: str
    adds: bool

    def function(self) -> Function:
        rows, lanes = self.tile
        whole = self.columns // lanes * lanes
        formula = "a[k, i] * b[k, f]" if self.is_outer else "a[i, k] * b[k, f]"
        body: list[Statement] = [
            Comment(Code(f"out[i, f] = sum over k of {formula}, {rows} x {lanes} at a time.")),
            For("f", Code("range(0, {}, {})", whole, lanes), [self._columns("f", lanes)]),
        ]
        if whole < self.columns:
            body.append(self._columns(whole, self.columns - whole))
        return Function(PARAMETERS, body)

    def _at(self, array: str, row: str, column: Any) -> str:
        step = self.steps[("a", "b", "out").index(array)]
        return f"{array}, {array}_start + {row} * {step} + {column}"

    def _columns(self, f: Any, lanes: int) -> For:
        """The `lanes` columns from `f` on, a few rows at a time."""
        spans = ("first", "last"), (0, self.inner)
        i_span, k_span = spans[::-1] if self.is_outer else spans
        rows = ["i", *(f"i{n}" for n in range(1, self.tile[0]))]
        sums = [f"sum{n}_{lanes}" for n in range(len(rows))]

        step: list[Statement] = [Assign(f"b_{lanes}", f"load({self._at('b', 'k', f)}, {lanes})")]
        for row, total in zip(rows, sums):
            place = self._at("a", "k", row) if self.is_outer else self._at("a", row, "k")
            step.append(Assign(total, f"load({place}, 1) * b_{lanes}", "+="))

        # Rows past the end repeat the last one, and so store the same numbers again.
        body: list[Statement] = [
            Assign(row, f"min(i + {n}, {i_span[1]} - 1)") for n, row in enumerate(rows) if n
        ]
        body.append(Assign(" = ".join(sums), f"full(0, {lanes}, {self.dtype})"))
        body.append(For("k", Code("range({}, {})", *k_span), step))
        places = [self._at("out", row, f) for row in rows]
        if self.adds:
            body += [Assign(x, f"load({at}, {lanes})", "+=") for x, at in zip(sums, places)]
        body += [Code(f"store({at}, {total})") for total, at in zip(sums, places)]
        return For("i", Code("range({}, {}, {})", *i_span, len(rows)), body)
