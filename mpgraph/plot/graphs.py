"""Pictures of a graph and of the values on it. Arrows point the way that messages go."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Patch

from mpgraph.csr.ids import as_count, as_id_list
from mpgraph.graph import Graph
from mpgraph.graph.features import as_dense
from mpgraph.graph.graph import require_graph
from mpgraph.plot.canvas import FAINT, INK, PLAIN, Figure
from mpgraph.plot.drawing import Drawing
from mpgraph.teaching.tables import number

WHOLE_NODES = 40  # Up to this size, the nodes outside a receptive field are drawn too.
MOST_PANELS = 16
POSITIVE, NEGATIVE = "#1f4e8c", "#b2182b"


def graph(
    g: Graph,
    values: Any = None,
    weights: Any = None,
    *,
    into: Any = None,
    positions: Any = None,
    title: str = "",
) -> Figure:
    """Draw a graph of up to 300 nodes, or the edges into some nodes of any graph.

    Args:
        g: The graph.
        values: A number for each node, `[N]` or `[N, 1]`, shown as text and colour.
        weights: A number for each edge, such as attention, shown as text and width. `[E, H]` and
            `[E, H, 1]` give a panel for each head.
        into: A node or a list of nodes. Only the edges that arrive there are drawn.
        positions: `[N, 2]`, where to put the nodes.
        title: Text above the picture.
    """
    drawing = part_of(g, into, positions)
    heads = None if weights is None else per_head(weights, g.num_edges)[drawing.edge_ids].T
    titles = [title]
    if heads is not None and len(heads) > 1:
        titles = [f"{title}{', ' * bool(title)}head {i}" for i in range(len(heads))]
    shown = None if values is None else per_node(values, g, "values")[drawing.nodes]
    figure, panels = drawing.panels(titles)
    for i, axes in enumerate(panels):
        if shown is None:
            drawing.draw_nodes(axes, [PLAIN] * len(drawing.nodes))
        else:
            drawing.draw_nodes(axes, shades(shown, shown), captions(shown))
        if heads is None:
            drawing.draw_edges(axes, [INK] * len(drawing.edge_ids))
        else:
            widths = 0.4 + 3.2 * np.nan_to_num(abs(heads[i]) / largest(heads)).clip(max=1)
            colours = [NEGATIVE if weight < 0 else POSITIVE for weight in heads[i]]
            drawing.draw_edges(axes, colours, widths, captions(heads[i]))
    return figure


def rounds(
    g: Graph, values: Sequence[Any], titles: Sequence[str] | None = None, *, positions: Any = None
) -> Figure:
    """The graph once for each round, side by side, on one scale of colours.

    Args:
        g: The graph.
        values: For each round, a number for each node.
        titles: One for each panel; by default "start", "round 1" and so on.
        positions: `[N, 2]`, where to put the nodes.
    """
    if titles is None:
        titles = [f"round {i}" if i else "start" for i in range(len(values))]
    if not 0 < len(values) <= MOST_PANELS or len(titles) != len(values):
        raise ValueError(
            f"There are {len(values)} rounds and {len(titles)} titles; expected 1 to "
            f"{MOST_PANELS} rounds, and a title for each."
        )
    drawing = part_of(g, None, positions)
    table = np.array([per_node(x, g, f"values[{i}]") for i, x in enumerate(values)])
    figure, panels = drawing.panels(titles)
    for axes, row in zip(panels, table):
        drawing.draw_nodes(axes, shades(row, table), captions(row))
        drawing.draw_edges(axes, [INK] * g.num_edges)
    return figure


def receptive_field(g: Graph, node: int, hops: int = 2, *, positions: Any = None) -> Figure:
    """The nodes whose features reach `node` within `hops` rounds, coloured by distance.

    Args:
        g: The graph. If it has over 40 nodes, the rest of it is left out.
        node: Where the messages end.
        hops: The number of rounds, which is a model's number of layers.
        positions: `[N, 2]`, where to put the nodes.
    """
    src, dst = require_graph(g).topology.ids.values()
    hops, start = as_count(hops, "hops"), as_id_list(node, g.num_nodes, "node")
    distance = np.full(g.num_nodes, np.inf)
    distance[start] = 0
    for hop in range(hops):
        senders = src[distance[dst] == hop]
        if not len(senders):
            break
        distance[senders] = np.minimum(distance[senders], hop + 1)
    carries = distance[dst] < hops
    if g.num_nodes <= WHOLE_NODES:
        drawing = part_of(g, None, positions)
    else:
        drawing = Drawing(g, np.flatnonzero(distance <= hops), np.flatnonzero(carries), positions)

    distances, counts = np.unique(distance, return_counts=True)
    furthest = max(distance[distance <= hops].max(), 1)
    colour = {
        d: colormaps["YlOrRd"](0.85 - 0.7 * d / furthest) for d in distances[distances <= hops]
    }
    figure, [axes] = drawing.panels([""], margin=2.1)
    drawing.draw_nodes(axes, [colour.get(d, "white") for d in distance[drawing.nodes]])
    drawing.draw_edges(axes, [INK if used else FAINT for used in carries[drawing.edge_ids]])
    legend = [
        Patch(fc=colour.get(d, "white"), ec=INK, label=f"{distance_name(d)} ({count:,})")
        for d, count in zip(distances, counts)
    ]
    figure.legend(handles=legend, loc="outside right center", frameon=False)
    return figure


def distance_name(distance: float) -> str:
    names = {0: "the node itself", 1: "1 hop", np.inf: "out of reach"}
    return names.get(distance, f"{distance:.0f} hops")


def part_of(g: Graph, into: Any, positions: Any) -> Drawing:
    src, dst = require_graph(g).topology.ids.values()
    if into is None:
        return Drawing(g, g.nodes, np.arange(g.num_edges), positions)
    receivers = as_id_list(into, g.num_nodes, "into")
    edge_ids = np.flatnonzero(np.isin(dst, receivers))
    return Drawing(g, np.union1d(receivers, src[edge_ids]), edge_ids, positions)


def per_node(values: Any, g: Graph, name: str) -> np.ndarray:
    array = as_dense(values).astype(float)
    if array.shape[:1] != (g.num_nodes,) or array.size != g.num_nodes:
        raise ValueError(
            f"{name} has shape {array.shape}; expected one number for each of {g.num_nodes} nodes. "
            "Of several features, pick one: x[:, 0]."
        )
    return array.reshape(-1)


def per_head(weights: Any, num_edges: int) -> np.ndarray:
    array = as_dense(weights).astype(float)
    heads = int(np.prod(array.shape[1:]))
    if array.shape[:1] != (num_edges,) or not 0 < heads <= MOST_PANELS:
        raise ValueError(
            f"weights has shape {array.shape}; expected a row for each of {num_edges} edges, with "
            f"1 to {MOST_PANELS} numbers in it."
        )
    return array.reshape(num_edges, heads)


def largest(values: np.ndarray) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0)) or 1.0


def shades(values: np.ndarray, everything: np.ndarray) -> list[Any]:
    """White at 0, blue above and red below, on a scale that fits `everything`."""
    scale = largest(everything)
    return [colormaps["RdBu"](0.5 + 0.42 * x / scale) if np.isfinite(x) else FAINT for x in values]


def captions(values: np.ndarray) -> list[str]:
    return [number(x, decimals=2 if abs(x) >= 0.01 else 3) for x in values]
