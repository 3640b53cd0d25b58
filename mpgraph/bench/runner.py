"""Check and time every implementation on every chosen problem."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from tqdm import tqdm

from mpgraph.bench import machine, memory
from mpgraph.bench.contenders import (
    BASELINES,
    Call,
    Contender,
    reference,
    with_kernel,
    with_mpgraph,
)
from mpgraph.bench.problem import KINDS, PASSES, REDUCERS, Problem
from mpgraph.bench.report import Report, Result
from mpgraph.bench.synthetic import DISTRIBUTIONS, random_edges
from mpgraph.bench.timing import measure, time_once
from mpgraph.graph import Graph
from mpgraph.runtime import get_num_threads, set_num_threads

CITATION_GRAPHS = ("cora", "citeseer", "pubmed")
# Loose enough for a plain running sum over a hub's edges.
TOLERANCE = {"float32": 1e-3, "float64": 1e-9}
_MAX_SIZE = 2**31 - 1
_BUILT_IN = {"mpgraph", *itertools.chain(*BASELINES.values())}


def run(
    graphs: Any = "power-law",
    *,
    reducers: str | Sequence[str] = REDUCERS,
    kinds: str | Sequence[str] = KINDS,
    passes: str | Sequence[str] = PASSES,
    widths: int | Sequence[int] = 32,
    dtypes: Any = "float32",
    threads: int | Sequence[int] | None = None,
    kernels: Callable | Sequence[Callable] | Mapping[str, Callable] = (),
    baselines: str | Sequence[str] | None = None,
    num_nodes: int = 10_000,
    num_edges: int = 100_000,
    data_dir: str | PathLike | None = None,
    seconds: float = 0.1,
    progress: bool = True,
) -> Report:
    """Time every combination of the choices, after checking each result against float64.

    Each choice is one value or a list of them.

    Args:
        graphs: Graphs, or a dict of named ones; the degree distributions "power-law", "uniform"
            and "grid"; the data sets "cora", "citeseer" and "pubmed".
        reducers: Of "sum", "mean", "max" and "softmax".
        kinds: "segment" reduces one row per edge; "gather" reduces the rows of the edges' sources.
        passes: "forward", and "backward", which times forward and backward together.
        widths: Floats per row.
        dtypes: float32 and float64.
        threads: Thread counts for mpgraph and torch; by default the current one.
        kernels: Your own functions `kernel(indptr, indices, x)`, whose row v reduces
            `x[indices[indptr[v]:indptr[v + 1]]]` with the first of `reducers`. One with a further
            argument `reducer` is tried on all, and returns NotImplemented for those that it lacks.
            The backward pass calls `kernel.backward(indptr, indices, x, grad)` if there is one.
        baselines: Of "numpy", "scipy" and "torch"; by default all that are installed.
        num_nodes: The nodes of a generated graph.
        num_edges: Its edges.
        data_dir: The folder with the data sets' files.
        seconds: How long each call is repeated for.
        progress: Show a bar if standard error is a terminal.
    """
    reducers = _choices("reducers", reducers, REDUCERS)
    if baselines is None:
        baselines = [name for name in BASELINES if find_spec(name)]
    baselines = _choices("baselines", baselines, tuple(BASELINES)) if baselines else []
    thread_counts = _counts("threads", get_num_threads() if threads is None else threads)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"seconds is {seconds!r}; expected a finite number from 0 up.")
    contenders = _contenders(baselines, kernels, reducers[0])
    choices = [
        _counts("widths", widths),
        _choices("dtypes", [np.dtype(dtype).name for dtype in _listed(dtypes)], tuple(TOLERANCE)),
        thread_counts,
        _choices("kinds", kinds, KINDS),
        reducers,
        _choices("passes", passes, PASSES),
    ]
    sizes = _counts("num_nodes", num_nodes)[0], _counts("num_edges", num_edges)[0]
    named = _named(graphs, "graph", lambda item: item if isinstance(item, str) else "graph")
    loaded = {name: _sorted(_load(item, *sizes, data_dir)) for name, item in named.items()}

    rows = []
    plan = list(itertools.product(loaded, *choices))
    for name, width, dtype, count, kind, reducer, direction in tqdm(
        plan, "timing", leave=False, disable=None if progress else True
    ):
        graph, backward = loaded[name], direction == "backward"
        problem = Problem(graph, kind, reducer, backward, width, np.dtype(dtype))
        size = (graph.num_nodes, graph.num_edges, width)
        result = partial(Result, name, *size, dtype, count, kind, reducer, backward)
        want = reference(problem)
        with _threads(count, "torch" in baselines):
            for label, contender in contenders.items():
                peak = memory.torch_peak if label in BASELINES["torch"] else memory.traced_peak
                if figures := _attempt(contender, problem, want, seconds, peak):
                    rows.append(result(label, **figures))
    for label in contenders.keys() - {row.implementation for row in rows}:
        if label not in _BUILT_IN:
            raise ValueError(
                f"The kernel {label!r} computes none of the chosen cases. It needs a `.backward` "
                "for the backward pass, and must not return NotImplemented for every reducer."
            )
    return Report(rows, machine.describe(), {n: machine.bandwidth(n) for n in thread_counts})


def _attempt(
    contender: Contender,
    problem: Problem,
    want: list[np.ndarray],
    seconds: float,
    peak: Callable[[Call], int],
) -> dict[str, Any]:
    """The fields of a Result, or nothing if the contender has no such reduction."""
    try:
        call = contender(problem)
        if call is None:
            return {}
        got, first_call = time_once(call)
        if any(array is NotImplemented for array in got):
            return {}
        fault, error = _check(got, want, TOLERANCE[problem.dtype.name])
        del got
        if fault:
            return {"fault": fault, "error": error}
        timing = measure(call, seconds)
    except Exception as failure:  # The other implementations are still worth seeing.
        return {"fault": f"failed: {type(failure).__name__}: {failure}"}
    return {
        "error": error,
        "seconds": timing.median,
        "spread_seconds": timing.spread,
        "compile_seconds": max(0.0, first_call - timing.median),
        "edges_per_second": problem.graph.num_edges / timing.median,
        "gb_per_second": problem.bytes_moved / timing.median / 1e9,
        "peak_bytes": peak(call),
    }


def _check(got: list[Any], want: list[np.ndarray], limit: float) -> tuple[str | None, float | None]:
    """What is wrong, if anything, and the largest error relative to the size of its row."""
    worst = 0.0
    for name, array, right in zip(("result", "gradient"), got, want):
        if array is None:
            return f"wrong: returned None; expected a {name} of shape {right.shape}", None
        array = np.asarray(array)
        if array.shape != right.shape:
            return f"wrong: the {name} has shape {array.shape}; expected {right.shape}", None
        # Inputs are of size 1, so a row that cancels to less is held to that size.
        errors = np.abs(array - right) / np.maximum(np.abs(right).max(axis=1, keepdims=True), 1)
        v, f = divmod(int(errors.argmax()), right.shape[1])  # NaN counts as the largest.
        if not errors[v, f] <= limit:
            return f"wrong: {name}[{v}, {f}] is {array[v, f]:.12g}, not {right[v, f]:.12g}", None
        worst = max(worst, float(errors[v, f]))
    return None, worst


@contextmanager
def _threads(count: int, torch_too: bool) -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(set_num_threads, get_num_threads())
        set_num_threads(count)
        if torch_too:
            import torch

            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        yield


def _contenders(baselines: list[str], kernels: Any, first_reducer: str) -> dict[str, Contender]:
    contenders: dict[str, Contender] = {"mpgraph": with_mpgraph}
    for baseline in baselines:
        contenders |= BASELINES[baseline]
    named = _named(kernels, None, lambda kernel: getattr(kernel, "__name__", "kernel"))
    for name, kernel in named.items():
        if not callable(kernel):
            raise TypeError(f"kernels has {kernel!r}; expected a function(indptr, indices, x).")
        label = f"{name} (yours)" if name in _BUILT_IN else name
        contenders[label] = partial(with_kernel, kernel, first_reducer)
    return contenders


def _load(graph: Any, num_nodes: int, num_edges: int, data_dir: str | PathLike | None) -> Graph:
    if isinstance(graph, Graph):
        return graph
    if not isinstance(graph, str):
        raise TypeError(f"graphs has a {type(graph).__name__}; expected a Graph or a name.")
    if _choices("graphs", graph, DISTRIBUTIONS + CITATION_GRAPHS)[0] in DISTRIBUTIONS:
        return Graph(random_edges(graph, num_nodes, num_edges), num_nodes)
    from mpgraph import dataset

    if graph == "cora" and data_dir is None:
        return dataset.CoraDataset().graph  # Bundled, so it needs no network.
    return dataset.CitationDataset(graph, data_dir).graph


def _sorted(graph: Graph) -> Graph:
    """The same edges sorted by destination, with both indexes built, as every contender gets."""
    if not graph.num_edges:
        raise ValueError("The graph has no edges, so there is nothing to time.")
    graph = Graph(graph.edges[graph.csr("dst")[2]], graph.num_nodes)
    graph.csr("src")
    return graph


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _named(items: Any, required: str | None, name_of: Callable[[Any], str]) -> dict[str, Any]:
    """A dict as it is; else each item under its name, numbered where a name repeats."""
    named = {}
    if isinstance(items, Mapping):
        named = {str(name): item for name, item in items.items()}
    else:
        for i, item in enumerate(_listed(items), 1):
            named[f"{name_of(item)} {i}" if name_of(item) in named else name_of(item)] = item
    if required and not named:
        raise ValueError(f"No {required} was given; expected at least one.")
    return named


def _choices(what: str, value: Any, allowed: tuple[str, ...]) -> list[str]:
    chosen = _listed(value)
    if not chosen or any(item not in allowed for item in chosen):
        raise ValueError(f"{what} is {value!r}; expected one or more of {', '.join(allowed)}.")
    return list(dict.fromkeys(chosen))


def _counts(what: str, value: Any) -> list[int]:
    chosen = _listed(value)
    if not chosen or not all(isinstance(n, Integral) and 1 <= int(n) <= _MAX_SIZE for n in chosen):
        raise ValueError(f"{what} is {value!r}; expected whole numbers from 1 to {_MAX_SIZE:,}.")
    return list(dict.fromkeys(map(int, chosen)))
