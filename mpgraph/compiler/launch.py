"""Running a kernel: allocate its outputs, share out the chunks, merge the pieces of long rows."""

import functools
import hashlib
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd import ops, passing
from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Kind, Shape
from mpgraph.compiler import budget
from mpgraph.compiler.layout import Buffer, Home
from mpgraph.compiler.stages.capture import Resize, resized
from mpgraph.compiler.stages.partition import Step, row_width
from mpgraph.compiler.stages.per_row import PerRow, Unfusable
from mpgraph.compiler.stages.schedule import Order, ProductStage, Schedule, Sink, Stage
from mpgraph.compiler.stages.vectorise import COMMON_ARGUMENTS, IN_SCRATCH, KEEP, KEPT, Vectoriser
from mpgraph.compiler.stages.write import Writer
from mpgraph.compiler.walk import BLOCK, InWalkOrder, Walk, ends_of, walk_of, walk_of_rows
from mpgraph.runtime import MachineCode, bulk, compile_source, empty, get_num_threads, run
from mpgraph.runtime.settings import Choices

ALL_STAGES = 0
MAX_CHUNKS = 256
OVERHANG = 32  # Rows. The last vector of a node's edges reaches past their end.
# An Enum's members are slow to look up.
TARGET, EDGE, SCRATCH = Home.TARGET, Home.EDGE, Home.SCRATCH
CHUNK, SCATTERED = Home.CHUNK, Home.SCATTERED


class Memory(NamedTuple):
    """Where a plan's arrays are.

    Attributes:
        slots: The slot of each node that is stored.
        kept: The slot of each product that may be kept.
        may_keep: Whether a gradient will follow, for which to keep them.
        in_walk_order: The per-edge results that need not be in the order of the user's edges.
    """

    slots: Mapping[Node, int]
    kept: Mapping[Node, int]
    may_keep: bool
    in_walk_order: Collection[Node]


