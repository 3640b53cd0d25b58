"""From a Python function to an object file that needs neither Numba nor Python to run.

Numba types and lowers the function. It is then optimised once, together with the code that unpacks
its arguments.
"""

import functools
import gc
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.extending import lower_builtin, models, register_model

from mpgraph.runtime import entry, target
from mpgraph.runtime.lanes import Call, primitive
from mpgraph.runtime.numba_internals import Lowered, compiler_lock, own_settings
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


def _lowered(function: Callable, kinds: Sequence[Any]) -> Lowered:
    is_generated = function.__module__ == target.GENERATED
    return Lowered(_with_compiled_helpers(function), kinds, target.checks_bounds(), is_generated)


def _with_compiled_helpers(function: Any) -> Callable:
    """A copy of `function` in which the plain functions that it calls are Numba's to compile."""
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        helper = scope.get(name)
        if inspect.isfunction(helper) and helper.__globals__ is function.__globals__:
            scope[name] = _compiled_helper(helper)
    return type(function)(function.__code__, scope, None, function.__defaults__)


_generated_helpers: dict[Any, Callable] = {}


def _compiled_helper(function: Any) -> Callable:
    """Kernels have many generated helpers in common, and each is typed and lowered only once."""
    if function.__module__ != target.GENERATED:
        return _as_primitive(function)
    key = function.__code__.co_code, function.__code__.co_consts, function.__code__.co_names
    if key not in _generated_helpers:
        _generated_helpers[key] = _as_primitive(function)
    return _generated_helpers[key]


def _as_primitive(function: Callable) -> Callable:
    """A stand-in that Numba compiles to a call of `function`, optimised along with its caller."""
    lowered = functools.cache(functools.partial(_lowered, function))

    def for_kinds(kinds: Sequence[Any]) -> Lowered:
        return lowered(tuple(map(types.unliteral, kinds)))

    def stand_in(*args: Any) -> None: ...

    @primitive(stand_in, lambda *kinds: for_kinds(kinds).signature.return_type)
    def call(c: Call) -> Any:
        return for_kinds(c.kinds).call_from(c.context, c.builder, c.args)

    return stand_in


def _numba_type(kind: str) -> Any:
    scalars = {target.INT: types.int64, target.FLOAT: types.float64}
    return scalars[kind] if kind in scalars else Flat(numba.from_dtype(np.dtype(kind)))


@contextmanager
def _without_collector() -> Iterator[None]:
    """Numba makes millions of objects, and searching them for cycles takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@compiler_lock
@own_settings()
@_without_collector()
def compile_to_object(function: Callable, kinds: Sequence[str]) -> bytes:
    counters = (types.int64,) * (function.__code__.co_argcount - len(kinds))  # chunk, worker
    arguments = tuple(map(_numba_type, kinds))
    kernel = _lowered(function, counters + arguments)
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
    # Generated kernels bring their own vectors and loops, and run no faster for more than level 1.
    # Level 3 copies a loop for each test that it can move out: minutes of work with bounds checks.
    level = 1 if is_generated else 2 if target.checks_bounds() else 3
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.loop_unrolling = not is_generated
    passes = llvm.create_pass_builder(cpu, tuning)
    # LLVM 22's VectorCombine aborts the process on a one-lane select that is then spread. The
    # option is the whole process's, and the compiler lock keeps Numba's other users from seeing it.
    llvm.set_option("", "--disable-vector-combine=true")
    try:
        passes.getModulePassManager().run(module, passes)
    finally:
        llvm.set_option("", "--disable-vector-combine=false")
