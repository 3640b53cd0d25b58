"""Turning a user's values into a NumPy array without losing what they mean."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def as_array(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """`np.asarray`, except that masked entries are refused: it would use what lies under them."""
    if type(values) is not np.ndarray and _is_masked(values):
        raise TypeError(
            "Got a masked array with masked entries, and mpgraph has no masks. Say what those "
            "entries count as, with x.filled(0) or x.filled(np.nan)."
        )
    return np.asarray(values, dtype)


def _is_masked(values: Any) -> bool:
    if not isinstance(values, list | tuple):
        return isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    kinds = set(map(type, values))  # Much quicker than asking each of many numbers.
    is_nested = any(issubclass(kind, (list, tuple, np.ma.MaskedArray)) for kind in kinds)
    return is_nested and any(map(_is_masked, values))
