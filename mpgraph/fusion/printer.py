"""Writing a schedule as Numba source, in the vocabulary of `mpgraph.runtime.primitives`.

An edge `e` runs from `u` to `v`; `g` counts groups, such as heads, and `f` features.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from mpgraph.autograd import ops
from mpgraph.fusion.expr import CONSTANT, EDGE_ID
from mpgraph.fusion.layout import PER_EDGE, Buffer, Home, View
from mpgraph.fusion.output import start_value
from mpgraph.fusion.schedule import Schedule, Sink, Stage, Term, is_indexed
from mpgraph.fusion.source import Names, Scope, Value, block, full, identifier, literal, type_name

# Every kernel's first arguments, after `chunk` and `worker`. Its buffers follow.
COMMON_ARGUMENTS = {
    **dict.fromkeys(["room", "footprint"], "int"),
    **dict.fromkeys(["chunks", "indptr", "nodes", "targets"], "int64"),
    **dict.fromkeys(["others", "edge_ids"], "int32"),
}
AHEAD = 24  # How many edges ahead rows are prefetched.
# Prefetching only costs time while the rows that are read out of order, the `footprint`, fit in the
# CPU's caches. The CPU overlaps the loads of rows within one cache line by itself, for longer.
PREFETCH_WIDE_FROM, PREFETCH_NARROW_FROM = 2_000_000, 16_000_000
LONGEST_INLINED = 44  # Characters.
EXACT = {"sum": "{} + {}", "max": "maximum({}, {})", "min": "minimum({}, {})"}
# These skip NaN, and take one instruction. A softmax meets its NaN again in exp(score - top).
QUICK = {"max": "larger({}, {})", "top": "larger({}, {})", "min": "smaller({}, {})"}


class KernelPrinter:
    """`labels` give some slots better names.

    A max or min that is not `careful` skips NaN, and only sets `met_nan[0]` if it may have met one.
    """

    def __init__(
        self, schedule: Schedule, labels: Mapping[Any, str], careful: bool = False
    ) -> None:
        self.schedule, self.labels, self.careful = schedule, labels, careful
        self.own, self.other = ("v", "u") if schedule.end == "dst" else ("u", "v")
        self.names = Names()
        self._hints = {buffer.slot: buffer.hint for buffer in schedule.buffers}
        self.arrays = {b: self.names.new(self._array_name(b)) for b in schedule.buffers}
        self.constants: dict[str, str] = {}  # From source to name.

    def _array_name(self, buffer: Buffer) -> str:
        if buffer.home is Home.SCRATCH:
            return f"{buffer.slot}_scratch"
        return self.slot_name(buffer.slot) + "_in" * (buffer.home is Home.SHARED)

    def slot_name(self, slot: Any) -> str:
        if isinstance(slot, tuple):
            return f"grad_{self.slot_name(slot[1])}" if slot[0] == "grad" else slot[0]
        plain = f"x{slot}" if isinstance(slot, int) else slot
        return identifier(self.labels.get(slot) or self._hints.get(slot) or plain)

    def source(self, name: str) -> str:
        stages = [
            line for stage in self.schedule.stages for line in StagePrinter(stage, self).lines()
        ]
        homes = {buffer.home for buffer in self.arrays}
        row = ["first, last = indptr[row], indptr[row + 1]  # This row's edges."]
        if Home.OWN in homes:
            row.append(f"{self.own} = nodes[row]")
        if Home.TARGET in homes:
            row.append(f"target = targets[row]  # {self.own}, unless a very long row was cut up.")
        if Home.SCRATCH in homes:
            row.append("base = worker * room - first  # Edge e has row base + e of each scratch.")
        body = [f"{name} = {text}" for text, name in self.constants.items()]
        body += block("for row in range(chunks[chunk], chunks[chunk + 1]):", row + stages)
        own = [*self.arrays.values(), *["met_nan"] * self.schedule.has_extremes]
        header = f"def {name}(chunk, worker, {', '.join(COMMON_ARGUMENTS)},"
        return "\n".join(block(header, [f"    {', '.join(own)}):", *body])) + "\n"


class StagePrinter:
    """One stage: for each tile, what is the same along the row, the edge loop, and the results."""

    def __init__(self, stage: Stage, kernel: KernelPrinter) -> None:
        self.stage, self.kernel, self.arrays = stage, kernel, kernel.arrays
        self.ordered = kernel.schedule.ordered
        *_, self.group, self.lane = stage.axes
        self.edges = stage.edges
        self.groups = self.edges if self.edges > 1 else self.group.tile
        counters = [*(f"d{i}" for i in range(len(stage.axes) - 2)), "g", "f"]
        self.loops = {c: axis for c, axis in zip(counters, stage.axes) if axis.tile < axis.length}
        self.uses = Counter(arg for term in stage.terms for arg in term.args)
        self.uses.update(sink.value for sink in stage.sinks)
        self.known: dict[Term, Value] = {}
        self.outside: list[str] = []
        self.inside: list[str] = []
        self.after: list[str] = []
        self.indexed: dict[tuple[Buffer, View], None] = {}

    def lines(self) -> list[str]:
        sinks = self.stage.sinks
        clears = [line for sink in sinks for line in self._clear(sink)]
        sums = {sink: self._reduce(sink) for sink in sinks if sink.buffer.home not in PER_EDGE}
        for sink in sinks:
            if sink not in sums:
                self._write(sink)
        step = f", {self.edges}" if self.edges > 1 else ""
        loop = block(f"for e in range(first, last{step}):", self._look_up() + self.inside)
        lines = self.outside + loop + self.after
        # What follows the loop sees one row at a time, and may read what has just been stored.
        self.known, self.outside = {}, []
        for sink, variables in sums.items():
            self._finish(sink, *variables)
        lines += self.outside
        for counter, axis in reversed(self.loops.items()):
            span = f"range(0, {axis.length}, {axis.tile})"
            if axis.length % axis.tile:
                overlap = f"{counter} = min({counter}_new, {axis.length - axis.tile})"
                lines = block(f"for {counter}_new in {span}:", [overlap, *lines])
            else:
                lines = block(f"for {counter} in {span}:", lines)
        results = dict.fromkeys(self.arrays[sink.buffer].removesuffix("_scratch") for sink in sinks)
        pace = f", {self.edges} edges at a time" if self.edges > 1 else ""
        return ["", f"# Find {' and '.join(results)}{pace}.", *clears, *lines]

    def _assign(self, wish: str, value: Value) -> Value:
        constants = self.kernel.constants
        if value.scope is Scope.KERNEL:
            if value.text not in constants:
                constants[value.text] = self.kernel.names.new(wish)
            name = constants[value.text]
        else:
            name = self.kernel.names.new(wish)
            (self.inside if value.scope is Scope.EDGE else self.outside).append(
                f"{name} = {value.text}"
            )
        return value._replace(text=name, is_infix=False)

    # ---- Addresses

    def _look_up(self) -> list[str]:
        """The start of the edge loop: this edge's rows, and a call for those of a later edge."""
        if not self.indexed:
            return []
        homes = {buffer.home for buffer, _ in self.indexed}
        lines = [f"{self.kernel.other} = others[e]"] * (Home.OTHER in homes and self.edges == 1)
        lines += ["i = edge_ids[e]"] * (Home.EDGE in homes and self.edges == 1)
        fetches, widest = [], 0
        for buffer, view in self.indexed:
            groups, lanes = self._extent(buffer, view)
            count = lanes if self.edges > 1 else groups * lanes
            at = self._address(buffer, view, f"{_index_array(buffer)}[ahead]")
            fetches.append(f"prefetch({self.arrays[buffer]}, {at}, {count})")
            widest = max(widest, count * buffer.dtype.itemsize)
        end = f"len({_index_array(buffer)})"
        if self.edges > 1:
            fetches = block(
                f"for ahead in range(e + {AHEAD}, min(e + {AHEAD + self.edges}, {end})):", fetches
            )
        else:
            fetches = [f"ahead = min(e + {AHEAD}, {end} - 1)", *fetches]
        limit = PREFETCH_WIDE_FROM if widest > 64 else PREFETCH_NARROW_FROM
        return [*block(f"if footprint > {limit:_}:  # Only for speed.", fetches), *lines]

    def _address(self, buffer: Buffer, view: View, row: str = "") -> str:
        rows = {
            Home.SHARED: "",
            Home.OWN: self.kernel.own,
            Home.TARGET: "target",
            Home.CHUNK: "chunk",
            Home.OTHER: self.kernel.other,
            Home.EDGE: "e" if self.ordered else "i",
            Home.SCRATCH: "(base + e)",
        }
        steps = [(row or rows[buffer.home], buffer.width)]
        steps += [(counter, axis.stride(view)) for counter, axis in self.loops.items()]
        terms = [name if step == 1 else f"{name} * {step}" for name, step in steps if name and step]
        return " + ".join(terms + [str(view.offset)] * (view.offset != 0 or not terms))

    def _extent(self, buffer: Buffer, view: View) -> tuple[int, int]:
        """How many groups and lanes of a tile differ in this view."""
        varies = buffer.home in PER_EDGE if self.edges > 1 else self.group.stride(view)
        return self.groups if varies else 1, self.lane.tile if self.lane.stride(view) else 1

    def _transfer(self, buffer: Buffer, view: View, stored: str = "") -> str:
        """Source that loads a tile, or stores one."""
        array, (groups, lanes) = self.arrays[buffer], self._extent(buffer, view)
        if is_indexed(buffer, self.ordered):
            self.indexed[buffer, view] = None
            if self.edges > 1:
                verb = "scatter" if stored else "gather"
                return (
                    f"{verb}({array}, {_index_array(buffer)}, e, last, {groups}, {stored or lanes})"
                )
        left = f", (last - e) * {lanes}" if self.edges > 1 and buffer.home is Home.EDGE else ""
        at = self._address(buffer, view)
        return f"{'store' if stored else 'load'}({array}, {at}, {stored or groups * lanes}{left})"

    # ---- Values

    def _value(self, term: Term) -> Value:
        if term in self.known:
            return self.known[term]
        if term.buffer:
            value = self._load(term.buffer, term.view)
        elif term.op is CONSTANT:
            value = Value(full(term.attrs["value"], 1, term.dtype), scope=Scope.KERNEL)
        elif term.op is EDGE_ID:
            value = self._assign("edge_id", self._ids("edge_ids"))
        else:
            value = self._operation(term)
        self.known[term] = value
        return value

    def _load(self, buffer: Buffer, view: View) -> Value:
        own, other = f"_{self.kernel.own}", f"_{self.kernel.other}"
        suffix = {Home.OWN: own, Home.TARGET: own, Home.OTHER: other, Home.SHARED: ""}.get(
            buffer.home, "_e"
        )
        scope = Scope.EDGE if buffer.home in PER_EDGE else Scope.ROW
        if buffer.home is Home.SHARED and not any(
            axis.stride(view) for axis in self.loops.values()
        ):
            scope = Scope.KERNEL
        name = self.arrays[buffer].replace("_scratch", "").removesuffix("_in") + suffix
        return self._assign(
            name, Value(self._transfer(buffer, view), *self._extent(buffer, view), scope)
        )

    def _operation(self, term: Term) -> Value:
        args = [self._value(arg) for arg in term.args]
        groups, lanes = max(arg.groups for arg in args), max(arg.lanes for arg in args)
        template = term.op.template or ""
        is_infix = not template.endswith(")")
        spread = [arg.spread(groups, lanes) for arg in args]
        texts = [arg.operand if is_infix else arg.text for arg in spread]
        # A plain number takes the dtype of the operand beside it.
        first = int(term.op is ops.where)
        if any(arg.op is not CONSTANT for arg in term.args[first:]):
            for i, arg in enumerate(term.args):
                if arg.op is CONSTANT and i >= first:
                    texts[i] = literal(arg.attrs["value"])
        text = template.format(*texts, dtype=type_name(term.dtype))
        value = Value(text, groups, lanes, max(arg.scope for arg in args), is_infix)
        if term.label or self.uses[term] > 1 or len(text) > LONGEST_INLINED:
            return self._assign(term.label or "t", value)
        return value

    def _ids(self, array: str, e: str = "e") -> Value:
        """The ids of the edges at hand, or of the nodes at their other ends."""
        if self.ordered and array == "edge_ids":
            ids = f"arange({e}, {self.edges})"
        else:
            ids = f"load({array}, {e}, {self.edges}{', last - e' * (self.edges > 1)})"
        return Value(f"cast({ids}, uint32)", self.edges, scope=Scope.EDGE)

    def _whole_tile(self, sink: Sink) -> Value:
        return self._value(sink.value).spread(self.groups, self.lane.tile, sink.value.dtype)

    def _where(self, test: Value, text: str, otherwise: Any) -> str:
        return f"where({test.spread(self.groups, self.lane.tile).text}, {text}, {otherwise})"

    def _without_overlap(self, text: str, start: Any) -> str:
        """Replace with `start` what the tile before has already counted."""
        for counter, axis in self.loops.items():
            if axis.length % axis.tile:
                extent = (1, axis.tile) if counter == "f" else (axis.tile, 1)
                text = self._where(
                    Value(f"arange({counter}, {axis.tile}) >= {counter}_new", *extent), text, start
                )
        return text

    # ---- Per-edge results

    def _folds_across_tiles(self, sink: Sink) -> bool:
        unmoved = any(not axis.stride(sink.view) for axis in self.loops.values())
        return sink.buffer.home is Home.SCRATCH and unmoved

    def _clear(self, sink: Sink) -> list[str]:
        buffer = sink.buffer
        if not (self._folds_across_tiles(sink) or buffer in self.kernel.schedule.padded):
            return []
        start = start_value("sum" if sink.how == "store" else sink.how, buffer.dtype)
        span = f"range((base + first) * {buffer.width}, (base + last) * {buffer.width})"
        return block(f"for j in {span}:", [f"{self.arrays[buffer]}[j] = {start}"])

    def _write(self, sink: Sink) -> None:
        text, (groups, lanes) = self._whole_tile(sink).text, self._extent(sink.buffer, sink.view)
        partial = self._folds_across_tiles(sink)
        if partial:
            text = self._without_overlap(text, start_value(sink.how, sink.buffer.dtype))
        if lanes < self.lane.tile:
            text = f"fold_{sink.how}({text}, {self.lane.tile})"
        if groups < self.groups:
            text = f"fold_{sink.how}({text}, {self.groups}, {lanes})"
        if partial:
            text = EXACT[sink.how].format(self._transfer(sink.buffer, sink.view), f"({text})")
        self.inside.append(self._transfer(sink.buffer, sink.view, text))

    # ---- Per-row results

    def _running(self, name: str, start: Any, dtype: Any) -> str:
        return self._assign(name, Value(full(start, self.groups * self.lane.tile, dtype))).text

    def _real_edges(self, text: str, otherwise: Any) -> str:
        """The last few edges of a row do not fill the vector."""
        exists = Value(f"arange(0, {self.edges}) < last - e", self.edges)
        return self._where(exists, text, otherwise) if self.edges > 1 else text

    def _reduce(self, sink: Sink) -> tuple[str, str]:
        """Accumulate in registers. Returns the variables of the result and of its winners."""
        dtype, value, winners = sink.buffer.dtype, self._whole_tile(sink), ""
        start = start_value(sink.how, dtype)
        running = self._running(f"{self.arrays[sink.buffer]}_so_far", start, dtype)
        is_extreme, careful = sink.how in ("max", "min"), self.kernel.careful
        if is_extreme and not value.text.isidentifier():
            value = self._assign("candidate", value)
        if is_extreme and dtype.kind == "f" and not careful:
            probe = self._running("probe", 0, dtype)
            self.inside.append(f"{probe} += {self._real_edges(value.text, 0)}")
            self.after += block(f"if has_nan({probe}):", ["met_nan[0] = 1"])
        if sink.winner:
            array = "others" if sink.winner.slot == "winning_node" else "edge_ids"
            winners = self._running(
                "winner_so_far", self._ids(array, "first").text, sink.winner.dtype
            )
            wins = f"{value.text} {'>' if sink.how == 'max' else '<'} {running}"
            if careful:
                wins = f"({wins}) | (({value.text} != {value.text}) & ({running} == {running}))"
            self.inside.append(f"{winners} = where({wins}, {self._ids(array).text}, {winners})")
        text = self._real_edges(value.text, start)
        if sink.how == "sum":
            line = f"{running} += {text}"
        else:
            line = f"{running} = " + (EXACT if careful and is_extreme else QUICK)[sink.how].format(
                running, text
            )
        self.inside.append(line + "  # Skips lanes past the row." * (self.edges > 1))
        return running, winners

    def _finish(self, sink: Sink, text: str, winners: str) -> None:
        groups, lanes = self.group.tile, self.lane.tile
        if self.edges > 1:
            text = f"fold_{'max' if sink.how == 'top' else sink.how}({text}, {self.edges}, {lanes})"
        for term in sink.divisors:
            text += f" / {self._value(term).spread(groups, lanes).operand}"
        if sink.buffer.home is Home.CHUNK:
            text = f"{self._transfer(sink.buffer, sink.view)} + {self._without_overlap(text, 0)}"
        self.outside.append(self._transfer(sink.buffer, sink.view, text))
        if sink.winner:
            self.outside.append(self._transfer(sink.winner, sink.view, winners))


def _index_array(buffer: Buffer) -> str:
    return "others" if buffer.home is Home.OTHER else "edge_ids"
