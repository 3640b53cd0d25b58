"""What the commands share: the flags that name files, and checks on them."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def add_file_arguments(group: Any, required: bool) -> None:
    add = group.add_argument
    add("--edges", metavar="FILE", required=required, help="the edge list")
    add("--nodes", metavar="FILE", required=required, help="the node table")
    add("--source", metavar="COLUMN", help="the column that edges start from")
    add("--target", metavar="COLUMN", help="the column that edges lead to")
    add("--weight", metavar="COLUMN", help="the column of edge weights (default: 'weight')")


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of the named arguments that the user set."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def check_outputs(outputs: Iterable[str], inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy a file."""
    taken = [Path(name).resolve() for name in inputs]
    for name in outputs:
        path = Path(name).resolve()
        if path.is_dir() or name.endswith(("/", os.sep)):
            raise ValueError(f"{name!r} is a folder; name a file to write.")
        if path.exists() and not path.is_file():
            continue
        if any(path == other or same_file(path, other) for other in taken):
            raise ValueError(
                f"{name} is also an input or another output, and would be overwritten; "
                "choose another name."
            )
        if path.exists() and not os.access(path, os.W_OK):  # A rename would replace it even so.
            raise ValueError(f"Cannot write {name}: it is read-only.")
        if not os.path.exists(name) and not os.access(path.parent, os.W_OK):
            raise ValueError(f"Cannot write {name}: its folder is missing or read-only.")
        taken.append(path)


def same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def check_plot(path: str) -> None:
    """Find out before the work, not after, whether the plot can be drawn."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise ImportError("--plot needs matplotlib: pip install matplotlib") from None
    if plot_format(path) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot {path}: end the name in .png, .svg or .pdf.")


def plot_format(path: str) -> str:
    return Path(path).suffix[1:].lower()
