"""Circles, lines and arrows: one part of a graph, drawn in one or more panels at the same scale."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Circle, FancyArrowPatch, PathPatch
from matplotlib.path import Path

from mpgraph.plot.canvas import INK, Figure, Picture, given_panels, ink_on, literal
from mpgraph.plot.inputs import NamedGraph
from mpgraph.teaching import layout

MAX_NODES, MAX_EDGES = 300, 2000
RADIUS = 16  # A node's, in points, where there is room.
LEAST_RADIUS = 1 / 75  # As a share of the drawing's size. Crowded nodes overlap but stay visible.
LARGEST = 10, 7  # A figure's size in inches.
MOST_LABELS = 40  # More numbers than this on the edges would hide each other.
CENTRED = {"ha": "center", "va": "center_baseline"}


class Drawing:
    """Some nodes of a graph, in rising order, and some edges among them, by id.

    `rows` has what will be shown on each edge, if edges differ. Unless `arrows` is true, an edge
    and its opposite become one line if all edges pair up with equal rows. `edge_ids` then has one
    edge of each pair.
    """

    def __init__(
        self,
        named: NamedGraph,
        nodes: np.ndarray,
        edge_ids: np.ndarray,
        positions: Any,
        arrows: bool,
        rows: np.ndarray | None = None,
    ) -> None:
        if not 0 < len(nodes) <= MAX_NODES or len(edge_ids) > MAX_EDGES:
            raise ValueError(
                f"This picture would have {len(nodes):,} nodes and {len(edge_ids):,} edges; it can "
                f"have 1 to {MAX_NODES} nodes and up to {MAX_EDGES:,} edges. Draw a part: "
                "mp.plot.graph(g, into=node), fewer hops, or mp.sampling.subgraph."
            )
        edges = nodes.searchsorted(named.graph.edges[edge_ids])
        rows = np.zeros((len(edges), 0)) if rows is None else rows[edge_ids]
        self.arrows = arrows or not is_undirected(edges, rows)
        if not self.arrows:
            kept = edges[:, 0] <= edges[:, 1]
            edges, edge_ids = edges[kept], edge_ids[kept]
        self.nodes, self.edge_ids = nodes, edge_ids
        self.names = [literal(named.names[v]) for v in nodes]
        if positions is None:
            self.points = layout.place(edges, len(nodes))
        else:
            self.points = layout.given_points(positions, named.names, nodes)
        # By area and not by the longer side, so that nodes in a long row do not cover their edges.
        least = LEAST_RADIUS * math.sqrt(np.ptp(self.points, axis=0).prod())
        self.radius = max(layout.node_radius(edges, self.points), least)
        self.curves = layout.route(edges, self.points, self.radius)
        self.sides = layout.free_sides(edges, self.points, self.curves)
        self.zoom = 1.0  # Below 1 if the panels had to shrink to fit.

    def panels(
        self, titles: Sequence[str], ax: Any, margin: float = 0, tags: bool = False
    ) -> tuple[Figure, list[Any]]:
        """A panel for each title. A new figure has `margin` more inches for a legend."""
        marks = np.concatenate([self.points, layout.along(self.curves, 0.5)])
        border = (2.6 if tags else 1.4) * self.radius
        low, high = marks.min(axis=0) - border, marks.max(axis=0) + border
        size = (high - low) / self.radius * RADIUS / 72
        if ax is None:
            figure, panels = self._new_panels(titles, size, margin)
        else:
            figure, panels = given_panels(ax, len(titles))
            self.zoom = min(1, *(panels[0].bbox.size / figure.dpi / size))
        for axes, title in zip(panels, titles):
            axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect=1)
            axes.set_axis_off()
            if title:
                axes.set_title(literal(title), fontsize=11)
        return figure, panels

    def _new_panels(
        self, titles: Sequence[str], size: np.ndarray, margin: float
    ) -> tuple[Figure, list[Any]]:
        def zoom_with(columns: int) -> float:
            return min(1, *(LARGEST / (size * (columns, math.ceil(len(titles) / columns)))))

        # The fewest rows that cost little size, filled evenly.
        best = max(map(zoom_with, range(1, len(titles) + 1)))
        columns = max(n for n in range(1, len(titles) + 1) if zoom_with(n) >= 0.7 * best)
        rows = math.ceil(len(titles) / columns)
        columns = math.ceil(len(titles) / rows)
        self.zoom = zoom_with(columns)
        width, height = (size * self.zoom + (0.15, 0.15 + 0.3 * any(titles))) * (columns, rows)
        figure = Picture(max(width, 2.5) + margin, max(height, 1.5))
        return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]

    def draw_nodes(self, axes: Any, colours: Sequence[Any], tags: Sequence[str] = ()) -> None:
        """A circle always holds the node's name, and a tag on its rim holds its value."""
        rim = max(self.zoom, 0.6)
        for point, colour, name in zip(self.points, colours, self.names):
            axes.add_patch(Circle(point, self.radius, fc=colour, ec=INK, lw=rim, zorder=3))
            if self.zoom > 0.3:
                size = min(12, 42 / max(len(name), 1)) * self.zoom**0.7
                axes.text(*point, name, size=size, color=ink_on(colour), zorder=4, **CENTRED)
        if self.zoom > 0.4:
            box = {"boxstyle": "round,pad=0.2", "fc": "#fff6d6", "ec": "#b59a3d", "lw": 0.6}
            style = {"size": 10 * self.zoom**0.6, "weight": "bold", "bbox": box, "zorder": 5}
            for point, side, text in zip(self.points, self.sides, tags):
                reach = self.radius * np.array([1.15 + 0.22 * len(text), 1.45])
                axes.text(*(point + side * reach), text, color=INK, **style, **CENTRED)

    def draw_edges(
        self, axes: Any, colours: Sequence[Any], widths: Any = 1.2, captions: Sequence[str] = ()
    ) -> None:
        """An arrow from each source to its destination, or a line for each pair of edges."""
        codes = [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
        widths = np.broadcast_to(widths, len(self.curves)) * self.zoom**0.5
        for curve, colour, width in zip(self.curves, colours, widths):
            path = Path(curve, codes)
            if not self.arrows:
                axes.add_patch(PathPatch(path, ec=colour, lw=width, fill=False, alpha=0.7))
                continue
            # Matplotlib aims the head along the last control point, and shortens the line for it.
            head = (11 + 1.5 * width) * self.zoom**0.5
            style = {"color": colour, "lw": width, "mutation_scale": head, "joinstyle": "miter"}
            axes.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", **style))
        if len(captions) <= MOST_LABELS and self.zoom > 0.45:
            box = {"boxstyle": "round,pad=0.12", "fc": "white", "ec": "none", "alpha": 0.9}
            for point, text, colour in zip(layout.along(self.curves, 0.45), captions, colours):
                axes.text(*point, text, size=9 * self.zoom**0.4, color=colour, bbox=box, **CENTRED)


def is_undirected(edges: np.ndarray, rows: np.ndarray) -> bool:
    """Whether each edge has an opposite with the same row, in the same order if it is repeated."""
    between = defaultdict(list)
    for (u, v), row in zip(edges.tolist(), rows):
        between[u, v].append(row)
    return all(
        len(there) == len(between.get((v, u), ())) and np.allclose(there, between[v, u], atol=0)
        for (u, v), there in between.items()
    )
