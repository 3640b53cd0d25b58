"""Running a plan's steps. Each goes to a kernel or to NumPy, and only sizes decide which."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops, passing, text
from mpgraph.autograd.node import CONSTANT, OBJECT, Node
from mpgraph.autograd.ops import Shape
from mpgraph.autograd.reducers import TOP
from mpgraph.compiler import report
from mpgraph.compiler.graphs import is_reduce, row_operands
from mpgraph.compiler.launch import Kernel, Memory
from mpgraph.compiler.library import QUICKER
from mpgraph.compiler.stages.capture import ANY_SIZE, Resize, resized, resized_attrs, sized
from mpgraph.compiler.stages.partition import SAME_MEMORY, Step, row_width
from mpgraph.compiler.stages.per_row import is_flat
from mpgraph.compiler.stages.write import Writer
from mpgraph.compiler.walk import InWalkOrder
from mpgraph.runtime import is_small
from mpgraph.runtime.settings import Choices

Call = Callable[[list[Any]], None]  # Reads and writes the slots.
# On node rows, a kernel must repay its compiling: elements times instructions.
MIN_WORK = 1 << 13
# A kernel is compiled for one width, so the width must not be what grows with the data.
MIN_ROWS = 128


class Executable:
    """Its steps fill the `fresh` slots, and empty them again unless they are `outliving`."""

    def __init__(
        self,
        steps: Sequence[Step],
        memory: Memory,
        fresh: range,
        outliving: Collection[int],
        is_gradient: bool,
        choices: Choices,
    ) -> None:
        self.steps = [ExecutableStep(step, memory, is_gradient, choices) for step in steps]
        slots = memory.slots
        literals = {slot: _literal(node) for node, slot in slots.items() if slot in fresh}
        self.fresh_slots = [literals.get(slot) for slot in fresh]
        last_use = {slots[x]: step for step in self.steps for x in (*step.inputs, *step.outputs)}
        for slot, step in last_use.items():
            if slot in fresh and slot not in outliving:
                step.frees.append(slot)

    def for_sizes(self, sizes: Shape) -> Call:
        resize = sized(sizes)
        calls = [(step.for_sizes(resize), step.frees) for step in self.steps]

        @np.errstate(all="ignore")  # Kernels cannot warn either.
        def run(arrays: list[Any]) -> None:
            arrays += self.fresh_slots
            for call, frees in calls:
                call(arrays)
                for slot in frees:
                    arrays[slot] = None

        return run


def _literal(node: Node) -> Any:
    """The value of a node that is part of the structure, else None."""
    return np.asarray(CONSTANT.forward(**node.attrs)) if node.op is CONSTANT else node.value


class ExecutableStep:
    def __init__(self, step: Step, memory: Memory, is_gradient: bool, choices: Choices) -> None:
        self.step, self.memory, self.slots = step, memory, memory.slots
        self.is_gradient, self.choices = is_gradient, choices
        self.inputs, self.outputs = step.inputs, list(step.outputs)
        self.frees: list[int] = []
        # As for a step on weights alone. Its call then serves every batch.
        self.is_fixed = all(n < ANY_SIZE for x in (*self.inputs, *step.nodes) for n in x.shape[:1])
        if step.loop:
            self.is_flat = is_flat(step)
            self.width = row_width(step)
            rows = [x for node in step.nodes for x in (node, *row_operands(node))]
            self.longest_axis = max((n for x in rows for n in x.shape[1:]), default=1)
            self.cost = max(1, sum(node.op.cost for node in step.nodes))

    @functools.cached_property
    def kernel(self) -> Kernel:
        return Kernel(self.step, self.memory, self.choices)

    def for_sizes(self, resize: Resize) -> Call:
        loop = self.step.loop
        compiled = (
            loop is not None and self._is_large(resize(loop.rows)) and not self.kernel.obstacle
        )
        if compiled:
            call = self.kernel.for_sizes(resize)
        else:
            call = self._fixed_call if self.is_fixed else self._on_numpy(resize)
        if not report.active():
            return call

        def reported(arrays: list[Any]) -> None:
            call(arrays)
            self._report(arrays, resize, compiled)

        return reported

    def _is_large(self, rows: int) -> bool:
        assert self.step.loop
        if self.step.loop.walked is not None:
            return rows > 1 and not is_small(rows * 16)
        is_tall = self.is_flat or (rows >= MIN_ROWS and rows > self.longest_axis)
        return is_tall and rows * self.width * min(self.cost, 16) >= MIN_WORK

    @functools.cached_property
    def _fixed_call(self) -> Call:
        return self._on_numpy(sized(()))

    def _on_numpy(self, resize: Resize) -> Call:
        places = {node: i for i, node in enumerate([*self.inputs, *self.step.nodes])}
        program = [
            (
                QUICKER.get(node.op, node.op.forward),
                [places[x] for x in node.args],
                resized_attrs(node.attrs, resize),
                None if node.dtype == OBJECT else node.dtype,
            )
            for node in self.step.nodes
        ]
        reads = [self.slots[node] for node in self.inputs]
        per_edge = [i for i, node in enumerate(self.inputs) if node.per_edge]
        writes = [(self.slots[node], places[node]) for node in self.outputs]

        def view(arrays: list[Any]) -> None:
            function, _, attrs, _ = program[0]
            arrays[writes[0][0]] = function(arrays[reads[0]], **attrs)

        def call(arrays: list[Any]) -> None:
            values = [arrays[slot] for slot in reads]
            for i in per_edge:
                if type(values[i]) is InWalkOrder:
                    values[i] = values[i].in_given_order()
            for function, operands, attrs, dtype in program:
                value = function(*[values[i] for i in operands], **attrs)
                values.append(value if dtype is None else np.asarray(value, dtype))
            for slot, place in writes:
                arrays[slot] = values[place]

        # A plan has many steps that only reshape or transpose a weight or its gradient.
        [first, *others] = self.step.nodes
        return (
            view if not (others or per_edge) and first.op in (ops.reshape, ops.transpose) else call
        )

    # ---- For `mp.explain`

    def _report(self, arrays: list[Any], resize: Resize, compiled: bool) -> None:
        step, loop = self.step, self.step.loop
        for node, reason in step.outputs.items():
            if node.per_edge and node.op not in SAME_MEMORY:
                report.add_array(resized(node.shape, resize), reason)
        if loop is None or resize(loop.rows) < 2:
            return
        on_edges = loop.walked is not None
        if not (on_edges or compiled or len(self.outputs[0].shape) > 1):
            return
        if self.kernel.obstacle:
            for node in step.nodes:
                if node.per_edge and node not in step.outputs:
                    report.add_array(resized(node.shape, resize), self.kernel.obstacle)
            return
        names = self._names()
        variant = self.kernel.variant_for(arrays, resize(loop.rows))
        writer = Writer(variant.vectoriser.function, names, self.kernel.per_row.end)
        source = writer.source(self._title())
        formula = text.formulas(self.outputs, names)
        run = report.KernelRun(
            self._title(), formula, source, resize(loop.rows), on_edges, compiled, variant.key
        )
        report.add_kernel(run)

    def _names(self) -> dict[Node, str]:
        names = text.Names()
        inputs = [x for x in self.inputs if x.op is not CONSTANT and x.dtype != OBJECT]
        given = {
            x: names.new(x.name or x.attrs.get("name", "x" if x.shape else "c")) for x in inputs
        }
        default = "grad" if self.is_gradient else "out"
        return given | {x: names.new(x.name or default) for x in self.outputs}

    def _title(self) -> str:
        assert self.step.loop
        _, edges, end = self.step.loop
        if isinstance(end, Node):
            return "backward_by_type" if self.is_gradient else "by_type"
        if self.is_gradient:
            return f"backward_{'nodes' if edges is None else end or 'dst'}"
        reducers = [node.attrs["reducer"] for node in self.outputs if is_reduce(node)]
        if TOP in reducers:
            return "softmax_sum" if any(x.op is passing.reduce for x in self.outputs) else "softmax"
        if reducers:
            return text.Names().new("_".join(["reduce", *dict.fromkeys(map(str, reducers))]))
        return "nodes" if edges is None else "each_row"
