"""Telling apart the edges of a periodic graph, which may join two nodes through several images.

Such an edge is (source, destination, shift). Its reverse is (destination, source, -shift), and it
is a loop only if its shift is 0.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


class ShiftName(str):
    """The key of a periodic graph's shifts. It equals "shift", but a user's own key is a plain str.

    Marking the key rather than the graph lets the mark go wherever the feature is copied.
    """

    __slots__ = ()


SHIFT = ShiftName("shift")


def is_periodic(edge_feat: Mapping[Any, Any]) -> bool:
    return SHIFT in edge_feat and any(isinstance(key, ShiftName) for key in edge_feat)


def shift_of(edge_feat: Mapping[Any, Any]) -> dict[Any, Any]:
    """The features without which the edges cannot be told apart: the shifts, or none."""
    return {SHIFT: edge_feat[SHIFT]} if is_periodic(edge_feat) else {}


def image_numbers(columns: Iterable[np.ndarray]) -> np.ndarray:
    """An integer for each shift, given axis by axis. Opposite shifts get opposite integers."""
    numbers: Any = 0
    for column in columns:
        digits = _signed_ranks(column)
        numbers = _signed_ranks(numbers * (2 * np.abs(digits).max(initial=0) + 1) + digits)
    return numbers


def _signed_ranks(values: np.ndarray) -> np.ndarray:
    """[-2.5, 0, 7, 2.5] gives [-2, 0, 3, 2]."""
    ranks = np.unique(np.abs(values), return_inverse=True)[1] + 1
    return ranks * np.sign(values).astype(np.int64)
