"""`mpgraph bench`: time the reduction kernels beside NumPy, SciPy, torch and the user's own."""

import argparse
import contextlib
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpgraph as mp
from mpgraph.bench.arguments import named
from mpgraph.bench.check import TOLERANCE
from mpgraph.bench.contenders import BASELINES
from mpgraph.bench.graphs import GRAPHS, ORDERS
from mpgraph.bench.problem import KINDS, PASSES, REDUCERS
from mpgraph.bench.report import PLOTS
from mpgraph.cli.options import check_outputs, check_plot, given

_PASSED_ON = (
    *("kinds", "passes", "widths", "dtypes", "threads", "baselines", "schedules", "seconds"),
    *("num_nodes", "num_edges", "degrees", "skews", "orders", "data_dir", "save_kernels"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def several(flag: str, purpose: str, nargs: str = "+", **options: Any) -> None:
        parser.add_argument(flag, nargs=nargs, action="extend", help=purpose, **options)

    several("--graphs", "degree distributions or data sets (default: power-law)", choices=GRAPHS)
    several("--edges", "your own edge lists (CSV, TSV or SNAP text)", metavar="FILE")
    parser.add_argument("--two-way", action="store_true", help="add the reverse of those edges")
    several("--num-nodes", "of a generated graph (default: 10000)", type=int, metavar="N")
    several("--num-edges", "of a generated graph (default: 100000)", type=int, metavar="E")
    several("--degrees", "edges per node, in place of --num-edges", type=int, metavar="D")
    several("--skews", "of the power law, 0 to below 1 (default: 0.6)", type=float, metavar="S")
    several("--orders", "how the nodes are numbered (default: given)", choices=ORDERS)
    parser.add_argument("--data-dir", metavar="DIR", help="the folder with the data sets' files")
    several("--reducers", f"{', '.join(REDUCERS)} (default: all), or an mp.Reducer as FILE.py:NAME")
    several("--kinds", "reduce a row per edge, or the sources' rows (default: both)", choices=KINDS)
    several("--passes", "backward includes forward (default: both)", choices=PASSES)
    several("--widths", "floats per row (default: 32)", type=int, metavar="F")
    several("--dtypes", "default: float32", choices=TOLERANCE)
    several("--threads", "thread counts (default: all CPUs)", type=int, metavar="N")
    several("--baselines", "what to compare with (default: all installed)", "*", choices=BASELINES)
    several(
        "--kernel",
        "your own function(indptr, indices, x) as FILE.py:NAME; a file from --save-kernels; "
        "or 'gallery', or one of its kernels by name",
    )
    several("--schedules", "mpgraph again under each, as tile=8,prefetch=0", type=parse_schedule)
    parser.add_argument("--save-kernels", metavar="DIR", help="write mpgraph's kernels, to edit")
    parser.add_argument("--seconds", type=float, help="how long each call is repeated for")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object, not a table")
    form.add_argument("--csv", action="store_true", help="print CSV, not a table")
    parser.add_argument("--save", metavar="FILE", help="also write the run, as .json or .csv")
    parser.add_argument("--plot", metavar="FILE", help="also draw the times (needs matplotlib)")
    parser.add_argument("--plot-kind", choices=PLOTS, help="default: curves against what varies")
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--load", metavar="RUN.json", help="show a saved run, and time nothing")
    earlier.add_argument("--compare", nargs=2, metavar="RUN.json", help="compare two saved runs")


def run(args: argparse.Namespace) -> int:
    """Returns 1 if an implementation was wrong or failed."""
    if args.plot_kind and not args.plot:
        raise ValueError("--plot-kind needs --plot FILE.")
    if args.two_way and not args.edges:
        raise ValueError("--two-way needs --edges FILE.")
    choices = list(given(args, ("graphs", "edges", "reducers", "kernel", *_PASSED_ON)))
    if choices and (args.load or args.compare):
        flag = choices[0].replace("_", "-")
        raise ValueError(f"--load and --compare time nothing, so --{flag} has no effect.")
    if args.compare:
        if args.plot or args.save or args.json or args.csv:
            raise ValueError("--compare prints a table; to save or plot one run, use --load.")
        print(mp.bench.compare(*args.compare))
        return 0
    specs = [*(args.kernel or []), *(args.reducers or [])]
    sources = [spec.rpartition(":")[0] or spec for spec in specs]
    inputs = [*(args.edges or []), *sources, *filter(None, [args.load])]
    check_outputs(filter(None, [args.plot, args.save]), inputs)
    if args.plot:
        check_plot(args.plot)
    report = mp.bench.load(args.load) if args.load else measure(args)
    if args.csv:
        print(report.to_csv(), end="")
    else:
        print(report.to_json() if args.json else report)
    if args.save:
        report.save(args.save)
    if args.plot:
        report.plot(args.plot, args.plot_kind)
    return int(any(row.fault for row in report.rows))


def measure(args: argparse.Namespace) -> mp.bench.Report:
    options = given(args, _PASSED_ON)
    graphs: dict[str, Any] = {name: name for name in args.graphs or []}
    for path in args.edges or []:
        graph = mp.io.read_edges(path)
        graphs[path] = graph.to_undirected() if args.two_way else graph
    if graphs:
        options["graphs"] = graphs
    with contextlib.redirect_stdout(sys.stderr):  # A kernel's prints must not spoil the JSON.
        if args.reducers:
            options["reducers"] = list(map(load_reducer, args.reducers))
        specs = named(args.kernel or [], lambda spec: Path(spec).name.rpartition(":")[2])
        kernels = {name: load_kernel(spec) for name, spec in specs.items()}
        return mp.bench.run(kernels=kernels, **options)


def parse_schedule(text: str) -> dict[str, int]:
    if not re.fullmatch(r"((tile|block|prefetch)=\d+(,|$))+", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no schedule; expected tile=N, block=N or prefetch=N, joined by commas."
        )
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}


def load_reducer(spec: str) -> Any:
    if ":" not in spec:
        return spec
    return load_name(spec, "Reducer", lambda value: isinstance(value, mp.Reducer))


def load_kernel(spec: str) -> Any:
    """A name in the gallery, or a saved kernel's file, stays as it is."""
    if spec.endswith(".py"):
        if b"def kernel_" not in Path(spec).read_bytes():
            raise ValueError(f"{spec} is not from --save-kernels; name a function as FILE.py:NAME.")
        return spec
    return load_name(spec, "function", callable) if ":" in spec else spec


def load_name(spec: str, what: str, fits: Callable[[Any], bool]) -> Any:
    """Run the file of `FILE.py:NAME`, as an import would, and return what it calls NAME."""
    file, _, name = spec.rpartition(":")
    found = importlib.util.spec_from_file_location(f"mpgraph_kernel_{Path(file).stem}", file)
    if found is None or found.loader is None:
        raise ValueError(f"{spec!r} is not FILE.py:NAME, such as mine.py:my_sum.")
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.append(str(Path(file).absolute().parent))  # It may import the files beside it.
    try:
        found.loader.exec_module(module)
    except Exception as error:
        raise ValueError(f"{file} could not be run: {type(error).__name__}: {error}") from error
    offered = {key: value for key, value in vars(module).items() if fits(value)}
    if name not in offered:
        raise ValueError(f"{file} has no {what} {name!r}; it has {list(offered)}.")
    return offered[name]
