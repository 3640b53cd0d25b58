"""Machine code for this CPU: from the cache, without importing Numba, or else from the compiler."""

import ctypes
import functools
import hashlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpgraph.runtime import cache
from mpgraph.runtime.guards import undisturbed
from mpgraph.runtime.target import ENTRY, GENERATED, LINKED, checks_bounds, cpu, target_machine


def _read_toolchain() -> str:
    """Everything besides a kernel's own source that its machine code depends on."""
    from importlib.metadata import version
    from importlib.resources import files

    import llvmlite
    from llvmlite.binding import get_process_triple

    runtime = sorted(files("mpgraph.runtime").iterdir(), key=lambda file: file.name)
    sources = [file.read_bytes() for file in runtime if file.name.endswith((".py", ".pyc"))]
    versions = version("numba"), llvmlite.__version__, np.__version__, sys.version
    facts = sources, versions, get_process_triple(), cpu(), checks_bounds()
    return hashlib.sha256(repr(facts).encode()).hexdigest()


_toolchain = functools.cache(_read_toolchain)


class MachineCode:
    """A function `(chunk, [worker,] arguments...)`, compiled for one list of argument kinds.

    At `address` is the C function `int64 run_chunk(int64 *words, int64 chunk, int64 worker)`.
    There is a word per argument; an array's is its `id`. It returns 0, or `OUT_OF_BOUNDS` if a
    bounds check failed, or at once `READ_ONLY` if an array that it writes is not writable.
    """

    @undisturbed()
    def __init__(self, text: str, define: Callable[[], Callable], kinds: Sequence[str]) -> None:
        """`text` is all the source that `define()`, called only on a cache miss, stands for."""
        key = hashlib.sha256(repr((_toolchain(), text, kinds)).encode()).hexdigest()
        code = cache.read(key)
        self._engine = code and _load(code)
        if not self._engine:
            from mpgraph.runtime.compiler import compile_to_object

            code = compile_to_object(define(), kinds)
            self._engine = _load(code)
            if not self._engine:
                raise RuntimeError(
                    "A kernel calls a function that this system's C library lacks. Set "
                    "MPGRAPH_BACKEND=numpy to run without kernels."
                )
            if _read_toolchain() == _toolchain():  # Else an upgrade came while this process ran.
                cache.write(key, code)
        self.address: int = self._engine.get_function_address(ENTRY)


def _load(code: bytes) -> Any:
    """The engine that holds an object file in memory, or None if it calls an unknown function."""
    import llvmlite.binding as llvm

    if sys.platform == "win32":
        _bind_windows_math()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    linked = ctypes.c_void_p.from_address(engine.get_global_value_address(LINKED))
    return engine if linked.value else None


@functools.cache
def _bind_windows_math() -> None:
    """Take `sin` and the like from Python's C library, as Numba does when it is imported.

    Left alone, LLVM takes them from any loaded library, and Windows has several that round apart.
    """
    import llvmlite.binding as llvm

    library = ctypes.CDLL("ucrtbase")
    for name in (function + suffix for function in dir(math) for suffix in ("", "f")):
        if name[0] != "_" and hasattr(library, name):
            llvm.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)


@functools.lru_cache(maxsize=1024)
def compile_source(source: str, name: str, kinds: tuple[str, ...]) -> MachineCode:
    """Compile the function `name` of `source`, which may call what `primitives` offers."""

    def define() -> Callable:
        from mpgraph.runtime.primitives import NAMESPACE

        scope: dict[str, Any] = NAMESPACE | {"__name__": GENERATED}
        exec(source, scope)
        return scope[name]

    return MachineCode(source, define, kinds)
