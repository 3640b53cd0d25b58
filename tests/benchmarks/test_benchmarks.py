import json

import numpy as np
import pytest

from benchmarks import graphs, report
from benchmarks.__main__ import make_parser, run
from benchmarks.case import agree, fingerprint
from benchmarks.rows import SUITES, Check, Row, race

ROW = race("gat", "mid", 5, 10, heads=8)


def record(side, value, result=1.0):
    return {"row": ROW.name, "side": side, "form": side, "value": value, "fingerprint": [[result]]}


def test_fingerprints_allow_rounding_and_nothing_else():
    x = np.random.default_rng(0).normal(size=(1000, 16))
    one_row_lost, one_nan = x.copy(), x.copy()
    one_row_lost[500], one_nan[0, 0] = 0, np.nan
    assert agree("gat", [fingerprint(x + 1e-6)], [fingerprint(x)])
    for other in (one_row_lost, one_nan, x[::-1], x * 1.01):
        assert not agree("gat", [fingerprint(other)], [fingerprint(x)])


@pytest.mark.parametrize(("ours", "verdict"), [(5, "missed"), (4, "met"), (2, "aim met")])
def test_the_ratio_is_to_the_fastest_peer(ours, verdict):
    [line] = report.compare(ROW, [record("mpgraph", ours), record("pyg", 90), record("dgl", 20)])
    assert (line["peer"], line["ratio"], line["verdict"]) == ("dgl", 20 / ours, verdict)


@pytest.mark.parametrize("peer", [record("dgl", 20, 1.1), record("dgl", 20) | {"error": "x"}])
def test_no_ratio_when_a_peer_disagrees_or_fails(peer):
    [line] = report.compare(ROW, [record("mpgraph", 1), record("pyg", 90), peer])
    assert line["ratio"] is None
    assert line["verdict"].startswith("dgl")


def test_a_check_is_held_to_its_limit():
    check = Check("quick", (ROW,), lambda found: found["value"], "s", at_most=3)
    verdicts = [report.evaluate(check, [record("mpgraph", s)])["verdict"] for s in (2, 4)]
    assert verdicts == ["met", "missed"]


def test_resizing_keeps_heads_that_fit_and_eases_tiny_rows():
    assert ROW.resized("grid:100", 40, None).name == "gat/grid:100/8x5"
    narrow = ROW.resized(None, 7, None)
    assert (narrow.name, narrow.must) == ("gat/mid/7", {"fastest": 2})
    with pytest.raises(ValueError, match="3 heads"):
        ROW.resized(None, 7, 3)


def test_row_names_are_unique():
    names = [item.name for suite in SUITES.values() for item in suite]
    assert len(names) == len(set(names))


def test_graphs_become_symmetric_with_one_loop_each():
    arrays = graphs.symmetric(np.array([(0, 2), (2, 0), (1, 1)]), 3)
    assert list(zip(arrays["src"], arrays["dst"])) == [(0, 0), (2, 0), (1, 1), (0, 2), (2, 2)]


@pytest.mark.slow
def test_every_workload_of_mpgraph_runs(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("MPGRAPH_BACKEND", "numpy")
    apart = "(?!process|torch|.*memory|.*batches)"
    suites = [name for name, suite in SUITES.items() if isinstance(suite[0], Row)]
    arguments = [apart, "--suite", *suites, "--sides", "mpgraph", "--graph", "uniform:40:200"]
    arguments += ["--width", "8", "--seconds", "0", "--cache", tmp_path, "--out", tmp_path]
    assert run(make_parser().parse_args(map(str, arguments))) == 0
    records = json.loads((tmp_path / "results.json").read_text())["records"]
    assert {"gatv2", "nn-SAGPool", "train-gcn"} <= {r["row"].split("/")[0] for r in records}
