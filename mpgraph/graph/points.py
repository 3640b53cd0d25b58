"""Edges between points that lie near each other, found with SciPy's KD-tree.

A batch is one search: each graph gets a further coordinate, far from those of the others. In a
periodic box that is skewed, or small beside the radius, the points are wrapped into the box, and
*images* of them are laid around it, as far out as a neighbour can be.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mpgraph.csr.ids import LIMIT, as_count
from mpgraph.graph.features import Features, as_dense
from mpgraph.graph.periodic import SHIFT
from mpgraph.runtime import empty, get_num_threads

WORTH_THREADS = 1 << 14  # Neighbours to find.
EDGES_PER_RUN = 1 << 12
MARGIN = 1 + 1e-9  # So that rounding loses no point at the very edge of a search.
Pair = tuple[np.ndarray, np.ndarray]


class Images(NamedTuple):
    """Row i is the point `nodes[i]` plus `shifts[i]`, `steps[i]` boxes away from the box itself."""

    nodes: np.ndarray
    steps: np.ndarray
    shifts: np.ndarray


def as_points(positions: Any) -> np.ndarray:
    """Checked `[N, D]` floats."""
    points = _finite_numbers(positions, "positions")
    if points.ndim != 2 or not points.shape[1]:
        raise ValueError(f"positions has shape {points.shape}, but must be [points, coordinates].")
    return points if points.dtype.kind == "f" else points.astype(float)


def near_edges(
    points: np.ndarray, radius: Any, k: Any, starts: np.ndarray | None, box: Any
) -> tuple[np.ndarray, np.ndarray, Features]:
    """The int32 sources and destinations of `Graph.from_points`, and its edge features."""
    if radius is None and k is None:
        raise TypeError("from_points needs radius=, k= or both.")
    radius = math.inf if radius is None else _as_radius(radius)
    k = None if k is None else as_count(k, "k")
    graphs = None if starts is None else np.arange(len(starts) - 1).repeat(np.diff(starts))
    if box is None:
        return *_search(points, graphs, radius, k), {}
    box = _as_box(box, points.shape[1], starts)
    if box.ndim == 1:
        # The tree itself wraps around such a box, but finds only the nearest image of a point.
        reach = min(box.tolist()) / 2 / MARGIN
        if radius <= reach or k is not None:
            wrapped = points % box % box  # Twice, since -1e-20 % 1 rounds to 1.
            src, dst = _search(wrapped, graphs, min(radius, reach), k, box)
            if radius <= reach or (k is not None and len(src) == k * len(points)):
                return src, dst, {SHIFT: _nearest_shifts(points, src, dst, box)}
        box = np.diag(box)
    cells = np.broadcast_to(box, (1 if starts is None else len(starts) - 1, *box.shape[-2:]))
    periodic = Periodic(points, graphs, cells)
    src, dst, shift = periodic.within(radius) if k is None else periodic.nearest(k, radius)
    return src, dst, {SHIFT: shift}


def _search(
    points: np.ndarray, graphs: np.ndarray | None, radius: float, k: int | None, box: Any = None
) -> Pair:
    """The sources and destinations, in open space or in a `box` that the points lie within."""
    points, radius = _set_apart(points, graphs, radius)
    # For the tree, an axis of length 0 does not repeat.
    tree = _tree(points, box if box is None or graphs is None else np.append(box, 0))
    if k is None:
        return _both_ways(tree.query_pairs(radius, output_type="ndarray"), graphs)
    largest = len(points) if graphs is None else int(np.bincount(graphs).max(initial=0))
    _, found = _nearest(tree, len(points), min(k, max(largest - 1, 0)), radius)
    return _edges_to_rows(found, len(points))


def _nearest_shifts(
    points: np.ndarray, src: np.ndarray, dst: np.ndarray, box: np.ndarray
) -> np.ndarray:
    """The whole number of boxes that brings each source nearest to its destination."""
    shifts = empty((len(src), len(box)), points.dtype)
    fractions = np.ascontiguousarray((points / box).T)  # NumPy is slow on short rows.
    # In runs, so that what is computed on the way stays in the cache.
    for first in range(0, len(src), EDGES_PER_RUN):
        run = slice(first, first + EDGES_PER_RUN)
        steps = np.rint(fractions.take(dst[run], axis=1) - fractions.take(src[run], axis=1))
        shifts[run] = (steps * box[:, None]).T
    return shifts


class Periodic:
    """Points in boxes that repeat without end. The rows of `cells[g]` span the box of graph g."""

    def __init__(self, points: np.ndarray, graphs: np.ndarray | None, cells: np.ndarray) -> None:
        self.points, self.graphs, self.cells = points, graphs, cells
        inverses = np.linalg.inv(cells)
        # The distance between each pair of opposite faces.
        self.heights = 1 / np.linalg.norm(inverses, axis=1)
        self.wraps, self.fractions = np.divmod(self._times(points, inverses, slice(None)), 1)

    def within(self, radius: float) -> tuple[np.ndarray, ...]:
        """The sources, destinations and shifts of the edges no longer than `radius`."""
        count = len(self.points)
        images = self._images(radius)
        # A pair that crosses a face is met from both of its ends, so half of the images will do.
        first_step = images.steps[np.arange(len(images.nodes)), (images.steps != 0).argmax(axis=1)]
        images = Images(*(array[first_step >= 0] for array in images))
        places, radius = self._places(images, radius)
        inside = _tree(places[:count])
        crossing = inside.sparse_distance_matrix(
            _tree(places[count:]), radius, output_type="ndarray"
        )
        pairs = np.concatenate(
            [
                inside.query_pairs(radius, output_type="ndarray"),
                np.stack([crossing["i"], crossing["j"] + count], axis=1),
            ]
        )
        return self._edges(images, *_both_ways(pairs, self.graphs))

    def nearest(self, k: int, radius: float) -> tuple[np.ndarray, ...]:
        """As `within`, for the edges from the `k` nearest images of points to each point."""
        count, width = self.points.shape
        sizes = count if self.graphs is None else np.bincount(self.graphs, None, len(self.cells))
        # Evenly spread points have plenty of neighbours within this reach. If not, it is doubled.
        volume = np.abs(np.linalg.det(self.cells)) * (k + 8) / np.maximum(sizes, 1)
        reach = np.minimum(volume ** (1 / width), self.heights.min(axis=1))
        while True:
            reach = np.minimum(reach, radius)
            images = self._images(reach[:, None])
            places, bound = self._places(images, reach.max())
            distances, found = _nearest(_tree(places), count, k, bound)
            owners = np.zeros(count, int) if self.graphs is None else self.graphs
            too_short = owners[distances.max(axis=1, initial=0) > reach[owners]]
            too_short = too_short[reach[too_short] < radius]
            if not len(too_short):
                return self._edges_by_steps(images, *_edges_to_rows(found, len(places)))
            reach[too_short] *= 2

    def _images(self, reach: Any) -> Images:
        """The wrapped points, and then all of their other images within `reach` of the box."""
        count, width = self.points.shape
        margins = self._of(reach * MARGIN / self.heights, slice(None))
        lows = np.ceil(-margins - self.fractions)
        choices = np.floor(1 + margins - self.fractions) - lows + 1
        totals = choices.prod(axis=1)
        if not totals.sum() <= LIMIT:
            raise ValueError(
                f"A search as far as {np.max(reach):g} spans too many copies of a box that is "
                f"{self.heights.min():g} across. Are they in the same units?"
            )
        # A point's images are numbered from 0, and each number has a digit for each axis.
        totals = totals.astype(np.int64)
        nodes = np.arange(count).repeat(totals)
        numbers = np.arange(len(nodes)) - (totals.cumsum() - totals)[nodes]
        steps = lows.take(nodes, axis=0)
        for axis in range(width):
            numbers, digits = np.divmod(numbers, choices[:, axis].astype(np.int64)[nodes])
            steps[:, axis] += digits
        order = np.argsort(steps.any(axis=1), kind="stable")
        nodes, steps = nodes[order], steps.take(order, axis=0)
        shifts = self._times(steps - self.wraps.take(nodes, axis=0), self.cells, nodes)
        return Images(nodes, steps, shifts)

    def _places(self, images: Images, radius: float) -> tuple[np.ndarray, float]:
        places = self.points.take(images.nodes, axis=0) + images.shifts
        return _set_apart(
            places, None if self.graphs is None else self.graphs[images.nodes], radius
        )

    def _edges(self, images: Images, src: np.ndarray, dst: np.ndarray) -> tuple[np.ndarray, ...]:
        """Edges between images, as edges between nodes with a shift."""
        nodes, shifts = images.nodes.astype(np.int32), images.shifts.astype(self.points.dtype)
        shift = shifts.take(src, axis=0)
        shift -= shifts.take(dst, axis=0)
        return nodes.take(src), nodes.take(dst), shift

    def _edges_by_steps(
        self, images: Images, src: np.ndarray, dst: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """As `_edges`, where an edge and its reverse were found through different images.

        Their shifts must still be exact opposites, so whole steps are subtracted before rounding.
        """
        nodes = images.nodes.astype(np.int32)
        steps = np.ascontiguousarray((images.steps - self.wraps.take(nodes, axis=0)).T)
        shift = empty((len(src), len(steps)), self.points.dtype)
        for first in range(0, len(src), EDGES_PER_RUN):
            run = slice(first, first + EDGES_PER_RUN)
            counts = steps.take(src[run], axis=1) - steps.take(dst[run], axis=1)
            cells = self._of(self.cells, dst[run]).reshape(-1, *self.cells.shape[1:])
            # Not a matrix product, whose rounding may depend on a row's position.
            shift[run] = np.transpose(sum(map(np.multiply, counts, cells.transpose(1, 2, 0))))
        return nodes.take(src), nodes.take(dst), shift

    def _of(self, values: np.ndarray, nodes: Any) -> np.ndarray:
        """A value for each graph, as each of `nodes` sees it."""
        return values[0] if self.graphs is None else values.take(self.graphs[nodes], axis=0)

    def _times(self, rows: np.ndarray, matrices: np.ndarray, nodes: Any) -> np.ndarray:
        """Each row times the matrix of its node's graph."""
        if self.graphs is None:
            return rows @ matrices[0]
        return np.einsum("ni,nij->nj", rows, self._of(matrices, nodes))


