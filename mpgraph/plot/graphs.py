"""Pictures of a graph and of the values on it. Arrows point the way that messages go."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from mpgraph.csr.ids import as_count
from mpgraph.plot.canvas import FAINT, INK, PLAIN, Figure, add_legend, class_colour, literal
from mpgraph.plot.drawing import Drawing
from mpgraph.plot.inputs import MOST_PANELS, NamedGraph, as_classes
from mpgraph.teaching.tables import number

WHOLE_NODES = 40  # Up to this size, the nodes outside a receptive field are drawn too.
POSITIVE, NEGATIVE = "#1f4e8c", "#b2182b"
BAR, LEGEND = 0.9, 2.1  # The inches that a colour bar and a legend take.


def graph(
    g: Any,
    values: Any = None,
    weights: Any = None,
    *,
    labels: Any = None,
    class_names: Sequence[str] | None = None,
    into: Any = None,
    positions: Any = None,
    arrows: bool = False,
    colorbar: bool = True,
    title: str = "",
    ax: Any = None,
) -> Figure:
    """Draw a graph of up to 300 nodes, or the edges into some nodes of any graph.

    Args:
        g: A Graph or a NetworkX graph.
        values: A number for each node, shown as a tag and a colour. It may be an array, `[N]` or
            `[N, 1]`, a dict by node, or the name of a node feature. Text is taken as `labels`.
        weights: A number for each edge, such as attention, or the name of an edge feature. It is
            shown as text and width. `[E, H]` and `[E, H, 1]` give a panel for each head.
        labels: Each node's class, as a number or text, given like `values`. Each class has a
            colour. Nodes with a negative number are grey.
        class_names: The legend's name for each class number.
        into: A node or a list of nodes. Only the edges that arrive there are drawn.
        positions: Where to put the nodes: `[N, 2]`, or a dict such as NetworkX's layouts return.
        arrows: Draw arrows even if the graph is undirected, which otherwise gets plain lines.
        colorbar: Show the scale of `values`.
        title: Text above the picture.
        ax: The matplotlib Axes to draw in, or one for each head.
    """
    named = NamedGraph(g)
    heads = None if weights is None else named.per_head(weights)
    drawing = Drawing(named, *part_of(named, into), positions, arrows, heads)
    if values is not None:
        values = named.per_node(values, "values")
        if values.dtype.kind in "OSU" and labels is None:
            labels, values = values, None
    shown = np.zeros(0) if values is None else values[drawing.nodes].astype(float)
    titles = [title]
    if heads is not None and heads.shape[1] > 1:
        titles = [f"{title}{', ' * bool(title)}head {i}" for i in range(heads.shape[1])]

    colours, margin = [PLAIN] * len(drawing.nodes), 0.0
    if labels is not None:
        classes, names = as_classes(named.per_node(labels, "labels"), class_names)
        (colours, legend), margin = class_colours(classes, drawing.nodes, names), LEGEND
    elif values is not None:
        colours, margin = list(scale_of(shown).to_rgba(shown)), BAR * colorbar
    figure, panels = drawing.panels(titles, ax, margin, tags=values is not None)
    for i, axes in enumerate(panels):
        drawing.draw_nodes(axes, colours, captions(shown))
        if heads is None:
            drawing.draw_edges(axes, [INK] * len(drawing.edge_ids))
        else:
            draw_weights(drawing, axes, heads[drawing.edge_ids], i)
    if labels is not None:
        add_legend(panels[-1], legend, is_shared=ax is not None)
    elif values is not None and colorbar:
        add_colorbar(panels[-1], scale_of(shown))
    return figure


def rounds(
    g: Any,
    values: Sequence[Any],
    titles: Sequence[str] | None = None,
    *,
    positions: Any = None,
    arrows: bool = False,
    colorbar: bool = True,
    ax: Any = None,
) -> Figure:
    """The graph once for each round, side by side, on one scale of colours.

    The arguments not listed here are those of `graph`.

    Args:
        values: For each round, a number for each node.
        titles: One for each panel; by default "start", "round 1" and so on.
        ax: A matplotlib Axes for each round.
    """
    if titles is None:
        titles = [f"round {i}" if i else "start" for i in range(len(values))]
    if not 0 < len(values) <= MOST_PANELS or len(titles) != len(values):
        raise ValueError(
            f"There are {len(values)} rounds and {len(titles)} titles; expected 1 to "
            f"{MOST_PANELS} rounds, and a title for each."
        )
    named = NamedGraph(g)
    drawing = Drawing(named, *part_of(named, None), positions, arrows)
    table = np.array([named.per_node(x, f"values[{i}]") for i, x in enumerate(values)], float)
    scale = scale_of(table)
    figure, panels = drawing.panels(titles, ax, BAR * colorbar, tags=True)
    for axes, row in zip(panels, table):
        drawing.draw_nodes(axes, list(scale.to_rgba(row)), captions(row))
        drawing.draw_edges(axes, [INK] * len(drawing.edge_ids))
    if colorbar:
        add_colorbar(panels[-1], scale)
    return figure


def receptive_field(
    g: Any,
    node: Any,
    hops: int = 2,
    *,
    positions: Any = None,
    arrows: bool = False,
    ax: Any = None,
) -> Figure:
    """The nodes whose features reach `node` within `hops` rounds, coloured by distance.

    The arguments not listed here are those of `graph`.

    Args:
        g: The graph. If it has over 40 nodes, the rest of it is left out.
        node: Where the messages end.
        hops: The number of rounds, which is a model's number of layers.
    """
    named = NamedGraph(g)
    src, dst = named.graph.topology.ids.values()
    hops, start = as_count(hops, "hops"), named.ids(node, "node")
    distance = np.full(len(named.names), np.inf)
    distance[start] = 0
    for hop in range(hops):
        senders = src[distance[dst] == hop]
        if not len(senders):
            break
        distance[senders] = np.minimum(distance[senders], hop + 1)
    carries = distance[dst] < hops
    nodes, edge_ids = np.flatnonzero(distance <= hops), np.flatnonzero(carries)
    if len(distance) <= WHOLE_NODES:
        nodes, edge_ids = part_of(named, None)
    drawing = Drawing(named, nodes, edge_ids, positions, arrows)
    if not drawing.arrows:
        carries |= distance[src] < hops  # A line stands for both directions.

    distances, counts = np.unique(distance, return_counts=True)
    furthest = max(distance[distance <= hops].max(), 1)
    colour = {
        d: colormaps["YlOrRd"](0.85 - 0.7 * d / furthest) for d in distances[distances <= hops]
    }
    figure, [axes] = drawing.panels([""], ax, LEGEND)
    drawing.draw_nodes(axes, [colour.get(d, "white") for d in distance[drawing.nodes]])
    drawing.draw_edges(axes, [INK if used else FAINT for used in carries[drawing.edge_ids]])
    legend = [
        Patch(fc=colour.get(d, "white"), ec=INK, label=f"{distance_name(d)} ({count:,})")
        for d, count in zip(distances, counts)
    ]
    add_legend(axes, legend, is_shared=ax is not None)
    return figure


def distance_name(distance: float) -> str:
    names = {0: "the node itself", 1: "1 hop", np.inf: "out of reach"}
    return names.get(distance, f"{distance:.0f} hops")


def part_of(named: NamedGraph, into: Any) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the nodes and of the edges to draw."""
    src, dst = named.graph.topology.ids.values()
    if into is None:
        return np.arange(len(named.names)), np.arange(len(src))
    receivers = named.ids(into, "into")
    edge_ids = np.flatnonzero(np.isin(dst, receivers))
    return np.union1d(receivers, src[edge_ids]), edge_ids


