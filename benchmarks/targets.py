"""Holding the records to the targets in `rows`. This is for developers, and fails no run."""

from benchmarks import report
from benchmarks.report import Record
from benchmarks.rows import Check, Row
from mpgraph.bench.tables import digits, markdown

_ENOUGH_SHARE = 0.8  # No model has to come closer than this to the machine's limit.


def compare(row: Row, records: list[Record]) -> list[Record]:
    """One line for each target of `row`. A row with an error or a disagreement gets no ratio."""
    found = report.checked(row, records)
    faults = [f"{r['form']} {r['fault']}" for r in found if r["fault"]]
    measured = [r for r in found if not r["fault"]]
    own = next((r for r in measured if r["side"] == "mpgraph"), {})
    peers = sorted((r for r in measured if r["side"] != "mpgraph"), key=lambda r: r["value"])
    lines = []
    for target, must in row.must.items():
        best = next((r for r in peers if target in ("fastest", r["side"])), {})
        ratio = best["value"] / own["value"] if best and own.get("value") and not faults else None
        limit = ratio / report.share(own) if ratio and "flops" in own else None
        if limit:
            must = min(must, _ENOUGH_SHARE * limit)
        line = {"row": row.name, "target": target, "peer": best.get("form"), "ratio": ratio}
        line |= {"limit": limit, "must": must, "aim": row.aim}
        lines.append(line | {"verdict": "; ".join(faults) or _verdict(ratio, must, row.aim)})
    return lines


def _verdict(ratio: float | None, must: float, aim: float | None) -> str:
    if ratio is None:
        return ""
    if ratio < must:
        return "missed"
    return "aim met" if aim and ratio >= aim else "met"


def evaluate(check: Check, records: list[Record]) -> Record:
    ours = {r["row"]: r for r in records if r["side"] == "mpgraph" and "error" not in r}
    faults = [f"{row.name} failed" for row in check.rows if row.name not in ours]
    value = None if faults else check.figure(*(ours[row.name] for row in check.rows))
    limit, met = "", None
    if check.at_most:
        limit, met = f"at most {check.at_most}", value is not None and value <= check.at_most
    if check.at_least:
        limit, met = f"at least {check.at_least}", value is not None and value >= check.at_least
    verdict = "; ".join(faults) or {None: "", True: "met", False: "missed"}[met]
    figure = {"check": check.name, "value": value, "unit": check.unit, "limit": limit}
    return figure | {"verdict": verdict, "faults": faults}


def table(lines: list[Record], checks: list[Record]) -> str:
    ratios = ["ratio", "limit", "must", "aim"]
    races = [
        [
            line["row"],
            line["peer"] or "",
            *(f"{digits(line[key])}x" if line[key] else "" for key in ratios),
            line["verdict"],
        ]
        for line in lines
    ]
    figures = [[x["check"], report.value_of(x), x["limit"], x["verdict"]] for x in checks]
    tables = [
        (["row", "peer", *ratios, "verdict"], races),
        (["check", "mpgraph", "limit", "verdict"], figures),
    ]
    return "\n\n".join(markdown(header, body) for header, body in tables if body)
