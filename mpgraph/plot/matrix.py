"""The adjacency matrix beside the CSR arrays that store it."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Rectangle

from mpgraph.graph.core import GraphCore
from mpgraph.plot.canvas import FAINT, INK, Figure, Picture, given_panels
from mpgraph.plot.inputs import NamedGraph

MAX_NODES, MAX_EDGES = 20, 40
CELL = 0.36  # Inches.
CENTRED: dict[str, Any] = {"ha": "center", "va": "center_baseline"}


def csr(g: Any, end: str = "dst", *, ax: Any = None) -> Figure:
    """The adjacency matrix and `g.csr(end)`, with one colour for each row.

    Args:
        g: A Graph, BiGraph or NetworkX graph with up to 20 nodes and 40 edges.
        end: "dst" has a row for each destination, which is the order in which `recv` reads the
            edges. "src" has one for each source.
        ax: The matplotlib Axes to draw in.
    """
    if not isinstance(g, GraphCore):
        g = NamedGraph(g).graph
    if max(g.topology.num_nodes.values()) > MAX_NODES or g.num_edges > MAX_EDGES:
        raise ValueError(
            f"{g!r} is too large to draw cell by cell; the most is {MAX_NODES} nodes and "
            f"{MAX_EDGES} edges. Take a part with mp.sampling.subgraph."
        )
    indptr, indices, edge_ids = g.csr(end)
    other = "src" if end == "dst" else "dst"
    height, width = g.topology.num_nodes[end], g.topology.num_nodes[other]
    rows = np.arange(height).repeat(np.diff(indptr))
    matrix = np.zeros((height, width), int)
    np.add.at(matrix, (rows, indices), 1)
    colours = [colormaps["Set3"]((v + 2) % 12) for v in range(height)]

    left = width + 3.5  # Of the arrays. One unit is one cell, and y runs down.
    right, bottom = left + max(height + 1, len(indices)) + 0.5, max(height, 5) + 0.3
    if ax is None:
        ax = Picture((right + 2) * CELL, (bottom + 2) * CELL).subplots()
    figure, [axes] = given_panels(ax, 1)
    axes.set(xlim=(-2, right), ylim=(bottom, -2), aspect=1)
    axes.set_axis_off()

    def cell(x: float, y: float, value: int, colour: Any) -> None:
        axes.add_patch(Rectangle((x, y), 1, 1, fc=colour or "white", ec="#999999", lw=0.6))
        axes.text(x + 0.5, y + 0.5, str(value), color="black" if colour else FAINT, **CENTRED)

    def note(x: float, y: float, text: Any, size: int = 8, **style: Any) -> None:
        axes.text(x, y, str(text), color=INK, size=size, **(CENTRED | style))

    names = {"src": "source u", "dst": "destination v"}
    note(width / 2, -1.3, names[other], size=10)
    note(-1.3, height / 2, names[end], size=10, rotation=90, va="center")
    for u in range(width):
        note(u + 0.5, -0.4, u)
    for v in range(height):
        note(-0.4, v + 0.5, v)
        for u, count in enumerate(matrix[v]):
            cell(u, v, count, colours[v] if count else None)

    by_row = [colours[v] for v in rows]
    for y, name, array, fills in (
        (0, "indptr", indptr, [*colours, "white"]),
        (2.8, "indices", indices, by_row),
        (4, "edge_ids", edge_ids, by_row),
    ):
        note(left - 0.3, y + 0.5, name, size=10, ha="right", family="monospace")
        for i, (value, fill) in enumerate(zip(array, fills)):
            cell(left + i, y, value, fill)
    for v, start in enumerate(indptr):
        note(left + v + 0.5, -0.4, v if v < height else "end")
        arrow = {"arrowstyle": "-|>", "color": INK, "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", (left + start, 2.8), (left + v + 0.5, 1), arrowprops=arrow)
    return figure
