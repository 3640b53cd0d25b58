"""Writing parts, which needs no MPI."""

import numpy as np
import pytest

import mpgraph as mp
from mpgraph.bench.memory import traced_peak
from mpgraph.cli import main
from mpgraph.distributed import dump_parts, parts

PATH = mp.Graph([(0, 1), (1, 2), (2, 1)], node_feat={"x": [5.0, 6.0, 7.0]})


def test_a_part_has_its_nodes_their_incoming_edges_and_a_halo(tmp_path):
    dump_parts(PATH, [1, 0, 1], tmp_path, num_parts=3)

    def read(name):
        return [np.load(tmp_path / f"part-{i}" / f"{name}.npy").tolist() for i in range(3)]

    assert read("owned") == [[1], [0, 2], []]
    assert read("node_feat/x") == [[6], [5, 7], []]
    assert read("edge_ids") == [[0, 2], [1], []]
    assert read("halo_counts") == [[0, 2, 0], [1, 0, 0], [0, 0, 0]]
    assert read("halo_rows") == [[0, 1], [0], []]
    assert (read("src"), read("dst")) == ([[1, 2], [2], []], [[0, 0], [1], []])


@pytest.mark.parametrize(
    ("graph", "owners", "count", "message"),
    [
        (PATH, [0, 1], None, "2 entries, but there are 3 nodes"),
        (PATH, [0, -1, 0], None, "id -1"),
        (PATH, [0, 1, 2], 2, "only 2"),
        (mp.Graph.batch([PATH, PATH]), [0] * 6, None, "batch of 2"),
    ],
)
def test_bad_input_is_refused(graph, owners, count, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        dump_parts(graph, owners, tmp_path / "parts", count)
    assert not list(tmp_path.iterdir())


def test_only_earlier_parts_are_replaced(tmp_path):
    dump_parts(PATH, [0, 1, 2], tmp_path)
    dump_parts(PATH, [0, 1, 1], tmp_path)
    assert not (tmp_path / "part-2").exists()
    with pytest.raises(ValueError, match=r"use DistGraph\.load"):
        mp.Graph.load(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        dump_parts(PATH, [0, 0, 0], tmp_path)


def test_a_mapped_dump_is_divided_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PIECE_BYTES", 1 << 16)
    rng = np.random.default_rng(0)
    edges, x = rng.integers(2000, size=(500_000, 2)), rng.random((2000, 500))
    with mp.backend("numpy"):
        g = mp.Graph(edges, 2000, {"x": x}, {"w": edges[:, 0] / 2}).to_mmap(tmp_path / "whole")

    def divide():
        dump_parts(g, mp.partition.random_partition(g, 2), tmp_path / "parts")

    assert traced_peak(divide) < 800_000  # A part's edges have 2 MB, and its x has 4 MB.
    owned, ids, rows, w = (
        np.load(tmp_path / "parts" / "part-1" / f"{name}.npy")
        for name in ("owned", "edge_ids", "node_feat/x", "edge_feat/w")
    )
    assert np.array_equal(ids, np.flatnonzero(np.isin(edges[:, 1], owned)))
    assert np.array_equal(rows, x[owned]) and np.array_equal(w, edges[ids, 0] / 2)


def test_the_command_divides_a_dump(tmp_path, capsys):
    PATH.dump(tmp_path / "whole")
    command = ["partition", "2", str(tmp_path / "parts"), "--graph", str(tmp_path / "whole")]
    assert main([*command, "--method", "random"]) == 0
    assert "wrote 2 parts of 1 to 2 nodes" in capsys.readouterr().out
    assert main([*command, "--dataset", "cora"]) == 2
    assert "either --graph or a data set" in capsys.readouterr().err
