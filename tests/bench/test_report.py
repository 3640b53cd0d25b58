"""Saving, comparing and drawing."""

import csv
import json
from dataclasses import replace

import pytest

import mpgraph as mp
from mpgraph.bench import Report, Result, roofs
from tests.bench.plain import SUM, run

ROW = Result("g", 10, 100, 8, "float32", 1, "gather", "sum", False, "mpgraph")
ROW = replace(ROW, seconds=2e-3, spread_seconds=1e-3, low_seconds=1.8e-3)
ROW = replace(ROW, gb_per_second=8.0, gflops_per_second=2.0)
ROOFS = {"L1": 200.0, "L2": 100.0, "L3": 50.0, "memory": 10.0, "float32": 80.0, "float64": 40.0}


def report(*changes):
    return Report([replace(ROW, **x) for x in changes], {"cpu": "a"}, {1: 10.0}, {1: ROOFS})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_run_loads_whole(encoding, tmp_path):
    run, path = report({"graph": "ü"}, {"fault": "wrong", "seconds": None}), tmp_path / "run.json"
    run.save(path)
    path.write_text(path.read_text(), encoding)  # As a shell's `>` may have written it.
    assert mp.bench.load(path) == run


def test_a_run_with_only_the_first_releases_fields_loads(tmp_path):
    row = dict(list(vars(ROW).items())[:18])
    saved = {"rows": [row], "machine": {"cpu": "b"}, "bandwidth": {"1": 9.0}}
    (tmp_path / "old.json").write_text(json.dumps(saved))
    assert "2.000" in str(mp.bench.load(tmp_path / "old.json"))
    assert "cpu: b before, a after" in str(mp.bench.compare(tmp_path / "old.json", report({})))


def test_names_stay_text_in_csv(tmp_path):
    report({"graph": "=1+1", "implementation": "a,b"}).save(tmp_path / "run.csv")
    [row] = csv.DictReader((tmp_path / "run.csv").read_text().splitlines())
    assert (row["graph"], row["implementation"], row["seconds"]) == ("'=1+1", "a,b", "0.002")


@pytest.mark.parametrize(
    ("change", "speedup", "verdict"),
    [
        ({"seconds": 5e-4, "low_seconds": 4e-4}, 4, "faster"),
        ({"seconds": 4e-3, "low_seconds": 3e-3}, 0.5, "slower"),
        ({"seconds": 2.5e-3, "low_seconds": 2e-3}, 0.8, "within spread"),
        ({"seconds": None, "fault": "wrong"}, None, "wrong"),
    ],
)
def test_a_change_counts_if_it_is_outside_the_spread(change, speedup, verdict):
    comparison = mp.bench.compare(report({}, {"width": 9}), report(change))
    [row] = comparison.rows
    assert (row.speedup, row.verdict) == (pytest.approx(speedup), verdict)
    assert verdict in str(comparison)
    assert "only before: 1" in str(comparison)


def test_runs_with_nothing_in_common_are_refused():
    with pytest.raises(ValueError, match="no row in common"):
        mp.bench.compare(report({}), report({"width": 9}))


def test_the_roofs_follow_from_the_time(monkeypatch):
    monkeypatch.setattr(roofs, "_seconds", lambda *_: 1.0)
    assert roofs.bandwidth(16 << 10, 2) == 2 * (64 << 20) / 1e9
    assert roofs.arithmetic("float32", 2) == 4 * roofs.arithmetic("float64", 1)


@pytest.fixture
def drawing():
    pytest.importorskip("matplotlib")


@pytest.mark.parametrize(
    "points",
    [
        [{"width": 4}, {"width": 8}],
        [{"threads": 4}, {"threads": 8}],
        [{"skew": 0.4}, {"skew": 0.8}],
        [{"num_edges": 4, "num_nodes": 2}, {"num_edges": 8, "num_nodes": 4}],
    ],
)
def test_a_sweep_is_a_curve_with_a_band(points, drawing):
    [axes] = report(points[1] | {"seconds": 2.5e-3}, points[0]).plot().axes
    assert axes.lines[0].get_ydata() == pytest.approx([2, 2.5])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((1.8, 2.8))


def test_24_cases_fit_on_a_screen(drawing):
    cases = [
        {"graph": graph, "width": width, "threads": threads}
        for graph in "abc"
        for width in (1, 2, 4, 8)
        for threads in (1, 2)
    ]
    figure = report(*cases).plot()
    assert len(figure.axes) == 6
    assert figure.get_figheight() < 10


def test_dots_show_each_time_under_any_name(tmp_path, drawing):
    run = report({"graph": "$a_$"}, {"graph": "$a_$", "implementation": "_$b_$", "seconds": 3e-3})
    figure = run.plot(tmp_path / "times.png")
    assert [line.get_xdata()[0] for line in figure.axes[0].lines] == [2, 3]
    assert [text.get_text() for text in figure.legends[0].texts] == ["mpgraph", "_$b_$"]
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")


def test_the_roofline_has_a_roof_for_each_level_and_a_dot_for_each_row(drawing):
    *levels, dot = report({}).plot(kind="roofline").axes[0].lines
    assert [line.get_xdata()[1] for line in levels] == [0.4, 0.8, 1.6, 8]
    assert dot.get_xydata().tolist() == [[0.25, 2]]


def test_ratios_are_bars_from_1(drawing):
    [bar] = report({}, {"implementation": "b", "seconds": 6e-3}).plot(kind="ratios").axes[0].patches
    assert (bar.get_x(), bar.get_width()) == (1, 2)


@pytest.mark.parametrize(("kind", "message"), [("pie", "roofline"), ("skew", "two values")])
def test_a_plot_that_cannot_be_drawn_says_why(kind, message, drawing):
    with pytest.raises(ValueError, match=message):
        report({}).plot(kind=kind)


@pytest.mark.parametrize(
    ("graphs", "degrees", "titles"),
    [
        (["uniform"], 2, [""]),
        (["uniform"], [2, 3], ["9 nodes", "16 nodes"]),
        (["uniform", "grid"], 2, ["uniform", "grid"]),
    ],
)
def test_a_curve_against_size_follows_one_family_of_graphs(graphs, degrees, titles):
    figure = run(graphs, num_nodes=[9, 16], degrees=degrees, **SUM).plot(kind="size")
    assert [axes.get_title() for axes in figure.axes] == titles
