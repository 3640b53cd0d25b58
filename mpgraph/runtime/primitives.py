"""The vocabulary of generated kernels: loads, stores, folds and arithmetic on `Lanes`.

Every width is a literal integer in the kernel's source.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from mpgraph.runtime import vector_math
from mpgraph.runtime.hashing import random_bits
from mpgraph.runtime.lanes import NAMESPACE, Call, Lanes, primitive
from mpgraph.runtime.numba_internals import cgutils
from mpgraph.runtime.target import native_lanes
from mpgraph.runtime.vector_ir import I1, I32, I64, Register, call, shuffle, type_suffix

__all__ = ["NAMESPACE"]

CACHE_LINE = 64


# ---- Moving lanes about


def _resize(builder: Any, register: Any, count: int) -> Any:
    have = register.type.count
    picks = [min(i, have) for i in range(count)]
    return register if have == count else shuffle(builder, register, register.type(None), picks)


def _permute(builder: Any, registers: list[Any], picks: Sequence[int | None]) -> list[Any]:
    """New registers whose lane i is lane `picks[i]` of the given ones, or zero for None."""
    size, layout = registers[0].type.count, Lanes(types.float32, len(picks))
    result = []
    for start in layout.starts:
        wanted = list(picks[start : start + layout.per_register])
        wanted += wanted[-1:] * (layout.per_register - len(wanted))
        merged = ir.VectorType(registers[0].type.element, layout.per_register)(None)
        for source in dict.fromkeys(pick // size for pick in wanted if pick is not None):
            here = [pick is not None and pick // size == source for pick in wanted]
            lanes = [(pick or 0) % size for pick in wanted]
            moved = shuffle(builder, registers[source], registers[source], lanes)
            blend = [i + len(here) * is_here for i, is_here in enumerate(here)]
            merged = shuffle(builder, merged, moved, blend)
        result.append(merged)
    return result


def _times(x: Lanes, times: Any) -> Lanes:
    return Lanes(x.dtype, x.count * times.literal_value)


@primitive("repeat", _times)
def _repeat(c: Call) -> list[Any]:
    """`repeat([a, b], 2)` is `[a, a, b, b]`: a value per head, spread over the head's features."""
    times = c.kinds[1].literal_value
    return _permute(c.builder, c.registers(0), [i // times for i in range(c.result.count)])


@primitive("tile", _times)
def _tile(c: Call) -> list[Any]:
    """`tile([a, b], 2)` is `[a, b, a, b]`."""
    picks = [i % c.kinds[0].count for i in range(c.result.count)]
    return _permute(c.builder, c.registers(0), picks)


def _define_fold(name: str, combine: Callable[[Register, Register], Register]) -> None:
    def typer(x: Lanes, length: Any, step: Any = None) -> Lanes:
        return Lanes(x.dtype, x.count // length.literal_value)

    @primitive(f"fold_{name}", typer)
    def fold(c: Call) -> list[Any]:
        """`fold_add(x, n)` sums runs of n lanes; `fold_add(x, n, step)` n lanes `step` apart."""
        registers, length = c.registers(0), c.kinds[1].literal_value
        step = c.kinds[2].literal_value if len(c.kinds) > 2 else 1
        while length > 1:
            half = 1 << ((length - 1).bit_length() - 1)
            cells = list(np.ndindex(c.result.count // step, half, step))
            low = [(run * length + i) * step + lane for run, i, lane in cells]
            # A lane without a partner meets zero in a sum, and itself in a maximum. Products are
            # only folded over edges, whose number is a power of two.
            high = [
                pick + half * step if i + half < length else None if name == "add" else pick
                for pick, (_, i, _) in zip(low, cells)
            ]
            halves = [_permute(c.builder, registers, picks) for picks in (low, high)]
            registers, length = _each(c, combine, halves, [c.result] * 2), half
        return registers


# ---- Memory


def _lane_numbers(count: int, start: int = 0) -> Any:
    return ir.VectorType(I32, count)(list(range(start, start + count)))


def _transfer(
    c: Call, at: Any, kind: Lanes, stored: list[Any] | None, valid: Any = None
) -> list[Any]:
    """Load or store the lanes of `kind` at `c.args[0][at]`: all, or only the first `valid`."""
    builder, loaded = c.builder, []
    first = c.address(0, at, I64(kind.count) if valid is None else valid)
    in_memory, align = c.context.get_data_type(kind.dtype), _itemsize(kind)
    for i, start in enumerate(kind.starts):
        count = min(kind.per_register, kind.count - start)
        # Only AVX-512 moves an odd number of lanes quickly under a mask.
        masked = valid is not None or (count & (count - 1) and native_lanes() == 16)
        vector = ir.VectorType(in_memory, kind.per_register if masked else count)
        address = builder.bitcast(builder.gep(first, [I64(start)]), vector.as_pointer())
        if masked:
            limit = I32(kind.count) if valid is None else builder.trunc(valid, I32)
            single = builder.insert_element(ir.VectorType(I32, 1)(None), limit, I32(0))
            limits = shuffle(builder, single, single, [0] * vector.count)
            mask = builder.icmp_signed("<", _lane_numbers(vector.count, start), limits)
            suffix = f"{type_suffix(vector)}.p0"
        if stored is None:
            if masked:
                args = [address, I32(align), mask, vector(None)]
                value = call(builder, f"llvm.masked.load.{suffix}", vector, args)
            else:
                value = _resize(builder, builder.load(address, align=align), kind.per_register)
            loaded.append((Register(builder, value) != 0).value if kind.element == I1 else value)
            continue
        value = _resize(builder, stored[i], vector.count)
        value = builder.zext(value, vector) if kind.element == I1 else value
        if masked:
            call(
                builder,
                f"llvm.masked.store.{suffix}",
                ir.VoidType(),
                [value, address, I32(align), mask],
            )
        else:
            builder.store(value, address, align=align)
    return loaded


def _itemsize(kind: Any) -> int:
    return getattr(kind.dtype, "bitwidth", 8) // 8


def _transfer_up_to(c: Call, kind: Lanes, stored: list[Any] | None) -> list[Any]:
    """A transfer whose optional fourth argument says how many elements are left in the array."""
    builder, at = c.builder, c.integer(1)
    if len(c.args) == 3:
        return _transfer(c, at, kind, stored)
    left, ways = c.integer(3), []
    with builder.if_else(builder.icmp_signed(">=", left, I64(kind.count)), likely=True) as branches:
        for branch, valid in zip(branches, (None, left)):
            with branch:
                ways.append((_transfer(c, at, kind, stored, valid), builder.block))
    merged = [builder.phi(kind.register) for _ in ways[0][0]]
    for registers, block in ways:
        for phi, register in zip(merged, registers):
            phi.add_incoming(register, block)
    return merged


@primitive("load", lambda x, at, count, *left: Lanes(x.dtype, count.literal_value))
def _load(c: Call) -> list[Any]:
    """`load(x, at, n)` is `x[at : at + n]`."""
    return _transfer_up_to(c, c.result, None)


def _writes(array: Any, value: Lanes) -> Any:
    """Lanes of another dtype are a typing error: wider ones would overrun the array."""
    return types.void if value.dtype == array.dtype else None


@primitive("store", lambda x, at, value, *left: _writes(x, value))
def _store(c: Call) -> None:
    """`store(x, at, value)` writes `value` from `x[at]` on."""
    _transfer_up_to(c, c.kinds[2], c.registers(2))


def _row_starts(c: Call, edges: int, width: int) -> list[Any]:
    """For `(x, ids, e, stop, ...)`: where rows `ids[e : e + edges]` start. The last one repeats."""
    builder, first, starts = c.builder, c.integer(2), []
    last = builder.sub(c.integer(3), I64(1))
    for i in range(edges):
        e = call(builder, "llvm.smin.i64", I64, [builder.add(first, I64(i)), last]) if i else first
        starts.append(builder.mul(builder.zext(builder.load(c.address(1, e)), I64), I64(width)))
    return starts


@primitive(
    "gather", lambda x, ids, e, stop, k, n: Lanes(x.dtype, k.literal_value * n.literal_value)
)
def _gather(c: Call) -> list[Any]:
    """`gather(x, ids, e, stop, k, n)` joins the rows, n wide, of the k edges from `e` on."""
    edges, width = c.kinds[4].literal_value, c.kinds[5].literal_value
    row = Lanes(c.result.dtype, width)
    rows = [_transfer(c, at, row, None)[0] for at in _row_starts(c, edges, width)]
    while len(rows) > 1 and rows[0].type.count < native_lanes():
        both = range(2 * rows[0].type.count)
        rows = [shuffle(c.builder, a, b, both) for a, b in zip(rows[::2], rows[1::2])]
    picks = [i * row.per_register + lane for i in range(edges) for lane in range(width)]
    return _permute(c.builder, rows, picks)


@primitive("scatter", lambda x, ids, e, stop, k, value: _writes(x, value))
def _scatter(c: Call) -> None:
    """`scatter(x, ids, e, stop, k, value)` undoes `gather`."""
    edges, registers = c.kinds[4].literal_value, c.registers(5)
    row = Lanes(c.kinds[5].dtype, c.kinds[5].count // edges)
    # Backwards, so that the last edge's own value overwrites the lanes past `stop`.
    for i, at in reversed(list(enumerate(_row_starts(c, edges, row.count)))):
        picks = range(i * row.count, (i + 1) * row.count)
        _transfer(c, at, row, _permute(c.builder, registers, picks))


@primitive("prefetch", lambda *args: types.void)
def _prefetch(c: Call) -> None:
    """`prefetch(x, at, n)` starts fetching `x[at : at + n]` into the CPU's cache."""
    builder, count = c.builder, c.kinds[2].literal_value
    first, per_line = c.address(0, c.integer(1)), CACHE_LINE // _itemsize(c.kinds[0])
    straddles = count % per_line and per_line % count
    for offset in [*range(0, count, per_line), *([count - 1] if straddles else [])]:
        address = builder.bitcast(builder.gep(first, [I64(offset)]), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, I32(0), I32(3), I32(1)])


# ---- Arithmetic


@primitive("full", lambda value, count, dtype: Lanes(dtype.instance_type, count.literal_value))
def _full(c: Call) -> list[Any]:
    """`full(value, n, dtype)` is n copies of a number or of a single lane."""
    return c.registers(0, c.result)


@primitive("arange", lambda start, count: Lanes(types.int32, count.literal_value))
def _arange(c: Call) -> list[Any]:
    """`arange(start, n)` counts n lanes up from `start`."""
    steps = [_lane_numbers(c.result.per_register, start) for start in c.result.starts]
    return list(map(c.builder.add, c.registers(0, c.result), steps))


@primitive("cast", lambda x, dtype: Lanes(dtype.instance_type, x.count))
def _cast(c: Call) -> list[Any]:
    return _each(c, lambda x: x.cast(c.result.element), [c.registers(0)], c.kinds)


def _each(
    c: Call, function: Callable, operands: list[list[Any]], kinds: Sequence[Lanes]
) -> list[Any]:
    return [
        function(*(Register(c.builder, r, kind.signed) for r, kind in zip(registers, kinds))).value
        for registers in zip(*operands)
    ]


def _define_lanewise(key: Any, function: Callable, *, test: bool = False, first: int = 0) -> None:
    """Operands from `first` on share a dtype, which plain numbers adopt. Tests give booleans."""

    def common(kinds: Sequence[Any]) -> Lanes | None:
        dtypes = {kind.dtype for kind in kinds[first:] if isinstance(kind, Lanes)}
        counts = {kind.count for kind in kinds if isinstance(kind, Lanes)}
        agree = len(dtypes) == 1 and len(counts - {1}) <= 1
        return Lanes(dtypes.pop(), max(counts)) if agree else None

    def typer(*kinds: Any) -> Lanes | None:
        kind = common(kinds)
        return Lanes(types.boolean, kind.count) if kind and test else kind

    def emit(c: Call) -> list[Any]:
        kind = common(c.kinds)
        assert kind is not None
        kinds = [Lanes(types.boolean, kind.count)] * first + [kind] * (len(c.kinds) - first)
        return _each(c, function, [c.registers(i, k) for i, k in enumerate(kinds)], kinds)

    numbers = (types.Number, types.Boolean)
    mixed = [pair for number in numbers for pair in ((Lanes, number), (number, Lanes))]
    patterns = [] if isinstance(key, str) else [(Lanes,), (Lanes, Lanes), *mixed]
    primitive(key, typer, *patterns)(emit)


def _larger(best: Register, x: Register) -> Register:
    return (x > best).select(x, best)


for _name in ("mul", "truediv", "neg", "and_", "or_", "xor", "invert"):
    _define_lanewise(getattr(operator, _name), getattr(operator, _name))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _define_lanewise(getattr(operator, _name), getattr(operator, _name), test=True)
for _name in ("exp", "expm1", "log", "log1p", "power", "tanh", "sin", "cos", "normal_cdf"):
    _define_lanewise(_name, vector_math.as_subroutine(getattr(vector_math, _name)))
for _name in ("sigmoid", "exp_up_to_zero", "log1p_up_to_one", "arctan2", "arccos"):
    _define_lanewise(_name, vector_math.as_subroutine(getattr(vector_math, _name)))
for _name in ("sign", "floor_divide", "remainder"):  # A subroutine would take integers as signed.
    _define_lanewise(_name, getattr(vector_math, _name))
for _name in ("floor", "ceil", "rint"):
    _define_lanewise(_name, operator.methodcaller("intrinsic", _name))
_define_lanewise(operator.add, Register.plus)
_define_lanewise(operator.sub, Register.minus)
_define_lanewise(operator.iadd, operator.add)  # `total += a * b` is a fused multiply-add.
_define_lanewise("random_bits", random_bits)
_define_lanewise("abs", abs)
_define_lanewise("sqrt", lambda x: x.intrinsic("sqrt"))
_define_lanewise("maximum", vector_math.maximum)
_define_lanewise("minimum", vector_math.minimum)
_define_lanewise("larger", _larger)
_define_lanewise("where", Register.select, first=1)
_define_fold("add", Register.plus)
_define_fold("multiply", operator.mul)
_define_fold("maximum", vector_math.maximum)
_define_fold("minimum", vector_math.minimum)
_define_fold("larger", _larger)
