"""`mp.explain`: a record of the kernels that ran and of the per-edge arrays that were built."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Shape
from mpgraph.autograd.text import listing
from mpgraph.compiler.stages.capture import resized, sized


@dataclass(frozen=True)
class KernelRun:
    """One run of a generated kernel.

    Attributes:
        name: What it computes, such as "softmax_sum" or "backward_src".
        formula: The same in a line or so of mathematics. An edge e runs from u to v.
        source: Its Numba source, with the inputs under the user's names.
        rows: How many edges it walked, or with `on_edges` false, rows of a node array.
        compiled: False if the input was so small that NumPy did the same work instead.
        key: A name that only kernels with this code and these dtypes have.
    """

    name: str
    formula: str
    source: str = field(repr=False)
    rows: int
    on_edges: bool
    compiled: bool
    key: str = field(repr=False)


@dataclass(frozen=True)
class Materialized:
    """An array with one row per edge, and why it had to be built."""

    shape: tuple[int, ...]
    reason: str


@dataclass
class Report:
    """What `mp.explain()` saw.

    Attributes:
        kernels: The kernels that ran.
        materialized: The per-edge arrays that were built.
        in_torch: Pairs of an operation or a layer's step that torch ran on the edges, and why.
        passes: With `passes=True`, pairs of a pass's name and the graph after it, for each plan.
    """

    kernels: list[KernelRun] = field(default_factory=list)
    materialized: list[Materialized] = field(default_factory=list)
    in_torch: list[tuple[str, str]] = field(default_factory=list)
    passes: list[tuple[str, str]] = field(default_factory=list)
    shows_passes: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        built = len(self.materialized) or "none"
        lines = [f"Kernels run: {len(self.kernels)}. Per-edge arrays built: {built}."]
        lines += [f"  {list(array.shape)}, because {array.reason}" for array in self.materialized]
        lines += [
            f"Ran in torch: {what}, because {why}" for what, why in dict.fromkeys(self.in_torch)
        ]
        if not all(kernel.compiled for kernel in self.kernels):
            lines.append(
                "Steps marked * were so small that NumPy ran them. Larger ones run this source."
            )
        for (_, before), (name, graph) in zip([("", ""), *self.passes], self.passes):
            lines += (
                ["", f"{name}: no change"]
                if graph == before
                else ["", f"{name}:", textwrap.indent(graph, "    ")]
            )
        first_seen: dict[str, int] = {}
        for number, kernel in enumerate(self.kernels, 1):
            where = f"{kernel.rows:,} {'edges' if kernel.on_edges else 'rows of a Tensor'}"
            title = f"{number}. {kernel.name}, over {where}{' *' * (not kernel.compiled)}"
            first = first_seen.setdefault(kernel.source, number)
            lines += ["", title, textwrap.indent(kernel.formula, "    # ")]
            if kernel.on_edges:
                source = (
                    kernel.source.rstrip() if first == number else f"The same kernel as {first}."
                )
                lines.append(textwrap.indent(source, "    "))
        return "\n".join(lines)


_open: ContextVar[tuple[Report, ...]] = ContextVar("reports", default=())
active = _open.get


@contextmanager
def explain(passes: bool = False) -> Iterator[Report]:
    """Record what runs in this thread within the block, `backward` included. Print the result.

    With `passes`, it also shows the graph after each pass of the compiler. Within the block every
    plan is made afresh, so time nothing there.
    """
    report = Report(shows_passes=passes)
    token = _open.set((*active(), report))
    try:
        yield report
    finally:
        _open.reset(token)


def add_kernel(kernel: KernelRun) -> None:
    for report in active():
        report.kernels.append(kernel)


def add_array(shape: tuple[int, ...], reason: str) -> None:
    for report in active():
        report.materialized.append(Materialized(shape, reason))


def add_in_torch(what: str, reason: str) -> None:
    for report in active():
        report.in_torch.append((what, reason))


def add_passes(stages: Mapping[str, Sequence[Node]], sizes: Shape) -> None:
    for report in active():
        for name, outputs in stages.items() if report.shows_passes else ():
            report.passes.append((name, listing(outputs, lambda x: resized(x, sized(sizes)))))
