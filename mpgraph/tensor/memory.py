"""Who may write to an array. A graph is computed later, so what it holds must not change."""

import mmap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mpgraph.autograd.arrays import as_array
from mpgraph.autograd.ops import Operand
from mpgraph.runtime import bulk
from mpgraph.runtime.buffers import Block


def is_sparse(x: Any) -> bool:
    """Whether `x` is a sparse matrix or Tensor, or the class of one."""
    return hasattr(x, "tocsr")  # Importing SciPy to ask would slow every program's start.


def numeric(data: Any) -> np.ndarray:
    if type(data) is np.ndarray:
        array = data
    elif is_sparse(data):
        array = data.toarray()
    elif isinstance(data, Mapping):
        raise TypeError(f"Expected numbers, got a mapping of {list(data)}; pick one, as in x[key].")
    else:
        array = as_array(data)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"Expected numbers, got {type(data).__name__} of dtype {array.dtype}.")
    return array


def frozen(data: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """`data` as an array that nobody can write to: itself if it already is one, else a copy."""
    is_tensor = isinstance(data, Operand)
    array = data.numpy() if is_tensor else numeric(data)
    fits = array.dtype.isnative and (dtype is None or dtype == array.dtype)
    if not (fits and (is_tensor or is_frozen(array))):
        array = bulk.copy(array, dtype)
        array.setflags(write=False)
    return array


def is_frozen(array: np.ndarray) -> bool:
    """Whether nobody can write to it."""
    if array.flags.writeable or array.base is None or type(array.base) is Block:
        return not array.flags.writeable
    return all(map(_is_read_only, bases(array)))


def borrowed(data: Any) -> np.ndarray:
    """A read-only view of the caller's own memory, which the caller could still write to."""
    array = numeric(data)
    array = array.view() if array.dtype.isnative else bulk.copy(array)
    array.setflags(write=False)
    return array


def bases(array: np.ndarray) -> list[Any]:
    """The array, what it is a view of, and so on down to the owner of the memory."""
    chain: list[Any] = [array]
    while isinstance(chain[-1], np.ndarray) and chain[-1].base is not None:
        chain.append(chain[-1].base)
    return chain


def _is_read_only(memory: Any) -> bool:
    if isinstance(memory, np.ndarray):
        return type(memory) is Block or not memory.flags.writeable
    if isinstance(memory, mmap.mmap):
        return memoryview(memory).readonly
    return isinstance(memory, bytes)


def own_arrays(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each of a plan's results on writable memory that none of the others has."""
    given_out = set()
    for array in arrays:
        memory = id(bases(array)[-1])
        is_own = memory not in given_out and array.flags.writeable and array.flags.c_contiguous
        given_out.add(memory)
        yield array if is_own else bulk.copy(array)
