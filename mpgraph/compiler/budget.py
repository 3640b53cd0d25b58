"""Whether to keep a product's result on each edge for `backward`, or to compute it again there."""

import weakref

import numpy as np

# For all that kernels leave for `backward`, in the whole process. Past that, no product is kept:
# a larger graph or a deeper model then costs time, not memory.
MAX_KEPT_BYTES = 448 << 20
MIN_INNER = 32  # A product over fewer numbers is quicker than writing and reading its result.
LEAST_COUNTED = 1 << 20  # Bytes.
WORTH_FREEING = 32 << 20  # From this many on, `backward` frees what it has used.

_held: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def allows(nbytes: int, inner: int) -> bool:
    return inner >= MIN_INNER and nbytes + held_bytes() <= MAX_KEPT_BYTES


def held_bytes() -> int:
    held = [array() for array in _held.valuerefs()]
    return sum(array.nbytes for array in held if array is not None)


def charge(array: np.ndarray) -> None:
    """It counts against the budget for as long as it lives."""
    if array.nbytes >= LEAST_COUNTED:
        _held[id(array)] = array
