import json

import pytest

from mpgraph.cli import main

QUICK = ["bench", "--reducers", "sum", "--passes", "forward", "--widths", "2", "--seconds", "0"]
KERNELS = """
import numpy as np

def right(indptr, indices, x):
    print("chatter")
    return np.array([x[part].sum(axis=0) for part in np.split(indices, indptr[1:-1])])

def wrong(indptr, indices, x):
    return -right(indptr, indices, x)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # So that sys.path is restored afterwards.
    (tmp_path / "mine.py").write_text(KERNELS)
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\na,c\n")


@pytest.mark.parametrize(("name", "status"), [("right", 0), ("wrong", 1)])
def test_own_edges_and_kernel(name, status, capsys):
    own = ["--edges", "edges.csv", "--kernel", f"mine.py:{name}", "--baselines", "--json"]
    assert main([*QUICK, *own]) == status
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["implementation"] for row in rows] == ["mpgraph", name] * 2
    assert {(row["graph"], row["num_nodes"], row["num_edges"]) for row in rows} == {
        ("edges.csv", 3, 3)
    }


def test_a_table_for_the_bundled_data_set(capsys):
    assert main([*QUICK, "--graphs", "cora", "--kinds", "gather", "--baselines", "scipy"]) == 0
    table = capsys.readouterr().out
    assert "cora (2,708 nodes, 13,264 edges)" in table
    assert "scipy" in table


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kernel", "mine.py"], "FILE.py:NAME"),
        (["--kernel", "mine.py:absent"], "it has ['right', 'wrong']"),
        (["--kernel", "absent.py:f"], "absent.py"),
        (["--kernel", "broken.py:f"], "SyntaxError"),
        (["--edges", "absent.csv"], "absent.csv"),
        (["--threads", "0"], "threads is [0]"),
        (["--plot", "absent/times.png"], "folder is missing"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main([*QUICK, *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_kernel_that_is_never_called_is_an_error(capsys):
    options = ["--edges", "edges.csv", "--reducers", "sum", "--seconds", "0", "--baselines"]
    assert main(["bench", *options, "--passes", "backward", "--kernel", "mine.py:right"]) == 2
    assert "needs a `.backward`" in capsys.readouterr().err
