"""Pictures of training and of what was learnt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpgraph.graph.features import as_dense
from mpgraph.plot.canvas import (
    FAINT,
    Figure,
    Picture,
    add_legend,
    class_colour,
    given_panels,
    literal,
)
from mpgraph.plot.inputs import as_classes

CURVES = ("train_loss", "val_loss", "train_accuracy", "val_accuracy")
MARKERS = "o^sDv"
TSNE_ROWS = range(100, 5001)  # Fewer have no clusters to speak of, and more take minutes.


def training_curves(history: Mapping[str, Sequence[float]], *, ax: Any = None) -> Figure:
    """Loss and accuracy by epoch, side by side.

    Args:
        history: A list per epoch under any of "train_loss", "val_loss", "train_accuracy" and
            "val_accuracy", as in the result of `mp.training.fit`. Accuracies are fractions.
        ax: Two matplotlib Axes to draw in.
    """
    if not isinstance(history, Mapping):
        raise TypeError(
            f"Expected a dict such as {{'train_loss': losses}}, not a {type(history).__name__}."
        )
    if not any(key in history for key in CURVES):
        raise KeyError(f"The history has {list(history)}; expected some of {list(CURVES)}.")
    figure, both = given_panels(Picture(8, 3.2).subplots(1, 2) if ax is None else ax, 2)
    panels = dict(zip(("loss", "accuracy"), both))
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


def embeddings(
    x: Any,
    labels: Any,
    class_names: Sequence[str] | None = None,
    *,
    method: str | None = None,
    ax: Any = None,
) -> Figure:
    """A point for each row of `x`, coloured by class.

    Args:
        x: `[N, F]`. Two columns are drawn as they are, and more are reduced to two.
        labels: `[N]` classes, as numbers or text. Rows with a negative number are grey.
        class_names: The legend's name for each class number.
        method: "tsne" keeps near rows near, which shows clusters. "pca" takes the first two
            principal components, which is quick and keeps the scale. The default is "tsne" for
            100 to 5,000 rows, and "pca" for fewer or more.
        ax: The matplotlib Axes to draw in.
    """
    points = as_dense(x).astype(float)
    labels, names = as_classes(labels, class_names)
    if points.ndim != 2 or points.shape[1] < 2 or not 1 < len(points) == len(labels):
        raise ValueError(
            f"x has shape {points.shape} and there are {len(labels)} labels; expected [N, F] "
            "with N and F at least 2, and a label for each row."
        )
    if not np.isfinite(points).all():
        raise ValueError("x holds NaN or infinity, which has no place in a picture.")
    figure, [axes] = given_panels(Picture(7, 4.2).subplots() if ax is None else ax, 1)
    points, axis_name = in_the_plane(points, method)

    style: dict[str, Any] = {"s": np.clip(12_000 / len(points), 2, 40), "linewidths": 0}
    dots = []
    if (labels < 0).any():
        dots.append(axes.scatter(*points[labels < 0].T, color=FAINT, label="no label", **style))
    for i, label in enumerate(np.unique(labels[labels >= 0])):
        look = {"color": class_colour(i), "marker": MARKERS[i // 10 % len(MARKERS)], **style}
        dots.append(axes.scatter(*points[labels == label].T, label=literal(names[label]), **look))
    axes.set(xlabel=f"first {axis_name}", ylabel=f"second {axis_name}")
    axes.spines[["top", "right"]].set_visible(False)
    for handle in add_legend(axes, dots, is_shared=ax is not None).legend_handles:
        handle.set_sizes([40])
    return figure


def in_the_plane(points: np.ndarray, method: str | None) -> tuple[np.ndarray, str]:
    """`[N, 2]`, and what to call its axes."""
    if method not in (None, "pca", "tsne"):
        raise ValueError(f"method is {method!r}; expected 'tsne' or 'pca'.")
    if points.shape[1] == 2:
        return points, "column"
    wants_tsne = method == "tsne" or (method is None and len(points) in TSNE_ROWS)
    if wants_tsne and np.ptp(points, axis=0).any():  # Equal rows have no clusters to find.
        from sklearn.manifold import TSNE

        tsne = TSNE(perplexity=min(30, len(points) / 4), max_iter=500, random_state=0)
        return tsne.fit_transform(points), "t-SNE axis"
    points = points - points.mean(axis=0)
    return points @ np.linalg.svd(points, full_matrices=False).Vh[:2].T, "principal component"
