"""Make the lessons' notebooks and walkthroughs, and then run Zensical with the same arguments.

python scripts/build_site.py serve    shows the manual at localhost:8000
python scripts/build_site.py build    writes it to site/
"""

import os
from pathlib import Path

import nbformat
from lessons import LESSONS, MADE, WALKTHROUGH, cells, notebook, run
from zensical.main import cli

ROOT = Path(__file__).parents[1]


def write_walkthroughs(lesson: Path) -> None:
    needed = cells(lesson)
    while needed and not WALKTHROUGH.search(needed[-1].after):
        needed.pop()  # The rest of the lesson may train for a while.
    for cell, _, shown in run(needed):
        for name in WALKTHROUGH.findall(cell.after):
            (MADE / name).write_text(shown._repr_html_(), "utf-8")


if __name__ == "__main__":
    MADE.mkdir(exist_ok=True)
    for lesson in LESSONS:
        nbformat.write(notebook(lesson), MADE / f"{lesson.stem}.ipynb")
        write_walkthroughs(lesson)
    os.chdir(ROOT)
    cli()
