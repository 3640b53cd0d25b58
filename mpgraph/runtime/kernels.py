"""Hand-written loops, compiled, cached and threaded in the same way as the generated ones."""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mpgraph.runtime.machine import FLOAT, INT, MachineCode
from mpgraph.runtime.threads import get_num_threads, run

_FLOATS = float | np.floating


def _scalar_word(number: Any) -> int:
    if isinstance(number, _FLOATS):
        return struct.unpack("q", struct.pack("d", number))[0]
    return (int(number) + 2**63) % 2**64 - 2**63  # A 64-bit seed keeps its bits.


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
        module = Path(self.function.__code__.co_filename).read_text(encoding="utf-8")
        code = MachineCode(self.function.__qualname__ + module, lambda: self.function, kinds)
        return self._compiled.setdefault(types, code)

    def interpreted(self, *arguments: Any, chunks: int = 1) -> None:
        """Run as plain Python, for inputs too small to be worth a compile."""
        flat = [a.reshape(-1) if isinstance(a, np.ndarray) else a for a in arguments]
        with np.errstate(all="ignore"):
            for chunk in range(chunks):
                self.function(chunk, *flat)
