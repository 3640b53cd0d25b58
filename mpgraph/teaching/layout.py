"""Where a drawing's nodes stand, and the curves that its edges follow."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpgraph.graph.features import as_dense


def place(edges: np.ndarray, count: int) -> np.ndarray:
    """`[count, 2]`: Kamada and Kawai's layout of each connected part, the parts set in rows."""
    import networkx as nx  # On use, since it is slow to import.

    whole = nx.empty_graph(count)
    whole.add_edges_from(edges[edges[:, 0] != edges[:, 1]].tolist())
    points, corner, row_height = np.zeros((count, 2)), np.zeros(2), 0.0
    row_width = 2.5 * math.sqrt(count)
    for members in sorted(map(sorted, nx.connected_components(whole)), key=len, reverse=True):
        part = whole.subgraph(members)
        found = nx.kamada_kawai_layout(part, pos=nx.spring_layout(part, seed=0))
        placed = _upright(found, part.edges, members)
        width, height = placed.max(axis=0)
        if corner[0] and corner[0] + width > row_width:
            corner, row_height = np.array([0, corner[1] + row_height + 1]), 0.0
        points[members] = corner + placed
        corner[0] += width + 1
        row_height = max(row_height, height)
    return points * (1, -1)


def given_points(positions: Any, names: Sequence[Any], nodes: np.ndarray) -> np.ndarray:
    """The points of `nodes`, from the user's `[N, 2]` array or dict by name."""
    expected = f"expected a finite x and y for each of {len(names)} nodes."
    if isinstance(positions, Mapping):
        points = as_dense(by_name(positions, [names[v] for v in nodes], "positions"))
    else:
        points = as_dense(positions)
        if points.shape != (len(names), 2):
            raise ValueError(f"positions has shape {points.shape}; {expected}")
        points = points[nodes]
    points = points.astype(float)
    if points.shape != (len(nodes), 2) or not np.isfinite(points).all():
        raise ValueError(f"positions holds something other than points; {expected}")
    return points


def by_name(mapping: Mapping, names: Sequence[Any], argument: str) -> list[Any]:
    """A dict's entry for each name."""
    if missing := [name for name in names if name not in mapping]:
        raise ValueError(f"{argument} has no entry for {missing[0]!r}; give one for each.")
    return [mapping[name] for name in names]


def _upright(found: dict[int, np.ndarray], edges: Any, members: list[int]) -> np.ndarray:
    """Edges about 1 long, the long side level, and the lowest id on the left."""
    if len(members) == 1:
        return np.zeros((1, 2))
    points = np.array([found[v] for v in members])
    points /= np.mean([np.linalg.norm(found[u] - found[v]) for u, v in edges])
    points -= points.mean(axis=0)
    points = points @ np.linalg.svd(points, full_matrices=False).Vh.T
    points *= np.where(points[0] > 0, -1, 1)
    return points - points.min(axis=0)


def node_radius(edges: np.ndarray, points: np.ndarray) -> float:
    """As large as leaves room for an arrow on a typical edge, and keeps near nodes apart."""
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1, initial=np.inf)
    if not np.isfinite(nearest).any():
        return 1.0
    lengths = distances[edges[:, 0], edges[:, 1]]
    typical = np.median(lengths[lengths > 0] if lengths.any() else nearest)
    return float(min(0.18 * typical, 0.36 * np.quantile(nearest, 0.1)))


def route(edges: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    """`[E, 4, 2]`: each edge's cubic Bezier curve, from the rim of one node to that of the other.

    An edge bends to its right if it would hide another edge or cross a node.
    """
    pairs = [(u, v) for u, v in edges.tolist()]
    total, drawn, curves = Counter(pairs), Counter[tuple[int, int]](), []
    for u, v in pairs:
        twin = drawn[u, v]
        drawn[u, v] += 1
        if u == v:
            others = edges[(edges == u).any(axis=1)]
            angle = _free_angle(points[others[others != u]] - points[u])
            curves.append(_loop(points[u], angle, radius, twin))
            continue
        start, end = points[u], points[v]
        aside = 3.2 if _is_blocked(start, end, points, radius) else 1.1 * (total[v, u] > 0)
        right = _unit(end - start)[::-1] * (1, -1)
        control = (start + end) / 2 + (aside + 2.2 * twin) * radius * right
        start, end = (x + radius * _unit(control - x) for x in (start, end))
        curves.append([start, (start + 2 * control) / 3, (end + 2 * control) / 3, end])
    return np.array(curves).reshape(-1, 4, 2)


def along(curves: np.ndarray, t: float) -> np.ndarray:
    """The point of each curve at `t`, from 0 to 1."""
    return np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]) @ curves


def free_sides(edges: np.ndarray, points: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """`[N, 2]`: for each node, a unit vector to the side where a tag hides the fewest edges."""
    rims = curves[:, [0, 3]]
    angles = [_free_angle(rims[edges == v] - point) for v, point in enumerate(points)]
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)


def _is_blocked(start: np.ndarray, end: np.ndarray, points: np.ndarray, radius: float) -> bool:
    direction = _unit(end - start)
    ahead, aside = (points - start) @ direction, (points - start) @ (direction[::-1] * (1, -1))
    between = (ahead > radius) & (ahead < np.linalg.norm(end - start) - radius)
    return bool((between & (abs(aside) < 0.7 * radius)).any())


def _free_angle(directions: np.ndarray) -> float:
    """The middle of the widest angle between these vectors."""
    x, y = directions.T
    if not len(x):
        return math.pi / 2
    angles = np.sort(np.arctan2(y, x))
    gaps = np.diff(angles, append=angles[0] + 2 * math.pi)
    return float(angles[gaps.argmax()] + gaps.max() / 2)


def _loop(centre: np.ndarray, angle: float, radius: float, twin: int) -> list[np.ndarray]:
    reach = 3.4 + 1.3 * twin
    polar = [(1, -0.45), (reach, -0.6), (reach, 0.6), (1, 0.45)]
    return [
        centre + radius * r * np.array([math.cos(angle + turn), math.sin(angle + turn)])
        for r, turn in polar
    ]
