"""Measure some rows on one side, inside that side's own environment.

Reads a job as JSON on standard input and appends one JSON record per form to the job's file.
"""

import gc
import importlib
import json
import os
import re
import runpy
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import gine, models
from benchmarks.case import Form, fingerprint
from benchmarks.problem import Problem
from benchmarks.rows import MODEL_WORKLOADS, Row

# By path, because the peers' environments cannot import mpgraph.
_timing = runpy.run_path(str(Path(__file__).parents[1] / "mpgraph" / "bench" / "timing.py"))
measure, time_once = _timing["measure"], _timing["time_once"]


def time_form(form: Form, problem: Problem, seconds: float) -> dict[str, Any]:
    case = form.build(problem)
    results, first_call = time_once(case.results)
    prints = [fingerprint(array) for array in results]
    del results
    gc.collect()  # Garbage from earlier rows must not be charged to this one.
    run = with_empty_cache(case.run) if problem.row.mode == "cold" else case.run
    timing = measure(run, seconds)
    return {
        "value": timing.median,
        "spread": timing.spread,
        "low": timing.low,
        "samples": timing.samples,
        "first_call": first_call,
        "fingerprint": prints,
    }


def with_empty_cache(run: Callable[[], Any]) -> Callable[[], None]:
    """Give each process that `run` starts a kernel cache of its own."""
    parent = os.environ["MPGRAPH_CACHE"]

    def cold() -> None:
        os.environ["MPGRAPH_CACHE"] = tempfile.mkdtemp(dir=parent)
        run()

    return cold


def resident(field: str) -> int:
    """Bytes in memory now (VmRSS) or at the peak (VmHWM). Only Linux lets us reset the peak."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def weigh_form(form: Form, problem: Problem, warm_up: Problem) -> dict[str, Any]:
    """The resident bytes that one call adds at its peak, without and with building the graph."""
    form.build(warm_up).run()  # Libraries and compilers load here, outside the measurement.
    if runtime := sys.modules.get("mpgraph.runtime"):
        runtime.release_buffers()  # The warm-up's would count, or be reused and so not count.
    edge_lists = problem.shuffled_edges.nbytes + problem.src.nbytes + problem.dst.nbytes
    gc.collect()
    before_graph = resident("VmRSS") - edge_lists
    case = form.build(problem)
    del problem.shuffled_edges, problem.src, problem.dst  # The library has its own copy now.
    before_call, earlier_peak = resident("VmRSS"), resident("VmHWM")
    Path("/proc/self/clear_refs").write_text("5")
    case.run()
    peak = resident("VmHWM")
    return {
        "value": peak - before_call,
        "with_graph": peak - before_graph,
        "process": max(peak, earlier_peak),
        "fingerprint": [fingerprint(array) for array in case.results()],
    }


def record_form(form: Form, row: Row, job: dict[str, Any]) -> dict[str, Any]:
    try:
        problem = Problem(row, Path(job["folders"][row.graph]))
        if row.mode == "memory":
            warm_up = Problem(replace(row, graph="warm-up"), Path(job["folders"]["warm-up"]))
            figures = weigh_form(form, problem, warm_up)
        else:
            figures = time_form(form, problem, job["seconds"])
            if row.workload in MODEL_WORKLOADS:
                figures["flops"] = models.flops(problem)
            elif row.workload == "gine-random-batches":
                figures["flops"] = gine.flops(problem)
        return figures | {"nodes": problem.num_nodes, "edges": problem.num_edges}
    except Exception as error:  # One broken form must not cost the rest of a long run.
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}"}


def main() -> None:
    job = json.load(sys.stdin)
    side = importlib.import_module(f"benchmarks.sides.{job['side']}")
    for row in (Row(**fields) for fields in job["rows"]):
        for form in side.forms:
            skipped = form.slow and not (row.slow_peers or job["slow_peers"])
            if skipped or row.workload not in form.workloads:
                continue
            record = {"row": row.name, "side": job["side"], "form": form.label}
            record |= {"version": side.VERSION} | record_form(form, row, job)
            with open(job["records"], "a") as file:
                print(json.dumps(record), file=file)
            outcome = record.get("error") or f"{record['value']:.4g}"
            unit = "" if "error" in record else "bytes" if row.mode == "memory" else "s"
            print(f"{row.name:45} {form.label:25} {outcome} {unit}", file=sys.stderr, flush=True)
            if row.mode == "memory":
                break  # A second form would reuse the pages that the first has freed.


if __name__ == "__main__":
    main()
