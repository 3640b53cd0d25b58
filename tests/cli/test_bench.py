import csv
import json

import pytest

import mpgraph as mp
from mpgraph.cli import main

QUICK = ["bench", "--reducers", "sum", "--passes", "forward", "--widths", "2", "--seconds", "0"]
KERNELS = """
import numpy as np

def right(indptr, indices, x):
    print("chatter")
    return np.array([x[part].sum(axis=0) for part in np.split(indices, indptr[1:-1])])

def wrong(indptr, indices, x):
    return -right(indptr, indices, x)

wrong.__name__ = "inner"  # As from a decorator.
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # So that sys.path is restored afterwards.
    (tmp_path / "mine.py").write_text(KERNELS)
    (tmp_path / "broken.py").write_text("def (")
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\na,c\n")
    with mp.backend("numpy"):
        yield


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
        (["--reducers", "mine.py:right"], "no Reducer 'right'"),
        (["--reducers", "median"], "sum, mean"),
        (["--two-way"], "needs --edges"),
        (["--load", "old.json"], "--reducers has no effect"),
        (["--reducers", "mine.py:length", "--save", "mine.py"], "would be overwritten"),
        (["--kernel", "mine.py:right", "--save", "mine.py"], "would be overwritten"),
        (["--threads", "0"], "threads is [0]"),
        (["--plot", "absent/times.png"], "folder is missing"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main([*QUICK, *arguments]) == 2
    assert message in capsys.readouterr().err


def test_loading_what_is_not_a_run(capsys):
    assert main(["bench", "--load", "edges.csv"]) == 2
    assert "not a run" in capsys.readouterr().err


def test_a_kernel_that_is_never_called_is_an_error(capsys):
    options = ["--edges", "edges.csv", "--reducers", "sum", "--seconds", "0", "--baselines"]
    assert main(["bench", *options, "--passes", "backward", "--kernel", "mine.py:right"]) == 2
    assert "needs a `.backward`" in capsys.readouterr().err


def test_two_way_edges_as_csv(capsys):
    assert main([*QUICK, "--edges", "edges.csv", "--two-way", "--baselines", "--csv"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row["num_edges"] for row in rows] == ["6", "6"]


def test_runs_are_saved_loaded_and_compared(tmp_path, capsys):
    (tmp_path / "own.py").write_text(
        "import mpgraph as mp\nadd = mp.Reducer(0, lambda a, b: a + b)"
    )
    options = ["--num-nodes", "9", "--num-edges", "20", "30", "--reducers", "own.py:add"]
    assert main([*QUICK, *options, "--baselines", "--schedules", "tile=1", "--save", "a.json"]) == 0
    table = capsys.readouterr().out
    assert all(text in table for text in ("30 edges", "gather reducer", "mpgraph tile=1"))
    assert main(["bench", "--load", "a.json"]) == 0
    assert capsys.readouterr().out == table
    assert main(["bench", "--compare", "a.json", "a.json"]) == 0
    assert capsys.readouterr().out.count("1.00x  within spread") == 16