def _as_radius(radius: Any) -> float:
    if not isinstance(radius, int | float):
        number = as_dense(radius)
        if number.ndim or number.dtype.kind not in "iuf":
            raise TypeError(f"radius must be a single number, not {radius!r}.")
    if not radius >= 0:
        raise ValueError(f"radius is {radius}, but must be 0 or more.")
    return float(radius)


def _as_box(box: Any, width: int, starts: np.ndarray | None) -> np.ndarray:
    """`[D]` lengths; or edge vectors as rows, `[D, D]`, or `[graphs, D, D]` for a batch."""
    box = _finite_numbers(box, "box").astype(float)
    each = () if starts is None else (len(starts) - 1,)
    if box.shape in [(), (width,), (*each, width)]:
        if box.min() <= 0:
            raise ValueError(f"box has a side of length {box.min()}, but each must be above 0.")
        return np.full(width, box) if box.ndim < 2 else box[:, None] * np.eye(width)
    if box.shape != (*each, width, width):
        forms = f"[{width}, {width}] edge vectors"
        if each:
            forms = f"a box for each graph: {[*each, width]} or {[*each, width, width]}"
        raise ValueError(
            f"box has shape {box.shape}, but must be a length, {width} lengths, or {forms}."
        )
    if np.any(np.linalg.matrix_rank(box) < width):
        raise ValueError("box has no volume: one of its edge vectors is a combination of the rest.")
    return box


