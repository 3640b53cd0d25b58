import csv
import gzip
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.cli import main

FORMATS = Path(__file__).parents[1] / "data" / "formats"
FILES = ["--edges", "edges.csv", "--nodes", "nodes.csv"]
OWN = ["train", *FILES, "--label", "club", "--epochs", "30"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder with a small graph in two files."""
    for name in ("edges.csv", "nodes.csv"):
        (tmp_path / name).write_bytes((FORMATS / f"model-1-{name}").read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(mp.__file__).parents[1]))
    return tmp_path


@pytest.fixture
def report(capsys):
    def report(*argv):
        capsys.readouterr()
        assert main([*argv, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return report


def rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def write_rows(path, table, **dialect):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(table)


def python(code, *argv):
    program = f"import sys; from mpgraph.cli import main\n{code}"
    return subprocess.run([sys.executable, "-c", program, *argv], capture_output=True, text=True)


def test_gcn_on_cora_by_default(capsys):
    assert main(["train", "--json"]) == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert (result["model"], result["dataset"], result["runs"][0]["epochs"]) == ("gcn", "cora", 200)
    assert result["test_accuracy"] > 0.78
    assert "epoch 200/200" in err and "validation accuracy" in err


def test_cora_needs_no_table_library_or_downloader():
    check = "print(sorted({'pyarrow', 'pooch', 'matplotlib', 'torch'} & set(sys.modules)))"
    assert python(f"main(['train', '--epochs', '1']); {check}").stdout.endswith("[]\n")


def test_runs_are_the_single_seeds(report):
    both = report(*OWN, "--runs", "2", "--split", "part")
    second = report(*OWN, "--seed", "1", "--split", "part")
    assert both["runs"][1]["train_loss"] == second["runs"][0]["train_loss"]
    assert both["runs"][0]["train_loss"] != both["runs"][1]["train_loss"]
    assert both["test_accuracy"] == np.mean([run["test_accuracy"] for run in both["runs"]])


def test_flags_change_the_recipe(report):
    flags = ["--model", "gat", "--hidden", "3", "--heads", "2", "--lr", "0.1", "--patience", "4"]
    recipe = report(*OWN, *flags)["recipe"]
    assert [recipe[key] for key in ("hidden_size", "num_heads", "lr", "patience")] == [3, 2, 0.1, 4]


def test_it_first_says_what_it_understood(capsys):
    assert main(OWN) == 0
    topics = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert topics == ["nodes", "edges", "direction", "features", "classes", "split", "gcn,"]


@pytest.mark.parametrize(
    "flags", [*(["--model", name] for name in mp.training.RECIPES), ["--batch-size", "8"]], ids=str
)
def test_a_saved_model_predicts_the_same_from_reordered_columns(flags):
    with mp.backend("numpy"):
        assert main([*OWN, *flags, "--save", "m", "--predictions", "first.csv"]) == 0
        write_rows("nodes.csv", [row[-2::-1] for row in rows("nodes.csv")], delimiter=";")
        write_rows("edges.csv", [row[::-1] for row in rows("edges.csv")])
        assert main(["predict", "m", *FILES, "--predictions", "second.csv"]) == 0
    assert rows("first.csv") == rows("second.csv")
    assert rows("first.csv")[0] == ["id", "prediction", "p_chess", "p_échecs"]


def test_a_model_of_format_1_still_predicts():
    assert main(["predict", str(FORMATS / "model-1.npz"), *FILES, "--predictions", "p.csv"]) == 0
    got, expected = (np.array(rows(p)[1:]) for p in ("p.csv", FORMATS / "model-1-predictions.csv"))
    assert got[:, :2].tolist() == expected[:, :2].tolist()
    np.testing.assert_allclose(got[:, 2:].astype(float), expected[:, 2:].astype(float), atol=1e-5)


def test_plot():
    pytest.importorskip("matplotlib")
    assert main([*OWN, "--plot", "curves.svg"]) == 0
    assert "<svg" in Path("curves.svg").read_text("utf-8")


@pytest.mark.parametrize(
    "argv, message",
    [
        (["train", "--runs", "0"], "--runs is 0"),
        (["train", "--dropout", "1"], "--dropout is 1.0"),
        (["train", "--heads", "2"], "gcn has no setting"),
        (["train", "--edges", "edges.csv"], "both --edges and --nodes"),
        (["train", "--dataset", "pubmed", "--data-dir", "."], "lacks ind.pubmed.allx"),
        (["train", "--data-dir", "."], "--dataset planetoid-cora"),
        ([*OWN, "--nodes", "absent.csv"], "absent.csv: "),
        ([*OWN, "--label", "team"], "no column 'team'"),
        ([*OWN, "--predictions", "./nodes.csv"], "would be overwritten"),
        ([*OWN, "--save", "absent/m"], "folder is missing"),
        ([*OWN, "--model", "gat", "--weight", "weight"], "Only --model gcn"),
        (["predict", "edges.csv", *FILES, "--predictions", "p"], "not a model file"),
    ],
)
def test_bad_input_is_one_message(capsys, argv, message):
    assert main(argv) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1


def test_a_bad_flag_is_one_message(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--model", "mlp"])
    assert capsys.readouterr().err.count("\n") == 1


def test_a_nan_loss_stops_the_command(capsys):
    assert main([*OWN, "--lr", "1e30", "--save", "m"]) == 2
    assert "The loss became" in capsys.readouterr().err.splitlines()[-1]
    assert not Path("m").exists()


def test_cache(capsys, monkeypatch, folder):
    monkeypatch.setenv("MPGRAPH_CACHE", str(folder))
    mp.runtime.cache.write("key", b"code")
    assert main(["cache"]) == 0
    assert f"folder   {folder}\nkernels  1\n" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert sorted(path.name for path in folder.iterdir()) == ["edges.csv", "nodes.csv"]


@posix
def test_ctrl_c_ends_cleanly():
    command = [sys.executable, "-m", "mpgraph", "train", "--epochs", "1000000"]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Ignored under `&`.
    ) as process:
        process.stderr.read(100)  # The bar has been drawn twice.
        process.send_signal(signal.SIGINT)
        err = process.stderr.read()
    assert process.returncode == 130
    assert err.endswith(b"mpgraph: interrupted\n") and b"Traceback" not in err


@posix
@pytest.mark.parametrize(
    "accident, status",
    [
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", 2),
        ("import numpy, os; numpy.save = lambda *a, **k: os.kill(os.getpid(), 9)", -9),
    ],
    ids=["full disk", "kill -9"],
)
def test_an_accident_while_saving_leaves_the_old_model(accident, status):
    Path("m").write_bytes(b"the old model")
    done = python(f"{accident}\nsys.exit(main())", *OWN, "--save", "m")
    assert done.returncode == status and "Traceback" not in done.stderr
    assert Path("m").read_bytes() == b"the old model"


@pytest.mark.slow
@pytest.mark.parametrize("model, least", [("gcn", 0.797), ("gat", 0.824)])
def test_accuracy_on_cora(report, model, least):
    # A point under what PGL reports on this split.
    assert report("train", "--model", model, "--runs", "10")["test_accuracy"] > least


@pytest.mark.slow
def test_cora_as_csv_tidy_or_not(report):
    cora = mp.dataset.CoraDataset(symmetry_edges=False, self_loop=False)
    words = (cora.features.toarray() > 0).astype(int).tolist()
    nodes = [["id", *(f"w{i}" for i in range(1433)), "topic"]]
    nodes += [[i, *row, cora.class_names[y]] for i, row, y in zip(cora.ids, words, cora.y)]
    edges = [["source", "target"], *np.array(cora.ids)[cora.graph.edges].tolist()]
    write_rows("nodes.csv", nodes, lineterminator="\n")
    write_rows("edges.csv", edges, lineterminator="\n")
    write_rows("n.csv", [["\ufeffCora"], [], *(row[::-1] for row in nodes), []], delimiter=";")
    snap = "# Cora\r\n" + "".join(f"{u}\t{v}\r\n" for u, v in edges[1:])
    Path("e.txt.gz").write_bytes(gzip.compress(snap.encode()))
    untidy = ["--edges", "e.txt.gz", "--nodes", "n.csv"]

    tidy = report("train", *FILES, "--label", "topic", "--save", "m", "--predictions", "a.csv")
    assert tidy["test_accuracy"] > 0.85
    report("train", *untidy, "--label", "topic", "--predictions", "b.csv")
    assert main(["predict", "m", *untidy, "--predictions", "c.csv"]) == 0
    assert rows("a.csv") == rows("b.csv") == rows("c.csv")


def test_a_model_of_bundled_cora_reads_the_linqs_files(datasets):
    files = ["--edges", datasets / "linqs/cora.cites", "--nodes", datasets / "linqs/cora.content"]
    assert main(["train", "--epochs", "20", "--save", "m", "--predictions", "a.csv"]) == 0
    assert main(["predict", "m", *map(str, files), "--predictions", "b.csv"]) == 0
    assert [row[:2] for row in rows("a.csv")] == [row[:2] for row in rows("b.csv")]


@pytest.mark.parametrize(
    "output, message", [("cora.cites", "would be overwritten"), ("new/", "is a folder")]
)
def test_outputs_spare_the_data_folder(capsys, output, message):
    Path("cora.cites").write_text("1 2")
    assert main(["train", "--data-dir", ".", "--predictions", output]) == 2
    assert message in capsys.readouterr().err
    assert Path("cora.cites").read_text() == "1 2"


def test_a_read_only_output_is_kept(capsys, monkeypatch):
    Path("old.npz").write_text("kept")
    # Not chmod, which does not bind root.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "old.npz")
    assert main([*OWN, "--save", "old.npz"]) == 2
    assert "it is read-only" in capsys.readouterr().err


def test_unknown_labels(capsys):
    Path("nodes.csv").write_text("id,club\n1,a\n2,b\n3,NA\n")
    Path("edges.csv").write_text("1,2\n2,3\n")
    assert main(OWN) == 2
    assert main([*OWN, "--unknown=NA"]) == 0
    assert "1 without a label" in capsys.readouterr().out
