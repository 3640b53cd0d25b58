"""`Lanes`: a short row of numbers held in vector registers, as a Numba type.

Numba compiles a loop over 8 or 32 features to scalar code. A `Lanes` value makes the vectors
explicit, and LLVM maps them to whichever CPU is at hand.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from mpgraph.runtime.numba_internals import AbstractTemplate, cgutils, infer_global
from mpgraph.runtime.target import native_lanes
from mpgraph.runtime.vector_ir import I32, element_address, shuffle

# What generated source may name.
NAMESPACE: dict[str, Any] = {"inf": np.inf, "nan": np.nan, "boolean": types.boolean}
NAMESPACE |= {str(kind): kind for kind in types.integer_domain | types.real_domain}


class Lanes(types.Type):
    """`count` numbers in equal registers. What pads the last one is never stored or summed."""

    mutable = True  # Only so that Numba tells `+=` from `+`.

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.per_register = min(native_lanes(), 1 << (count - 1).bit_length())
        self.starts = range(0, count, self.per_register)
        self.signed = getattr(dtype, "signed", False)
        floats = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        self.element = floats.get(dtype) or ir.IntType(getattr(dtype, "bitwidth", 1))
        self.register = ir.VectorType(self.element, self.per_register)
        self.llvm = ir.ArrayType(self.register, len(self.starts))
        super().__init__(f"{dtype}x{count}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.llvm)


class Call:
    """One use of a primitive, while it is turned into LLVM code."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> None:
        self.context, self.builder, self.args = context, builder, args
        self.kinds, self.result = signature.args, signature.return_type

    def integer(self, i: int) -> Any:
        return self.context.cast(self.builder, self.args[i], self.kinds[i], types.int64)

    def address(self, array: int, at: Any, count: Any = None) -> Any:
        kinds, args = (self.kinds[array], types.int64), (self.args[array], at)
        return element_address(self.context, self.builder, kinds, args, count)

    def registers(self, i: int, wanted: Lanes | None = None) -> list[Any]:
        """Argument `i`. A scalar or a single lane is spread over the lanes of `wanted`."""
        builder, kind, value = self.builder, self.kinds[i], self.args[i]
        if isinstance(kind, Lanes):
            registers = cgutils.unpack_tuple(builder, value, len(kind.starts))
            if wanted is None or wanted.count == kind.count:
                return registers
            single = registers[0]
        else:
            assert wanted is not None
            scalar = self.context.cast(builder, value, kind, wanted.dtype)
            single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        return [shuffle(builder, single, single, [0] * wanted.per_register)] * len(wanted.starts)


def primitive(name: Any, typer: Callable[..., Any], *patterns: tuple[Any, ...]) -> Callable:
    """Teach Numba a function or operator. `typer` maps argument types to the result's, or None.

    This is `@overload` without its cost: that would compile a Python function per signature.
    """

    def register(emit: Callable[[Call], Any]) -> Callable[[Call], Any]:
        target = name
        if isinstance(name, str):
            target = NAMESPACE[name] = lambda *args: None

        class Template(AbstractTemplate):
            key, prefer_literal = target, True

            def generic(self, args: Any, keywords: Any) -> Any:
                result = typer(*args)
                return result and result(*args)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            registers = emit(Call(context, builder, signature, args))
            if registers is None:
                return context.get_dummy_value()
            return (
                cgutils.pack_array(builder, registers) if isinstance(registers, list) else registers
            )

        infer_global(target, types.Function(Template))
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(target, *pattern)(lower)
        return emit

    return register
