"""`mpgraph bench`: time the reduction kernels beside NumPy, SciPy, torch and the user's own."""

import argparse
import contextlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpgraph as mp
from mpgraph.bench.contenders import BASELINES
from mpgraph.bench.problem import KINDS, PASSES, REDUCERS
from mpgraph.bench.runner import CITATION_GRAPHS, TOLERANCE
from mpgraph.bench.synthetic import DISTRIBUTIONS
from mpgraph.cli.options import check_outputs, check_plot, given

_PASSED_ON = (
    *("reducers", "kinds", "passes", "widths", "dtypes", "threads", "baselines"),
    *("num_nodes", "num_edges", "data_dir", "seconds"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def several(flag: str, purpose: str, nargs: str = "+", **options: Any) -> None:
        parser.add_argument(flag, nargs=nargs, action="extend", help=purpose, **options)

    graphs = DISTRIBUTIONS + CITATION_GRAPHS
    several("--graphs", "degree distributions or data sets (default: power-law)", choices=graphs)
    several("--edges", "your own edge lists (CSV, TSV or SNAP text)", metavar="FILE")
    parser.add_argument("--num-nodes", type=int, metavar="N", help="of a generated graph")
    parser.add_argument("--num-edges", type=int, metavar="E", help="of a generated graph")
    parser.add_argument("--data-dir", metavar="DIR", help="the folder with the data sets' files")
    several("--reducers", "default: all", choices=REDUCERS)
    several("--kinds", "reduce a row per edge, or the sources' rows (default: both)", choices=KINDS)
    several("--passes", "backward includes forward (default: both)", choices=PASSES)
    several("--widths", "floats per row (default: 32)", type=int, metavar="F")
    several("--dtypes", "default: float32", choices=TOLERANCE)
    several("--threads", "thread counts (default: all CPUs)", type=int, metavar="N")
    several("--baselines", "what to compare with (default: all installed)", "*", choices=BASELINES)
    several("--kernel", "your own function(indptr, indices, x)", metavar="FILE.py:NAME")
    parser.add_argument("--seconds", type=float, help="how long each call is repeated for")
    parser.add_argument("--json", action="store_true", help="print one JSON object, not a table")
    parser.add_argument("--plot", metavar="FILE", help="also draw the times (needs matplotlib)")


def run(args: argparse.Namespace) -> int:
    """Returns 1 if an implementation was wrong or failed."""
    if args.plot:
        check_outputs([args.plot], args.edges or [])
        check_plot(args.plot)
    options = given(args, _PASSED_ON)
    graphs: dict[str, Any] = {name: name for name in args.graphs or []}
    graphs |= {path: mp.io.read_edges(path) for path in args.edges or []}
    if graphs:
        options["graphs"] = graphs
    with contextlib.redirect_stdout(sys.stderr):  # A kernel's prints must not spoil the JSON.
        report = mp.bench.run(kernels=[load_kernel(spec) for spec in args.kernel or []], **options)
    print(report.to_json() if args.json else report)
    if args.plot:
        report.plot(args.plot)
    return int(any(row.fault for row in report.rows))


def load_kernel(spec: str) -> Callable:
    """Run the file of `FILE.py:NAME`, as an import would, and return its function."""
    file, _, name = spec.rpartition(":")
    found = importlib.util.spec_from_file_location(f"mpgraph_kernel_{Path(file).stem}", file)
    if found is None or found.loader is None:
        raise ValueError(f"--kernel is {spec!r}; expected FILE.py:NAME, such as mine.py:my_sum.")
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.append(str(Path(file).absolute().parent))  # It may import the files beside it.
    try:
        found.loader.exec_module(module)
    except Exception as error:
        raise ValueError(f"{file} could not be run: {type(error).__name__}: {error}") from error
    kernel = getattr(module, name, None)
    if not callable(kernel):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise ValueError(f"{file} has no function {name!r}; it has {functions}.")
    return kernel
