"""`mp.bench.run`: every implementation on every chosen reduction."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mpgraph.autograd.reducers import Reducer
from mpgraph.bench import machine, memory, saved
from mpgraph.bench.arguments import check_seconds, choices, counts, listed, named
from mpgraph.bench.check import TOLERANCE, expected, tolerance
from mpgraph.bench.contenders import BASELINES, with_kernel, with_mpgraph
from mpgraph.bench.graphs import GRAPHS, ORDERS, by_destination, renumbered, statistics, variants
from mpgraph.bench.problem import KINDS, PASSES, REDUCERS, Problem
from mpgraph.bench.race import Contender, Trial, race, scheduled
from mpgraph.bench.report import Report
from mpgraph.bench.result import Result
from mpgraph.graph import Graph
from mpgraph.runtime import get_num_threads


def run(
    graphs: Any = "power-law",
    *,
    reducers: Any = REDUCERS,
    kinds: str | Sequence[str] = KINDS,
    passes: str | Sequence[str] = PASSES,
    widths: int | Sequence[int] = 32,
    dtypes: Any = "float32",
    threads: int | Sequence[int] | None = None,
    kernels: Any = (),
    schedules: Mapping[str, int] | Sequence[Mapping[str, int]] = (),
    baselines: str | Sequence[str] | None = None,
    num_nodes: int | Sequence[int] = 10_000,
    num_edges: int | Sequence[int] | None = None,
    degrees: int | Sequence[int] | None = None,
    skews: float | Sequence[float] | None = None,
    orders: str | Sequence[str] = "given",
    data_dir: str | PathLike | None = None,
    save_kernels: str | PathLike | None = None,
    seconds: float = 0.1,
    progress: bool = True,
) -> Report:
    """Time every combination of the choices, after checking each result against float64.

    Each choice is one value or a list of them.

    Args:
        graphs: Graphs, or a dict of named ones; the degree distributions "power-law", "uniform"
            and "grid"; the data sets "cora", "citeseer" and "pubmed".
        reducers: Of "sum", "mean", "max" and "softmax", or your own `mp.Reducer`.
        kinds: "segment" reduces one row per edge; "gather" reduces the rows of the edges' sources.
        passes: "forward", and "backward", which times forward and backward together.
        widths: Floats per row.
        dtypes: float32 and float64.
        threads: Thread counts for mpgraph, torch, Numba and OpenMP; by default the current one.
        kernels: Names from the gallery, or "gallery" for all; files from `save_kernels`; and your
            own functions `kernel(indptr, indices, x)`, whose row v reduces
            `x[indices[indptr[v]:indptr[v + 1]]]` with the first of `reducers`. One with a further
            argument `reducer` is tried on all, and returns NotImplemented for those that it lacks.
            The backward pass calls `kernel.backward(indptr, indices, x, grad)` if there is one.
            `kernel.setup(indptr, indices, x)` is not timed, and both get its result as one more
            argument.
        schedules: Dicts of arguments to `mp.schedule`. mpgraph runs under each of them too.
        baselines: Of "numpy", "scipy" and "torch"; by default all that are installed.
        num_nodes: The nodes of a generated graph.
        num_edges: Its edges; by default 100,000.
        degrees: Its edges for each node, in place of `num_edges`.
        skews: In a power law, the node of rank r has edges in proportion to `r ** -skew`. From 0
            to below 1; by default 0.6.
        orders: How the nodes are numbered: "given", "random", by falling "degree", or "rcm" for
            reverse Cuthill-McKee.
        data_dir: The folder with the data sets' files.
        save_kernels: A folder in which to write mpgraph's kernels as files to edit.
        seconds: How long each call is repeated for.
        progress: Show a bar if standard error is a terminal.
    """
    check_seconds(seconds)
    reducers = _reducers(reducers)
    if baselines is None:
        baselines = [name for name in BASELINES if find_spec(name)]
    baselines = choices("baselines", baselines, tuple(BASELINES)) if baselines else []
    thread_counts = counts("threads", get_num_threads() if threads is None else threads)
    contenders = _built_in(baselines, listed(schedules))
    own, labels = _own(kernels, next(iter(reducers.values())), contenders)
    contenders |= own
    axes = (
        counts("widths", widths),
        choices("dtypes", [np.dtype(dtype).name for dtype in listed(dtypes)], tuple(TOLERANCE)),
        thread_counts,
        choices("kinds", kinds, KINDS),
        reducers,
        [direction == "backward" for direction in choices("passes", passes, PASSES)],
    )
    sizes = _sizes(num_nodes, num_edges, degrees)
    loaded = list(_graphs(graphs, sizes, skews, choices("orders", orders, ORDERS), data_dir))
    if save_kernels is not None:
        Path(save_kernels).mkdir(parents=True, exist_ok=True)

    rows: list[Result] = []
    plan = list(itertools.product(loaded, *axes))
    for (graph, about), width, dtype, count, kind, name, backward in tqdm(
        plan, "timing", leave=False, disable=None if progress else True
    ):
        reducer = reducers[name]
        if backward and isinstance(reducer, Reducer) and not (reducer.grad or reducer.inbox_grad):
            continue
        problem = Problem(graph, kind, reducer, backward, width, np.dtype(dtype))
        case = about | {"width": width, "dtype": dtype, "threads": count}
        case |= {"kind": kind, "reducer": name, "backward": backward}
        # A user's reducer need not be defined on huge numbers.
        hard = _trial(problem.hard()) if reducer in REDUCERS else None
        with machine.threads(count, with_torch="torch" in baselines, with_numba=bool(own)):
            found = list(race(contenders, case, _trial(problem), hard, seconds))
        rows += [_with_rates(row, problem) for row in found]
        if save_kernels is not None:
            title = f"{found[0].operation}, width {width}, {dtype}"
            saved.save(with_mpgraph(problem), title, save_kernels)
    if not rows:
        raise ValueError("The reducer has no `grad`, so there is no backward pass to time.")
    timed = {row.implementation for row in rows}
    if idle := [name for name in labels if not labels[name] & timed]:
        raise ValueError(
            f"The kernel {idle[0]!r} computes none of the chosen cases. A function needs a "
            "`.backward` for the backward pass, and must not return NotImplemented for every "
            "reducer. The gallery's are forward sums and softmaxes. A saved kernel needs the "
            "kind, reducer, pass, width and dtype in its first line."
        )
    return Report.measured(rows)


def _trial(problem: Problem) -> Trial:
    return Trial(problem, expected(problem), tolerance(problem))


def _with_rates(row: Result, problem: Problem) -> Result:
    if row.seconds is None:
        return row
    return replace(
        row,
        gb_per_second=problem.bytes_moved / row.seconds / 1e9,
        gflops_per_second=problem.flops / row.seconds / 1e9,
    )


def _reducers(reducers: Any) -> dict[str, Any]:
    chosen = listed(reducers)
    if not chosen or not all(isinstance(x, Reducer) or x in REDUCERS for x in chosen):
        raise ValueError(
            f"reducers is {reducers!r}; expected one or more of {', '.join(REDUCERS)}, "
            "or an mp.Reducer."
        )
    return named(list(dict.fromkeys(chosen)), str)


def _sizes(num_nodes: Any, num_edges: Any, degrees: Any) -> list[tuple[int, int]]:
    nodes = counts("num_nodes", num_nodes)
    if degrees is None:
        edges = counts("num_edges", 100_000 if num_edges is None else num_edges)
        return list(itertools.product(nodes, edges))
    if num_edges is not None:
        raise ValueError("num_edges and degrees both say how many edges there are; give one.")
    sizes = [(n, n * degree) for n in nodes for degree in counts("degrees", degrees)]
    counts("num_nodes times degrees", [edges for _, edges in sizes])
    return sizes


def _graphs(
    graphs: Any, sizes: list[tuple[int, int]], skews: Any, orders: list[str], data_dir: Any
) -> Iterator[tuple[Graph, dict[str, Any]]]:
    """Each graph as the contenders get it, with its fields of a Result."""
    graphs = named(graphs, lambda item: item if isinstance(item, str) else "graph")
    if not graphs:
        raise ValueError("No graph was given; expected at least one.")
    for item in graphs.values():
        if isinstance(item, str):
            choices("graphs", item, GRAPHS)
        elif not isinstance(item, Graph):
            raise TypeError(f"graphs has a {type(item).__name__}; expected a Graph or a name.")
    skews = [None] if skews is None else _skews(skews, list(graphs.values()))
    for name, item in graphs.items():
        for graph, skew in variants(item, sizes, skews, data_dir):
            about = statistics(graph) | {"graph": name, "skew": skew}
            for order in orders:
                yield by_destination(renumbered(graph, order)), about | {"order": order}


def _skews(skews: Any, graphs: list[Any]) -> list[float]:
    chosen = listed(skews)
    if not chosen or not all(isinstance(x, Real) and 0 <= float(x) < 1 for x in chosen):
        raise ValueError(f"skews is {skews!r}; expected numbers from 0 to below 1.")
    if "power-law" not in graphs:
        raise ValueError("skews shape the graph 'power-law', which is not among the graphs.")
    return list(dict.fromkeys(map(float, chosen)))


def _built_in(baselines: list[str], schedules: list[Any]) -> dict[str, Contender]:
    contenders = scheduled("mpgraph", with_mpgraph, [{}, *schedules])
    for baseline in baselines:
        peak = memory.torch_peak if baseline == "torch" else memory.traced_peak
        contenders |= {name: Contender(f, peak=peak) for name, f in BASELINES[baseline].items()}
    return contenders


def _own(
    kernels: Any, first_reducer: Any, taken: Mapping[str, Any]
) -> tuple[dict[str, Contender], dict[str, set[str]]]:
    """The contenders for `kernels`, and the labels that each name stands for."""
    contenders: dict[str, Contender] = {}
    labels: dict[str, set[str]] = {}
    for name, kernel in named(kernels, _name_of_kernel).items():
        found, whose = {name: kernel}, "yours"
        if isinstance(kernel, str) and not kernel.endswith(".py"):
            from mpgraph.bench.gallery import GALLERY

            choices("kernels", kernel, ("gallery", *GALLERY))
            found = GALLERY if kernel == "gallery" else {name: GALLERY[kernel]}
            whose = "gallery"
        labels[name] = set()
        for title, each in found.items():
            label = f"{title} ({whose})" if title in taken or title in contenders else title
            contenders[label] = _contender(each, first_reducer)
            labels[name].add(label)
    return contenders, labels


def _contender(kernel: Any, first_reducer: Any) -> Contender:
    if isinstance(kernel, str | PathLike):
        return saved.edited(kernel, with_mpgraph)
    if not callable(kernel):
        raise TypeError(f"kernels has {kernel!r}; expected a function(indptr, indices, x).")
    return Contender(partial(with_kernel, kernel, first_reducer))


def _name_of_kernel(kernel: Any) -> str:
    if isinstance(kernel, str | PathLike):
        return Path(kernel).name
    return getattr(kernel, "__name__", "kernel")
