"""From a Python function to an object file that needs neither Numba nor Python to run.

Numba types and lowers the function. We add an entry point that unpacks a job and claims its
chunks, then optimise the two together, once.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, compiler, registry, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import lower_builtin, models, register_model
from numba.np.arrayobj import populate_array

from mpgraph.runtime import kernels
from mpgraph.runtime.vector_ir import I32, I64, element_address

SPINS = 4000  # About 100 us of waiting for other threads.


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
            options = {"error_model": "numpy", "boundscheck": kernels.BOUNDSCHECK, "_nrt": False}
            scope[name] = numba.njit(**options)(_with_compiled_helpers(helper))
    return type(function)(function.__code__, scope, None, function.__defaults__)


def _numba_type(kind: str) -> Any:
    scalars = {kernels.INT: types.int64, kernels.FLOAT: types.float64}
    return scalars[kind] if kind in scalars else Flat(numba.from_dtype(np.dtype(kind)))


@global_compiler_lock
def compile_to_object(function: Callable, kinds: Sequence[str]) -> bytes:
    target = registry.cpu_target
    context = target.target_context
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model, flags.boundscheck, flags.nrt = "numpy", kernels.BOUNDSCHECK, False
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
        if not symbol.is_declaration and not symbol.name.startswith((kernels.ENTRY, "llvm.")):
            symbol.linkage = "internal"
    machine = kernels.target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # Generated kernels bring their own vectors; unrolling them would only slow the compile.
    tuning.loop_vectorization = tuning.loop_unrolling = function.__module__ != kernels.__name__
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    # A later process loads this without Numba, where a call into its runtime would abort.
    needed = [f.name for f in module.functions if f.is_declaration]
    assert not [n for n in needed if n.startswith(("numba", "_ZN", "NRT_", "Py"))], needed
    return machine.emit_object(module)


def _entry_point(context: Any, kernel: Any, num_counters: int) -> ir.Module:
    """`run_job(job, worker)`: run chunks until none is left, then wait a moment for the others."""
    module = context.create_module("entry")
    entry = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64]), kernels.ENTRY
    )
    job, worker = entry.args
    builder = ir.IRBuilder(entry.append_basic_block())

    def field(index: int) -> Any:
        return builder.gep(job, [I64(index)])

    def add_one(address: Any) -> Any:
        return builder.atomic_rmw("add", address, I64(1), "acq_rel")

    chunks = builder.load(field(kernels.CHUNKS))
    bell = builder.inttoptr(builder.load(field(kernels.BELL)), I64.as_pointer())
    is_caller = builder.icmp_signed("==", worker, I64(0))
    with builder.if_then(builder.and_(is_caller, builder.icmp_signed(">", chunks, I64(1)))):
        add_one(bell)
    claim, work, wait = (entry.append_basic_block(name) for name in ("claim", "work", "wait"))
    builder.branch(claim)

    builder.position_at_end(claim)
    chunk = add_one(field(kernels.NEXT_CHUNK))
    builder.cbranch(builder.icmp_signed("<", chunk, chunks), work, wait)

    # Only a claimed chunk may look at the arguments: a helper that comes late finds them gone.
    builder.position_at_end(work)
    arguments = [
        _unpack(context, builder, kind, builder.load(field(kernels.ARGUMENTS + i)))
        for i, kind in enumerate(kernel.argtypes[num_counters:])
    ]
    callee = context.declare_function(module, kernel)
    status, _ = context.call_conv.call_function(
        builder, callee, kernel.restype, kernel.argtypes, [chunk, worker][:num_counters] + arguments
    )
    with builder.if_then(status.is_error):
        add_one(field(kernels.FAILED))
    add_one(field(kernels.DONE))
    builder.branch(claim)

    # The caller waits for the last chunk, and a helper for the bell that announces the next job.
    builder.position_at_end(wait)
    watched = builder.select(is_caller, field(kernels.DONE), bell)
    next_ring = builder.add(builder.load_atomic(bell, "acquire", 8), I64(1))
    goal = builder.select(is_caller, chunks, next_ring)
    with cgutils.for_range(builder, I64(SPINS)):
        with builder.if_then(
            builder.icmp_signed(">=", builder.load_atomic(watched, "acquire", 8), goal)
        ):
            builder.ret_void()
        if module.triple.startswith("x86"):
            pause = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(module, pause, "llvm.x86.sse2.pause"), [])
    builder.ret_void()
    return module


def _unpack(context: Any, builder: Any, kind: Any, word: Any) -> Any:
    """An argument from its word in the job. Reading an ndarray here saves 1 us of Python each."""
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
