"""What all the pictures share: a figure that needs no display, and colours."""

import io
from typing import Any

import numpy as np

try:
    from matplotlib.colors import to_rgb
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("mp.plot needs matplotlib: pip install 'mpgraph[plot]'") from error

INK, FAINT, PLAIN = "#333333", "#cccccc", "#dbe7f3"


class Picture(Figure):
    """A Figure that a notebook shows. It stays out of pyplot, so it opens no window."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def ink_on(colour: Any) -> str:
    """The colour of text that can be read on this background."""
    return "black" if np.dot(to_rgb(colour), (0.299, 0.587, 0.114)) > 0.5 else "white"


def literal(text: Any) -> str:
    """The user's text, in which matplotlib must not take $...$ for a formula."""
    return str(text).replace("$", r"\$")
