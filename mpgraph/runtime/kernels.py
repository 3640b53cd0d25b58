"""Hand-written loops, compiled, cached and threaded in the same way as the generated ones."""

import inspect
import struct
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from mpgraph.runtime.machine import MachineCode
from mpgraph.runtime.settings import is_small
from mpgraph.runtime.target import FLOAT, INT
from mpgraph.runtime.threads import get_num_threads, run

_FLOATS = float | np.floating


def _scalar_word(number: Any) -> int:
    if isinstance(number, _FLOATS):
        return struct.unpack("q", struct.pack("d", number))[0]
    return (int(number) + 2**63) % 2**64 - 2**63  # A 64-bit seed keeps its bits.


def _describe(function: Any) -> str:
    """The bytecode, with the constants and helpers that it names.

    The source file will not do: it may be missing, or have changed since it was imported.
    """
    code, scope = function.__code__, function.__globals__
    parts = [code.co_code, code.co_consts, code.co_names, code.co_argcount, function.__defaults__]
    for value in (scope[name] for name in code.co_names if name in scope):
        if inspect.isfunction(value):
            parts.append(_describe(value))
        else:
            parts.append(value.__name__ if inspect.ismodule(value) else value)
    return repr(parts)


class kernel:
    """Decorator for a hand-written loop `function(chunk, *arguments)`.

    Arrays arrive flat, ints as int64 and floats as float64. The function may call plain functions
    of its own module. It cannot allocate, slice, return a value or index from the end.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self._compiled: dict[tuple[Any, ...], MachineCode] = {}

    def __call__(self, *arguments: Any, chunks: int = 1) -> None:
        types: list[Any] = []  # A dtype for an array; for a number, whether it is a float.
        words = []
        for argument in arguments:
            if not isinstance(argument, np.ndarray):
                types.append(isinstance(argument, _FLOATS))
                words.append(_scalar_word(argument))
            elif argument.flags.c_contiguous:
                types.append(argument.dtype)
                words.append(id(argument))
            else:
                raise TypeError("Kernels take C-contiguous arrays.")
        code = self._compiled.get(tuple(types)) or self._compile(tuple(types))
        run(code.address, words, chunks, min(chunks, get_num_threads()))

    def _compile(self, types: tuple[Any, ...]) -> MachineCode:
        if not all(getattr(kind, "isnative", True) for kind in types):
            raise TypeError("Kernels take arrays in native byte order.")
        kinds = [
            kind.name if isinstance(kind, np.dtype) else FLOAT if kind else INT for kind in types
        ]
        code = MachineCode(_describe(self.function), lambda: self.function, kinds)
        return self._compiled.setdefault(types, code)

    def interpreted(self, *arguments: Any, chunks: int = 1) -> None:
        """Run as plain Python, for inputs too small to be worth a compile."""
        flat = [a.reshape(-1) if isinstance(a, np.ndarray) else a for a in arguments]
        with np.errstate(all="ignore"):
            for chunk in range(chunks):
                self.function(chunk, *flat)


_steps_taken: Counter[kernel] = Counter()


def runner(loop: kernel, steps: int) -> Callable[..., None]:
    """`loop`, in plain Python if it takes so few steps that a compile would be the whole cost.

    Many small calls repay a compile too, and both forms give the same result.
    """
    _steps_taken[loop] += steps
    return loop.interpreted if is_small(max(16 * steps, _steps_taken[loop])) else loop
