"""Pictures of a report. An implementation has the same colour and marker in every panel."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from mpgraph.bench import tables
from mpgraph.bench.roofs import CACHES

Rows = Sequence[Any]  # Results that have a time.
# The fields that tell one problem from another, and how a title shows each.
_TITLES = {
    "operation": "{}",
    "graph": "{}",
    "order": "{} order",
    "skew": "skew {}",
    "dtype": "{}",
    "threads": "threads: {}",
    "width": "width {}",
    "num_nodes": "{:,} nodes",
    "num_edges": "{:,} edges",
}
_AXES = {
    "width": "floats per row",
    "threads": "threads",
    "skew": "skew of the degrees",
    "num_edges": "edges",
    "num_nodes": "nodes",
    "order": "order of the nodes",
}
_MARKERS = "osD^vP*X<>p"


@rc_context({"text.parse_math": False, "font.size": 9})  # A user's name may have dollar signs.
def draw(rows: Rows, roofs: Mapping[int, Mapping[str, float]], kind: str | None) -> Figure:
    if kind == "ratios":
        return _ratios(rows)
    rows = [row for row in rows if row.seconds]
    if not rows:
        raise ValueError("No row has a time, so there is nothing to plot.")
    if kind == "roofline":
        return _roofline(rows, roofs)
    if kind == "size":
        kind = "num_edges" if _distinct(rows, "num_edges") > 1 else "num_nodes"
    if kind is None:
        kind = max(_AXES, key=lambda axis: _distinct(rows, "graph", axis))
        if _distinct(rows, "graph", kind) == _distinct(rows, "graph"):
            kind = "times"
    return _times(rows) if kind == "times" else _curves(rows, kind)


def _distinct(rows: Rows, *names: str) -> int:
    return len(set(map(attrgetter(*names), rows)))


def _title(row: Any, names: Sequence[str]) -> str:
    shown = [name for name in names if getattr(row, name) is not None]
    return ", ".join(_TITLES[name].format(getattr(row, name)) for name in shown)


def _telling_apart(rows: Rows, within: Sequence[str]) -> list[str]:
    """The fields in which rows differ although they agree in `within` and in the fields before."""
    names: list[str] = []
    for name in _TITLES:
        if _distinct(rows, *within, *names, name) > _distinct(rows, *within, *names):
            names.append(name)
    return names


def _panels(rows: Rows, within: str) -> dict[str, list[Any]]:
    fixed = _fixed_while_growing(rows) if within == "num_edges" else []
    names = [*fixed, *_telling_apart(rows, [within, *fixed])]
    return tables.grouped(rows, lambda row: _title(row, names))


def _fixed_while_growing(rows: Rows) -> list[str]:
    """Two families of graphs get a panel each, even if they have no number of edges in common."""
    return [
        names[-1]
        for names in (["graph"], ["graph", "num_nodes"])
        if _distinct(rows, *names, "num_edges") > _distinct(rows, *names)
        and _distinct(rows, names[-1]) > 1
    ]


def _grid(
    rows: Rows,
    panels: Mapping[str, Rows],
    height: float,
    draw_panel: Callable[[Any, Rows, dict[str, dict]], None],
) -> Figure:
    """Panels in a roughly square grid, under what they have in common, and above one legend."""
    names = dict.fromkeys(row.implementation for row in rows)
    styles: dict[str, dict] = {
        name: {"color": f"C{i}", "marker": _MARKERS[i % len(_MARKERS)]}
        for i, name in enumerate(names)
    }
    down = math.ceil(len(panels) / math.ceil(math.sqrt(len(panels) * height / 3)))
    across = math.ceil(len(panels) / down)
    width = max(8, 3.8 * across)
    figure = Figure((width, max(4.5, height * down + 1.3)), layout="constrained")
    for i, (title, part) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, i)
        axes.set_title(textwrap.fill(title, 45), fontsize=9)
        axes.grid(alpha=0.3)
        draw_panel(axes, part, styles)
    in_common = _title(rows[0], [name for name in _TITLES if _distinct(rows, name) == 1])
    figure.suptitle(textwrap.fill(in_common.replace(", given order", ""), int(12 * width)))
    handles = [Line2D([], [], linestyle="", **style) for style in styles.values()]
    figure.legend(handles, names, loc="outside lower center", ncols=int(width / 1.6), frameon=False)
    return figure


def _plain_numbers(axis: Any) -> None:
    """Label a logarithmic axis 0.1, 0.2, 0.5, 1, as densely as its range allows."""
    low, high = sorted(axis.get_view_interval())
    steps = range(1, 10) if high < 5 * low else (1, 2, 5) if high < 300 * low else (1,)
    axis.set_major_locator(LogLocator(subs=list(steps)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _milliseconds(rows: Rows) -> np.ndarray:
    """The medians, the lower quartiles and the upper ones."""
    return 1e3 * np.array([(row.seconds, *row.quartiles) for row in rows]).T


def _curves(rows: Rows, axis: str) -> Figure:
    value = attrgetter(axis)
    rows = [row for row in rows if value(row) is not None]
    if _distinct(rows, axis) < 2:
        raise ValueError(f"A curve against {axis} needs a run with at least two values of it.")
    _, lows, highs = _milliseconds(rows)

    def panel(axes: Any, part: Rows, styles: dict[str, dict]) -> None:
        for name, line in tables.grouped(part, attrgetter("implementation")).items():
            if axis != "order":
                line.sort(key=value)
            x, (median, low, high) = list(map(value, line)), _milliseconds(line)
            axes.plot(x, median, markersize=4, **styles[name])
            axes.fill_between(x, low, high, color=styles[name]["color"], alpha=0.2, linewidth=0)
        axes.set(xlabel=_AXES[axis], ylabel="ms per call", yscale="log")
        axes.set_ylim(lows.min() / 1.2, highs.max() * 1.2)
        _plain_numbers(axes.yaxis)
        if axis not in ("order", "skew"):
            ticks = sorted(set(map(value, part)))
            ticks = ticks[:: math.ceil(len(ticks) / (9 if ticks[-1] < 1e4 else 4))]
            axes.set_xscale("log")
            axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
            axes.set_xticks([], minor=True)

    return _grid(rows, _panels(rows, axis), 2.8, panel)


def _times(rows: Rows) -> Figure:
    operations = list(dict.fromkeys(row.operation for row in rows))
    _, lows, highs = _milliseconds(rows)

    def panel(axes: Any, part: Rows, styles: dict[str, dict]) -> None:
        for name, dots in tables.grouped(part, attrgetter("implementation")).items():
            shift = 0.7 * ((list(styles).index(name) + 0.5) / len(styles) - 0.5)
            places = [operations.index(row.operation) + shift for row in dots]
            median, low, high = _milliseconds(dots)
            axes.plot(median, places, linestyle="", **styles[name])
            axes.hlines(places, low, high, color=styles[name]["color"])
        is_first = axes.get_subplotspec().is_first_col()
        axes.set_yticks(range(len(operations)), operations if is_first else [""] * len(operations))
        axes.set(xscale="log", ylim=(len(operations) - 0.5, -0.5))
        axes.set_xlim(lows.min() / 1.5, highs.max() * 1.5)
        axes.set_xlabel("ms per call (further left is faster)")
        for place in range(1, len(operations), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
        _plain_numbers(axes.xaxis)

    return _grid(rows, _panels(rows, "operation"), 1.2 + 0.35 * len(operations), panel)


def _roofline(rows: Rows, roofs: Mapping[int, Mapping[str, float]]) -> Figure:
    rows = [row for row in rows if row.gflops_per_second and row.threads in roofs]
    if not rows:
        raise ValueError(
            "A roofline needs the bytes and FLOPs that mp.bench.run records, and these rows have "
            "none. They are a layer's, or from an older version."
        )

    def intensity(row: Any) -> float:
        return row.gflops_per_second / row.gb_per_second

    def panel(axes: Any, part: Rows, styles: dict[str, dict]) -> None:
        limits, peak = roofs[part[0].threads], roofs[part[0].threads][part[0].dtype]
        left, right = min(map(intensity, part)) / 10, 4 * max(1, peak / limits["memory"])
        for level in (*CACHES, "memory"):
            speed = limits[level]
            axes.plot([left, peak / speed, right], [left * speed, peak, peak], color="gray", lw=1)
            label = f"  {level} {speed:.0f} GB/s"
            slope = {"rotation": math.degrees(math.atan(speed)), "transform_rotates_text": True}
            axes.text(left, left * speed, label, rotation_mode="anchor", va="bottom", **slope)
        axes.text(right, peak, f"{peak:.0f} GFLOP/s ", ha="right", va="bottom")
        for row in part:
            hollow = styles[row.implementation] | {"fillstyle": "none", "markersize": 8}
            axes.plot(intensity(row), row.gflops_per_second, **hollow)
        axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(None, 2 * peak))
        axes.set(xlabel="FLOPs per byte", ylabel="GFLOP/s")
        _plain_numbers(axes.xaxis)
        _plain_numbers(axes.yaxis)

    return _grid(rows, _panels(rows, "implementation"), 3.8, panel)


def _ratios(rows: Rows) -> Figure:
    """One bar for each case, growing from 1x."""
    duels: list[Any] = [duel for duel in tables.duels(rows) if duel.ratio]
    if not duels:
        raise ValueError("No case has a second implementation, so there is no ratio to plot.")
    figure = Figure((10, 1.3 + 0.21 * len(duels)), layout="constrained")
    axes, places, ratios = figure.subplots(), range(len(duels)), [duel.ratio for duel in duels]
    colors = ["#d95f02" if ratio < 1 else "#1b9e77" for ratio in ratios]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colors)
    names = _telling_apart([duel.ours for duel in duels], ["implementation"]) or ["operation"]
    labels = [f"{_title(duel.ours, names)}  vs {duel.best.implementation}" for duel in duels]
    axes.set_yticks(places, labels)
    axes.set(xscale="log", ylim=(len(duels) - 0.4, -0.6))
    axes.set_xlabel("the best other over mpgraph (left of 1, mpgraph loses)")
    _plain_numbers(axes.xaxis)
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.secondary_yaxis("right").set_yticks(places, [f"{tables.digits(x)}x" for x in ratios])
    return figure
