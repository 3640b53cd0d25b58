import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.utils.data import Dataloader, Dataset, StreamDataset

STAR = mp.Graph([(0, v) for v in range(1, 200)])


class Computed(Dataset):
    def __init__(self, function, count=8):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, i):
        return self.function(i)


class Numbers(StreamDataset):
    def __iter__(self):
        return iter(range(self._worker_info.fid, 21, self._worker_info.num_workers))


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before
    assert not list(tmp_path.glob("mpgraph-*"))


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_come_in_order(workers, drop_last):
    loader = Dataloader(list(range(5)), 2, drop_last, num_workers=workers)
    expected = [[0, 1], [2, 3], [4]][: 3 - drop_last]
    assert list(loader) == list(loader()) == expected
    assert len(loader) == len(expected)


def test_graphs_bring_their_labels():
    graphs = [mp.Graph([], n, graph_feat={"y": n / 2}) for n in (1, 2, 3)]
    first, last = Dataloader(graphs, 2, num_workers=2, collate_fn=mp.Graph.batch)
    assert (first.graph_feat["y"].tolist(), last.graph_feat["y"].tolist()) == ([0.5, 1], [1.5])


def two_passes(dataset, workers):
    mp.seed(0)
    loader = Dataloader(dataset, 2, shuffle=True, num_workers=workers)
    return [[example for batch in loader for example in batch] for _ in range(2)]


def test_order_and_samples_depend_on_the_seed_alone():
    dataset = Computed(lambda i: (i, *STAR.sample_successor([0], 5)[0]))
    first, second = two_passes(dataset, 1)
    assert [first, second] == two_passes(dataset, 2)
    assert [row[0] for row in first] != [row[0] for row in second]
    assert sorted(row[0] for row in first) == list(range(8))
    assert len({row[1:] for row in first + second}) == 16


def test_workers_draw_their_own_numbers_from_numpy():
    dataset = Computed(lambda i: np.random.rand())
    first, second = two_passes(dataset, 2)
    assert len(set(first + second)) == 16
    assert [first, second] == two_passes(dataset, 2)


@pytest.mark.parametrize("workers", [1, 2])
def test_streams(workers):
    plain = list(Dataloader(Numbers(), 5, num_workers=workers))
    mixed = list(Dataloader(Numbers(), 5, num_workers=workers, stream_shuffle_size=8))
    assert plain != mixed
    assert sorted(np.concatenate(plain)) == sorted(np.concatenate(mixed)) == list(range(21))
    whole = Dataloader(Numbers(), 5, drop_last=True, num_workers=workers)
    assert list(whole) == [batch for batch in plain if len(batch) == 5]


def test_leaving_the_loop_ends_busy_workers():
    for batch in Dataloader(Computed(lambda i: time.sleep(3600 * i)), num_workers=2):
        assert batch == [None]
        break


def test_a_workers_error_arrives_with_its_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        list(Dataloader(Computed(lambda i: 1 / (i - 3)), num_workers=2))
    assert "1 / (i - 3)" in str(caught.value.__cause__)


def test_a_workers_death_is_an_error():
    with pytest.raises(RuntimeError, match="worker of the Dataloader died"):
        list(Dataloader(Computed(lambda i: i == 3 and os._exit(1)), num_workers=2))


PROGRAM = """
import multiprocessing, sys, time
from mpgraph.utils.data import Dataloader
multiprocessing.set_start_method(sys.argv[1])
batches = iter(Dataloader([0, 0, 3600, 3600], num_workers=2, collate_fn=lambda x: time.sleep(*x)))
print(next(batches), next(batches), flush=True)
if sys.argv[2] != "exit":
    next(batches)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="uses fork and process groups")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("ending", ["exit", "interrupt", "kill"])
def test_workers_end_with_the_program(method, ending, tmp_path):
    program = subprocess.Popen(
        [sys.executable, "-c", PROGRAM, method, ending],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert program.stdout.readline() == "None None\n"
    if ending == "interrupt":
        os.killpg(program.pid, signal.SIGINT)
    elif ending == "kill":
        program.kill()
    _, errors = program.communicate(timeout=60)  # The pipes stay open while any worker lives.
    assert errors.count("Traceback") == (ending == "interrupt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": iter([])}, "__len__ and __getitem__"),
        ({"dataset": Dataset()}, "must define __len__"),
        ({"dataset": Numbers()}, "has no length"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"num_workers": 0}, "1 means this process"),
        ({"collate_fn": "stack"}, "collate_fn must be a function"),
        ({"stream_shuffle_size": 1}, "above batch_size"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        len(Dataloader(**{"dataset": [1]} | change))


def test_the_wrong_kind_of_shuffle_warns():
    with pytest.warns(UserWarning, match="set stream_shuffle_size"):
        Dataloader(Numbers(), shuffle=True)
    with pytest.warns(UserWarning, match="set shuffle"):
        Dataloader([1], stream_shuffle_size=5)
