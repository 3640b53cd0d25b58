"""Loading compiled loops and running their chunks on the thread pool.

A kernel is a Python function `(chunk, [worker,] arguments...)` that writes into flat arrays. Numba
compiles it once; afterwards its machine code comes from the cache, without importing Numba.
"""

import ctypes
import functools
import hashlib
import os
import struct
import sys
import time
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpgraph.runtime import cache, threads

# A job is an array of int64: this header, then one word per argument.
NEXT_CHUNK, DONE, CHUNKS, FAILED, BELL, ARGUMENTS = range(6)
ENTRY = "run_job"
BOUNDSCHECK = os.environ.get("MPGRAPH_BOUNDSCHECK", "0") not in ("", "0")

# The type of an argument: a dtype's name for an array, else one of these.
INT, FLOAT = "int", "float"
_BELL_ADDRESS = threads.bell.buffer_info()[0]


@functools.cache
def cpu() -> tuple[str, str]:
    """The CPU to compile for, as LLVM's name and features. Numba's overrides are honoured."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name, os.environ.get("NUMBA_CPU_FEATURES", features)


@functools.cache
def native_lanes() -> int:
    """How many float32 values fill a vector register."""
    features = cpu()[1].split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


def target_machine() -> Any:
    import llvmlite.binding as llvm

    name, features = cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, opt=2, reloc=relocation, jit=True)


@functools.cache
def _toolchain() -> str:
    """Everything besides a kernel's own source that its machine code depends on."""
    from importlib.metadata import version

    import llvmlite

    helpers = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    versions = version("numba"), llvmlite.__version__, sys.version, sys.platform
    return hashlib.sha256(repr((helpers, versions, cpu(), BOUNDSCHECK)).encode()).hexdigest()


class Compiled:
    """A kernel's machine code, for one list of argument types."""

    def __init__(self, text: str, define: Callable[[], Callable], kinds: Sequence[str]) -> None:
        """`text` is all the source that `define()`, called only on a cache miss, stands for."""
        import llvmlite.binding as llvm

        key = hashlib.sha256(repr((_toolchain(), text, kinds)).encode()).hexdigest()
        code = cache.read(key)
        if code is None:
            from mpgraph.runtime.compiler import compile_to_object

            code = compile_to_object(define(), kinds)
            cache.write(key, code)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        self._entry = prototype(self._engine.get_function_address(ENTRY))

    def run(self, arguments: list[Any], words: Any, chunks: int, workers: int) -> None:
        """Run every chunk, on `workers` threads. An array's word is its `id`.

        The arrays must be C-contiguous and of the compiled types. `arguments` is emptied.
        """
        job = array("q", (0, 0, chunks, 0, _BELL_ADDRESS, *words))
        address = job.buffer_info()[0]
        if workers > 1:
            # Through this closure the helpers keep all memory alive, should Ctrl-C end this call.
            def assist(worker: int, alive: object = (job, arguments, threads.bell)) -> None:
                self._entry(address, worker)

            threads.ask_for_help(assist, workers)
        self._entry(address, 0)
        while job[DONE] < chunks:
            time.sleep(0)
            self._entry(address, 0)
        arguments.clear()
        if job[FAILED]:
            raise IndexError("A kernel went out of bounds. This is a fault in mpgraph.")


def compile_source(source: str, name: str, kinds: Sequence[str]) -> Compiled:
    """Compile the function `name` of generated `source`, which may call what `lanes` offers."""

    def define() -> Callable:
        from mpgraph.runtime.lanes import NAMESPACE

        scope = dict(NAMESPACE, __name__=__name__)
        exec(source, scope)
        return scope[name]

    return Compiled(source, define, kinds)


def _kind_and_word(argument: Any) -> tuple[str, int]:
    if isinstance(argument, np.ndarray):
        if not (argument.flags.c_contiguous and argument.dtype.isnative):
            raise TypeError("Kernels take C-contiguous arrays in native byte order.")
        return _dtype_name(argument.dtype), id(argument)
    if isinstance(argument, float | np.floating):
        return FLOAT, struct.unpack("q", struct.pack("d", argument))[0]
    return INT, (int(argument) + 2**63) % 2**64 - 2**63  # A 64-bit seed keeps its bits.


@functools.cache
def _dtype_name(dtype: np.dtype) -> str:
    return dtype.name


class kernel:
    """Decorator for a hand-written loop `function(chunk, *arguments)`.

    Arrays arrive flat, ints as int64 and floats as float64. The function may call plain functions
    of its own module. It cannot allocate, slice, return a value or index from the end.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._compiled: dict[tuple[str, ...], Compiled] = {}

    def __call__(self, *arguments: Any, chunks: int = 1) -> None:
        kinds, words = zip(*map(_kind_and_word, arguments))
        if kinds not in self._compiled:
            module = Path(self.function.__code__.co_filename).read_text(encoding="utf-8")
            text = self.function.__qualname__ + module
            self._compiled[kinds] = Compiled(text, lambda: self.function, kinds)
        workers = min(chunks, threads.get_num_threads())
        self._compiled[kinds].run(list(arguments), words, chunks, workers)

    def interpreted(self, *arguments: Any, chunks: int = 1) -> None:
        """Run as plain Python, for inputs too small to be worth a compile."""
        flat = [a.reshape(-1) if isinstance(a, np.ndarray) else a for a in arguments]
        with np.errstate(all="ignore"):
            for chunk in range(chunks):
                self.function(chunk, *flat)
