"""Running a step's kernel: allocate its outputs, share out the chunks, merge the long rows."""

from collections.abc import Sequence

import numpy as np

from mpgraph.fusion.layout import Home
from mpgraph.fusion.output import Output, Slots
from mpgraph.fusion.printer import COMMON_ARGUMENTS, KernelPrinter
from mpgraph.fusion.reference import first_winners, reduce_runs
from mpgraph.fusion.schedule import Schedule, is_indexed
from mpgraph.fusion.walk import Domain, Rows, Walk
from mpgraph.runtime import (
    MachineCode,
    bulk,
    compile_source,
    empty,
    get_num_threads,
    run,
)


class Kernel:
    def __init__(self, name: str, end: str, outputs: Sequence[Output], ordered: bool) -> None:
        self.name, self.outputs = name, outputs
        self.schedule = Schedule(outputs, end, ordered)
        buffers = self.schedule.buffers
        self.scratch = [buffer for buffer in buffers if buffer.home is Home.SCRATCH]
        self.slots = [buffer.slot for buffer in buffers if buffer.home is not Home.SCRATCH]
        self.indexed = [b.slot for b in buffers if is_indexed(b, ordered)]
        self.totals = [output for output in outputs if output.how == "total"]
        self.work_per_edge = sum(stage.work_per_edge for stage in self.schedule.stages)
        self._code: dict[bool, MachineCode] = {}

    def _address(self, careful: bool) -> int:
        if careful not in self._code:
            kinds = [*COMMON_ARGUMENTS.values(), *(b.dtype.name for b in self.schedule.buffers)]
            kinds += ["bool"] * self.schedule.has_extremes
            # Without the labels, so that no text of the user's ever becomes code.
            source = KernelPrinter(self.schedule, {}, careful).source(self.name)
            self._code[careful] = compile_source(source, self.name, tuple(kinds))
        return self._code[careful].address

    def launch(self, domain: Domain, walk: Walk, slots: Slots) -> None:
        bounds = walk.chunks(self.work_per_edge)
        chunks = len(bounds) - 1
        workers = min(chunks, get_num_threads())
        for output in self.outputs:
            self._allocate(output, domain, walk, chunks, slots)
        arrays = [bounds, *walk.arrays, *map(slots.__getitem__, self.slots)]
        room = walk.longest + 32  # The last vector of a row reaches past its end.
        for buffer in self.scratch:
            arrays.append(empty(workers * room * buffer.width, buffer.dtype))
        footprint = 0
        for slot in self.indexed:
            footprint += slots[slot].nbytes
        if self.schedule.has_extremes:
            arrays.append(np.zeros(1, bool))
        words = (room, footprint, *map(id, arrays))
        run(self._address(False), words, chunks, workers)
        if self.schedule.has_extremes and arrays[-1][0]:  # It met a NaN.
            run(self._address(True), words, chunks, workers)
        if walk.spare_rows:
            self._merge_pieces(walk, slots)
        for output in self.totals:
            total = np.add.reduce(slots[output.slot], 0, float)
            slots[output.slot] = np.asarray(total, output.value.dtype)

    @staticmethod
    def _allocate(output: Output, domain: Domain, walk: Walk, chunks: int, slots: Slots) -> None:
        slot, how, value, shape, _, winner = output
        if how == "total":
            slots[slot] = np.zeros((chunks, *shape), value.dtype)
            return
        if how == "edges":
            count, skipped = domain.num_edges, domain.skipped if type(domain) is Rows else ()
        else:
            count, skipped = walk.num_rows + walk.spare_rows, walk.skipped
        if not len(skipped):
            slots[slot] = empty((count, *shape), value.dtype)
        elif len(skipped) > count // 4 and not slots.fill_of(output):
            slots[slot] = bulk.zeros((count, *shape), value.dtype)
        else:
            slots[slot] = empty((count, *shape), value.dtype)
            slots[slot][skipped] = slots.fill_of(output)
        if winner:
            slots[winner] = empty((count, *shape), np.uint32)

    @np.errstate(all="ignore")
    def _merge_pieces(self, walk: Walk, slots: Slots) -> None:
        """Combine the results of a long row's pieces, which lie in the spare rows."""

        def merge(slot: object, merged: np.ndarray) -> None:
            slots[slot] = slots[slot][: walk.num_rows]
            slots[slot][walk.cut_nodes] = merged

        starts, counts = walk.cut_starts, walk.cut_counts
        share = None
        for output in self.outputs:
            if output.how in ("edges", "total"):
                continue
            pieces = slots[output.slot][walk.num_rows :]
            if share is not None:
                padding = (1,) * (pieces.ndim - share.ndim)
                pieces = pieces * share.reshape(len(share), *padding, *share.shape[1:])
            merged = reduce_runs(output.how, pieces, starts)
            if output.winner:
                ids = slots[output.winner][walk.num_rows :]
                merge(output.winner, first_winners(pieces, merged, ids, starts, counts))
            merge(output.slot, merged)
            # A softmax's outputs are its top, its total and perhaps a weighted mean. Each piece's
            # total was scaled by its own top, and its mean by its own total.
            if output.how == "top":
                share = np.exp(pieces - merged.repeat(counts, axis=0))
            elif share is not None:
                share = pieces / np.maximum(merged, 1).repeat(counts, axis=0)
