"""Each example runs, and learns far more than chance would give."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "examples"
AT_LEAST = {"graph_classification": 0.85, "link_prediction": 0.85, "minibatch_sage": 0.72}


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_example_learns(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) >= AT_LEAST[script.stem]
