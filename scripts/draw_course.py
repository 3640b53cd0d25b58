"""Redraw the pictures of docs/course by running its lessons: python scripts/draw_course.py."""

import contextlib
from pathlib import Path

import jupytext
from PIL import Image

with contextlib.chdir(Path(__file__).parents[1] / "docs" / "course"):
    for lesson in sorted(Path().glob("[0-9]*.md")):
        exec(jupytext.writes(jupytext.read(lesson), "py"), {})
    for picture in Path().glob("*.png"):  # With a palette, they take a third of the space.
        Image.open(picture).quantize(256).save(picture, optimize=True)
