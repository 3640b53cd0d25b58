import csv

import numpy as np

from mpgraph.io.predictions import write_predictions


def test_distinct_ids_stay_distinct(tmp_path):
    write_predictions(tmp_path / "p.csv", ["@a", "'@a", "''@a", "'a"], ["x"], np.ones((4, 1)))
    _, *rows = csv.reader((tmp_path / "p.csv").read_text("utf-8").splitlines())
    assert [row[0] for row in rows] == ["'@a", "''@a", "'''@a", "'a"]


def test_no_cell_is_a_formula(tmp_path):
    ids = ["=1+1", "@x", "-5", "-a", "007", 'a,"b"']
    probabilities = np.tile(np.float32([[0.25, 0.75], [0.9, 0.1]]), (3, 1))
    write_predictions(tmp_path / "p.csv", ids, ["+cmd", "é"], probabilities)
    header, *rows = csv.reader((tmp_path / "p.csv").read_text("utf-8").splitlines())
    assert header == ["id", "prediction", "p_+cmd", "p_é"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "-5", "'-a", "007", 'a,"b"']
    assert [row[1:] for row in rows[:2]] == [["é", "0.25", "0.75"], ["'+cmd", "0.9", "0.1"]]
