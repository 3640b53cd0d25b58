"""Each example runs, and learns far more than chance would give."""

import runpy
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "examples"
TYPED = FOLDER / "typed_link_prediction.py"
AT_LEAST = {"graph_classification": 0.85, "link_prediction": 0.85, "minibatch_sage": 0.72}


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", sorted(set(FOLDER.glob("*.py")) - {TYPED}), ids=lambda path: path.stem
)
def test_example_learns(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) >= AT_LEAST[script.stem]


@pytest.mark.slow
def test_rgcn_ranks_far_better_than_popularity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(TYPED))
    # Node 0 is another true answer, and node 1 ties with the one asked for.
    facts, scores = np.array([[9, 0, 2], [9, 0, 0], [9, 1, 3]]), np.array([[5, 1, 1, 4]])
    assert example["reciprocal_ranks"](scores, facts[:1], facts).tolist() == [1 / 2.5]
    mrr = example["main"]()
    assert mrr["R-GCN"] > 0.55 > 5 * mrr["popularity"]
    assert (tmp_path / "typed_link_prediction.png").exists()
