"""Running a kernel: allocate its outputs, share out the chunks, merge the pieces of long rows."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Shape
from mpgraph.compiler.layout import Home
from mpgraph.compiler.stages.capture import Resize
from mpgraph.compiler.stages.partition import Step
from mpgraph.compiler.stages.per_row import PerRow, Unfusable
from mpgraph.compiler.stages.schedule import Schedule, Sink, Stage, is_indexed
from mpgraph.compiler.stages.vectorise import COMMON_ARGUMENTS, vectorise
from mpgraph.compiler.stages.write import Writer
from mpgraph.compiler.walk import Walk, walk_of, walk_of_rows
from mpgraph.runtime import MachineCode, bulk, compile_source, empty, get_num_threads, run

ALL_STAGES = 0
TARGET, EDGE, CHUNK = Home.TARGET, Home.EDGE, Home.CHUNK  # An Enum's members are slow to look up.


class Kernel:
    """A step as generated code. If it cannot be that, `obstacle` says why."""

    def __init__(self, step: Step, slots: Mapping[Node, int]) -> None:
        assert step.loop
        self.loop, self.slots, self.outputs, self.obstacle = step.loop, slots, step.outputs, ""
        try:
            self.per_row = PerRow(step)
        except Unfusable as reason:
            self.obstacle = str(reason)
        self._variants: dict[bool, Variant] = {}
        self.row_width = max(x.size // max(x.shape[0], 1) for x in step.nodes)

    def _variant(self, walk: Walk | None) -> "Variant":
        ordered = walk is None or walk.edge_ids is None
        if ordered not in self._variants:
            self._variants[ordered] = Variant(self, Schedule(self.per_row.outputs, ordered))
        return self._variants[ordered]

    def _edge_walk(self, arrays: list[Any]) -> Walk | None:
        edges = self.loop.edges
        return None if edges is None else walk_of(arrays[self.slots[edges]], self.per_row.end)

    def for_sizes(self, resize: Resize) -> Callable[[list[Any]], None]:
        rows, plain_walk = resize(self.loop.rows), None
        if self.loop.edges is None:
            is_flat, width = self.per_row.is_flat, self.row_width
            plain_walk = walk_of_rows(rows * width, 1) if is_flat else walk_of_rows(rows, width)

        def call(arrays: list[Any]) -> None:
            walk: Any = plain_walk or self._edge_walk(arrays)
            self._variant(walk).launch(walk, rows, arrays)

        return call

    def source_for(self, arrays: list[Any], name: str, labels: Mapping[Node, str]) -> str:
        """The source under the user's names, for a reader."""
        function = self._variant(self._edge_walk(arrays)).function
        return Writer(labels, self.per_row.end).function(name, function)


