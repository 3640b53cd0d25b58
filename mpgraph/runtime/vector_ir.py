"""Building blocks for LLVM vector code: one register as a Python value, and array addresses."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types

from mpgraph.runtime.numba_internals import cgutils

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


def element_address(
    context: Any, builder: Any, kinds: Sequence[Any], args: Sequence[Any], count: Any = None
) -> Any:
    """The address of `args[0][args[1]]`. With bounds checks on, `count` elements must fit there."""
    model = context.data_model_manager[kinds[0]]
    index = context.cast(builder, args[1], kinds[1], types.int64)
    if context.enable_boundscheck:
        last = index if count is None else builder.add(index, builder.sub(count, I64(1)))
        size = model.get(builder, args[0], "nitems")
        for end in (index, last):
            with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", end, size)):
                context.call_conv.return_user_exc(builder, IndexError)
    return builder.gep(model.get(builder, args[0], "data"), [index], inbounds=True)


def type_suffix(kind: ir.VectorType) -> str:
    """How LLVM's intrinsics name a vector type, such as v8f32."""
    element = {"float": "f32", "double": "f64"}.get(str(kind.element), str(kind.element))
    return f"v{kind.count}{element}"


def call(builder: Any, name: str, returns: Any, args: Sequence[Any]) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _arithmetic(
    on_floats: str, on_ints: str, fuses: bool = True
) -> Callable[["Register", Any], "Register"]:
    def method(self: "Register", other: Any) -> "Register":
        operands = self.value, self.like(other).value
        if self.is_float:
            # Fusing multiply-adds is the only fast-math liberty that keeps NaN and inf.
            flags = ["contract"] if fuses else []
            return self.wrap(getattr(self.builder, on_floats)(*operands, flags=flags))
        return self.wrap(getattr(self.builder, on_ints)(*operands))

    return method


def _comparison(symbol: str) -> Callable[["Register", Any], "Register"]:
    def method(self: "Register", other: Any) -> "Register":
        builder = self.builder
        if self.is_float:
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self.signed else builder.icmp_unsigned
        return Register(builder, compare(symbol, self.value, self.like(other).value), signed=False)

    return method


class Register:
    """One LLVM vector. Its operators emit instructions, so vector code reads like arithmetic."""

    def __init__(self, builder: Any, value: Any, signed: bool = True) -> None:
        self.builder, self.value, self.signed = builder, value, signed
        self.type = value.type
        self.is_float = not isinstance(self.type.element, ir.IntType)
        self.bits = {"float": 32, "double": 64}.get(
            str(self.type.element)
        ) or self.type.element.width

    def wrap(self, value: Any) -> "Register":
        return Register(self.builder, value, self.signed)

    def like(self, other: Any) -> "Register":
        """`other`, with a Python number turned into a constant of this register's type."""
        if isinstance(other, Register):
            return other
        number = float(other) if self.is_float else int(other)
        return self.wrap(ir.Constant(self.type, [number] * self.type.count))

    def intrinsic(self, name: str, *others: Any) -> "Register":
        args = [self.value, *(self.like(other).value for other in others)]
        return self.wrap(
            call(self.builder, f"llvm.{name}.{type_suffix(self.type)}", self.type, args)
        )

    def select(self, yes: Any, no: Any) -> "Register":
        model = yes if isinstance(yes, Register) else no
        return model.wrap(
            self.builder.select(self.value, model.like(yes).value, model.like(no).value)
        )

    def any(self) -> Any:
        return call(
            self.builder, f"llvm.vector.reduce.or.{type_suffix(self.type)}", I1, [self.value]
        )

    def convert(self, instruction: str, element: Any) -> "Register":
        kind = ir.VectorType(element, self.type.count)
        return self.wrap(getattr(self.builder, instruction)(self.value, kind))

    def cast(self, element: Any, signed: bool = True) -> "Register":
        """The same numbers as another element type, like NumPy's `astype`."""
        target = Register(self.builder, ir.Constant(ir.VectorType(element, 1), None))
        if element == I1:
            return self != 0
        if self.is_float and target.is_float:
            instruction = "fpext" if target.bits > self.bits else "fptrunc"
        elif self.is_float or target.is_float:
            instruction = "fptosi" if self.is_float else "sitofp" if self.signed else "uitofp"
        else:
            instruction = "trunc" if target.bits < self.bits else "sext" if self.signed else "zext"
        return Register(self.builder, self.convert(instruction, element).value, signed)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    # LLVM may fuse a product into a sum in one kernel and not in the next. These two never fuse,
    # so a value that is computed twice has the same bits, and `score - top` can be exactly 0.
    plus, minus = _arithmetic("fadd", "add", False), _arithmetic("fsub", "sub", False)
    __truediv__ = _arithmetic("fdiv", "")
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and_", "or_", "xor"))
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]

    def __rshift__(self, other: Any) -> "Register":
        return _arithmetic("", "ashr" if self.signed else "lshr")(self, other)

    def __rsub__(self, other: float) -> "Register":
        return operator.sub(self.like(other), self)

    def __rtruediv__(self, other: float) -> "Register":
        return operator.truediv(self.like(other), self)

    def __neg__(self) -> "Register":
        return self.wrap(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> "Register":
        return self ^ -1

    def __abs__(self) -> "Register":
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)


def shuffle(builder: Any, a: Any, b: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(picks))(list(picks)))
