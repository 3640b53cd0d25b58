"""Turn records into speed-ups and verdicts, a Markdown table and a plot."""

from pathlib import Path
from typing import Any

from benchmarks.case import agree
from benchmarks.rows import Check, Row

Record = dict[str, Any]
# PyG weights the hops of SSGC otherwise than PGL does: the same work, but another result.
_OTHER_FORMULA = {("nn-SSGCConv", "pyg")}
_ENOUGH_SHARE = 0.8  # No model has to come closer than this to the machine's limit.


def compare(row: Row, records: list[Record]) -> list[Record]:
    """One line for each target of `row`. A row with an error or a disagreement gets no ratio."""
    found = [record for record in records if record["row"] == row.name]
    faults = [f"{r['form']} failed" for r in found if "error" in r]
    measured = [r for r in found if "error" not in r]
    alike = [r for r in measured if (row.workload, r["side"]) not in _OTHER_FORMULA]
    faults += [
        f"{r['form']} disagrees with {alike[0]['form']}"
        for r in alike[1:]
        if not agree(row.workload, r["fingerprint"], alike[0]["fingerprint"])
    ]
    own = next((r for r in measured if r["side"] == "mpgraph"), {})
    ours = own.get("value")
    # The part of mpgraph's time that the needed products would take at the machine's full speed.
    share = own["flops"] / own["machine_flops"] / ours if "flops" in own else None
    peers = sorted((r for r in measured if r["side"] != "mpgraph"), key=lambda r: r["value"])
    lines = []
    for target, must in row.must.items():
        best = next((r for r in peers if target in ("fastest", r["side"])), {})
        ratio = best["value"] / ours if best and ours and not faults else None
        limit = ratio / share if ratio and share else None
        if limit:
            must = min(must, _ENOUGH_SHARE * limit)
        line = {"row": row.name, "unit": "MB" if row.mode == "memory" else "ms", "mpgraph": ours}
        line |= {"target": target, "peer": best.get("form"), "peer_value": best.get("value")}
        line |= {"ratio": ratio, "must": must, "aim": row.aim, "faults": faults}
        line |= {key: own.get(key) for key in ("flops", "machine_flops")}
        line |= {"share": share, "limit": limit}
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


def _number(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    value *= {"ms": 1e3, "MB": 1e-6, "GFLOP": 1e-9, "GFLOP/s": 1e-9}.get(unit, 1)
    return _digits(value) + ("x" if unit == "x" else f" {unit}")


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: list[str], body: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *body)]
    cells = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def markdown(lines: list[Record], figures: list[Record]) -> str:
    races = [
        [
            line["row"],
            _number(line["mpgraph"], line["unit"]),
            line["peer"] or "",
            _number(line["peer_value"], line["unit"]),
            *(_number(line[key], "x") for key in ("ratio", "must", "aim")),
            line["verdict"],
        ]
        for line in lines
    ]
    products = [
        [
            line["row"],
            _number(line["flops"], "GFLOP"),
            _number(line["flops"] / line["mpgraph"], "GFLOP/s"),
            _number(line["machine_flops"], "GFLOP/s"),
            f"{line['share']:.0%}",
            _number(line["limit"], "x"),
        ]
        for line in lines
        if line["share"]
    ]
    checks = [
        [
            figure["check"],
            "" if figure["value"] is None else f"{_digits(figure['value'])} {figure['unit']}",
            figure["limit"],
            figure["verdict"],
        ]
        for figure in figures
    ]
    tables = [
        (["row", "mpgraph", "best peer", "peer", "ratio", "must", "aim", "verdict"], races),
        (["row", "products", "mpgraph", "machine", "share", "limit"], products),
        (["check", "mpgraph", "limit", "verdict"], checks),
    ]
    return "\n\n".join(_table(header, body) for header, body in tables if body)


def plot(lines: list[Record], path: Path) -> None:
    """One bar for each ratio, growing from 1x, with a mark at its target."""
    lines = [line for line in lines if line["ratio"]]
    if not lines:
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.3 + 0.21 * len(lines)), layout="constrained")
    axes = figure.subplots()
    places = range(len(lines))
    colors = ["#d95f02" if line["verdict"] == "missed" else "#1b9e77" for line in lines]
    axes.barh(places, [line["ratio"] - 1 for line in lines], left=1, color=colors)
    axes.scatter([line["must"] for line in lines], places, marker="|", c="black", label="must")
    axes.set_yticks(places, [f"{line['row']}  vs {line['peer']}" for line in lines], fontsize=8)
    axes.set(xscale="log", ylim=(len(lines) - 0.4, -0.6))
    axes.set_xlabel("peer / mpgraph (further right is better; orange misses its target)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.axvline(1, color="gray", linewidth=0.8)
    ratios = axes.secondary_yaxis("right")
    ratios.set_yticks(places, [_number(line["ratio"], "x") for line in lines], fontsize=8)
    figure.legend(loc="outside upper right", frameon=False)
    figure.savefig(path, dpi=110)
