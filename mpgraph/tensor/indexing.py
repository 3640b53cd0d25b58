"""What an index does to the rows of a Tensor."""

from typing import Any

import numpy as np

from mpgraph.csr.ids import LIMIT


def slices_features(key: tuple[Any, ...], ndim: int) -> bool:
    """Whether an index has no arrays and keeps all rows, so that a kernel can follow it."""
    return not any(isinstance(part, np.ndarray) for part in key) and keeps_every_row(key, ndim)


def keeps_every_row(key: tuple[Any, ...], ndim: int) -> bool:
    """Whether an index leaves axis 0 as it is."""
    arrays = [part for part in key if isinstance(part, np.ndarray)]
    # With several arrays, or an array and an integer, NumPy may move their axis to the front.
    if len(arrays) > 1 or (arrays and any(isinstance(part, int) for part in key)):
        return False
    named = sum(
        part.ndim if isinstance(part, np.ndarray) and part.dtype.kind == "b" else 1
        for part in key
        if part is not None and part is not Ellipsis
    )
    if not key or (key[0] is Ellipsis and named < ndim):
        return True
    return isinstance(key[0], slice) and key[0] == slice(None)


def row_ids(ids: np.ndarray, count: int) -> np.ndarray:
    """Checked, since kernels do not check, and counted from the start."""
    low, high = (ids.min(), ids.max()) if ids.size else (0, -1)
    if low < -count or high >= count:
        stray = high if high >= count else low
        raise IndexError(f"index {stray} is out of bounds for axis 0 with size {count}")
    ids = ids.astype(np.int32 if count <= LIMIT else np.int64)
    return np.where(ids < 0, ids + count, ids) if low < 0 else ids