def draw_weights(drawing: Drawing, axes: Any, heads: np.ndarray, head: int) -> None:
    """One head's weights, with widths on a scale that fits all heads."""
    weights = heads[:, head]
    widths = 0.4 + 3.2 * np.nan_to_num(abs(weights) / largest(heads)).clip(max=1)
    colours = [NEGATIVE if weight < 0 else POSITIVE for weight in weights]
    drawing.draw_edges(axes, colours, widths, captions(weights))


def class_colours(classes: np.ndarray, nodes: np.ndarray, names: Any) -> tuple[list, list]:
    """The colour of each of `nodes`, and their legend. A class has one colour in every part."""
    known = np.unique(classes[classes >= 0])
    colour = {label: class_colour(i) for i, label in enumerate(known)}
    drawn = np.maximum(classes[nodes].astype(np.int64), -1)
    legend = [
        Patch(fc=colour.get(c, FAINT), ec=INK, label=literal(names[c] if c >= 0 else "no label"))
        for c in np.unique(drawn)
    ]
    return [colour.get(c, FAINT) for c in drawn], legend


def largest(values: np.ndarray) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0)) or 1.0


def scale_of(values: np.ndarray) -> ScalarMappable:
    """White at 0, blue above and red below."""
    top = largest(values)
    bottom = -top if (values < 0).any() else 0
    shades = colormaps["RdBu"](0.5 + 0.42 * np.linspace(bottom / top, 1, 255))
    return ScalarMappable(Normalize(bottom, top), ListedColormap(shades).with_extremes(bad=FAINT))


def add_colorbar(axes: Any, scale: ScalarMappable) -> None:
    """To the right of `axes`, with a width in inches, whatever the picture's size."""
    inches = axes.figure.dpi_scale_trans + ScaledTranslation(1, 0, axes.transAxes)
    beside = blended_transform_factory(inches, axes.transAxes)
    bar = axes.inset_axes((0.1, 0.15, 0.13, 0.7), transform=beside)
    axes.figure.colorbar(scale, cax=bar)
    bar.tick_params(labelsize=9)


def captions(values: np.ndarray) -> list[str]:
    return [number(x, decimals=2 if abs(x) >= 0.01 else 3) for x in values]
