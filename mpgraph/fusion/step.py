"""A step: one pass over the edges, run as a generated kernel or by the NumPy reference."""

import functools

from mpgraph.autograd import ops
from mpgraph.fusion import reference, report
from mpgraph.fusion.expr import INPUT, Expr, in_order
from mpgraph.fusion.formula import formulas
from mpgraph.fusion.launch import Kernel
from mpgraph.fusion.output import Output, Slots
from mpgraph.fusion.printer import KernelPrinter
from mpgraph.fusion.walk import Domain, Rows, all_rows, walk_of
from mpgraph.runtime import current_backend, is_small


class Step:
    """Writes `outputs` while walking the rows at `end`, or with `on_nodes` the nodes there."""

    def __init__(self, name: str, end: str, outputs: list[Output], on_nodes: bool = False) -> None:
        self.name, self.end, self.outputs, self.on_nodes = name, end, outputs, on_nodes
        nodes = in_order(part for output in outputs for part in output.parts)
        read = dict.fromkeys(node.attrs["slot"] for node in nodes if node.op is INPUT)
        self.inputs = [slot for slot in read if all(slot != output.slot for output in outputs)]
        self.width = max(node.size for node in nodes)
        # A graph of a few edges counts as small at any width, and a large one at none.
        self.weight = min(max(self.width, 8), 32)
        self.obstacle = next(filter(None, map(_obstacle, nodes)), "")
        self.kernel = functools.cache(lambda ordered: Kernel(name, end, outputs, ordered))

    def run(self, domain: Domain, slots: Slots) -> None:
        end = self.end
        if self.on_nodes:
            domain, end = all_rows(domain.num_nodes[end], self.width), "dst"
        walk = walk_of(domain, end)
        on_numpy = self.obstacle or is_small(walk.num_edges * self.weight)
        if on_numpy:
            reference.run(self.outputs, domain, walk, end, slots)
        else:
            self.kernel(walk.edge_ids is None).launch(domain, walk, slots)
        if report.active():
            self._report(domain, walk.edge_ids is None, slots, compiled=not on_numpy)

    def _report(self, domain: Domain, ordered: bool, slots: Slots, compiled: bool) -> None:
        on_edges = not isinstance(domain, Rows)
        unfused = self.obstacle or ("the backend is numpy" if current_backend() == "numpy" else "")
        if not unfused:
            printer = KernelPrinter(self.kernel(ordered).schedule, slots.labels)
            formula = "\n".join(formulas(self.outputs, self.end, on_edges, printer.slot_name))
            on_nodes = "backward_nodes" if self.name.startswith("backward") else "nodes"
            name, source = self.name if on_edges else on_nodes, printer.source(self.name)
            run = report.KernelRun(name, formula, source, domain.num_edges, on_edges, compiled)
            report.add_kernel(run)
        for output in self.outputs if on_edges else ():
            if output.how == "edges" or unfused:
                reason = slots.reason if output.how == "edges" else unfused
                report.add_array((domain.num_edges, *output.value.shape), reason)


def _obstacle(node: Expr) -> str:
    """Why no kernel can compute this node, if none can."""
    if node.dtype.kind not in "biu" and node.dtype.name not in ("float32", "float64"):
        return f"kernels do not compute in {node.dtype}"
    if not node.size:
        return "a feature axis is empty"
    if node.op is ops.power and node.dtype.kind != "f":
        return "kernels have no power of integers"
    if node.dtype.kind == "b" and node.op in (ops.add, ops.subtract, ops.negative):
        return f"kernels do not {node.op.name} booleans"
    return ""
