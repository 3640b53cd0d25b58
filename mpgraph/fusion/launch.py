"""Running a step's kernel: allocate its outputs, share out the chunks, merge the long rows."""

import functools
from collections.abc import Sequence

import numpy as np

from mpgraph.fusion import printer
from mpgraph.fusion.layout import Home
from mpgraph.fusion.output import Output, Slots
from mpgraph.fusion.reference import first_winners, reduce_runs
from mpgraph.fusion.schedule import Schedule
from mpgraph.fusion.walk import Domain, Rows, Walk
from mpgraph.runtime import (
    MachineCode,
    bulk,
    compile_source,
    empty,
    get_num_threads,
    native_lanes,
    run,
)

CHUNK_WORK = 1 << 16  # Vector instructions, roughly: some 10 us, which repays calling a helper.


class Kernel:
    def __init__(self, name: str, end: str, outputs: Sequence[Output], ordered: bool) -> None:
        self.name, self.outputs = name, outputs
        self.schedule = Schedule(outputs, end, ordered)
        buffers = self.schedule.buffers
        self.scratch = [buffer for buffer in buffers if buffer.home is Home.SCRATCH]
        self.slots = [buffer.slot for buffer in buffers if buffer.home is not Home.SCRATCH]
        self.work_per_edge = sum(stage.work_per_edge for stage in self.schedule.stages)

    def source(self, labels: Sequence[str] = ()) -> str:
        """What is compiled has numbered inputs, so that no text of the user's ever becomes code."""
        return printer.print_kernel(self.name, self.schedule, labels)

    @functools.cached_property
    def compiled(self) -> MachineCode:
        buffers = sorted(self.schedule.buffers, key=lambda buffer: buffer.home is Home.SCRATCH)
        kinds = [*printer.WALK_ARRAYS.values(), *(buffer.dtype.name for buffer in buffers), "int"]
        return compile_source(self.source(), self.name, tuple(kinds))

    def launch(self, domain: Domain, walk: Walk, slots: Slots) -> None:
        bounds = walk.chunks(walk.num_edges * self.work_per_edge // CHUNK_WORK)
        chunks = len(bounds) - 1
        workers = min(chunks, get_num_threads())
        for output in self.outputs:
            self._allocate(output, domain, walk, chunks, slots)
        # A walk that lacks one of the last two arrays has kernels that do not read it.
        others = bounds if walk.others is None else walk.others
        edge_ids = bounds if walk.edge_ids is None else walk.edge_ids
        arguments = [bounds, walk.indptr, walk.nodes, walk.targets, others, edge_ids]
        arguments += [slots[slot] for slot in self.slots]
        room = walk.longest + 2 * native_lanes()  # The last vector of a row reaches past its end.
        for buffer in self.scratch:
            arguments.append(empty(workers * room * buffer.width, buffer.dtype))
        run(self.compiled.address, (*map(id, arguments), room), chunks, workers)
        if walk.spare_rows:
            self._merge_pieces(walk, slots)
        for output in self.outputs:
            if output.how == "total":
                slots[output.slot] = np.asarray(
                    slots[output.slot].sum(0, float), output.value.dtype
                )

    @staticmethod
    def _allocate(output: Output, domain: Domain, walk: Walk, chunks: int, slots: Slots) -> None:
        if output.how == "total":
            slots[output.slot] = np.zeros((chunks, *output.shape), output.value.dtype)
            return
        if output.how == "edges":
            count, skipped = domain.num_edges, domain.skipped if isinstance(domain, Rows) else ()
        else:
            count, skipped = walk.num_rows + walk.spare_rows, walk.skipped
        shape, fill = (count, *output.shape), slots.fill_of(output)
        if len(skipped) > count // 4 and not fill:
            slots[output.slot] = bulk.zeros(shape, output.value.dtype)
        else:
            slots[output.slot] = array = empty(shape, output.value.dtype)
            if len(skipped):
                array[skipped] = fill
        if output.winner:
            slots[output.winner] = empty(shape, np.uint32)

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
