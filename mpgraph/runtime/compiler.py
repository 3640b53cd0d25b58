"""From a Python function to an object file that needs neither Numba nor Python to run.

Numba types and lowers the function. It is then optimised once, together with the code that unpacks
its arguments.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.extending import lower_builtin, models, register_model

from mpgraph.runtime import entry, target
from mpgraph.runtime.numba_internals import Lowered, compiled_helper, compiler_lock, own_settings
from mpgraph.runtime.vector_ir import element_address


class Flat(types.Array):
    """A 1-D array without Python's negative indices, whose test would slow every access."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype, 1, "C", name=f"flat({dtype})")


register_model(Flat)(models.ArrayModel)


@lower_builtin(operator.getitem, Flat, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    address = element_address(context, builder, signature.args, args)
    return context.unpack_value(builder, signature.args[0].dtype, address)


@lower_builtin(operator.setitem, Flat, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    dtype = signature.args[0].dtype
    value = context.cast(builder, args[2], signature.args[2], dtype)
    context.pack_value(
        builder, dtype, value, element_address(context, builder, signature.args, args)
    )
    return context.get_dummy_value()


def _with_compiled_helpers(function: Any) -> Callable:
    """A copy of `function` in which the plain functions that it calls are Numba's to compile."""
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        helper = scope.get(name)
        if inspect.isfunction(helper) and helper.__globals__ is function.__globals__:
            scope[name] = compiled_helper(_with_compiled_helpers(helper), target.checks_bounds())
    return type(function)(function.__code__, scope, None, function.__defaults__)


def _numba_type(kind: str) -> Any:
    scalars = {target.INT: types.int64, target.FLOAT: types.float64}
    return scalars[kind] if kind in scalars else Flat(numba.from_dtype(np.dtype(kind)))


@compiler_lock
@own_settings()
def compile_to_object(function: Callable, kinds: Sequence[str]) -> bytes:
    counters = (types.int64,) * (function.__code__.co_argcount - len(kinds))  # chunk, worker
    arguments = tuple(map(_numba_type, kinds))
    kernel = Lowered(_with_compiled_helpers(function), counters + arguments, target.checks_bounds())
    module = kernel.linked_with(entry.body(kernel, len(counters), arguments))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and not symbol.name.startswith((entry.BODY, "llvm.")):
            symbol.linkage = "internal"
    cpu = target.target_machine()
    _optimise(module, cpu, is_generated=function.__module__ == target.GENERATED)
    # A later process loads this without Numba, so it cannot call into Numba's runtime.
    needed = [f.name for f in module.functions if f.is_declaration]
    assert not [n for n in needed if n.startswith(("numba", "_ZN", "NRT_", "Py"))], needed
    module.link_in(entry.entry_point(module, arguments))
    return cpu.emit_object(module)


def _optimise(module: Any, cpu: Any, is_generated: bool) -> None:
    # Level 3 copies a loop for each test that it can move out: minutes of work with bounds checks.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2 if target.checks_bounds() else 3)
    # Generated kernels bring their own vectors; unrolling them would only slow the compile.
    tuning.loop_vectorization = tuning.loop_unrolling = not is_generated
    passes = llvm.create_pass_builder(cpu, tuning)
    # LLVM 22's VectorCombine aborts the process on a one-lane select that is then spread. The
    # option is the whole process's, and the compiler lock keeps Numba's other users from seeing it.
    llvm.set_option("", "--disable-vector-combine=true")
    try:
        passes.getModulePassManager().run(module, passes)
    finally:
        llvm.set_option("", "--disable-vector-combine=false")
