"""Dicts of features, one row per node or edge: NumPy arrays, Tensors or SciPy sparse matrices."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mpgraph.autograd.arrays import as_array
from mpgraph.graph.periodic import SHIFT, is_periodic
from mpgraph.runtime import bulk
from mpgraph.tensor import EdgeValue, Tensor, as_tensor, holds_tensors, is_sparse, no_grad
from mpgraph.tensor.reducing import holds

Features = dict[Any, Any]


def as_dense(value: Any) -> np.ndarray:
    """The numbers of any feature as a NumPy array, without a gradient: to show or to save."""
    if is_sparse(value):
        return value.toarray()
    if isinstance(value, np.ndarray | int | float):  # Leaving gradient mode would take longer.
        return as_array(value)
    if hasattr(value, "is_cuda"):  # A torch tensor.
        return value.numpy(force=True)
    with no_grad():
        return as_array(value)


def as_features(features: Mapping[Any, Any] | None, name: str) -> Features:
    """A new dict of the same values. Lists and other libraries' tables become NumPy arrays."""
    if features is None:
        return {}
    if not isinstance(features, Mapping):
        raise TypeError(
            f"{name} must be a dict such as {{'h': array}}, not {type(features).__name__}."
        )
    return {key: as_feature(value, f"{name}[{key!r}]") for key, value in features.items()}


def as_feature(value: Any, name: str) -> Any:
    """`value` as something that has a shape and rows."""
    if isinstance(value, EdgeValue):  # It is tied to the graph that made it, but its rows are not.
        return value.built("it is stored as a graph's feature")
    if holds_tensors(value):
        return as_tensor(value)
    if not (is_sparse(value) or isinstance(value, Tensor)):
        try:
            value = as_array(value)
        except ValueError as error:
            raise ValueError(f"The rows of {name} must be equally long.") from error
    if not value.shape:
        raise ValueError(f"{name} is a single value, but must have a row for each node or edge.")
    return value


def in_mode(value: Any, is_tensor: bool) -> Any:
    """A feature as a Tensor, or as a NumPy array. Sparse matrices and text stay as they are."""
    if is_sparse(value):
        return value
    if not is_tensor:
        return value.numpy().copy() if isinstance(value, Tensor) else value
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return Tensor(value) if is_numeric else value


def first_row_count(features: Features) -> int | None:
    """The number of rows in the first feature, if there is one."""
    return next((value.shape[0] for value in features.values()), None)


def check_rows(features: Features, count: int, name: str) -> None:
    """Refuse a feature that does not have `count` rows."""
    for key, value in features.items():
        if value.shape[0] != count:
            things = {"edge": "edges", "graph": "graphs"}.get(name.split("_")[0], "nodes")
            hint = " To make one row of an array y, pass y[None]." * (
                things == "graphs" and count == 1
            )
            raise ValueError(
                f"{name}[{key!r}] has {value.shape[0]} rows, but there are {count} {things}; "
                f"give one row for each.{hint}"
            )


def checked_features(features: Mapping[Any, Any] | None, count: int, name: str) -> Features:
    """`as_features`, each with `count` rows. A graph's dicts are open, so check again on use."""
    checked = as_features(features, name)
    check_rows(checked, count, name)
    return checked


def graph_features(features: Mapping[Any, Any] | None, count: int) -> Features:
    """`checked_features` with a row for each graph. A single value counts as one row."""
    if isinstance(features, Mapping):
        features = {key: _as_row(value) for key, value in features.items()}
    return checked_features(features, count, "graph_feat")


def _as_row(value: Any) -> Any:
    return [value] if np.isscalar(value) or getattr(value, "shape", None) == () else value


def take_rows(value: Any, rows: np.ndarray) -> Any:
    """`value[rows]`, of the same kind as `value`."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return bulk.take_rows(value, rows)
    return value.tocsr()[rows] if is_sparse(value) else value[rows]


def take_features(features: Features, count: int, rows: np.ndarray, name: str) -> Features:
    """The chosen `rows` of features that should have `count` of them."""
    checked = checked_features(features, count, name)
    return {key: take_rows(value, rows) for key, value in checked.items()}


def split_features(features: Features, starts: np.ndarray, name: str) -> list[Features]:
    """The reverse of `join_features`: graph i gets the rows from `starts[i]` to `starts[i + 1]`."""
    count = int(starts[-1])
    copies = take_features(features, count, np.arange(count), name)
    spans = pairwise(starts.tolist())
    return [{key: rows[start:stop] for key, rows in copies.items()} for start, stop in spans]


def append_filled(value: Any, count: int, fill: float) -> Any:
    """`value`, then `count` rows of `fill`. The dtype stays, unless it cannot hold `fill`."""
    fits = value.dtype.kind not in "biu" or holds(value.dtype, fill)
    rows = np.full((count, *value.shape[1:]), fill, value.dtype if fits else None)
    return stack_rows([value, rows])


def stack_rows(values: Sequence[Any]) -> Any:
    """The rows of all `values` in turn; sparse if any of them is."""
    if any(map(is_sparse, set(map(type, values)))):
        import scipy.sparse

        return scipy.sparse.vstack(values, format="csr")
    return np.concatenate(values)


def join_features(parts: Sequence[Features], counts: list[int], name: str) -> Features:
    """One dict for a batch of graphs, of which number i has `counts[i]` rows in `parts[i]`."""
    if not any(parts):
        return {}
    keys = parts[0].keys()
    for i, part in enumerate(parts):
        if part.keys() != keys:
            raise ValueError(
                f"Graph {i} has {name} {list(part)}, but graph 0 has {list(keys)}; "
                "the graphs of a batch need the same features."
            )
    # One periodic graph makes the batch periodic, whichever comes first.
    joined: Features = {SHIFT: None} if SHIFT in keys and any(map(is_periodic, parts)) else {}
    for key in keys:
        values = [part[key] for part in parts]
        if set(map(type, values)) != {np.ndarray} or not _have_rows(values, counts):
            values = [
                _checked_part(key, value, count, name, i)
                for i, (value, count) in enumerate(zip(values, counts))
            ]
        # An empty list has no width or dtype to agree with the others.
        filled = [value for value, count in zip(values, counts) if count] if 0 in counts else values
        try:
            joined[key] = stack_rows(filled or values)
        except ValueError as error:
            raise ValueError(f"{name}[{key!r}] differs in shape between graphs: {error}") from error
    return joined


def _have_rows(arrays: list[np.ndarray], counts: list[int]) -> bool:
    try:
        return list(map(len, arrays)) == counts
    except TypeError:  # One of them is a single value.
        return False


def _checked_part(key: Any, value: Any, count: int, name: str, graph: int) -> Any:
    rows = _as_row(value) if name == "graph_feat" else value
    return checked_features({key: rows}, count, f"{name} of graph {graph}")[key]


def describe(name: str, features: Features) -> str:
    """For reprs: `, node_feat={'h': float32[3, 4]}`, or nothing if there are no features."""
    if not features:
        return ""
    entries = [
        f"{key!r}: {value.dtype}{list(value.shape)}"
        if hasattr(value, "dtype")
        else f"{key!r}: {type(value).__name__}"
        for key, value in features.items()
    ]
    return f", {name}={{{', '.join(entries)}}}"
