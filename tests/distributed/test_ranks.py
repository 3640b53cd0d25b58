"""Jobs of several ranks on this machine. Starting one takes seconds, so each checks much."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.training.model_file import TrainedModel
from mpgraph.training.parts import as_graph

pytest.importorskip("mpi4py")
pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
SECONDS = 120


def mpiexec(count, *args):
    """At the time limit, MPICH ends the ranks that it started."""
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    env = os.environ | {"PYTHONPATH": str(HERE.parents[1]), "MPIEXEC_TIMEOUT": str(SECONDS)}
    env.pop("MPGRAPH_NUM_THREADS", None)
    command = [launcher, "-n", str(count), sys.executable, *map(str, args)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=SECONDS + 20)
    assert "TIMED OUT" not in done.stdout + done.stderr
    return done


def mpgraph(count, *args):
    return mpiexec(count, "-m", "mpgraph", *args)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_ranks_give_the_results_of_one_process(count, tmp_path):
    done = mpiexec(count, HERE / "on_ranks.py", tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == count


FAILING = """
import os, signal, sys
import mpgraph as mp
g = mp.distributed.DistGraph.load(sys.argv[1])
if mp.distributed.get_rank() == 1:
    {}
g.send_recv(g.owned)
print("finished")
"""


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "Killed"),
        ("sys.exit(0)", "int64[], but rank 1 has ended"),
        ("mp.distributed.sum_gradients([])", "sums gradients"),
    ],
)
def test_a_failing_rank_ends_the_job(failure, message, tmp_path):
    mp.distributed.dump_parts(mp.Graph([(0, 1), (1, 0)]), [0, 1], tmp_path)
    done = mpiexec(2, "-c", FAILING.format(failure), tmp_path)
    assert done.returncode != 0 and "finished" not in done.stdout
    assert message in done.stdout + done.stderr


def test_a_rank_that_raises_before_joining_ends_the_job():
    program = "import os, mpgraph as mp; 1 / int(os.environ['PMI_RANK']); mp.distributed.get_rank()"
    done = mpiexec(2, "-c", program)
    assert done.returncode != 0 and "ZeroDivisionError" in done.stderr


def test_ranks_on_different_graphs_are_stopped(tmp_path):
    for name in "ab":
        mp.distributed.dump_parts(mp.Graph([(0, 1), (1, 0)]), [0, 1], tmp_path / name)
    program = (
        "import sys, mpgraph as mp\n"
        "graphs = [mp.distributed.DistGraph.load(path) for path in sys.argv[1:]]\n"
        "graphs[mp.distributed.get_rank()].send_recv([1.0])"
    )
    done = mpiexec(2, "-c", program, tmp_path / "a", tmp_path / "b")
    assert len(set(re.findall(r"is at exchange 1 of graph (\w+)", done.stderr))) == 2


def test_cora_on_the_command_line(tmp_path):
    parts, model = tmp_path / "parts", tmp_path / "model.npz"
    assert "wrote 4 parts" in mpgraph(1, "partition", 4, parts).stdout
    done = mpgraph(4, "train", "--parts", parts, "--json", "--save", model)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("2,708 nodes") == done.stderr.count("test accuracy") == 1
    accuracy, data = json.loads(done.stdout)["test_accuracy"], mp.dataset.CoraDataset()
    assert accuracy > 0.79
    guesses = TrainedModel.load(model).probabilities(data.graph, data.features).argmax(1)
    assert np.mean((guesses == data.y)[data.test_index]) == pytest.approx(accuracy, abs=0.002)

    done = mpgraph(2, "train", "--parts", parts)
    assert done.returncode == 2 and done.stderr.count("mpiexec -n 4") == 1


def test_without_dropout_training_is_that_of_one_process(tmp_path):
    """The middle rank has no nodes, and the last has no training nodes."""
    data = mp.dataset.CoraDataset()
    parts = np.where(np.isin(data.graph.nodes, data.test_index), 2, 0)
    mp.distributed.dump_parts(as_graph(data, "cora"), parts, tmp_path)
    flags = "train", "--model", "gat", "--dropout", 0, "--patience", 3, "--epochs", 8, "--json"
    [alone], [together] = (
        json.loads(done.stdout)["runs"]
        for done in (mpgraph(1, *flags), mpgraph(3, *flags, "--parts", tmp_path))
    )
    del alone["seconds"], together["seconds"]
    assert together == pytest.approx(alone, rel=0.003)


def test_the_program_of_the_manual(tmp_path, monkeypatch):
    page = (HERE.parents[1] / "docs" / "distributed.md").read_text("utf-8")
    write, train = re.findall(r"```py(?:thon)?\n(.*?)```", page, re.S)
    monkeypatch.chdir(tmp_path)
    exec(write, {})
    done = mpiexec(4, "-c", train)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.removeprefix("loss ")) < 1.9  # It starts at log(7), 1.95.