class Kernel:
    """A step as generated code. If it cannot be that, `obstacle` says why."""

    def __init__(self, step: Step, memory: Memory, choices: Choices) -> None:
        assert step.loop
        self.step, self.loop, self.memory, self.obstacle = step, step.loop, memory, ""
        self.choices, self.block = choices, choices.block or BLOCK
        try:
            self.per_row = PerRow(step)
        except Unfusable as reason:
            self.obstacle = str(reason)
            return
        edge_arrays = [b.node for b in self.per_row.buffers.values() if b.home is EDGE]
        self.reads = [(x, memory.slots[x]) for x in edge_arrays if x not in step.outputs]
        self.scatters = [
            x for x in edge_arrays if x in step.outputs and x not in memory.in_walk_order
        ]
        self._variants: dict[Any, Variant] = {}

    def _order(self, walk: Walk, slots: list[Any]) -> tuple[str | None, ...]:
        """The index array for the user's order, and then that for each per-edge input."""
        given, foreign = None if walk.edge_ids is None else "edge_ids", None
        indexes = [given]
        for _, slot in self.reads:
            array = slots[slot]
            if type(array) is not InWalkOrder:
                indexes.append(given)
            elif array.walk is walk:
                indexes.append(None)
            elif self.loop.walked is not None and (foreign := foreign or array.walk) is array.walk:
                indexes.append("places")
            else:
                slots[slot] = array.in_given_order()
                indexes.append(given)
        return tuple(indexes)

    def _variant(self, indexes: tuple[str | None, ...]) -> "Variant":
        if indexes not in self._variants:
            given, *others = indexes
            pairs = [*zip(dict(self.reads), others), *((x, given) for x in self.scatters)]
            order = Order(given is None, {node: index for node, index in pairs if index})
            schedule = Schedule(self.per_row.outputs, order, self.choices)
            self._variants[indexes] = Variant(self, schedule)
        return self._variants[indexes]

    def _walker(self, rows: int) -> Callable[[list[Any]], Walk]:
        if self.loop.walked is not None:
            slot, end = self.memory.slots[self.loop.walked], self.per_row.end
            return lambda slots: walk_of(slots[slot], end)
        per_row, piece = self._plain_rows
        walk = walk_of_rows(rows * per_row, piece)
        return lambda slots: walk

    @functools.cached_property
    def _plain_rows(self) -> tuple[int, int]:
        """How many of the kernel's rows a row of its arrays is, and how many make a piece."""
        width = row_width(self.step)
        per_row, width = (width, 1) if self.per_row.is_flat else (1, width)
        # A piece is swept once per tile of its width, so it should fit in the CPU's nearest cache.
        has_product = any(node.op.kind is Kind.PRODUCT for node in self.step.nodes)
        return per_row, self.block if has_product else max(8, 4096 // width)

    def for_sizes(self, resize: Resize) -> Callable[[list[Any]], None]:
        rows = resize(self.loop.rows)
        walker = self._walker(rows)

        last: Any = None  # Training walks the same graph at every step.

        def call(slots: list[Any]) -> None:
            nonlocal last
            walk, launch = walker(slots), last
            order = self._order(walk, slots)
            if (
                launch is None
                or launch.walk() is not walk
                or launch.order != order
                or launch.asked != get_num_threads()
            ):
                launch = last = Launch(self._variant(order), order, walk, rows, resize)
            launch(walk, slots)

        return call

    def variant_for(self, slots: list[Any], rows: int) -> "Variant":
        return self._variant(self._order(self._walker(rows)(slots), slots))


class Variant:
    """A kernel's code for one order of its per-edge arrays."""

    def __init__(self, kernel: Kernel, schedule: Schedule) -> None:
        self.schedule, self.vectoriser, self.memory = schedule, Vectoriser(schedule), kernel.memory
        slots, order = kernel.memory.slots, schedule.order
        self.block = kernel.block if schedule.in_blocks else 0
        self.work_per_edge = sum(stage.work_per_edge for stage in schedule.stages)
        self.place = {node: i for i, node in enumerate(schedule.arrays)}
        inputs = [node for node in schedule.arrays if node not in schedule.written]
        self.inputs = [(slots.get(x), x.value, schedule.spread_out.get(x)) for x in inputs]
        self.results = [(self.place[x], schedule.written[x], slots[x]) for x in kernel.step.outputs]
        self.reused = [self.place.get(schedule.reuses.get(node)) for node in schedule.written]
        self.indexed = sorted({self.place[b.node] for b in schedule.read if order.jumps(b)})
        self.tables = [b for b in schedule.written.values() if b.home in (CHUNK, SCATTERED)]
        self.foreign = [slots[node] for node, index in order.indexes.items() if index == "places"]

    @functools.cached_property
    def code(self) -> MachineCode:
        source, kinds = self._source_and_kinds()
        edited = self.schedule.choices.edited
        if edited and self.key in edited:
            return compile_source(edited, self.key, kinds)
        return compile_source(source, "kernel", kinds)

    @functools.cached_property
    def key(self) -> str:
        """Its function's name in a saved file, by which an edited one finds its original."""
        return "kernel_" + hashlib.sha256(repr(self._source_and_kinds()).encode()).hexdigest()[:10]

    def _source_and_kinds(self) -> tuple[str, tuple[str, ...]]:
        vectoriser = self.vectoriser
        kinds = (
            *COMMON_ARGUMENTS.values(),
            *(
                "int64" if isinstance(x, str) and x == "blocks" else "int32"
                for x in vectoriser.indexes
            ),
            *(node.dtype.name for node in vectoriser.arrays),
            *["int"] * len(vectoriser.modes),
        )
        return Writer(vectoriser.function).source("kernel"), kinds


class Launch:
    """A variant on one walk. While it runs, `arrays` has its inputs, and then what it writes."""

    def __init__(self, variant: Variant, order: Any, walk: Walk, rows: int, resize: Resize) -> None:
        self.variant, self.order, self.walk = variant, order, weakref.ref(walk)
        self.schedule, self.rows, self.resize = variant.schedule, rows, resize
        self.address = variant.code.address
        self.chunks = walk.chunks(variant.work_per_edge, self._most_chunks(), variant.block)
        self.room = walk.longest + OVERHANG + variant.block
        self.asked = get_num_threads()
        self.threads = min(len(self.chunks), self.asked)
        self.makers = [self._maker(buffer, walk) for buffer in self.schedule.written.values()]

    def _most_chunks(self) -> int:
        """Each chunk has its own copy of a total, which should be small beside the chunk's work."""
        most = MAX_CHUNKS
        for buffer in self.variant.tables:
            if buffer.node.op is not ops.total:
                table_rows = max(128, self.resize(buffer.node.shape[0]))
                most = min(most, 32, self.rows // (4 * table_rows))
        return 1 << max(most, 2).bit_length() - 1

    def _maker(self, buffer: Buffer, walk: Walk, chunks: int = 0) -> Callable[[], np.ndarray]:
        """What allocates a buffer that the kernel writes."""
        node, home = buffer.node, buffer.home
        if home is SCRATCH:
            return functools.partial(empty, self.threads * self.room * buffer.width, node.dtype)
        if home is EDGE:
            return functools.partial(empty, (self.rows, *node.shape[1:]), node.dtype)
        if home is TARGET:
            shape = (walk.num_rows + walk.spare_rows, *node.shape[1:])
            if len(walk.skipped):
                return functools.partial(_with_zero_rows, shape, node.dtype, walk.skipped)
            return functools.partial(empty, shape, node.dtype)
        shape = (buffer.width,) if node.op is ops.total else resized(node.shape, self.resize)
        return functools.partial(bulk.zeros, (chunks or len(self.chunks), *shape), node.dtype)

    def __call__(self, walk: Walk, slots: list[Any]) -> None:
        variant, arrays = self.variant, []
        for slot, literal, row_length in variant.inputs:
            array = literal if slot is None else slots[slot]
            if type(array) is InWalkOrder:
                array = array.array
            elif row_length:
                array = _spread_out(array, row_length)
            arrays.append(array if array.flags.c_contiguous else bulk.copy(array))
        for make, earlier in zip(self.makers, variant.reused):
            arrays.append(make() if earlier is None else arrays[earlier])
        footprint = 0
        for i in variant.indexed:
            footprint += arrays[i].nbytes
        indexes, modes = [], []
        for index in variant.vectoriser.indexes:
            indexes.append(self._index(index, walk, slots))
        for buffer in variant.vectoriser.modes:
            modes.append(self._keep(buffer, walk, arrays, slots))

        if walk.spare_rows:
            self._prepare_long_rows(walk, indexes, arrays, modes)
        words = (self.room, footprint, ALL_STAGES, id(self.chunks), *walk.words)
        words += (*map(id, indexes), *map(id, arrays), *modes)
        run(self.address, words, len(self.chunks), self.threads)
        if walk.spare_rows:
            for number, stage in enumerate(self.schedule.stages, 1):
                if number not in self.schedule.pauses:
                    self._merge_pieces(walk, arrays, stage)

        for i, buffer, slot in variant.results:
            array, home = arrays[i], buffer.home
            if variant.memory.may_keep:
                budget.charge(array)
            if home is TARGET:
                slots[slot] = array[: walk.num_rows] if walk.spare_rows else array
            elif home is not EDGE:
                slots[slot] = _total(array, buffer.node)
            elif walk.edge_ids is None or self.schedule.order.jumps(buffer):
                slots[slot] = array
            else:
                slots[slot] = InWalkOrder(array, walk)
        if KEEP in modes:
            self._hand_on_kept(walk, arrays, modes, slots)

    def _index(self, index: Any, walk: Walk, slots: list[Any]) -> np.ndarray:
        if not isinstance(index, str):
            slot_of = self.variant.memory.slots
            if index.op is passing.gather:
                return walk.in_order(ends_of(slots[slot_of[index.args[1]]], index.attrs["end"]))
            return walk.in_order(slots[slot_of[index]])
        return (
            walk.blocks(self.variant.block)
            if index == "blocks"
            else walk.places_in(slots[self.variant.foreign[0]].walk)
        )

    def _keep(self, buffer: Buffer, walk: Walk, arrays: list[Any], slots: list[Any]) -> int:
        """What becomes of a product's result. The kernel and its bits are the same in each case."""
        product, memory = buffer.node, self.variant.memory
        slot, place = memory.kept.get(product.attrs["node"]), self.variant.place[product]
        if slot is None:
            return IN_SCRATCH
        if slots[slot] is not None and slots[slot].walk is walk:
            arrays[place] = slots[slot].array
            return KEPT
        size, inner = (walk.num_edges + OVERHANG) * buffer.width, product.args[0].shape[-1]
        if not (memory.may_keep and budget.allows(size * buffer.dtype.itemsize, inner)):
            return IN_SCRATCH
        arrays[place] = empty(size, buffer.dtype)
        budget.charge(arrays[place])
        return KEEP

    def _hand_on_kept(self, walk: Walk, arrays: Any, modes: list[int], slots: list[Any]) -> None:
        variant = self.variant
        for buffer, mode in zip(variant.vectoriser.modes, modes):
            if mode == KEEP:
                kept = InWalkOrder(arrays[variant.place[buffer.node]], walk)
                slots[variant.memory.kept[buffer.node.attrs["node"]]] = kept

    def _prepare_long_rows(self, walk: Walk, indexes: Any, arrays: Any, modes: list[int]) -> None:
        """A stage may need an earlier one's result for the whole node, as a softmax needs its top.

        So the pieces of long rows are first run up to each such point, and merged there.
        """
        chunks, trial = walk.cut_chunks, arrays.copy()
        if self.schedule.in_blocks:  # Each piece is a block by itself.
            blocks = walk.blocks(self.variant.block)
            indexes = [np.arange(len(walk.indptr)) if x is blocks else x for x in indexes]
        for pause in self.schedule.pauses:
            for buffer in self.variant.tables:  # These runs must not count in a total.
                trial[self.variant.place[buffer.node]] = self._maker(buffer, walk, len(chunks))()
            words = (self.room, 0, pause, id(chunks), *walk.words)
            words += (*map(id, indexes), *map(id, trial), *modes)
            run(self.address, words, len(chunks), min(len(chunks), self.threads))
            self._merge_pieces(walk, arrays, self.schedule.stages[pause - 1])

    def _merge_pieces(self, walk: Walk, arrays: list[Any], stage: Stage | ProductStage) -> None:
        """Combine the results of a long row's pieces, which lie in the spare rows."""
        for sink in stage.sinks:
            if sink.buffers[0].home is TARGET:
                _merge(sink, [arrays[self.variant.place[b.node]] for b in sink.buffers], walk)


def _spread_out(matrix: np.ndarray, row_length: int) -> np.ndarray:
    out = empty((len(matrix), row_length), matrix.dtype)
    out[:, : matrix.shape[1]] = matrix
    return out


def _with_zero_rows(shape: Shape, dtype: np.dtype, rows: np.ndarray) -> np.ndarray:
    """Room for a reduction's result, with 0 for the nodes that the walk skips."""
    if len(rows) > shape[0] // 4:
        return bulk.zeros(shape, dtype)
    out = empty(shape, dtype)
    out[rows] = 0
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
    if node.op is not ops.total:
        return np.add.reduce(by_chunk)
    if node.size > 1:
        by_chunk = by_chunk.reshape(len(by_chunk), *node.args[0].shape[1:])
    total = np.add.reduce(by_chunk, node.attrs["axis"] if node.size > 1 else None, float)
    return np.asarray(total, node.dtype).reshape(node.shape)
