"""The workers' records as rows of an `mp.bench.Report`, and as a page for users."""

from collections import defaultdict
from typing import Any

from benchmarks.case import agree
from benchmarks.rows import SUITES, Row
from mpgraph.bench import Report, Result
from mpgraph.bench.tables import digits, duels, markdown, summary
from mpgraph.runtime import get_num_threads

Record = dict[str, Any]
# PyG weights the hops of SSGC otherwise than PGL does: the same work, but another result.
_OTHER_FORMULA = {("nn-SSGCConv", "pyg")}
_TITLES = {
    "layers": "Layers that a user writes, forward and backward",
    "training": "Training steps",
    "models": "Models with a network on every edge, forward and backward",
    "kernels": "Reductions, forward",
    "around": "Around the kernels",
    "built-in": "Built-in layers, forward and backward",
    "held-out": "Other graphs, widths and models",
}


def checked(row: Row, records: list[Record]) -> list[Record]:
    """The row's records, mpgraph's first. One that failed or disagrees has a "fault"."""
    found = sorted(
        (r for r in records if r["row"] == row.name), key=lambda r: r["side"] != "mpgraph"
    )
    alike = [
        r for r in found if "error" not in r and (row.workload, r["side"]) not in _OTHER_FORMULA
    ]

    def fault(record: Record) -> str | None:
        if record not in alike[1:]:
            return "failed" if "error" in record else None
        agrees = agree(row.workload, record["fingerprint"], alike[0]["fingerprint"])
        return None if agrees else f"disagrees with {alike[0]['form']}"

    return [record | {"fault": fault(record)} for record in found]


def results(row: Row, records: list[Record]) -> list[Result]:
    found = checked(row, records)
    if not any(record["side"] == "mpgraph" for record in found):
        found.insert(0, {"form": "mpgraph", "fault": None})  # The first row is always ours.
    case = {"graph": row.graph, "width": row.width, "dtype": "float32"}
    case |= {"kind": row.name, "reducer": "", "backward": False}
    case |= {f"num_{key}": max(r.get(key, 0) for r in found) for key in ("nodes", "edges")}
    case["threads"] = row.threads or get_num_threads()
    return [
        Result(**case, implementation=r["form"], fault=r["fault"], **_figures(row, r))
        for r in found
    ]


def _figures(row: Row, record: Record) -> dict[str, Any]:
    if record["fault"] or "value" not in record:
        return {}
    if row.mode == "memory":
        return {"peak_bytes": record["value"]}
    return {
        "seconds": record["value"],
        "spread_seconds": record.get("spread", 0),
        "low_seconds": record.get("low"),
    }


def _suite_of(row: Row) -> str:
    """A row that was resized is in no suite, and goes with the first of its workload."""
    rows = [(name, x) for name, suite in SUITES.items() for x in suite if isinstance(x, Row)]
    same = [name for name, x in rows if x.name == row.name]
    return (same or [name for name, x in rows if x.workload == row.workload])[0]


def page(report: Report, rows: list[Row], records: list[Record], checks: list[Record]) -> str:
    """What was measured, against whom, and the ratio."""
    about = "{cpu} with {cpus} CPUs under {system}, Python {python}, NumPy {numpy}, Numba {numba}"
    versions = "; ".join(dict.fromkeys(r["version"] for r in records if "version" in r))
    parts = [
        f"Measured on {about.format(**report.machine)}: {versions}.\n"
        "A row is named `workload/graph/width`. Times are medians. A ratio is the best peer's\n"
        "time or memory over mpgraph's, and is **bold** where mpgraph loses."
    ]
    by_suite = defaultdict(list)
    for row in rows:
        by_suite[_suite_of(row)] += [x for x in report.rows if x.kind == row.name]
    for suite, found in by_suite.items():
        parts += [f"## {_TITLES.get(suite, suite)}", summary(found)]
    if products := _products(rows, records):
        parts += ["## Matrix products, beside one large product on this machine", products]
    if checks:
        body = [[check["check"], value_of(check)] for check in checks]
        parts += ["## mpgraph alone", markdown(["measured", "mpgraph"], body)]
    if lost := [x for x in duels(report.rows) if x.ratio and x.ratio < 1]:
        parts += ["## Where mpgraph loses", summary([y for x in lost for y in (x.ours, x.best)])]
    return "\n\n".join(parts)


def value_of(check: Record) -> str:
    return "; ".join(check["faults"]) or f"{digits(check['value'])} {check['unit']}"


def share(record: Record) -> float:
    """The part of mpgraph's time that the needed products would take at the machine's speed."""
    return record["flops"] / record["machine_flops"] / record["value"]


def _products(rows: list[Row], records: list[Record]) -> str:
    body = [
        [
            row.name,
            f"{digits(r['flops'] / 1e9)} GFLOP",
            f"{digits(r['flops'] / r['value'] / 1e9)} GFLOP/s",
            f"{digits(r['machine_flops'] / 1e9)} GFLOP/s",
            f"{share(r):.0%}",
        ]
        for row in rows
        for r in records
        if (r["row"], r["side"]) == (row.name, "mpgraph") and "flops" in r
    ]
    return markdown(["measured", "products", "mpgraph", "machine", "share"], body) if body else ""
