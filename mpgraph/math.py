"""PGL's segment functions: reductions over the rows of `data` that share an id."""

import weakref
from typing import Any

import numpy as np

from mpgraph.autograd import ops
from mpgraph.csr.ids import as_count
from mpgraph.csr.segments import Segments
from mpgraph.tensor import EdgeValue, Tensor, as_tensor
from mpgraph.tensor.foreign import is_torch, torch_side
from mpgraph.tensor.memory import is_frozen
from mpgraph.tensor.reducing import reduce_now, softmax_at

_checked: dict[tuple[int, int | None], Segments] = {}


def _segments(segment_ids: Any, num_segments: int | None = None) -> Segments:
    """Ids that nobody can write to, such as a Tensor's, are checked and grouped only once."""
    ids = segment_ids.data if isinstance(segment_ids, Tensor) else segment_ids
    if type(ids) is not np.ndarray or not is_frozen(ids):
        return Segments(ids, num_segments)
    key = id(ids), None if num_segments is None else as_count(num_segments, "num_segments")
    if key not in _checked:
        _checked[key] = Segments(ids, num_segments)
        weakref.finalize(ids, _checked.pop, key, None)
    return _checked[key]


def check_rows(shape: tuple[int, ...], segments: Segments) -> None:
    if shape[:1] != (segments.num_edges,):
        raise ValueError(
            f"The data has shape {tuple(shape)}, but there are {segments.num_edges} segment ids; "
            "give one id for each row."
        )


def _rows(data: Any, segments: Segments, keep: bool = True) -> Tensor:
    data = as_tensor(data, keep)
    check_rows(data.shape, segments)
    return data.built("a segment function regroups it") if isinstance(data, EdgeValue) else data


def _as_edges(data: Any, segments: Segments) -> EdgeValue:
    # An array has no gradient and is reduced at once, so it needs no copy.
    return EdgeValue.of(_rows(data, segments, keep=False), segments, name="data")


def segment_pool(
    data: Any,
    segment_ids: Any,
    pool_type: str,
    name: Any = None,
    *,
    num_segments: int | None = None,
) -> Tensor:
    """`out[s]` is the "sum", "mean", "max" or "min" of the rows whose id is s, or 0 if none is.

    The ids need not be sorted. There are `num_segments` rows, by default the largest id + 1.
    `name` is PGL's and is ignored.
    """
    if is_torch(data):
        return torch_side().call(
            segment_pool, data, segment_ids, pool_type, num_segments=num_segments
        )
    return reduce_now(_as_edges(data, _segments(segment_ids, num_segments)), "dst", pool_type)


def segment_sum(
    data: Any, segment_ids: Any, name: Any = None, *, num_segments: int | None = None
) -> Tensor:
    """`segment_pool` with "sum"."""
    return segment_pool(data, segment_ids, "sum", num_segments=num_segments)


def segment_mean(
    data: Any, segment_ids: Any, name: Any = None, *, num_segments: int | None = None
) -> Tensor:
    """`segment_pool` with "mean"."""
    return segment_pool(data, segment_ids, "mean", num_segments=num_segments)


def segment_max(
    data: Any, segment_ids: Any, name: Any = None, *, num_segments: int | None = None
) -> Tensor:
    """`segment_pool` with "max"."""
    return segment_pool(data, segment_ids, "max", num_segments=num_segments)


def segment_min(
    data: Any, segment_ids: Any, name: Any = None, *, num_segments: int | None = None
) -> Tensor:
    """`segment_pool` with "min"."""
    return segment_pool(data, segment_ids, "min", num_segments=num_segments)


def segment_softmax(data: Any, segment_ids: Any) -> Tensor:
    """The softmax over the rows that share an id, for each column. The ids need not be sorted."""
    if is_torch(data):
        return torch_side().call(segment_softmax, data, segment_ids)
    weights = softmax_at(_as_edges(data, _segments(segment_ids)), "dst")
    return weights.built("it is segment_softmax's result")


def _sorted_segments(segment_ids: Any) -> tuple[Segments, np.ndarray, np.ndarray, np.ndarray]:
    """The segments, their lengths, and for each row its segment and its place in it."""
    segments = Segments(segment_ids)
    indptr, lengths = segments.csr()[0], np.diff(segments.csr()[0])
    ids = np.arange(len(lengths)).repeat(lengths)
    if not np.array_equal(ids, np.ravel(np.asarray(segment_ids))):
        raise ValueError("segment_ids must be sorted here; reorder the rows by np.argsort(ids).")
    return segments, lengths, ids, np.arange(len(ids)) - indptr[ids]


def segment_padding(data: Any, segment_ids: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Lay the segments out side by side, padded with zeros. The ids must be sorted.

    Returns:
        The `[segments, longest, ...]` array, each segment's length, and each row's two indices.
    """
    if is_torch(data):
        return torch_side().call(segment_padding, data, segment_ids)
    segments, lengths, ids, places = _sorted_segments(segment_ids)
    rows, longest = _rows(data, segments), int(lengths.max(initial=0))
    flat = ops.scatter(
        rows, ids * longest + places, shape=(len(lengths) * longest, *rows.shape[1:])
    )
    padded = flat.reshape(len(lengths), longest, *rows.shape[1:])
    return padded, Tensor(lengths), Tensor(np.stack([ids, places], axis=1))


def segment_topk(
    x: Any,
    scores: Any,
    segment_ids: Any,
    ratio: float,
    min_score: float | None = None,
    return_index: bool = False,
) -> Any:
    """The best rows of `x` in each segment, best first. The ids must be sorted.

    A float `ratio` is the share of each segment to keep, rounded up, and an int is a count. With
    `min_score`, the rows that score above it are kept instead, in their order, and always the best.
    With `return_index`, the indices of the kept rows are returned too.
    """
    if is_torch(x):
        return torch_side().call(
            segment_topk, x, scores, segment_ids, ratio, min_score, return_index
        )
    segments, lengths, ids, places = _sorted_segments(segment_ids)
    values = _rows(scores, segments).data
    if values.size != len(ids):
        raise ValueError(
            f"Expected one score for each of {len(ids)} rows, got shape {values.shape}."
        )
    values = values.reshape(-1)
    if min_score is not None:
        best = segment_max(values, ids).data[ids]
        kept = np.flatnonzero((values > min_score) | (values == best))
    elif not ratio >= 0:
        raise ValueError(f"ratio is {ratio}; expected a share such as 0.5, or a count.")
    else:
        counts: Any = ratio
        if not isinstance(ratio, int | np.integer):
            # Rounding first keeps 0.1 * 30, which is a hair above 3, from counting as 4.
            counts = np.ceil(np.round(ratio * lengths, 6))[ids]
        kept = np.lexsort((-values.astype(float), ids))[places < counts]
    out = _rows(x, segments)[kept]
    return (out, Tensor(kept)) if return_index else out
