"""Rows of a report as text: in full, and as mpgraph against the best of the rest."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from mpgraph.bench.result import Result

Key = TypeVar("Key", bound=Hashable)


def grouped(rows: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def columns(lines: Sequence[Sequence[str]], texts: int) -> str:
    """The first `texts` columns stand to the left. A short line's last cell may run on."""
    widths = [max(map(len, cells)) for cells in zip(*(x for x in lines if len(x) == len(lines[0])))]
    widths[:texts] = [max(len(line[i]) for line in lines) for i in range(texts)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if i < texts else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(line, widths))
        ).rstrip()
        for line in lines
    )


def markdown(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    body = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in body]
    widths = [max(map(len, column)) for column in zip(header, *body)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def degrees(row: Any) -> str:
    return (
        f"in-degree: mean {digits(row.num_edges / row.num_nodes)}, "
        f"median {digits(row.median_degree)}, deviation {digits(row.degree_deviation)}, "
        f"largest {row.max_degree:,}; empty rows: {row.empty_rows:,}"
    )


def in_full(rows: Sequence[Result]) -> str:
    """The rows of one setting. Each time is compared with the first of its operation."""
    header = ["operation", "implementation", "ms", "spread", f"vs {rows[0].implementation}"]
    lines = [[*header, "Medges/s", "GB/s", "peak MB", "compile s", "error"]]
    for operation, group in grouped(rows, lambda row: row.operation).items():
        for i, row in enumerate(group):
            cells = [row.fault] if row.fault else _figures(row, group[0].seconds)
            lines.append(["" if i else operation, row.implementation, *cells])
    return columns(lines, texts=2)


def _figures(row: Result, first: float | None) -> list[str]:
    def cell(value: float | None, unit: float | None, form: str) -> str:
        return "" if value is None or not unit else form.format(value / unit)

    return [
        cell(row.seconds, 1e-3, "{:.3f}"),
        cell(row.spread_seconds, row.seconds, "{:.0%}"),
        cell(row.seconds, first, "{:.2f}x"),
        cell(row.edges_per_second, 1e6, "{:.1f}"),
        cell(row.gb_per_second, 1, "{:.1f}"),
        cell(row.peak_bytes, 1e6, "{:.1f}"),
        cell(row.compile_seconds, 1, "{:.2f}"),
        cell(row.error, 1, "{:.0e}") if row.error != 0 else "0",
    ]


def cost(row: Result) -> float:
    """Seconds, or bytes for a row of which only the memory was measured."""
    return row.seconds or row.peak_bytes or 0


def cost_text(row: Result | None) -> str:
    if row is None or not cost(row):
        return ""
    return f"{digits(row.seconds * 1e3)} ms" if row.seconds else f"{digits(cost(row) / 1e6)} MB"


class Duel(NamedTuple):
    """A case's first row, which is mpgraph's, and the best of the others."""

    case: str
    ours: Result
    best: Result | None
    faults: list[str]

    @property
    def ratio(self) -> float | None:
        """Above 1, mpgraph wins. There is none unless all agree on the answer."""
        is_valid = not self.faults and cost(self.ours)
        return cost(self.best) / cost(self.ours) if self.best and is_valid else None


def duels(rows: Sequence[Result]) -> list[Duel]:
    cases = grouped(rows, lambda row: (row.operation, row.setting))
    # The setting is spelled out only where it tells two cases apart.
    is_needed = len(cases) > len({operation for operation, _ in cases})
    found = []
    for (operation, setting), [ours, *others] in cases.items():
        best = min((row for row in others if not row.fault), key=cost, default=None)
        faults = [f"{row.implementation} {row.fault}" for row in (ours, *others) if row.fault]
        found.append(
            Duel(f"{operation}, {setting}" if is_needed else operation, ours, best, faults)
        )
    return found


def summary(rows: Sequence[Result]) -> str:
    body = []
    for duel in duels(rows):
        ratio = "; ".join(duel.faults)
        if duel.ratio is not None:
            ratio = f"{digits(duel.ratio)}x" if duel.ratio >= 1 else f"**{digits(duel.ratio)}x**"
        peer = duel.best.implementation if duel.best else ""
        body.append([duel.case, cost_text(duel.ours), peer, cost_text(duel.best), ratio])
    return markdown(["measured", "mpgraph", "against", "theirs", "ratio"], body)
