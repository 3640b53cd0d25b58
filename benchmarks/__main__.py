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

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import environments, graphs, report
from benchmarks.rows import DEFAULT_SUITES, SUITES, Check, Row
from mpgraph.bench import machine
from mpgraph.bench.timing import time_once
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
    add("--out", type=Path, help="a folder for results.json, results.md and results.png")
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


def product_speed() -> float:
    """FLOPs a second in a large float32 product, on as many threads as the sides get."""
    matrix = np.ones((2048, 2048), np.float32)
    with threadpool_limits(get_num_threads(), "blas"):
        # The best time, since a disturbed one would lower the targets.
        seconds = min(time_once(lambda: matrix @ matrix)[1] for _ in range(10))
    return 2 * len(matrix) ** 3 / seconds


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
            speed = {"machine_flops": product_speed()}
            done = [record | speed for record in done]
        records += done

    lines = [line for row in rows for line in report.compare(row, records)]
    figures = [report.evaluate(check, records) for check in checks]
    table = report.markdown(lines, figures)
    print(table)
    if args.out:
        threads = get_num_threads()
        about = machine.describe() | {"threads": threads, "GB/s": machine.bandwidth(threads)}
        results = {"machine": about, "rows": lines, "checks": figures, "records": records}
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "results.json").write_text(json.dumps(results, indent=1))
        (args.out / "results.md").write_text(table + "\n")
        report.plot(lines, args.out / "results.png")
    return int(any(item["faults"] for item in [*lines, *figures]))


if __name__ == "__main__":
    parser = make_parser()
    try:
        sys.exit(run(parser.parse_args()))
    except (ValueError, OSError, re.error, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")
