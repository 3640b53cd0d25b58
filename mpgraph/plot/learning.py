"""Pictures of training and of what was learnt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpgraph.graph.features import as_dense
from mpgraph.plot.canvas import FAINT, Figure, Picture, literal

CURVES = ("train_loss", "val_loss", "train_accuracy", "val_accuracy")
MARKERS = "o^sDv"


def training_curves(history: Mapping[str, Sequence[float]]) -> Figure:
    """Loss and accuracy by epoch, side by side.

    Args:
        history: A list per epoch under any of "train_loss", "val_loss", "train_accuracy" and
            "val_accuracy", as in the result of `mp.training.fit`. Accuracies are fractions.
    """
    if not isinstance(history, Mapping):
        raise TypeError(
            f"Expected a dict such as {{'train_loss': losses}}, not a {type(history).__name__}."
        )
    if not any(key in history for key in CURVES):
        raise KeyError(f"The history has {list(history)}; expected some of {list(CURVES)}.")
    figure = Picture(8, 3.2)
    panels = dict(zip(("loss", "accuracy"), figure.subplots(1, 2)))
    for measure, axes in panels.items():
        for part, name, colour in ("train", "training", "C0"), ("val", "validation", "C1"):
            values = as_dense(history.get(f"{part}_{measure}", [])).astype(float)
            if np.isfinite(values).any():
                marker = "o" if len(values) == 1 else ""
                axes.plot(1 + np.arange(len(values)), values, marker, color=colour, label=name)
                axes.legend(frameon=False)
        axes.set(xlabel="epoch", ylabel=measure)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    panels["accuracy"].set_ylim(0, 1.02)
    panels["accuracy"].yaxis.set_major_formatter("{x:.0%}")
    return figure


def embeddings(x: Any, labels: Any, class_names: Sequence[str] | None = None) -> Figure:
    """A point for each row of `x`, coloured by class.

    Args:
        x: `[N, F]`. With more than two columns, it is drawn on its first two principal components.
        labels: `[N]` class numbers. Rows with a negative one are grey.
        class_names: The legend's name for each class.
    """
    points, labels = as_dense(x).astype(float), as_dense(labels).reshape(-1)
    if points.ndim != 2 or points.shape[1] < 2 or not 1 < len(points) == len(labels):
        raise ValueError(
            f"x has shape {points.shape} and there are {len(labels)} labels; expected [N, F] "
            "with N and F at least 2, and a label for each row."
        )
    if not np.isfinite(points).all():
        raise ValueError("x holds NaN or infinity, which has no place in a picture.")
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels are {labels.dtype}; give class numbers, and names in class_names.")
    if class_names is not None and labels.max() >= len(class_names):
        raise ValueError(f"There is a class {labels.max()}, but only {len(class_names)} names.")
    axis_name = "column"
    if points.shape[1] > 2:
        points = points - points.mean(axis=0)
        points = points @ np.linalg.svd(points, full_matrices=False).Vh[:2].T
        axis_name = "principal component"

    figure = Picture(7, 4.2)
    axes = figure.subplots()
    style: dict[str, Any] = {"s": np.clip(12_000 / len(points), 2, 40), "linewidths": 0}
    if (labels < 0).any():
        axes.scatter(*points[labels < 0].T, color=FAINT, label="no label", **style)
    for i, label in enumerate(np.unique(labels[labels >= 0])):
        name = literal(label if class_names is None else class_names[label])
        marker = MARKERS[i // 10 % len(MARKERS)]  # There are ten colours.
        own = points[labels == label]
        axes.scatter(own[:, 0], own[:, 1], color=f"C{i}", marker=marker, label=name, **style)
    axes.set(xlabel=f"first {axis_name}", ylabel=f"second {axis_name}")
    axes.spines[["top", "right"]].set_visible(False)
    columns = 1 + len(axes.collections) // 18
    # Named outright, since a label with a leading _ would be skipped.
    dots = list(axes.collections)
    names = [str(some.get_label()) for some in dots]
    legend = figure.legend(dots, names, loc="outside right center", frameon=False, ncols=columns)
    for handle in legend.legend_handles:
        handle.set_sizes([40])  # type: ignore[union-attr]
    return figure
