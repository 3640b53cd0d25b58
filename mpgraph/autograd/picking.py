"""`np.take_along_axis` and `np.pad`. Both pick elements by position.

A kernel follows slices but no index arrays, so on edge values they are spelled without those.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpgraph.autograd import ops
from mpgraph.autograd.spelling import ArrayLike, along, concat, shaped

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    x, indices = shaped(arr), shaped(indices)
    x, axis = (x.flatten(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if indices.dtype.kind not in "iu" or indices.ndim != x.ndim:
        return NotImplemented  # NumPy says what is wrong.
    if axis and any(getattr(each, "is_per_edge", False) for each in (x, indices)):
        return _take_by_comparing(x, indices, axis)
    if not isinstance(x, ArrayLike):
        return NotImplemented
    key = list(np.indices(x.shape, sparse=True))
    key[axis] = indices
    return x[tuple(key)]


def _take_by_comparing(x: Any, indices: Any, axis: int) -> Any:
    """Each index meets every position, and the sum keeps the one element that matches."""
    n = x.shape[axis]
    # A kernel adds up floats as it goes, so this check builds no array.
    if ((indices < -n) | (indices >= n)).astype(np.float32).sum():
        raise IndexError(f"An index is out of bounds for axis {axis} with size {n}.")
    indices = indices.astype(np.int32)
    wanted = np.expand_dims(np.where(indices < 0, indices + n, indices), axis + 1)
    places = np.arange(n, dtype=np.int32).reshape(n, *[1] * (x.ndim - axis - 1))
    return np.where(wanted == places, np.expand_dims(x, axis), 0).sum(axis + 1).astype(x.dtype)


def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    widths = np.asarray(pad_width)
    fills = options.pop("constant_values", 0) if mode == "constant" else 0
    if options or mode not in ("constant", *_COPYING_MODES) or widths.dtype.kind != "i":
        return NotImplemented
    if (widths < 0).any():
        raise ValueError(f"np.pad cannot add a negative number of elements, and got {pad_width}.")
    x, pairs = array, (array.ndim, 2)
    widths, fills = np.broadcast_to(widths, pairs), np.broadcast_to(np.array(fills, x.dtype), pairs)
    for axis, (before, after) in enumerate(widths.tolist()):
        if not before and not after:
            continue
        if mode == "constant":
            first, last = fills[axis]
            parts = [_filled(x, axis, before, first), x, _filled(x, axis, after, last)]
        else:
            places = np.pad(np.arange(x.shape[axis]), (before, after), mode)
            ends = np.split(places, [before, len(places) - after])[::2]
            front, back = ([along(x, axis, run) for run in _runs(end.tolist())] for end in ends)
            parts = [*front, x, *back]
        x = concat([part for part in parts if part.shape[axis]], axis)
    return x


def _filled(x: Any, axis: int, length: int, fill: np.generic) -> Any:
    """`np.full` in the shape of `x`, but for one axis. It is an edge value if `x` is one."""
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    if not (axis and x.shape[axis] and getattr(x, "is_per_edge", False)):
        return np.broadcast_to(fill, shape)
    return np.broadcast_to(ops.where(False, along(x, axis, slice(1)).detach(), fill), shape)


def _runs(places: list[int]) -> Iterator[slice]:
    """Slices that take these places in turn: [2, 1, 0, 0] gives 2::-1 and 0:1."""
    start = 0
    while start < len(places):
        stop = start + 1
        step = -1 if places[stop : stop + 1] == [places[start] - 1] else 1
        while stop < len(places) and places[stop] == places[stop - 1] + step:
            stop += 1
        end = places[stop - 1] + step
        yield slice(places[start], end if end >= 0 else None, step)
        start = stop
