"""The package as users get it. Its dependencies are this environment's, so no network is needed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


def call(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the project, so that building leaves nothing in the checkout."""
    pytest.importorskip("build.__main__", reason="needs the dev extra")
    copy = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT / "mpgraph", copy / "mpgraph", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def requirement(kind, source, folder):
    if kind == "git":
        if not shutil.which("git"):
            pytest.skip("needs git")
        clone = shutil.copytree(source, folder / "repository")
        git = ("git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "All"]):
            call(*git, *arguments, cwd=clone)
        return f"git+{clone.as_uri()}"
    call(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "-o", folder, cwd=source)
    [built] = folder.iterdir()
    return built


@pytest.mark.parametrize(("kind", "cpu"), [("wheel", "generic"), ("sdist", ""), ("git", "")])
def test_an_installed_copy_is_whole_and_trains(kind, cpu, source, tmp_path):
    site = tmp_path / "site"
    install = (sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile")
    wanted = requirement(kind, source, tmp_path)
    call(*install, "--no-build-isolation", "--target", site, wanted, cwd=tmp_path)

    def files(root):
        return {path.relative_to(root).as_posix() for path in root.glob("mpgraph/**/*.*")}

    assert files(site) == files(source) >= {"mpgraph/py.typed", "mpgraph/dataset/cora.npz"}
    variables = {"PYTHONPATH": str(site)} | ({"NUMBA_CPU_NAME": cpu} if cpu else {})
    where = "import mpgraph; print(mpgraph.__file__)"
    assert call(sys.executable, "-c", where, cwd=tmp_path, **variables).startswith(str(site))
    [program] = site.glob("*/mpgraph*")
    report = json.loads(call(program, "train", "--json", cwd=tmp_path, **variables))
    assert report["test_accuracy"] > 0.77
