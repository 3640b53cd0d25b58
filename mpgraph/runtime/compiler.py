"""From a Python function to an object file that needs neither Numba nor Python to run.

Numba types and lowers the function. We add an entry point that unpacks the arguments, then
optimise the two together, once.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, compiler, config, registry, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

from mpgraph.runtime import machine
from mpgraph.runtime.vector_ir import I32, I64, element_address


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


class UnoptimisedLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout


def _with_compiled_helpers(function: Any) -> Callable:
    """A copy of `function` in which the plain functions that it calls are Numba's to compile."""
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        helper = scope.get(name)
        if inspect.isfunction(helper) and helper.__globals__ is function.__globals__:
            options: Any = {
                "error_model": "numpy",
                "boundscheck": machine.checks_bounds(),
                "_nrt": False,
            }
            scope[name] = numba.njit(**options)(_with_compiled_helpers(helper))
    return type(function)(function.__code__, scope, None, function.__defaults__)


def _numba_type(kind: str) -> Any:
    scalars = {machine.INT: types.int64, machine.FLOAT: types.float64}
    return scalars[kind] if kind in scalars else Flat(numba.from_dtype(np.dtype(kind)))


@contextmanager
def _own_settings() -> Iterator[None]:
    """What the user chose for their own Numba code must not reach ours, or the cache."""
    ours = {"DISABLE_JIT": 0, "BOUNDSCHECK": None, "DEBUGINFO_DEFAULT": 0, "JIT_COVERAGE": 0}
    ours |= {"OPT": config._OptLevel(3), "LOOP_VECTORIZE": 1}
    config.reload_config()  # Otherwise Numba would do so in mid-compile, and undo this.
    theirs = {name: getattr(config, name) for name in ours}
    vars(config).update(ours)
    try:
        yield
    finally:
        vars(config).update(theirs)


@global_compiler_lock
@_own_settings()
def compile_to_object(function: Callable, kinds: Sequence[str]) -> bytes:
    target = registry.cpu_target
    context = target.target_context
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model, flags.boundscheck, flags.nrt = "numpy", machine.checks_bounds(), False
    counters = (types.int64,) * (function.__code__.co_argcount - len(kinds))  # chunk, worker
    arguments = (*counters, *map(_numba_type, kinds))
    library = UnoptimisedLibrary(context.codegen(), function.__name__)
    lowered = compiler.compile_extra(
        target.typing_context,
        context,
        _with_compiled_helpers(function),
        arguments,
        types.void,
        flags,
        locals={},
        library=library,
    )
    library.add_ir_module(_entry_point(context, lowered.fndesc, len(counters)))
    module = library._final_module
    for helper in dict.fromkeys(library._linking_libraries):
        module.link_in(helper._get_module_for_linking(), preserve=True)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and not symbol.name.startswith((machine.ENTRY, "llvm.")):
            symbol.linkage = "internal"
    cpu = machine.target_machine()
    # Level 3 copies a loop for each test that it can move out: minutes of work with bounds checks.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2 if machine.checks_bounds() else 3)
    # Generated kernels bring their own vectors; unrolling them would only slow the compile.
    tuning.loop_vectorization = tuning.loop_unrolling = function.__module__ != machine.__name__
    passes = llvm.create_pass_builder(cpu, tuning)
    # LLVM 22's VectorCombine aborts the process on a one-lane select that is then spread. The
    # option is the whole process's, and the compiler lock keeps Numba's other users from seeing it.
    llvm.set_option("", "--disable-vector-combine=true")
    try:
        passes.getModulePassManager().run(module, passes)
    finally:
        llvm.set_option("", "--disable-vector-combine=false")
    # A later process loads this without Numba, where a call into its runtime would abort.
    needed = [f.name for f in module.functions if f.is_declaration]
    assert not [n for n in needed if n.startswith(("numba", "_ZN", "NRT_", "Py"))], needed
    return cpu.emit_object(module)


def _entry_point(context: Any, kernel: Any, num_counters: int) -> ir.Module:
    """The C function that `MachineCode` describes."""
    module = context.create_module("entry")
    entry = ir.Function(module, ir.FunctionType(I64, [I64.as_pointer(), I64, I64]), machine.ENTRY)
    words, *counters = entry.args
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments = counters[:num_counters] + [
        _unpack(context, builder, kind, builder.load(builder.gep(words, [I64(i)])))
        for i, kind in enumerate(kernel.argtypes[num_counters:])
    ]
    callee = context.declare_function(module, kernel)
    status, _ = context.call_conv.call_function(
        builder, callee, types.void, kernel.argtypes, arguments
    )
    builder.ret(builder.zext(status.is_error, I64))
    return module


def _unpack(context: Any, builder: Any, kind: Any, word: Any) -> Any:
    """An argument from its word. Reading an ndarray here saves 1 us of Python each."""
    if not isinstance(kind, Flat):
        return builder.bitcast(word, context.get_value_type(kind))
    element = context.get_data_type(kind.dtype)
    # The start of NumPy's PyArrayObject, after the object header: data, ndim, shape.
    layout = ir.LiteralStructType([element.as_pointer(), I32, I64.as_pointer()])
    start = builder.inttoptr(builder.add(word, I64(object.__basicsize__)), layout.as_pointer())
    data, ndim, shape = cgutils.unpack_tuple(builder, builder.load(start), 3)
    size = builder.call(_size_function(builder.module), [builder.sext(ndim, I64), shape])
    flat = context.make_array(kind)(context, builder)
    itemsize = I64(context.get_abi_sizeof(element))
    populate_array(flat, data, [size], [itemsize], itemsize, meminfo=None)
    return flat._getvalue()


def _size_function(module: ir.Module) -> ir.Function:
    """`size(ndim, shape)`: the product of an array's dimensions."""
    kind = ir.FunctionType(I64, [I64, I64.as_pointer()])
    function = cgutils.get_or_insert_function(module, kind, "array_size")
    if function.is_declaration:
        function.attributes.add("noinline")
        builder = ir.IRBuilder(function.append_basic_block())
        size = cgutils.alloca_once_value(builder, I64(1))
        with cgutils.for_range(builder, function.args[0]) as loop:
            length = builder.load(builder.gep(function.args[1], [loop.index]))
            builder.store(builder.mul(builder.load(size), length), size)
        builder.ret(builder.load(size))
    return function
