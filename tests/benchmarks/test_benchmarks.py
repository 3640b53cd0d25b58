import json
import re

import numpy as np
import pytest

import mpgraph as mp
from benchmarks import gine, graphs, models, report, targets
from benchmarks.__main__ import make_parser, run
from benchmarks.case import agree, fingerprint
from benchmarks.problem import CUTOFF, Problem
from benchmarks.rows import MODEL_WORKLOADS, SUITES, Check, Row, race
from mpgraph.bench import machine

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
    [line] = targets.compare(ROW, [record("mpgraph", ours), record("pyg", 90), record("dgl", 20)])
    assert (line["peer"], line["ratio"], line["verdict"]) == ("dgl", 20 / ours, verdict)


@pytest.mark.parametrize("peer", [record("dgl", 20, 1.1), record("dgl", 20) | {"error": "x"}])
def test_no_ratio_when_a_peer_disagrees_or_fails(peer):
    [line] = targets.compare(ROW, [record("mpgraph", 1), record("pyg", 90), peer])
    assert line["ratio"] is None
    assert line["verdict"].startswith("dgl")


def test_a_check_is_held_to_its_limit():
    check = Check("quick", (ROW,), lambda found: found["value"], "s", at_most=3)
    verdicts = [targets.evaluate(check, [record("mpgraph", s)])["verdict"] for s in (2, 4)]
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


def make_problem(workload, graph, cache, width=8):
    return Problem(Row(workload, graph, width), graphs.prepare(graph, None, cache))


@pytest.mark.parametrize(
    ("graph", "nodes", "edges"),
    [("conformers", 576, 9792), ("box:100:900", 100, 900), ("box:3", 3, 6), ("mesh:3", 3, 6)],
)
def test_graphs_with_positions_have_short_edges_and_no_loops(graph, nodes, edges, tmp_path):
    problem = make_problem("egnn", graph, tmp_path)
    assert (problem.num_nodes, problem.num_edges) == (nodes, edges)
    positions = problem.positions()
    lengths = np.linalg.norm(positions[problem.src] - positions[problem.dst], axis=1)
    assert lengths.min() > 0 and lengths.max() < CUTOFF + 1e-4


def test_a_batch_is_shuffled_within_each_graph(tmp_path):
    problem = make_problem("egnn", "conformers:3:4:6", tmp_path)
    for (shuffled, _), (in_order, _) in zip(problem.parts(shuffled=True), problem.parts()):
        assert shuffled.tolist() != in_order.tolist()
        assert sorted(shuffled.tolist()) == sorted(in_order.tolist())


@pytest.mark.parametrize(("ours", "must", "verdict"), [(1.2, 3.2, "met"), (1.3, 3.2, "missed")])
def test_a_target_is_at_most_four_fifths_of_the_limit(ours, must, verdict):
    own = record("mpgraph", ours) | {"flops": 100, "machine_flops": 100}
    [line] = targets.compare(ROW, [own, record("jax", 4)])
    assert (line["limit"], line["must"]) == pytest.approx((4, must))
    assert line["verdict"] == verdict
    assert verdict in targets.table([line], [])
    assert f"{1 / ours:.0%}" in page_of([own, record("jax", 4)])


def page_of(records):
    found = mp.bench.Report(report.results(ROW, records), machine.describe(), {})
    return re.sub(" +", " ", report.page(found, [ROW], records, []))


def test_the_page_for_users_names_the_peer_and_the_losses_and_no_target():
    won = page_of([record("pyg", 9), record("dgl", 4), record("mpgraph", 2)])
    assert "| gat/mid/8x8 | 2,000 ms | dgl | 4,000 ms | 2x |" in won
    assert not re.search("must|aim|missed|target|Where mpgraph loses", won)
    lost = page_of([record("mpgraph", 8), record("dgl", 4)])
    assert "**0.5x**" in lost.partition("Where mpgraph loses")[2]
    assert "| gat/mid/8x8 | | dgl | 4,000 ms | |" in page_of([record("dgl", 4)])
    assert "dgl disagrees with mpgraph" in page_of([record("mpgraph", 8), record("dgl", 4, 2)])


@pytest.mark.slow
@pytest.mark.parametrize("workload", [w for w in MODEL_WORKLOADS if w != "egnn-batches"])
def test_a_model_agrees_with_torch_and_its_products_are_counted(workload, tmp_path):
    pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.sides import mpgraph, torch_models

    problem = make_problem(workload, "conformers:3:4:6", tmp_path, width=64)
    ours, theirs = (
        next(form for form in side.forms if workload in form.workloads).build(problem)
        for side in (mpgraph, torch_models)
    )
    with mp.backend("numpy"):
        found = list(map(fingerprint, ours.results()))
    assert agree(workload, found, list(map(fingerprint, theirs.results())))
    with FlopCounterMode(display=False) as counter:
        theirs.run()
    # From a loss on forces, torch also computes the positions' gradient, which nothing needs.
    tolerance = 0.05 if workload == "schnet-force-loss" else 0.02
    assert models.flops(problem) == pytest.approx(counter.get_total_flops(), rel=tolerance)


@pytest.mark.slow
def test_gine_agrees_with_pyg_and_its_products_are_counted(tmp_path):
    pytest.importorskip("torch_geometric")
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.sides import mpgraph, on_torch, pyg_layers

    problem = make_problem("gine-random-batches", "conformers:3:4:6", tmp_path)
    with mp.backend("numpy"):
        found = list(map(fingerprint, mpgraph.train_gine(problem).results()))
    with FlopCounterMode(display=False) as counter:
        expected = pyg_layers.train_gine(problem, on_torch.eager).results()
    assert agree("gine", found, list(map(fingerprint, expected)))
    assert gine.flops(problem) == counter.get_total_flops()


@pytest.mark.slow
def test_every_workload_of_mpgraph_runs(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setenv("MPGRAPH_BACKEND", "numpy")
    apart = "(?!process|torch|.*memory|compile|.*batches)"
    suites = [name for name, suite in SUITES.items() if isinstance(suite[0], Row)]
    arguments = [apart, "--suite", *suites, "--sides", "mpgraph", "--graph", "uniform:40:200"]
    arguments += ["--width", "8", "--seconds", "0", "--cache", tmp_path, "--out", tmp_path]
    assert run(make_parser().parse_args(map(str, arguments))) == 0
    records = json.loads((tmp_path / "results.json").read_text())["records"]
    assert {"gatv2", "nn-SAGPool", "train-gcn"} <= {r["row"].split("/")[0] for r in records}
    assert len(mp.bench.load(tmp_path / "results.json").rows) == len(records)
