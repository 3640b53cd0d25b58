"""The right answer to a problem, and how far a result is from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.bench.contenders import reference
from mpgraph.bench.problem import LARGEST, REDUCERS, Problem

TOLERANCE = {"float32": 1e-3, "float64": 1e-9}
_NEGLIGIBLE = 1e-12  # A softmax's smallest weights may underflow.


class Wrong(Exception):
    """A result is further from the right one than rounding explains."""


class Expected(NamedTuple):
    """An entry's error is relative to its right value, or to its `floor` if that is larger.

    With `on_average`, only the mean error over the mean size counts.
    """

    name: str
    values: np.ndarray
    floor: Any = 0
    on_average: bool = False


def tolerance(p: Problem) -> float:
    """A plain running sum may round once for each edge, which tells on a hub of 20,000 or more."""
    if p.reducer == "max" and not p.backward:
        return 0  # Nothing is rounded, and a hub's second largest value is close to its largest.
    longest = max(p.degree.max(), np.bincount(p.indices).max() * p.backward)
    rounding = float(longest * np.finfo(p.dtype).eps / 2)
    return min(max(TOLERANCE[p.dtype.name], rounding), 0.1)


def expected(p: Problem) -> list[Expected]:
    """A sum can cancel to nearly 0, so its floor is the root of its terms' squares."""
    from scipy.sparse import csr_array

    right = reference(p)
    if p.reducer not in REDUCERS:
        return [typical(name, x) for name, x in zip(("result", "gradient"), right)]

    def size_of_sums(ids: np.ndarray, count: int, terms: np.ndarray) -> np.ndarray:
        adds = csr_array((np.ones(len(ids)), (ids, np.arange(len(ids)))), (count, len(ids)))
        return np.sqrt(adds @ np.square(terms, dtype=float))

    weights = np.ones((len(p.indices), 1))  # Of each edge's message in the result.
    if p.reducer == "mean":
        weights /= p.degree[p.segment_ids, None]
    elif p.reducer == "softmax":
        weights = right[0]
    floor: Any = 0
    if p.reducer in ("sum", "mean"):
        floor = size_of_sums(p.segment_ids, p.graph.num_nodes, weights * p.x[p.indices])
    found = [Expected("result", right[0], floor)]
    if p.backward:
        floor = size_of_sums(p.indices, len(p.x), weights * LARGEST)
        found.append(Expected("gradient", right[1], floor))
    return found


def typical(name: str, values: np.ndarray) -> Expected:
    """For a user's function, whose terms we do not know, the floor is the median size."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)], dtype=float)
    return Expected(name, values, np.median(sizes) if sizes.size else 0)


@np.errstate(all="ignore")
def error_of(got: Sequence[Any], want: Sequence[Expected], limit: float) -> float:
    """The largest relative error. Raises Wrong if it is above `limit`."""
    worst = 0.0
    for array, (name, right, floor, on_average) in zip(got, want):
        if array is None:
            raise Wrong(f"returned None; expected a {name} of shape {right.shape}")
        array = np.asarray(array)
        if array.shape != right.shape:
            raise Wrong(f"the {name} has shape {array.shape}; expected {right.shape}")
        if not right.size:
            continue
        sizes = np.maximum(np.abs(right, dtype=float), np.maximum(floor, _NEGLIGIBLE))
        errors = np.abs(np.subtract(array, right, dtype=float))
        if not np.isfinite(errors).all():  # A user's function may rightly give infinity or NaN.
            is_same = np.isclose(array, right.astype(array.dtype), 0, 0, equal_nan=True)
            errors, sizes = np.where(is_same, 0, errors), np.where(np.isfinite(sizes), sizes, 1)
        errors /= sizes.mean() if on_average else sizes
        error = float(errors.mean() if on_average else errors.max())
        if not error <= limit:
            at = np.unravel_index(errors.argmax(), errors.shape)  # NaN counts as the largest.
            raise Wrong(f"{name}{list(map(int, at))} is {array[at]:.12g}, not {right[at]:.12g}")
        worst = max(worst, error)
    return worst
