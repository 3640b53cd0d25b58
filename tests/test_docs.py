"""Every Python block of the README and the manual runs, and every `output` block is printed.

Every check of the course rejects its starter and accepts its solution.
"""

import ast
import builtins
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jupytext
import nbformat
import pytest
from matplotlib.figure import Figure

from mpgraph.teaching import Walkthrough
from mpgraph.teaching.exercises import check
from scripts import lessons
from scripts.lessons import COURSE, LESSONS, PICTURE, WALKTHROUGH

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), COURSE / "index.md"]
# These train models or time kernels, and so compile many.
SLOW = {
    "4-cora",
    "5-attention",
    "6-engine",
    "bench",
    "from-pyg",
    "kernels",
    "own-data",
    "torch",
    "training",
}

OFFLINE = """
import sys

def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("The docs must run without the network.")

sys.addaudithook(refuse)
"""
RUN = "import runpy; runpy.run_path(sys.argv.pop(), run_name='__main__')"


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
    command = [sys.executable, "-c", OFFLINE + RUN, "page.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_outputs(page, printed):
    for line, expected in blocks(page, "output"):
        assert expected in printed, f"{page.name}, line {line}: the page prints\n{printed}"


@pytest.mark.parametrize("page", cases(PAGES))
def test_page_runs(page, folder):
    source = ""
    for line, code in blocks(page, "python"):  # A traceback then has the page's line numbers.
        source += "\n" * (line - source.count("\n")) + code
    if re.search(r"^(import|from) torch", source, re.M):
        pytest.importorskip("torch_geometric" if "torch_geometric" in source else "torch")
    check_outputs(page, run(source, folder))


def solved(lesson):
    """Cells to run after a lesson: its solutions, and then its checks again."""
    checks = [cell.code for cell in lessons.cells(lesson) if cell.code.startswith("@check")]
    return [cell.code for cell in lessons.cells(COURSE / "solutions" / lesson.name)] + checks


def check_lesson(lesson, printed):
    check_outputs(lesson, printed)
    verdicts = re.findall(r"^Exercise (\d): (not yet|correct)", printed, re.M)
    assert verdicts == [(n, verdict) for verdict in ("not yet", "correct") for n in "123"], printed


@pytest.mark.parametrize("lesson", [x for x in cases(LESSONS) if not x.marks])
def test_lesson_runs_and_its_checks_accept_only_the_solutions(lesson, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("It used the network."))
    printed = ""
    cells = lessons.cells(lesson) + [lessons.Cell(code, "") for code in solved(lesson)]
    for cell, text, shown in lessons.run(cells):
        printed += text
        assert len(PICTURE.findall(cell.after)) == isinstance(shown, Figure), cell.code
        assert len(WALKTHROUGH.findall(cell.after)) == isinstance(shown, Walkthrough), cell.code
    check_lesson(lesson, printed)


def test_a_check_raises_what_is_no_wrong_answer():
    with pytest.raises(ZeroDivisionError):
        check(lambda: 1 / 0)


def test_every_picture_is_in_a_lesson():
    shown = [name for lesson in LESSONS for name in PICTURE.findall(lesson.read_text("utf-8"))]
    assert sorted(shown) == sorted(path.name for path in COURSE.glob("*.png"))


def test_the_autograd_lesson_quotes_the_real_source():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("mpgraph/autograd/*.py"))
    row, function = blocks(COURSE / "12-autograd.md", "py")
    assert row[1] in source
    assert function[1] in source, "Run scripts/draw_course.py 12, and read the lesson again."


@pytest.mark.parametrize("lanes", [4, *(pytest.param(n, marks=pytest.mark.slow) for n in (8, 16))])
def test_the_engine_lesson_shows_the_real_kernel_for_any_cpu(lanes, folder):
    lesson = COURSE / "6-engine.md"
    cells = lessons.cells(lesson)
    count = next(i for i, cell in enumerate(cells, 1) if "kernel.source" in cell.code)
    source = f"import mpgraph.compiler.stages.schedule as s; s.native_lanes = lambda: {lanes}\n"
    printed = run(source + "".join(cell.code for cell in cells[:count]), folder)
    [(_, kernel)] = blocks(lesson, "py")
    assert kernel and kernel in printed, "Run scripts/draw_course.py 6, and read the lesson again."


def test_the_engine_lesson_explains_every_name_in_its_kernel():
    lesson = COURSE / "6-engine.md"
    [(_, kernel)] = blocks(lesson, "py")
    [function] = ast.parse(kernel).body
    names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    names |= {function.name, *(parameter.arg for parameter in function.args.args)}
    first_column = re.findall(r"^\| (`.*?) \|", lesson.read_text("utf-8"), re.M)
    assert set(re.findall(r"\w+", " ".join(first_column))) == names - set(dir(builtins))


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_notebook_has_the_lessons_code_and_needs_no_other_file(lesson):
    code = [text for _, text in blocks(lesson, "python")]
    made = lessons.notebook(lesson)
    for book in made, jupytext.read(lesson):
        assert [cell.source + "\n" for cell in book.cells if cell.cell_type == "code"] == code
    assert not any("](" in cell.source for cell in made.cells if cell.cell_type == "markdown")


def run_notebook(notebook, folder):
    pytest.importorskip("ipykernel")
    pytest.importorskip("nbclient").execute(notebook, cwd=str(folder))
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_notebook_shows_its_pictures_and_accepts_only_the_solutions(lesson, folder):
    notebook, text = lessons.notebook(lesson), lesson.read_text("utf-8")
    notebook.cells.insert(0, nbformat.v4.new_code_cell(OFFLINE))
    notebook.cells += [nbformat.v4.new_code_cell(code) for code in solved(lesson)]
    outputs = run_notebook(notebook, folder)
    check_lesson(lesson, "".join(x.text for x in outputs if x.get("name") == "stdout"))
    for kind, pattern in ("image/png", PICTURE), ("text/html", WALKTHROUGH):
        assert sum(kind in x.get("data", {}) for x in outputs) == len(pattern.findall(text))


@pytest.mark.slow
def test_site_has_notebooks_formulas_and_walkthroughs_and_needs_no_other_server(folder):
    pytest.importorskip("zensical", reason="needs the docs extra")
    for name in "docs", "mpgraph", "scripts":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("made"))
    shutil.copy(ROOT / "mkdocs.yml", folder)
    subprocess.run([sys.executable, folder / "scripts/build_site.py", "build", "-s"], check=True)

    course = folder / "site" / "course"
    for lesson in LESSONS:
        page = (course / lesson.stem / "index.html").read_text("utf-8")
        [link] = re.findall(r'href="(\S+\.ipynb)"', page)
        nbformat.validate(nbformat.read(course / lesson.stem / link, 4))
        assert page.count('display="block"') == lesson.read_text("utf-8").count("$$") / 2
        for name in WALKTHROUGH.findall(lesson.read_text("utf-8")):
            assert (course / "made" / name).read_text("utf-8") in page
    for path in folder.glob("site/**/*.html"):
        page = path.read_text("utf-8")
        assert not re.search(r'<(link|script|img|iframe)[^>]*(href|src)="(https?:)?//', page), path
        assert not re.search(r"<m[io]>\\", page), f"{path} has LaTeX that was not understood."
