"""Checking ids and counts as they come in, because kernels do not check bounds."""

from collections.abc import Iterator, Set
from numbers import Real
from typing import Any

import numpy as np

from mpgraph.autograd.arrays import as_array
from mpgraph.runtime import empty, is_small, kernel

LIMIT = 2**31 - 1  # Of nodes and of edges, so that every id fits in an int32.
EDGES_PER_CHUNK = 1 << 16


def read_only(values: Any) -> np.ndarray:
    """Make the array of `values` read-only and return a view, on which that cannot be undone."""
    array = np.asarray(values)
    array.setflags(write=False)
    return array.view()


def as_count(value: Any, name: str, least: int = 0) -> int:
    """`value` as an int from `least` to `LIMIT`."""
    if type(value) is not int:
        number = np.asarray(value)
        if (
            number.size != 1
            or number.dtype.kind not in "iuf"
            or not float(number.item()).is_integer()
        ):
            raise TypeError(f"{name} must be a whole number, not {value!r}.")
        value = int(number.item())
    if not least <= value <= LIMIT:
        raise ValueError(f"{name} is {value}, but must be from {least} to {LIMIT:,}.")
    return value


def as_ids(values: Any, count: int, name: str) -> np.ndarray:
    """A private int64 copy of `values`, in any shape, with every id in `range(count)`."""
    ids = _as_numbers(values, name)
    _check_ids(ids, count, name)
    return ids.astype(np.int64, order="C")


def as_id_list(values: Any, count: int, name: str) -> np.ndarray:
    """`as_ids` as one axis. A single id and a column of ids count as lists."""
    ids = as_ids(values, count, name)
    if ids.ndim > 1 and ids.size != len(ids):
        raise ValueError(f"{name} must be a list of ids, but has shape {ids.shape}.")
    return ids.reshape(-1)


def as_selection(mask_or_ids: Any, count: int, name: str) -> np.ndarray:
    """`as_id_list`, where a boolean for each id stands for those that are True."""
    if isinstance(mask_or_ids, Iterator | Set):
        mask_or_ids = list(mask_or_ids)
    chosen = as_array(mask_or_ids)
    if chosen.dtype != bool:
        return as_id_list(chosen, count, name)
    if chosen.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} is a mask of shape {chosen.shape}, but must be [{count}].")
    return np.flatnonzero(chosen)


def graph_starts(graph_ids: Any, num_nodes: int, name: str, least: int = 1) -> np.ndarray:
    """From each node's graph to the first node of each of `least` or more graphs, then N."""
    ids = as_id_list(graph_ids, LIMIT, name)
    if len(ids) != num_nodes:
        raise ValueError(f"{name} has {len(ids)} entries, but there are {num_nodes} nodes.")
    if len(falls := np.flatnonzero(ids[1:] < ids[:-1])):
        raise ValueError(
            f"{name} falls from {ids[falls[0]]} to {ids[falls[0] + 1]} at node {falls[0] + 1}, "
            f"but a batch lists its nodes graph by graph. Order them by np.argsort({name})."
        )
    return ids.searchsorted(np.arange(max(count_ids(ids), least) + 1))