class Variant:
    """A kernel for edges that are sorted already, or for those that are not.

    While it runs, `arrays` has the schedule's arrays: its inputs, and then what it writes.
    """

    def __init__(self, kernel: Kernel, schedule: Schedule) -> None:
        self.schedule, self.function = schedule, vectorise(schedule)
        self.work_per_edge = sum(stage.work_per_edge for stage in schedule.stages)
        self.place = {node: i for i, node in enumerate(schedule.arrays)}
        inputs = [node for node in schedule.arrays if node not in schedule.written]
        self.inputs = [(kernel.slots.get(node), node.value) for node in inputs]
        self.written = [
            (b.home, x.shape[1:], x.dtype, b.width) for x, b in schedule.written.items()
        ]
        self.results = [
            (self.place[x], schedule.written[x], kernel.slots[x]) for x in kernel.outputs
        ]
        indexed = [self.place[b.node] for b in schedule.read if is_indexed(b, schedule.ordered)]
        self.indexed = sorted(set(indexed))

    @functools.cached_property
    def code(self) -> MachineCode:
        kinds = (*COMMON_ARGUMENTS.values(), *(node.dtype.name for node in self.schedule.arrays))
        return compile_source(Writer().function("kernel", self.function), "kernel", kinds)

    def launch(self, walk: Walk, rows: int, slots: list[Any]) -> None:
        chunks, threads = walk.chunks(self.work_per_edge), get_num_threads()
        count, room = len(chunks), walk.longest + 32  # A row's last vector reaches past its end.
        arrays = []
        for slot, literal in self.inputs:
            array = literal if slot is None else slots[slot]
            arrays.append(array if array.flags.c_contiguous else bulk.copy(array))
        for home, features, dtype, width in self.written:
            if home is TARGET:
                arrays.append(_node_rows(walk, features, dtype))
            elif home is EDGE:
                arrays.append(empty((rows, *features), dtype))
            elif home is CHUNK:
                arrays.append(np.zeros((count, width), dtype))
            else:
                arrays.append(empty(threads * room * width, dtype))
        footprint = 0
        for i in self.indexed:
            footprint += arrays[i].nbytes

        if walk.spare_rows:
            self._prepare_long_rows(walk, arrays, room, threads)
        words = (room, footprint, ALL_STAGES, id(chunks), *walk.words, *map(id, arrays))
        run(self.code.address, words, count, count if count < threads else threads)
        if walk.spare_rows:
            for number, stage in enumerate(self.schedule.stages, 1):
                if number not in self.schedule.pauses:
                    self._merge_pieces(walk, arrays, stage)

        for i, buffer, slot in self.results:
            if buffer.home is CHUNK:
                slots[slot] = _total(arrays[i], buffer.node)
            else:
                is_cut = walk.spare_rows and buffer.home is TARGET
                slots[slot] = arrays[i][: walk.num_rows] if is_cut else arrays[i]

    def _prepare_long_rows(self, walk: Walk, arrays: list[Any], room: int, threads: int) -> None:
        """A stage may need an earlier one's result for the whole node, as a softmax needs its top.

        So the pieces of long rows are first run up to each such point, and merged there.
        """
        chunks, trial = walk.cut_chunks, arrays.copy()
        for node, buffer in self.schedule.written.items():
            if buffer.home is CHUNK:  # These runs must not count in a total.
                trial[self.place[node]] = np.zeros((len(chunks), buffer.width), buffer.dtype)
        for pause in self.schedule.pauses:
            words = (room, 0, pause, id(chunks), *walk.words, *map(id, trial))
            run(self.code.address, words, len(chunks), min(len(chunks), threads))
            self._merge_pieces(walk, arrays, self.schedule.stages[pause - 1])

    def _merge_pieces(self, walk: Walk, arrays: list[Any], stage: Stage) -> None:
        """Combine the results of a long row's pieces, which lie in the spare rows."""
        for sink in stage.sinks:
            if sink.buffers[0].home is TARGET:
                _merge(sink, [arrays[self.place[buffer.node]] for buffer in sink.buffers], walk)


def _node_rows(walk: Walk, features: Shape, dtype: np.dtype) -> np.ndarray:
    """Room for a reduction's result, with 0 for the nodes that the walk skips."""
    count = walk.num_rows + walk.spare_rows
    if len(walk.skipped) > count // 4:
        return bulk.zeros((count, *features), dtype)
    out = empty((count, *features), dtype)
    if len(walk.skipped):
        out[walk.skipped] = 0
    return out


def _merge(sink: Sink, states: list[np.ndarray], walk: Walk) -> None:
    assert sink.reducer
    pieces = [state[walk.num_rows :] for state in states]
    if sink.reducer.averages:
        shares = walk.cut_lengths / walk.degree[walk.cut_nodes].repeat(walk.cut_counts)
        pieces = [(piece.T * shares).T for piece in pieces]
    for state, merged in zip(states, sink.reducer.reduce_runs(pieces, walk.cut_counts)):
        state[walk.cut_nodes] = merged


def _total(by_chunk: np.ndarray, node: Node) -> np.ndarray:
    """Add up the chunks' own totals, and any feature axes that the sum is over too."""
    if node.size > 1:
        by_chunk = by_chunk.reshape(len(by_chunk), *node.args[0].shape[1:])
    total = np.add.reduce(by_chunk, node.attrs["axis"] if node.size > 1 else None, float)
    return np.asarray(total, node.dtype).reshape(node.shape)
