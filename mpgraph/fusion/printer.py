"""Writing a schedule as Numba source, in the vocabulary of `mpgraph.runtime.lanes`.

An edge `e` runs from `u` to `v`; `g` counts groups, such as heads, and `f` features.
"""

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd import ops
from mpgraph.fusion.expr import CONSTANT, EDGE_ID
from mpgraph.fusion.layout import PER_EDGE, Buffer, Home, View
from mpgraph.fusion.output import start_value
from mpgraph.fusion.schedule import Schedule, Sink, Stage, Term, is_indexed

WALK_ARRAYS = dict.fromkeys(["chunks", "indptr", "nodes", "targets"], "int64")
WALK_ARRAYS |= dict.fromkeys(["others", "edge_ids"], "int32")
AHEAD = 12  # How many edges ahead rows are prefetched.
LONGEST_INLINED = 48  # Characters.
RESERVED = (
    "chunk worker room base row target first last e u v i j g f g_new f_new ahead inf nan range len min "
    "load store gather scatter prefetch full arange repeat tile cast where maximum minimum abs exp "
    "expm1 log log1p sqrt sin cos tanh power normal_cdf random_bits fold_sum fold_max fold_min"
)
_COMBINE = {
    "sum": "{} + {}",
    "max": "maximum({}, {})",
    "top": "maximum({}, {})",
    "min": "minimum({}, {})",
}


class Names:
    """Hands out variable names, none of them twice."""

    def __init__(self) -> None:
        self.taken = {*RESERVED.split(), *WALK_ARRAYS, *keyword.kwlist}

    def new(self, wish: str) -> str:
        stem = re.sub(r"\W+|^(?=\d)", "_", wish, flags=re.ASCII)[:24] or "x"
        name, number = stem, 1
        while name in self.taken:
            number += 1
            name = f"{stem}{number}"
        self.taken.add(name)
        return name


class Value(NamedTuple):
    """Source for `groups x lanes` numbers. A count of 1 stands for every group, or every lane."""

    text: str
    groups: int = 1
    lanes: int = 1
    per_edge: bool = False
    is_infix: bool = False

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.is_infix else self.text


def print_kernel(name: str, schedule: Schedule, labels: Sequence[str] = ()) -> str:
    """`labels` name the numbered inputs."""
    names = Names()

    def wish(slot: Any) -> str:
        if isinstance(slot, int):
            return labels[slot] if slot < len(labels) and labels[slot] else f"x{slot}"
        if isinstance(slot, tuple):
            return f"grad_{wish(slot[1])}" if slot[0] == "grad" else slot[0]
        return slot

    buffers = sorted(schedule.buffers, key=lambda buffer: buffer.home is Home.SCRATCH)
    arrays = {b: names.new(wish(b.slot) + "_scratch" * (b.home is Home.SCRATCH)) for b in buffers}
    body = []
    for stage in schedule.stages:
        body += StagePrinter(stage, schedule, arrays, names).lines()
    own = "v" if schedule.end == "dst" else "u"
    row = ["first, last = indptr[row], indptr[row + 1]"]
    if any(buffer.home is Home.OWN for buffer in buffers):
        row.append(f"{own} = nodes[row]")
    if any(buffer.home is Home.TARGET for buffer in buffers):
        row.append(f"target = targets[row]  # {own}, unless its row is so long that it was cut up")
    if any(buffer.home is Home.SCRATCH for buffer in buffers):
        row.append("base = worker * room - first  # Edge e has row base + e of each scratch.")
    parameters = ", ".join(["chunk", "worker", *WALK_ARRAYS, *arrays.values(), "room"])
    loop = _block("for row in range(chunks[chunk], chunks[chunk + 1]):", row + body)
    return "\n".join(_block(f"def {name}({parameters}):", loop)) + "\n"


def _block(header: str, body: list[str]) -> list[str]:
    return [header, *(line and "    " + line for line in body)]


def _literal(value: Any) -> str:
    return repr(value) if value >= 0 or value != value else f"({value!r})"


def _full(value: Any, count: int, dtype: np.dtype) -> str:
    return f"full({value}, {count}, {'boolean' if dtype.kind == 'b' else dtype.name})"