def split_edges(
    edges: Any, num_src: int | None, num_dst: int | None, name: str = "edges", copy: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Private int32 copies of the two columns of `edges`, checked against the counts given.

    `copy=False` is for an array that nobody can write to: it keeps columns that suit as they are.
    """
    pairs = _as_numbers(edges, name)
    if pairs.shape == (0,):
        pairs = pairs.reshape(0, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        hint = " For a [2, E] array use from_edge_index." if pairs.shape[:-1] == (2,) else ""
        raise ValueError(
            f"{name} has shape {pairs.shape}, but must be [E, 2]: source, then destination.{hint}"
        )
    as_count(len(pairs), "The number of edges")
    limits = [LIMIT if count is None else count for count in (num_src, num_dst)]
    # A plain array of integers is checked and split in one pass, where that repays a compile.
    plain = pairs.flags.c_contiguous and pairs.flags.aligned and pairs.dtype in (np.int32, np.int64)
    if plain and len(pairs) > EDGES_PER_CHUNK and not is_small(len(pairs)):
        src, dst = empty(len(pairs), np.int32), empty(len(pairs), np.int32)
        faulty = np.zeros(-(-len(pairs) // EDGES_PER_CHUNK), bool)
        split_pairs(pairs, *limits, src, dst, faulty, chunks=len(faulty))
        if not faulty.any():
            return src, dst
    if limits[0] == limits[1]:
        _check_ids(pairs, limits[0], name)
    else:
        _check_ids(pairs[:, 0], limits[0], f"{name}[:, 0]")
        _check_ids(pairs[:, 1], limits[1], f"{name}[:, 1]")
    src, dst = (column.astype(np.int32, "C", copy=copy) for column in pairs.T)
    return src, dst


@kernel
def split_pairs(
    chunk: int,
    pairs: np.ndarray,
    num_src: int,
    num_dst: int,
    src: np.ndarray,
    dst: np.ndarray,
    faulty: np.ndarray,
) -> None:
    out_of_range = False
    for e in range(chunk * EDGES_PER_CHUNK, min((chunk + 1) * EDGES_PER_CHUNK, len(src))):
        u, v = pairs[2 * e], pairs[2 * e + 1]
        out_of_range |= (u < 0) | (u >= num_src) | (v < 0) | (v >= num_dst)
        src[e], dst[e] = u, v
    faulty[chunk] = out_of_range


def count_ids(*columns: np.ndarray) -> int:
    """The largest id plus one."""
    return max(int(ids.max(initial=-1)) for ids in columns) + 1


def check_matrix(matrix: Any) -> None:
    """Refuse a SciPy CSR matrix from a file unless its indices are sound. SciPy trusts them too."""
    # SciPy's own check skips the pointers when the last one is 0.
    if matrix.format != "csr" or np.any(matrix.indptr[1:] < matrix.indptr[:-1]):
        raise ValueError("The sparse matrix is not in well-formed CSR.")
    matrix.check_format(full_check=True)


def _as_numbers(values: Any, name: str) -> np.ndarray:
    if not isinstance(values, np.ndarray | list) and isinstance(values, Iterator | Set):
        values = list(values)
    try:
        ids = as_array(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must be equally long.") from error
    if ids.dtype.kind in "iuf":
        return ids
    if ids.size == 0:
        return ids.astype(np.int64)
    # Python integers past 64 bits arrive as objects, and the range check will name them.
    if ids.dtype == object and all(isinstance(value, Real) for value in ids.flat):
        return ids
    hint = "np.flatnonzero(mask)" if ids.dtype == bool else "np.unique(names, return_inverse=True)"
    raise TypeError(f"{name} must hold integer ids, not {ids.dtype}; {hint} makes them.")


def _check_ids(ids: np.ndarray, count: int, name: str) -> None:
    if ids.size == 0:
        return
    if ids.dtype.kind in "iu":
        if ids.min() >= 0 and int(ids.max()) < count:
            return
    else:
        with np.errstate(invalid="ignore"):
            _refuse(ids, ids % 1 != 0, name, "ids must be whole numbers")
    if count == LIMIT:
        rule = f"ids must be from 0 to {LIMIT - 1:,}; np.unique(ids, return_inverse=True) renumbers"
    else:
        rule = f"there are only {count}, numbered from 0"
    # A NumPy scalar, since a Python int would be rounded to the precision of float32 ids.
    _refuse(ids, (ids < 0) | (ids >= np.float64(count)), name, rule)


def _refuse(ids: np.ndarray, wrong: np.ndarray, name: str, rule: str) -> None:
    if np.any(wrong):
        place = np.unravel_index(np.argmax(wrong), ids.shape)
        row = f" in row {place[0]}" if place else ""
        raise ValueError(f"{name} holds the id {ids[place]}{row}, but {rule}.")