def _finite_numbers(values: Any, name: str) -> np.ndarray:
    array = as_dense(values)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        rows = np.atleast_1d(array)
        row = np.argwhere(~np.isfinite(rows))[0, 0]
        raise ValueError(f"{name} must be finite, but row {row} is {rows[row]}.")
    return array


def _set_apart(
    points: np.ndarray, graphs: np.ndarray | None, radius: float
) -> tuple[np.ndarray, float]:
    """The points with a coordinate for their graph, and a radius that reaches no other graph."""
    if graphs is None:
        return points, radius
    extent = float(points.max()) - float(points.min()) if len(points) else 0
    span = 2 * extent * math.sqrt(points.shape[1]) or 1.0
    return np.column_stack([points, graphs * 2 * span]), min(radius, span)


def _tree(points: np.ndarray, box: np.ndarray | None = None) -> Any:
    import scipy.spatial

    # Splitting at the middle, not at the median, builds in half the time and searches as fast.
    return scipy.spatial.cKDTree(points, balanced_tree=False, boxsize=box)


def _nearest(tree: Any, count: int, k: int, radius: float) -> Pair:
    """The distances and ids of the `k` others nearest to each of the tree's first `count` points.

    Where there are too few within `radius`, the id is `tree.n`.
    """
    size = as_count(count * k, "The number of edges")
    workers = get_num_threads() if size >= WORTH_THREADS else 1
    # The tree compares squares, and leaves out what lies at the bound itself.
    bound = radius * MARGIN + 1e-150
    answer = tree.query(tree.data[:count], k + 1, distance_upper_bound=bound, workers=workers)
    distances, found = (array.reshape(count, k + 1) for array in answer)
    # A point finds itself first, unless others lie on it. Then the first of those takes its place.
    if len(twins := (found[:, 0] != np.arange(count)).nonzero()[0]):
        found[twins] = np.where(found[twins] == twins[:, None], found[twins, :1], found[twins])
    if radius < math.inf:
        found[distances > radius] = tree.n
    return distances[:, 1:], found[:, 1:]


def _edges_to_rows(found: np.ndarray, none: int) -> Pair:
    """An edge to each row from each of its entries, other than `none`."""
    src = found.astype(np.int32).reshape(-1)
    dst = np.arange(len(found), dtype=np.int32).repeat(found.shape[1])
    is_edge = src != none
    return (src, dst) if np.count_nonzero(is_edge) == len(src) else (src[is_edge], dst[is_edge])


def _both_ways(pairs: np.ndarray, graphs: np.ndarray | None) -> Pair:
    """An edge for each pair, followed by its reverse. A batch has them graph by graph."""
    pairs = pairs.astype(np.int32)
    if graphs is not None:
        pairs = pairs.take(graphs.take(pairs[:, 0]).argsort(kind="stable"), axis=0)
    src = pairs.reshape(-1)
    dst = np.empty_like(src)
    dst[::2], dst[1::2] = src[1::2], src[::2]
    return src, dst
