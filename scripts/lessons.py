"""Reading and running the lessons of docs/course.

A lesson is Markdown, and each of its `python` blocks is a cell. What a cell shows follows it:

    an `output` block       a part of what it prints
    a `py` block            all that it prints, which is source code
    ![...](name.png)        the figure that it ends with, or that its closing `plt.show()` shows
    <!-- name.html -->      the walkthrough that it ends with, which is live on the site
"""

import ast
import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jupytext
import matplotlib.pyplot as plt

COURSE = Path(__file__).parents[1] / "docs" / "course"
MADE = COURSE / "made"  # What build_site.py makes of the lessons. Git ignores it.
LESSONS = sorted(COURSE.glob("[0-9]*.md"), key=lambda path: int(path.name.split("-")[0]))

PICTURE = re.compile(r"^!\[.*\]\((\S+\.png)\)\n", re.M)
WALKTHROUGH = re.compile(r"^<!-- (\S+\.html) -->\n", re.M)
PRINTED = re.compile(r"^```(?:output|py)\n(.*?)^```\n", re.M | re.S)
LINK = re.compile(r"\[([^][]+)\]\(\S+\.md(#[\w-]+)?\)")
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


class Cell(NamedTuple):
    """A block of code, and the lesson's text from there to the next one."""

    code: str
    after: str


def cells(page: Path) -> list[Cell]:
    _, *parts = re.split(r"(?ms)^```python\n(.*?)^```\n", page.read_text("utf-8"))
    return [Cell(*pair) for pair in zip(parts[::2], parts[1::2])]


def execute(code: str, names: dict[str, Any]) -> Any:
    """Run code, and return the value of its last statement if that is an expression."""
    module = ast.parse(code)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<cell>", "exec"), names)
    return last and eval(ast.unparse(last), names)


def run(some: list[Cell]) -> Iterator[tuple[Cell, str, Any]]:
    """Run cells in turn, as a notebook does. Yields each with what it printed and what it shows."""
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for cell in some:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            shown = execute(cell.code.replace("plt.show()", "plt.gcf()"), names)
        plt.close("all")
        yield cell, printed.getvalue(), shown


def notebook(lesson: Path) -> Any:
    """The lesson without what its cells will show, and with links to other pages as plain text."""
    text = lesson.read_text("utf-8")
    for shown in PICTURE, WALKTHROUGH, PRINTED:
        text = shown.sub("", text)
    book = jupytext.reads(re.sub(r"```\n{3,}", "```\n\n", LINK.sub(r"\1", text)), "md")
    book.metadata = {"kernelspec": KERNEL}
    return book