class StagePrinter:
    """One stage: for each tile, what is the same along the row, the edge loop, and the results."""

    def __init__(
        self, stage: Stage, schedule: Schedule, arrays: dict[Buffer, str], names: Names
    ) -> None:
        self.stage, self.schedule, self.arrays, self.names = stage, schedule, arrays, names
        self.own, self.other = ("v", "u") if schedule.end == "dst" else ("u", "v")
        *_, self.group, self.lane = stage.axes
        self.edges = stage.edges
        self.groups = self.edges if self.edges > 1 else self.group.tile
        counters = [*(f"d{i}" for i in range(len(stage.axes) - 2)), "g", "f"]
        self.loops = {c: axis for c, axis in zip(counters, stage.axes) if axis.tile < axis.length}
        self.uses = Counter(arg for term in stage.terms for arg in term.args)
        self.uses.update(sink.value for sink in stage.sinks)
        self.known: dict[Term, Value] = {}
        self.before: list[str] = []
        self.inside: list[str] = []
        self.prefetches: dict[str, None] = {}
        self.ids: set[Home] = set()

    def lines(self) -> list[str]:
        sinks = self.stage.sinks
        clears = [line for sink in sinks for line in self._clear(sink)]
        sums = {sink: self._reduce(sink) for sink in sinks if sink.buffer.home not in PER_EDGE}
        for sink in sinks:
            if sink not in sums:
                self._write(sink)
        step = f", {self.edges}" if self.edges > 1 else ""
        loop = _block(f"for e in range(first, last{step}):", self._look_ahead() + self.inside)
        lines = self.before + loop
        # What follows the loop sees one row at a time, and may read what has just been stored.
        self.known, self.before = {}, []
        for sink, variables in sums.items():
            self._finish(sink, *variables)
        lines += self.before
        for counter, axis in reversed(self.loops.items()):
            span = f"range(0, {axis.length}, {axis.tile})"
            if axis.length % axis.tile:
                overlap = f"{counter} = min({counter}_new, {axis.length - axis.tile})"
                lines = _block(f"for {counter}_new in {span}:", [overlap, *lines])
            else:
                lines = _block(f"for {counter} in {span}:", lines)
        results = ", ".join(dict.fromkeys(self.arrays[sink.buffer] for sink in sinks))
        pace = f", {self.edges} edges at a time" if self.edges > 1 else ""
        return ["", f"# {results}{pace}", *clears, *lines]

    def _assign(self, wish: str, value: Value) -> Value:
        name = self.names.new(wish)
        (self.inside if value.per_edge else self.before).append(f"{name} = {value.text}")
        return value._replace(text=name, is_infix=False)

    # ---- Addresses

    def _look_ahead(self) -> list[str]:
        lines = [f"{self.other} = others[e]"] * (Home.OTHER in self.ids)
        lines += ["i = edge_ids[e]"] * (Home.EDGE in self.ids)
        if self.prefetches:
            index = "others" if Home.OTHER in self.ids else "edge_ids"
            lines += [f"ahead = min(e + {AHEAD}, len({index}) - 1)", *self.prefetches]
        return lines

    def _address(self, buffer: Buffer, view: View, row: str = "") -> str:
        rows = {
            Home.SHARED: "",
            Home.OWN: self.own,
            Home.TARGET: "target",
            Home.CHUNK: "chunk",
            Home.OTHER: self.other,
            Home.EDGE: "e" if self.schedule.ordered else "i",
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
        indexed = is_indexed(buffer, self.schedule.ordered)
        index = "others" if buffer.home is Home.OTHER else "edge_ids"
        if indexed and self.edges > 1:
            return f"{'scatter' if stored else 'gather'}({array}, {index}, e, last, {groups}, {stored or lanes})"
        if indexed:
            self.ids.add(buffer.home)
            coming = self._address(buffer, view, f"{index}[ahead]")
            self.prefetches[f"prefetch({array}, {coming}, {groups * lanes})"] = None
        left = f", (last - e) * {lanes}" if self.edges > 1 and buffer.home is Home.EDGE else ""
        at = self._address(buffer, view)
        return f"{'store' if stored else 'load'}({array}, {at}, {stored or groups * lanes}{left})"

    # ---- Values

    def _spread(self, value: Value, groups: int, lanes: int, dtype: Any = None) -> Value:
        """`value` as `groups x lanes`. One number spreads by itself, unless `dtype` asks for all."""
        text = value.text
        if value.groups * value.lanes == groups * lanes or (
            value.groups * value.lanes == 1 and dtype is None
        ):
            return value
        if value.groups * value.lanes == 1:
            text = _full(text, groups * lanes, dtype)
        elif value.lanes < lanes:
            text = f"repeat({text}, {lanes})"
        else:
            text = f"tile({text}, {groups})"
        return Value(text, groups, lanes, value.per_edge)

    def _value(self, term: Term) -> Value:
        if term not in self.known:
            self.known[term] = self._compute(term)
        return self.known[term]

    def _compute(self, term: Term) -> Value:
        if term.buffer:
            home = term.buffer.home
            value = Value(
                self._transfer(term.buffer, term.view),
                *self._extent(term.buffer, term.view),
                home in PER_EDGE,
            )
            suffix = {
                Home.OWN: self.own,
                Home.TARGET: self.own,
                Home.OTHER: self.other,
                Home.SHARED: "all",
            }
            return self._assign(
                f"{self.arrays[term.buffer].replace('_scratch', '')}_{suffix.get(home, 'e')}", value
            )
        if term.op is CONSTANT:
            return Value(_full(term.attrs["value"], 1, term.dtype))
        if term.op is EDGE_ID:
            return self._assign("edge_id", self._edge_id())
        args = [self._value(arg) for arg in term.args]
        groups, lanes = max(arg.groups for arg in args), max(arg.lanes for arg in args)
        template = term.op.template or ""
        is_infix = not template.endswith(")")
        spread = [self._spread(arg, groups, lanes) for arg in args]
        texts = [arg.operand if is_infix else arg.text for arg in spread]
        # A plain number takes the dtype of the operand beside it.
        typed = term.args[1:] if term.op is ops.where else term.args
        if any(arg.op is not CONSTANT for arg in typed):
            for i, arg in enumerate(term.args):
                texts[i] = (
                    _literal(arg.attrs["value"])
                    if arg.op is CONSTANT and arg in typed
                    else texts[i]
                )
        text = template.format(*texts, dtype="boolean" if term.dtype.kind == "b" else term.dtype)
        value = Value(text, groups, lanes, any(arg.per_edge for arg in args), is_infix)
        if term.label or self.uses[term] > 1 or len(text) > LONGEST_INLINED:
            return self._assign(term.label or "t", value)
        return value

    def _edge_id(self) -> Value:
        if self.schedule.ordered:
            ids = f"arange(e, {self.edges})"
        else:
            ids = f"load(edge_ids, e, {self.edges}{', last - e' * (self.edges > 1)})"
        return Value(f"cast({ids}, uint32)", self.edges, per_edge=True)

    def _whole_tile(self, sink: Sink) -> Value:
        return self._spread(self._value(sink.value), self.groups, self.lane.tile, sink.value.dtype)

    def _without_overlap(self, text: str, start: Any) -> str:
        """Replace with `start` what the tile before has already counted."""
        for counter, axis in self.loops.items():
            if axis.length % axis.tile:
                new = Value(f"arange({counter}, {axis.tile}) >= {counter}_new")
                new = new._replace(**{"lanes" if counter == "f" else "groups": axis.tile})  # type: ignore[arg-type]
                text = (
                    f"where({self._spread(new, self.groups, self.lane.tile).text}, {text}, {start})"
                )
        return text

    # ---- Per-edge results

    def _folds_across_tiles(self, sink: Sink) -> bool:
        unmoved = any(not axis.stride(sink.view) for axis in self.loops.values())
        return sink.buffer.home is Home.SCRATCH and unmoved

    def _clear(self, sink: Sink) -> list[str]:
        buffer = sink.buffer
        if not (self._folds_across_tiles(sink) or buffer in self.schedule.padded):
            return []
        start = start_value("sum" if sink.how == "store" else sink.how, buffer.dtype)
        span = f"range((base + first) * {buffer.width}, (base + last) * {buffer.width})"
        return _block(f"for j in {span}:", [f"{self.arrays[buffer]}[j] = {start}"])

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
            text = _COMBINE[sink.how].format(self._transfer(sink.buffer, sink.view), f"({text})")
        self.inside.append(self._transfer(sink.buffer, sink.view, text))

    # ---- Per-row results

    def _reduce(self, sink: Sink) -> tuple[str, str]:
        """Accumulate in registers. Returns the variables of the result and of its winning edges."""
        count, dtype = self.groups * self.lane.tile, sink.buffer.dtype
        start, value = start_value(sink.how, dtype), self._whole_tile(sink)
        running = self._assign(
            f"{self.arrays[sink.buffer]}_so_far", Value(_full(start, count, dtype))
        ).text
        winners = ""
        if self.edges > 1:
            exists = Value(f"arange(0, {self.edges}) < last - e", self.edges)
            value = Value(
                f"where({self._spread(exists, self.edges, self.lane.tile).text}, {value.text}, {start})"
            )
        if sink.winner:
            value = self._assign("candidate", value._replace(per_edge=True))
            first_id = "first" if self.schedule.ordered else "edge_ids[first]"
            winners = self._assign(
                "winner_so_far", Value(_full(first_id, count, sink.winner.dtype))
            ).text
            no_better = f"{value.text} {'<=' if sink.how == 'max' else '>='} {running}"
            wins = self._assign(
                "wins", Value(f"~({no_better}) & ({running} == {running})", per_edge=True)
            ).text
            self.inside.append(f"{winners} = where({wins}, {self._edge_id().text}, {winners})")
            self.inside.append(f"{running} = where({wins}, {value.text}, {running})")
        else:
            self.inside.append(f"{running} = " + _COMBINE[sink.how].format(running, value.operand))
        return running, winners

    def _finish(self, sink: Sink, text: str, winners: str) -> None:
        groups, lanes = self.group.tile, self.lane.tile
        if self.edges > 1:
            text = f"fold_{'max' if sink.how == 'top' else sink.how}({text}, {self.edges}, {lanes})"
        for symbol, terms in (("*", sink.factors), ("/", sink.divisors)):
            for term in terms:
                text += f" {symbol} {self._spread(self._value(term), groups, lanes).operand}"
        if sink.buffer.home is Home.CHUNK:
            text = f"{self._transfer(sink.buffer, sink.view)} + {self._without_overlap(text, 0)}"
        self.before.append(self._transfer(sink.buffer, sink.view, text))
        if sink.winner:
            self.before.append(self._transfer(sink.winner, sink.view, winners))
