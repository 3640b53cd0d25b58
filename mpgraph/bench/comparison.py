"""Two runs side by side."""

from dataclasses import dataclass
from os import PathLike

from mpgraph.bench import tables
from mpgraph.bench.report import Report, load
from mpgraph.bench.result import Result


@dataclass(frozen=True)
class Change:
    """One implementation on one problem, in two runs."""

    before: Result
    after: Result

    @property
    def speedup(self) -> float | None:
        """The time before over the time after. None if either has a fault."""
        before, after = tables.cost(self.before), tables.cost(self.after)
        return before / after if before and after else None

    @property
    def verdict(self) -> str:
        """A change counts only if the middle halves of the two runs' calls do not overlap."""
        if self.before.fault or self.after.fault:
            return self.after.fault or "fixed"
        if not (self.before.seconds and self.after.seconds):
            return ""
        if self.after.quartiles[1] < self.before.quartiles[0]:
            return "faster"
        return "slower" if self.after.quartiles[0] > self.before.quartiles[1] else "within spread"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. `print` it for a table.

    Attributes:
        rows: Those that both runs have.
        notes: How the machines differ, and how many rows only one run has.
    """

    rows: list[Change]
    notes: list[str]

    def __repr__(self) -> str:
        parts = ["\n".join(self.notes)] if self.notes else []
        for setting in dict.fromkeys(row.after.setting for row in self.rows):
            lines = [["operation", "implementation", "before", "after", "speed-up", ""]]
            lines += [_cells(row) for row in self.rows if row.after.setting == setting]
            parts.append(f"{setting}\n{tables.columns(lines, texts=2)}")
        return "\n\n".join(parts)


def _cells(change: Change) -> list[str]:
    names = change.after.operation, change.after.implementation
    if change.speedup is None:
        return [*names, change.verdict]
    costs = map(tables.cost_text, (change.before, change.after))
    return [*names, *costs, f"{change.speedup:.2f}x", change.verdict]


def compare(before: Report | str | PathLike, after: Report | str | PathLike) -> Comparison:
    """Match the rows of two reports, or of two files that `Report.save` wrote."""
    first, second = (run if isinstance(run, Report) else load(run) for run in (before, after))
    old, new = (
        {(row.setting, row.operation, row.implementation): row for row in run.rows}
        for run in (first, second)
    )
    rows = [Change(old[key], new[key]) for key in new if key in old]
    if not rows:
        raise ValueError(
            "The two runs have no row in common. A row's graph, size, width, dtype, threads, "
            "operation and implementation must all be the same."
        )
    notes = [
        f"{key}: {first.machine.get(key)} before, {value} after"
        for key, value in second.machine.items()
        if first.machine.get(key) != value
    ]
    if len(rows) < max(len(old), len(new)):
        notes.append(
            f"Rows only before: {len(old) - len(rows)}; only after: {len(new) - len(rows)}"
        )
    return Comparison(rows, notes)
