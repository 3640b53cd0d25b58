"""The figures of a run, as a table, JSON or a plot."""

import json
from dataclasses import asdict, dataclass
from itertools import groupby
from os import PathLike
from typing import Any


@dataclass(frozen=True)
class Result:
    """One implementation on one problem. A wrong or failed one has a `fault` and no timing."""

    graph: str
    num_nodes: int
    num_edges: int
    width: int
    dtype: str
    threads: int
    kind: str
    reducer: str
    backward: bool
    implementation: str
    fault: str | None = None
    error: float | None = None  # The largest relative difference from float64.
    seconds: float | None = None  # The median.
    spread_seconds: float | None = None  # The distance between the quartiles.
    compile_seconds: float | None = None  # How much longer the first call took.
    edges_per_second: float | None = None
    gb_per_second: float | None = None
    peak_bytes: int | None = None

    @property
    def setting(self) -> str:
        size = f"{self.num_nodes:,} nodes, {self.num_edges:,} edges"
        return f"{self.graph} ({size}), width {self.width}, {self.dtype}, threads: {self.threads}"

    @property
    def operation(self) -> str:
        return f"{self.kind} {self.reducer}" + (" + backward" if self.backward else "")


@dataclass(frozen=True, repr=False)
class Report:
    """What `mp.bench.run` measured. `print` it for a table."""

    rows: list[Result]
    machine: dict[str, Any]
    bandwidth: dict[int, float]  # GB/s when reading memory, by thread count.

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    def __repr__(self) -> str:
        parts = [", ".join(f"{key}: {value}" for key, value in self.machine.items())]
        for setting, rows in self._by_setting().items():
            limit = self.bandwidth[rows[0].threads]
            parts.append(f"{setting}; memory reads at {limit:.1f} GB/s\n{_table(rows)}")
        return "\n\n".join(parts)

    def _by_setting(self) -> dict[str, list[Result]]:
        return {key: list(rows) for key, rows in groupby(self.rows, lambda row: row.setting)}

    def plot(self, path: str | PathLike | None = None) -> Any:
        """A matplotlib Figure of each implementation's time, also saved to `path` if given."""
        from matplotlib.figure import Figure

        settings = self._by_setting()
        names = list(dict.fromkeys(row.implementation for row in self.rows))
        operations = list(dict.fromkeys(row.operation for row in self.rows))
        height = len(settings) * (1.1 + 0.3 * len(operations)) + 0.6
        figure = Figure(figsize=(9, height), layout="constrained")
        panels = figure.subplots(len(settings), squeeze=False, sharex=True)[:, 0]
        for axes, (setting, rows) in zip(panels, settings.items()):
            for i, name in enumerate(names):
                timed = [row for row in rows if row.implementation == name and row.seconds]
                times = [1e3 * (row.seconds or 0) for row in timed]
                places = [operations.index(row.operation) for row in timed]
                marker = "osD^vP*X"[i % 8]
                axes.plot(times, places, marker, color=f"C{i}", label=name, alpha=0.8)
            axes.set_yticks(range(len(operations)), operations)
            axes.set(xscale="log", ylim=(len(operations) - 0.5, -0.5))
            axes.set_title(setting, fontsize=10, parse_math=False)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
        panels[-1].set_xlabel("milliseconds per call (further left is faster)")
        legend = figure.legend(
            panels[0].lines, names, loc="outside lower center", ncols=4, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        if path is not None:
            figure.savefig(path, dpi=120)
        return figure


_COLUMNS = ("ms", "spread", "vs mpgraph", "Medges/s", "GB/s", "peak MB", "compile s")


def _table(rows: list[Result]) -> str:
    ours = {row.operation: row.seconds for row in rows if row.implementation == "mpgraph"}
    left = max(len("operation"), *(len(row.operation) for row in rows))
    middle = max(len("implementation"), *(len(row.implementation) for row in rows))

    def line(operation: str, name: str, cells: Any) -> str:
        figures = " ".join(cell.rjust(max(len(title), 8)) for cell, title in zip(cells, _COLUMNS))
        return f"{operation:{left}}  {name:{middle}} {figures}"

    lines = [line("operation", "implementation", _COLUMNS)]
    for operation, group in groupby(rows, lambda row: row.operation):
        for i, row in enumerate(group):
            cells = [f" {row.fault}"] if row.fault else _cells(row, ours[operation])
            lines.append(line("" if i else operation, row.implementation, cells))
    return "\n".join(lines)


def _cells(row: Any, ours: float | None) -> list[str]:
    return [
        f"{row.seconds * 1e3:.3f}",
        f"{row.spread_seconds / row.seconds:.0%}",
        f"{row.seconds / ours:.2f}x" if ours else "",
        f"{row.edges_per_second / 1e6:.1f}",
        f"{row.gb_per_second:.1f}",
        f"{row.peak_bytes / 1e6:.1f}",
        f"{row.compile_seconds:.2f}",
    ]
