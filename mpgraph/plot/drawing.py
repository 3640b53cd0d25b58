"""Circles and arrows: one part of a graph, drawn in one or more panels at the same scale."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from mpgraph.graph import Graph
from mpgraph.graph.features import as_dense
from mpgraph.plot import layout
from mpgraph.plot.canvas import INK, Picture, ink_on, literal

MAX_NODES, MAX_EDGES = 300, 2000
RADIUS = 17  # A node's, in points, where there is room.
LARGEST = 11, 9  # A figure's size in inches.
MOST_LABELS = 40  # More numbers than this on the edges would hide each other.


class Drawing:
    """Some nodes of a graph, in rising order, and some edges among them, by id."""

    def __init__(self, g: Graph, nodes: np.ndarray, edge_ids: np.ndarray, positions: Any) -> None:
        if not 0 < len(nodes) <= MAX_NODES or len(edge_ids) > MAX_EDGES:
            raise ValueError(
                f"This picture would have {len(nodes):,} nodes and {len(edge_ids):,} edges; it can "
                f"have 1 to {MAX_NODES} nodes and up to {MAX_EDGES:,} edges. Draw a part: "
                "mp.plot.graph(g, into=node), fewer hops, or mp.sampling.subgraph."
            )
        self.nodes, self.edge_ids = nodes, edge_ids
        ends = np.stack([ids[edge_ids] for ids in g.topology.ids.values()], axis=1)
        edges = nodes.searchsorted(ends)
        if positions is None:
            self.points = layout.place(edges, len(nodes))
        else:
            positions = as_dense(positions).astype(float)
            if positions.shape != (g.num_nodes, 2) or not np.isfinite(positions).all():
                raise ValueError(
                    f"positions has shape {positions.shape}; expected a finite x and y for each "
                    f"of {g.num_nodes} nodes."
                )
            self.points = positions[nodes]
        self.radius = layout.node_radius(edges, self.points)
        self.curves = layout.route(edges, self.points, self.radius)
        marks = np.concatenate([self.points, layout.along(self.curves, 0.5)])
        margin = 1.4 * self.radius
        self.low, self.high = marks.min(axis=0) - margin, marks.max(axis=0) + margin
        self.zoom = 1.0  # Below 1 if the panels had to shrink to fit.

    def panels(self, titles: Sequence[str], margin: float = 0) -> tuple[Picture, list[Any]]:
        """A figure with a panel for each title, and `margin` more inches for a legend."""
        size = (self.high - self.low) / self.radius * RADIUS / 72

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
        panels = [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]
        for axes, title in zip(panels, titles):
            axes.set(xlim=(self.low[0], self.high[0]), ylim=(self.low[1], self.high[1]), aspect=1)
            axes.set_title(literal(title), fontsize=11)
            axes.set_axis_off()
        return figure, panels

    def draw_nodes(self, axes: Any, colours: Sequence[Any], captions: Sequence[str] = ()) -> None:
        """Each node's id, over its caption if it has one."""
        for i, (point, colour) in enumerate(zip(self.points, colours)):
            axes.add_patch(Circle(point, self.radius, fc=colour, ec=INK, lw=self.zoom, zorder=3))
            lines = [(str(self.nodes[i]), 0.0, 12, "bold")]
            if captions:
                lines = [(f"#{self.nodes[i]}", 0.45, 8, "normal"), (captions[i], -0.2, 11, "bold")]
            for text, rise, size, weight in lines:
                fitting = min(size, 42 / len(text)) * self.zoom**0.7
                if self.zoom > 0.3:
                    style = {"size": fitting, "weight": weight, "color": ink_on(colour)}
                    x, y = point[0], point[1] + rise * self.radius
                    axes.text(x, y, text, ha="center", va="center_baseline", zorder=4, **style)

    def draw_edges(
        self, axes: Any, colours: Sequence[Any], widths: Any = 1.2, captions: Sequence[str] = ()
    ) -> None:
        """An arrow from each source to its destination."""
        codes = [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4]
        widths = np.broadcast_to(widths, len(self.curves)) * self.zoom**0.5
        for curve, colour, width in zip(self.curves, colours, widths):
            # Matplotlib aims the head along the last control point, and shortens the line for it.
            head = (11 + 1.5 * width) * self.zoom**0.5
            style = {"color": colour, "lw": width, "mutation_scale": head, "joinstyle": "miter"}
            axes.add_patch(FancyArrowPatch(path=Path(curve, codes), arrowstyle="-|>", **style))
        if len(captions) <= MOST_LABELS and self.zoom > 0.45:
            box = {"boxstyle": "round,pad=0.12", "fc": "white", "ec": "none", "alpha": 0.9}
            for point, text in zip(layout.along(self.curves, 0.45), captions):
                axes.text(*point, text, ha="center", va="center", size=9 * self.zoom**0.4, bbox=box)
