"""Every Python block of the README and the manual runs, and every `output` block is printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jupytext
import pytest

ROOT = Path(__file__).parents[1]
LESSONS = sorted(ROOT.glob("docs/course/[0-9]*.md"))
PAGES = sorted({*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")} - set(LESSONS))
# These train models or time kernels, and so compile many.
SLOW = {"4-cora", "5-attention", "bench", "own-data", "torch", "training"}

OFFLINE = """
import runpy, sys

def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("The docs must run without the network.")

sys.addaudithook(refuse)
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""


def blocks(page, language):
    """(first line's number, text) of each fenced block, also where it is indented in a list."""
    text = page.read_text("utf-8")
    fenced = re.finditer(rf"^( *)```{language}\n(.*?)^\1```$", text, re.M | re.S)
    return [
        (text.count("\n", 0, found.start(2)), re.sub(f"(?m)^{found[1]}", "", found[2]))
        for found in fenced
    ]


def cases(pages):
    return [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in pages
        if blocks(page, "python")
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder, and an environment in which a child process finds this mpgraph."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONUTF8", "1")
    monkeypatch.delenv("MPGRAPH_DATA", raising=False)
    return tmp_path


def run(source, folder):
    (folder / "page.py").write_text(source, "utf-8")
    command = [sys.executable, "-c", OFFLINE, "page.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_outputs(page, printed):
    for line, expected in blocks(page, "output"):
        assert expected in printed, f"{page.name}, line {line}: the page prints\n{printed}"


def check_lesson(lesson, printed, folder):
    check_outputs(lesson, printed)
    assert "Correct" in printed, "The exercise's check did not run."
    shown = re.findall(r"\]\((\S+\.png)\)", lesson.read_text("utf-8"))
    assert sorted(shown) == sorted(picture.name for picture in folder.glob("*.png"))


@pytest.mark.parametrize("page", cases(PAGES))
def test_page_runs(page, folder):
    source = ""
    for line, code in blocks(page, "python"):  # A traceback then has the page's line numbers.
        source += "\n" * (line - source.count("\n")) + code
    if re.search(r"^(import|from) torch", source, re.M):
        pytest.importorskip("torch")
    check_outputs(page, run(source, folder))


@pytest.mark.parametrize("lesson", cases(LESSONS))
def test_lesson_runs_as_a_script(lesson, folder):
    check_lesson(lesson, run(jupytext.writes(jupytext.read(lesson), "py"), folder), folder)


def as_notebook(lesson):
    return jupytext.reads(jupytext.writes(jupytext.read(lesson), "ipynb"), "ipynb")


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_notebook_has_the_lessons_code(lesson):
    cells = [cell.source + "\n" for cell in as_notebook(lesson).cells if cell.cell_type == "code"]
    assert cells == [code for _, code in blocks(lesson, "python")]


def run_notebook(notebook, folder):
    pytest.importorskip("ipykernel")
    pytest.importorskip("nbclient").execute(notebook, cwd=str(folder))
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_lesson_runs_as_a_notebook(lesson, folder):
    outputs = run_notebook(as_notebook(lesson), folder)
    check_lesson(lesson, "".join(x.text for x in outputs if x.get("name") == "stdout"), folder)


@pytest.mark.slow
def test_notebook_shows_pictures_and_walkthroughs(folder):
    cells = [
        "import mpgraph as mp; g = mp.Graph([(0, 1)])",
        "mp.plot.graph(g)",
        "mp.walkthrough(g, lambda src, dst, edge: src, 'sum', [1.0, 2.0])",
    ]
    picture, walk = run_notebook(jupytext.reads("\n\n".join(cells), "py:light"), folder)
    assert "image/png" in picture.data and "<table>" in walk.data["text/html"]
