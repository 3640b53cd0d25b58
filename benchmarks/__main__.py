"""Time mpgraph beside PyG, DGL, JAX and PGL, each in its own process. See docs/bench.md."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from benchmarks import environments, graphs, report, targets
from benchmarks.rows import DEFAULT_SUITES, SUITES, Check, Row
from mpgraph.bench import Report, machine
from mpgraph.bench.tables import duels
from mpgraph.runtime import get_num_threads

SIDES = ("mpgraph", *environments.REQUIREMENTS)
_WARM_UP_GRAPH = "power-law:5000:100000"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="regular expressions; run the rows whose names start so")
    add("--suite", nargs="+", choices=SUITES, default=DEFAULT_SUITES, help="where to look for rows")
    add("--list", action="store_true", help="print the chosen rows' names and stop")
    add("--graph", help="run on this graph instead: a name, KIND:NODES:EDGES or an edge file")
    add("--width", type=int, help="floats per node instead, all heads together")
    add("--heads", type=int, help="attention heads instead")
    add("--sides", nargs="+", choices=SIDES, default=SIDES, help="what to run (default: all)")
    add("--against", type=Path, help="an earlier results.json, for whatever is not run now")
    add("--slow-peers", action="store_true", help="run PGL on every row")
    add("--seconds", type=float, default=0.5, help="time spent repeating each form")
    add("--data-dir", type=Path, help="holds planetoid/, blogcatalog/ and snap/")
    add("--cache", type=Path, default=graphs.CACHE, help="where prepared graphs are kept")
    add(
        "--envs",
        type=Path,
        help="holds an environment for each peer (default: CACHE/envs)",
    )
    add("--pgl-python", default="python3.10", help="the Python 3.10 to install PGL with")
    add("--out", type=Path, help="a folder for results.json, .md and .png, and targets.md")
    return parser


def select(args: argparse.Namespace) -> tuple[list[Row], list[Check]]:
    chosen = [
        item
        for suite in args.suite
        for item in SUITES[suite]
        if any(re.match(pattern, item.name) for pattern in args.patterns or [""])
    ]
    if not chosen:
        raise ValueError(f"no row matches {args.patterns}; --list shows their names.")
    rows = [r.resized(args.graph, args.width, args.heads) for r in chosen if isinstance(r, Row)]
    return unique(rows), [item for item in chosen if isinstance(item, Check)]


def unique(rows: list[Row]) -> list[Row]:
    return list({row.name: row for row in rows}.values())


def run_side(side: str, python: Path, rows: list[Row], job: dict, data: Path | None) -> list[dict]:
    """Rows share a process unless they need their own memory, cache or thread count."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.threads if row.mode == "time" else row.name].append(row)
    records = []
    for group in groups.values():
        with tempfile.TemporaryDirectory() as scratch:
            threads = str(group[0].threads or get_num_threads())
            env = os.environ | {"MPGRAPH_NUM_THREADS": threads, "OMP_NUM_THREADS": threads}
            env["DGLBACKEND"] = "pytorch"
            if data:
                env["MPGRAPH_DATA"] = str(data.absolute() / "planetoid")
            if group[0].mode == "cold":
                env["MPGRAPH_CACHE"] = scratch
            file = Path(scratch, "records.jsonl")
            file.touch()
            task = job | {"side": side, "rows": list(map(asdict, group)), "records": str(file)}
            status = subprocess.run(
                [python, "-m", "benchmarks.worker"],
                input=json.dumps(task).encode(),
                stdout=sys.stderr,
                cwd=Path(__file__).parents[1],
                env=env,
            ).returncode
            done = [json.loads(line) for line in file.read_text().splitlines()]
        if status:
            # The last row that was reached may have lost a form too.
            finished = {record["row"] for record in done} - {r["row"] for r in done[-1:]}
            crash = {"side": side, "form": side, "error": f"the process ended with status {status}"}
            done += [crash | {"row": row.name} for row in group if row.name not in finished]
        records += done
    return records


def run(args: argparse.Namespace) -> int:
    rows, checks = select(args)
    if args.list:
        print("\n".join(item.name for item in [*rows, *checks]))
        return 0
    records = json.loads(args.against.read_text())["records"] if args.against else []
    if "mpgraph" not in args.sides:
        checks = []
    own_rows = unique([row for check in checks for row in check.rows] + rows)
    names = {row.graph: row.graph for row in own_rows} | {"warm-up": _WARM_UP_GRAPH}
    cache = args.cache.absolute()
    folders = {key: str(graphs.prepare(name, args.data_dir, cache)) for key, name in names.items()}
    job = {"folders": folders, "seconds": args.seconds, "slow_peers": args.slow_peers}
    work = {side: own_rows if side == "mpgraph" else rows for side in args.sides}
    if "pgl" in work and not args.slow_peers:
        work["pgl"] = [row for row in rows if row.slow_peers]  # Every form of PGL is slow.
    # All environments come first, so that a failed installation throws no timing away.
    envs = args.envs or cache / "envs"
    pythons = {s: environments.python_for(s, envs, args.pgl_python) for s in work if work[s]}
    for side, python in pythons.items():
        redone = {(side, row.name) for row in work[side]}
        records = [record for record in records if (record["side"], record["row"]) not in redone]
        done = run_side(side, python, work[side], job, args.data_dir)
        if side == "mpgraph" and any("flops" in record for record in done):
            speed = {"machine_flops": machine.product_speed()}
            done = [record | speed for record in done]
        records += done

    found = Report.measured([result for row in rows for result in report.results(row, records)])
    lines = [line for row in rows for line in targets.compare(row, records)]
    figures = [targets.evaluate(check, records) for check in checks]
    page, verdicts = report.page(found, rows, records, figures), targets.table(lines, figures)
    print(page, "## Targets", verdicts, sep="\n\n")
    if args.out:
        results = asdict(found) | {"targets": lines, "checks": figures, "records": records}
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "results.json").write_text(json.dumps(results, indent=1))
        (args.out / "results.md").write_text(page + "\n", "utf-8")
        (args.out / "targets.md").write_text(verdicts + "\n", "utf-8")
        if any(duel.ratio for duel in duels(found.rows)):
            found.plot(args.out / "results.png", "ratios")
    return int(any(row.fault for row in found.rows) or any(x["faults"] for x in figures))


if __name__ == "__main__":
    parser = make_parser()
    try:
        sys.exit(run(parser.parse_args()))
    except (ValueError, OSError, re.error, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")
