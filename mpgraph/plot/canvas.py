"""What all the pictures share: a figure that needs no display, and colours."""

import io
from typing import Any

import numpy as np

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.colors import to_rgb
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("mp.plot needs matplotlib: pip install matplotlib") from error

INK, FAINT, PLAIN = "#333333", "#cccccc", "#dbe7f3"


class Picture(Figure):
    """A Figure that a notebook shows. It stays out of pyplot, so it opens no window."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def given_panels(ax: Any, count: int) -> tuple[Figure, list[Any]]:
    """The user's Axes as a list, and the figure that they are in."""
    panels = list(np.ravel(ax))
    if len(panels) != count or not all(isinstance(axes, Axes) for axes in panels):
        raise ValueError(
            f"This picture has {count} panel{'s' * (count > 1)}, so ax must be {count} matplotlib "
            f"Axes: figure, ax = plt.subplots(1, {count})."
        )
    return panels[0].figure.figure, panels  # The first may be a subfigure.


def add_legend(axes: Any, handles: list[Any], is_shared: bool) -> Any:
    """To the right of the figure, or of `axes` if the figure has the user's other plots too."""
    # Named outright, since a label with a leading _ would be skipped.
    names = [handle.get_label() for handle in handles]
    style = {"frameon": False, "ncols": 1 + len(handles) // 18}
    if is_shared:
        return axes.legend(handles, names, loc="center left", bbox_to_anchor=(1, 0.5), **style)
    return axes.figure.legend(handles, names, loc="outside right center", **style)


def class_colour(i: int) -> Any:
    """Ten strong colours, then their ten pale versions, and then the same again."""
    return colormaps["tab20"](2 * (i % 10) + i // 10 % 2)


def ink_on(colour: Any) -> str:
    """The colour of text that can be read on this background."""
    return "black" if np.dot(to_rgb(colour), (0.299, 0.587, 0.114)) > 0.5 else "white"


def literal(text: Any) -> str:
    """The user's text, in which matplotlib must not take $...$ for a formula."""
    return str(text).replace("$", r"\$")
