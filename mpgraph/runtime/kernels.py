"""Hand-written loops, compiled, cached and threaded in the same way as the generated ones."""

import functools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mpgraph.runtime.machine import FLOAT, INT, MachineCode
from mpgraph.runtime.threads import get_num_threads, run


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
        self._compiled: dict[tuple[str, ...], MachineCode] = {}

    def __call__(self, *arguments: Any, chunks: int = 1) -> None:
        kinds, words = zip(*map(_kind_and_word, arguments))
        if kinds not in self._compiled:
            module = Path(self.function.__code__.co_filename).read_text(encoding="utf-8")
            text = self.function.__qualname__ + module
            self._compiled[kinds] = MachineCode(text, lambda: self.function, kinds)
        run(self._compiled[kinds].address, words, chunks, min(chunks, get_num_threads()))

    def interpreted(self, *arguments: Any, chunks: int = 1) -> None:
        """Run as plain Python, for inputs too small to be worth a compile."""
        flat = [a.reshape(-1) if isinstance(a, np.ndarray) else a for a in arguments]
        with np.errstate(all="ignore"):
            for chunk in range(chunks):
                self.function(chunk, *flat)
