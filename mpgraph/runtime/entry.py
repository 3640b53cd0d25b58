"""The way into a kernel: from one word per argument to Numba's values.

An array's word is its `id`. Reading the ndarray in machine code saves 1 us of Python for each.
The entry point checks the arrays and calls the body, which holds the kernel. The body takes each
array's memory as a pointer of its own, so LLVM's optimiser works out which of them it may write.
A pointer that LLVM loses track of, as in a vector of pointers, counts as written.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types

from mpgraph.runtime.numba_internals import Lowered, cgutils, flat_array
from mpgraph.runtime.target import ENTRY, LINKED, READ_ONLY
from mpgraph.runtime.vector_ir import I32, I64

BODY = "kernel_body"
WRITEABLE = 0x400  # NumPy's flag.
POINTER = ir.IntType(8).as_pointer()
COMMON = [I64.as_pointer(), I64, I64]  # words, chunk, worker


class ArrayObject(NamedTuple):
    """NumPy's PyArrayObject, after the object header."""

    data: Any = POINTER
    ndim: Any = I32
    shape: Any = I64.as_pointer()
    strides: Any = POINTER
    base: Any = POINTER
    dtype: Any = POINTER
    flags: Any = I32


def body(kernel: Lowered, num_counters: int, kinds: Sequence[Any]) -> ir.Module:
    """`body(words, chunk, worker, data...)`, which returns 1 if a bounds check failed."""
    module, context = kernel.new_module(), kernel.context
    arrays = _array_positions(kinds)
    function = _declare_body(module, len(arrays))
    builder = ir.IRBuilder(function.append_basic_block())
    words, *counters = function.args[: len(COMMON)]
    data = dict(zip(arrays, function.args[len(COMMON) :]))
    arguments = counters[:num_counters]
    for i, kind in enumerate(kinds):
        word = _word(builder, words, i)
        if i in data:
            first = builder.bitcast(data[i], context.get_data_type(kind.dtype).as_pointer())
            size = _size(builder, _read_array(builder, word))
            arguments.append(flat_array(context, builder, kind, first, size))
        else:
            arguments.append(builder.bitcast(word, context.get_value_type(kind)))
    builder.ret(builder.zext(kernel.call(builder, arguments), I64))
    return module


def entry_point(optimised: Any, kinds: Sequence[Any]) -> Any:
    """A module with the C function that `MachineCode` describes, to link into `optimised`."""
    module = ir.Module()
    module.triple, module.data_layout = optimised.triple, optimised.data_layout
    known = ir.Function(module, ir.FunctionType(I64, [POINTER]), "strlen")
    ir.GlobalVariable(module, known.type, LINKED).initializer = known
    function = ir.Function(module, ir.FunctionType(I64, COMMON), ENTRY)
    builder = ir.IRBuilder(function.append_basic_block())
    words = function.args[0]
    arrays = [_read_array(builder, _word(builder, words, i)) for i in _array_positions(kinds)]
    pointers = list(optimised.get_function(BODY).arguments)[len(COMMON) :]
    writable = I32(WRITEABLE)
    for array, pointer in zip(arrays, pointers):
        if not {b"readonly", b"readnone"} & set(pointer.attributes):
            writable = builder.and_(writable, array.flags)
    with builder.if_then(builder.icmp_unsigned("==", writable, I32(0)), likely=False):
        builder.ret(I64(READ_ONLY))
    callee = _declare_body(module, len(arrays))
    builder.ret(builder.call(callee, [*function.args, *(array.data for array in arrays)]))
    return llvm.parse_assembly(str(module))


def _array_positions(kinds: Sequence[Any]) -> list[int]:
    return [i for i, kind in enumerate(kinds) if isinstance(kind, types.Array)]


def _declare_body(module: ir.Module, num_arrays: int) -> ir.Function:
    return ir.Function(module, ir.FunctionType(I64, COMMON + [POINTER] * num_arrays), BODY)


def _word(builder: Any, words: Any, i: int) -> Any:
    return builder.load(builder.gep(words, [I64(i)]))


def _read_array(builder: Any, word: Any) -> ArrayObject:
    layout = ir.LiteralStructType(ArrayObject())
    start = builder.inttoptr(builder.add(word, I64(object.__basicsize__)), layout.as_pointer())
    return ArrayObject(*cgutils.unpack_tuple(builder, builder.load(start), len(layout)))


def _size(builder: Any, array: ArrayObject) -> Any:
    """The product of an array's dimensions. One function serves all, to keep the code short."""
    kind = ir.FunctionType(I64, [I64, I64.as_pointer()])
    function = cgutils.get_or_insert_function(builder.module, kind, "array_size")
    if function.is_declaration:
        function.attributes.add("noinline")
        inner = ir.IRBuilder(function.append_basic_block())
        size = cgutils.alloca_once_value(inner, I64(1))
        with cgutils.for_range(inner, function.args[0]) as loop:
            length = inner.load(inner.gep(function.args[1], [loop.index]))
            inner.store(inner.mul(inner.load(size), length), size)
        inner.ret(inner.load(size))
    return builder.call(function, [builder.sext(array.ndim, I64), array.shape])
