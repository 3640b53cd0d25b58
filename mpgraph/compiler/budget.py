"""Whether to keep a product's result on each edge for `backward`, or to compute it again there."""

import weakref

from mpgraph.compiler.walk import InWalkOrder

# In the whole process. Past that, a larger graph costs time, not memory.
MAX_KEPT_BYTES = 512 << 20
MIN_INNER = 32  # A product over fewer numbers is quicker than writing and reading its result.

_kept: "weakref.WeakSet[InWalkOrder]" = weakref.WeakSet()


def allows(nbytes: int, inner: int) -> bool:
    if inner < MIN_INNER:
        return False
    return nbytes + sum(x.array.nbytes for x in list(_kept)) <= MAX_KEPT_BYTES


def charged(result: InWalkOrder) -> InWalkOrder:
    """It counts against the budget for as long as it lives."""
    _kept.add(result)
    return result
