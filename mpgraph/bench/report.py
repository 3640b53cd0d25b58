"""The figures of a run: printed, drawn, saved and loaded."""

import csv
import io
import json
from dataclasses import asdict, astuple, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

from mpgraph import atomic
from mpgraph.bench import machine, tables
from mpgraph.bench.result import Result
from mpgraph.bench.roofs import roofs

PLOTS = ("width", "threads", "skew", "size", "order", "times", "ratios", "roofline")


@dataclass(frozen=True, repr=False)
class Report:
    """What was measured. `print` it for a table.

    Attributes:
        rows: One for each implementation on each problem.
        machine: The processor and the libraries' versions.
        bandwidth: GB/s when reading memory, by thread count.
        roofs: By thread count, GB/s of "L1", "L2", "L3" and "memory", and GFLOP/s of each dtype.
    """

    rows: list[Result]
    machine: dict[str, Any]
    bandwidth: dict[int, float]
    roofs: dict[int, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def measured(cls, rows: list[Result]) -> "Report":
        """A report of rows that were just timed on this machine."""
        found = {n: dict(roofs(n)) for n in sorted({row.threads for row in rows})}
        return cls(rows, machine.describe(), {n: found[n]["memory"] for n in found}, found)

    def __repr__(self) -> str:
        parts = [", ".join(f"{key}: {value}" for key, value in self.machine.items())]
        for setting, rows in tables.grouped(self.rows, lambda row: row.setting).items():
            lines = [f"{setting}; memory reads at {self.bandwidth[rows[0].threads]:.1f} GB/s"]
            lines += [tables.degrees(rows[0])] if rows[0].max_degree else []
            parts.append("\n".join([*lines, tables.in_full(rows)]))
        return "\n\n".join(parts)

    def summary(self) -> str:
        """A Markdown table of mpgraph against the best other row. A loss is in bold."""
        return tables.summary(self.rows)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    def to_csv(self) -> str:
        """A line for each row, and a column for each field of `Result`."""
        from mpgraph.io.predictions import as_text

        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(column.name for column in fields(Result))
        for row in self.rows:
            writer.writerow(as_text(x) if isinstance(x, str) else x for x in astuple(row))
        return text.getvalue()

    def save(self, path: str | PathLike) -> None:
        """Write CSV if the name ends in .csv, and otherwise JSON, which `load` reads."""
        text = self.to_csv() if Path(path).suffix.lower() == ".csv" else self.to_json()
        with atomic.replacing(path) as file:
            file.write(text.encode(errors="backslashreplace"))

    def plot(self, path: str | PathLike | None = None, kind: str | None = None) -> Any:
        """A matplotlib Figure, also saved to `path` if given.

        Args:
            path: A file name that ends in .png, .svg or .pdf.
            kind: "width", "threads", "skew", "size" or "order" for curves against that; "times"
                for a dot for each row; "ratios" for the bars of `summary`; or "roofline". By
                default, curves against what has the most values, or "times" if nothing varies.
        """
        from mpgraph.bench import plots

        if kind is not None and kind not in PLOTS:
            raise ValueError(f"kind is {kind!r}; expected one of {', '.join(PLOTS)}.")
        figure = plots.draw(self.rows, self.roofs, kind)
        if path is not None:
            figure.savefig(path, dpi=110)
        return figure


def load(path: str | PathLike) -> Report:
    """Read a run that was saved as JSON."""
    try:
        saved = json.loads(Path(path).read_bytes())
        rows = [Result(**row) for row in saved["rows"]]
        bandwidth = {int(n): value for n, value in saved["bandwidth"].items()}
        found = {int(n): value for n, value in saved.get("roofs", {}).items()}
        return Report(rows, saved["machine"], bandwidth, found)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a run that mpgraph bench saved as JSON "
            f"({type(error).__name__}: {error})."
        ) from None
