"""Redraw the course's pictures, and paste in the source code that its cells print.

python scripts/draw_course.py        every lesson
python scripts/draw_course.py 3 7    lessons 3 and 7
"""

import sys
from pathlib import Path

from lessons import COURSE, LESSONS, PICTURE, cells, run
from matplotlib.figure import Figure
from PIL import Image


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=130)
    # With a palette, the file is a third of the size.
    Image.open(path).convert("RGB").quantize(256).save(path, optimize=True)


def redraw(lesson: Path) -> None:
    text = lesson.read_text("utf-8")
    for cell, printed, shown in run(cells(lesson)):
        for name in PICTURE.findall(cell.after):
            save(shown, COURSE / name)
        if cell.after.startswith("\n```py\n"):
            _, rest = cell.after.split("```\n", 1)
            text = text.replace(cell.after, f"\n```py\n{printed.rstrip()}\n```\n{rest}")
    lesson.write_text(text, "utf-8")


if __name__ == "__main__":
    for lesson in [LESSONS[int(number) - 1] for number in sys.argv[1:]] or LESSONS:
        redraw(lesson)
