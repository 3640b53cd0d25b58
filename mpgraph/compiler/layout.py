"""Where a kernel finds its values in memory, and how a loop's elements are cut into tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Shape


class Home(Enum):
    """What picks a buffer's row."""

    SHARED = auto()  # Nothing: it has one row.
    OWN = auto()  # The node whose row is being walked.
    TARGET = auto()  # Where that row's result goes.
    CHUNK = auto()  # The chunk, for a partial total.
    OTHER = auto()  # The node at the edge's other end.
    LOOKED_UP = auto()  # The edge's id in the buffer's `ids`.
    SCATTERED = auto()  # The same, in the chunk's own copy of a table of totals.
    EDGE = auto()  # The edge.
    SCRATCH = auto()  # The edge's place in its row.


PER_EDGE = (Home.OTHER, Home.LOOKED_UP, Home.SCATTERED, Home.EDGE, Home.SCRATCH)


@dataclass(eq=False)
class Buffer:
    """An array as a kernel sees it: rows of `width` numbers. It holds the values of `node`."""

    node: Node
    home: Home
    width: int
    dtype: np.dtype
    ids: Node | None = None


class View(NamedTuple):
    """The loop's element `i` is element `offset + i . strides` of a value's flat row."""

    offset: int
    strides: Shape


NO_VIEW = View(0, ())


def c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


def loop_axes(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def view_of(shape: Shape, strides: Shape | None = None, offset: int = 0) -> View:
    """The view, from a loop over `shape`, of memory with a stride for each of its axes."""
    strides = c_strides(shape) if strides is None else strides
    return View(offset, tuple(stride for n, stride in zip(shape, strides) if n != 1))


def broadcast_strides(operand: Shape, shape: Shape) -> Shape:
    padded = (1,) * (len(shape) - len(operand)) + operand
    return tuple(0 if n == 1 else stride for n, stride in zip(padded, c_strides(padded)))


def compose(view: View, axes: Shape, shape: Shape, strides: Shape, offset: int = 0) -> View | None:
    """`view` looks at a value of `shape`, whose axes have `strides` in an operand. Returns the view
    of that operand, or None if a loop axis runs across several of the value's axes."""
    own = c_strides(shape)
    if all(n == 1 or a == b for n, a, b in zip(shape, own, strides)):
        return View(view.offset + offset, view.strides)
    if not any(strides):
        return View(offset, (0,) * len(axes))
    start = [view.offset // stride % n for stride, n in zip(own, shape)]
    low, high, composed = list(start), list(start), []
    for length, stride in zip(axes, view.strides):
        axis = next((i for i in range(len(shape)) if own[i] <= abs(stride) and shape[i] > 1), None)
        if axis is None:
            composed.append(0)
            continue
        step, remainder = divmod(stride, own[axis])
        (high if step > 0 else low)[axis] += step * (length - 1)
        if remainder or low[axis] < 0 or high[axis] >= shape[axis]:
            return None
        composed.append(step * strides[axis])
    return View(offset + sum(i * stride for i, stride in zip(start, strides)), tuple(composed))


class Axis(NamedTuple):
    """A loop axis, taken `tile` elements at a time. `source` says which of a view's strides it has.

    If the tiles do not come out even, the last is moved back to overlap the one before. That keeps
    a kernel's code, and so its compile time, the same at any width.
    """

    source: int | None
    length: int = 1
    tile: int = 1

    def stride(self, view: View) -> int:
        return 0 if self.source is None else view.strides[self.source]


def tile_axes(axes: Shape, views: Sequence[View], budget: int, lanes: int) -> list[Axis]:
    """At least two axes. A tile is `groups x lanes` on the last two, at most `budget` elements."""
    merged: list[Axis] = [Axis(None), Axis(None)]
    for i, length in enumerate(axes):
        joins = i and all(view.strides[i - 1] == view.strides[i] * length for view in views)
        merged.append(Axis(i, length * merged.pop().length if joins else length))
    *outer, group, lane = merged[min(2, len(merged) - 2) :]
    steps = {(group.stride(view), lane.stride(view)) for view in views}
    if all(step in (0, 1) for _, step in steps):
        lane = lane._replace(tile=_even_tile(lane.length, budget, lanes))
        whole = {(0, 0), (1, 0), (0, 1), (lane.length, 1)}
        if lane.tile == lane.length and steps <= whole:
            group = group._replace(tile=_even_tile(group.length, budget // lane.length, 1))
    return [*outer, group, lane]


def _even_tile(length: int, most: int, multiple: int) -> int:
    count = math.ceil(length / most)
    return min(length, math.ceil(length / count / multiple) * multiple)
