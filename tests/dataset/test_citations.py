import functools
import hashlib
import http.server
import pickle
import threading
from collections import defaultdict

import numpy as np
import pytest
import scipy.sparse

from mpgraph.dataset import CitationDataset, CoraDataset, download

NODES = 506


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """An empty folder behind a loopback server, in place of the real address."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(download, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(download, "cache_folder", lambda: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("MPGRAPH_DATA", raising=False)
        yield folder
        server.shutdown()


def python2_pickle(value):
    """A pickle that names its classes as Planetoid's do."""
    data = pickle.dumps(value, protocol=3).replace(b"scipy.sparse._csr", b"scipy.sparse.csr")
    return data.replace(b"builtins\nlist", b"__builtin__\nlist")


@pytest.fixture
def files(served, monkeypatch):
    """A tiny Citeseer: 503 nodes in order, test nodes 505 and 503, and nothing on 504."""
    graph = defaultdict(list, {node: [] for node in range(NODES)} | {0: [1, 1], 1: [0], 2: [2]})
    parts = {
        "allx": scipy.sparse.csr_matrix(np.tile(np.float32([1, 1, 0]), (503, 1))),
        "tx": scipy.sparse.csr_matrix(np.float32([[0, 0, 2], [1, 0, 3]])),
        "y": np.eye(3),
        "ally": np.eye(3)[np.arange(503) % 3],
        "ty": np.eye(3)[[2, 1]],
        "graph": graph,
    }
    contents = {name: python2_pickle(value) for name, value in parts.items()}
    for name, data in (contents | {"test.index": b"505\n503\n"}).items():
        (served / f"ind.citeseer.{name}").write_bytes(data)
        monkeypatch.setitem(
            download.SHA256, f"ind.citeseer.{name}", hashlib.sha256(data).hexdigest()
        )
    return served


def test_bundled_cora_is_pgls():
    data = CoraDataset()
    assert (data.graph.num_nodes, data.graph.num_edges, data.num_classes) == (2708, 13264, 7)
    assert data.y[:8].tolist() == [0, 1, 2, 2, 3, 3, 4, 0]
    assert (data.ids[0], data.class_names[0]) == ("31336", "Neural_Networks")
    parts = (data.train_index, data.val_index, data.test_index)
    assert [(p[0], p[-1]) for p in parts] == [(0, 139), (200, 499), (500, 1499)]
    assert (data.features.nnz, data.features.dtype) == (49216, np.float32)
    np.testing.assert_allclose(data.graph.node_feat["words"].sum(axis=1), 1, rtol=1e-5)


def test_coras_citations_run_from_cited_to_citing():
    data = CoraDataset(symmetry_edges=False, self_loop=False)
    assert data.graph.num_edges == 5429
    assert data.graph.outdegree()[data.ids.index("35")] == 166
    assert CoraDataset(self_loop=False).graph.num_edges == 10556


def test_the_bundle_equals_the_linqs_files(datasets):
    bundled, read = CoraDataset(False, False), CoraDataset(False, False, datasets / "linqs")
    assert (bundled.ids, bundled.class_names) == (read.ids, read.class_names)
    assert (bundled.features != read.features).nnz == 0
    np.testing.assert_array_equal(bundled.graph.edges, read.graph.edges)
    np.testing.assert_array_equal(bundled.y, read.y)


@pytest.mark.parametrize(
    "name, sizes",
    [
        ("cora", (2708, 13264, 7, 140, 0)),
        ("citeseer", (3327, 12431, 6, 120, 15)),
        ("pubmed", (19717, 108365, 3, 60, 0)),
    ],
)
def test_planetoid(datasets, name, sizes):
    data = CitationDataset(name, datasets)
    counts = (data.num_classes, len(data.train_index), (data.y < 0).sum())
    assert (data.graph.num_nodes, data.graph.num_edges, *counts) == sizes
    assert (len(data.val_index), len(data.test_index)) == (500, 1000)
    for path in (datasets / "planetoid").glob(f"ind.{name}.[agty]*"):
        assert hashlib.sha256(path.read_bytes()).hexdigest() == download.SHA256[path.name]


def test_test_rows_go_to_their_nodes(files, monkeypatch):
    monkeypatch.setenv("MPGRAPH_DATA", str(files))
    data = CitationDataset("citeseer", self_loop=False)
    assert data.features[503:].toarray().tolist() == [[0.25, 0, 0.75], [0, 0, 0], [0, 0, 1]]
    assert data.y[503:].tolist() == [1, -1, 2]
    assert data.test_index.tolist() == [503, 505]
    assert data.graph.edges.tolist() == [[0, 1], [1, 0], [2, 2]]
    assert not download.cache_folder().exists()


def test_files_are_downloaded_once(files):
    assert CitationDataset("citeseer").graph.num_nodes == NODES
    for path in files.iterdir():
        path.unlink()
    assert CitationDataset("citeseer").graph.num_nodes == NODES


def test_a_wrong_checksum_is_refused(files):
    (files / "ind.citeseer.graph").write_bytes(b"something else")
    with pytest.raises(OSError, match=r"ind.citeseer.graph \(its checksum is wrong"):
        CitationDataset("citeseer")
    assert not (download.cache_folder() / "ind.citeseer.graph").exists()


def test_a_failed_download_says_what_to_put_where():
    with pytest.raises(OSError, match=r"ind.pubmed.allx, .*ind.pubmed.y from http") as caught:
        CitationDataset("pubmed")
    assert str(download.cache_folder()) in str(caught.value)


def test_a_named_folder_must_have_the_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"lacks ind\.cora\.allx"):
        CitationDataset("cora", tmp_path)
    with pytest.raises(ValueError, match="choose from cora, citeseer, pubmed"):
        CitationDataset("reddit")


def test_a_pickle_cannot_run_code(files, tmp_path):
    made = tmp_path / "made"
    (files / "ind.citeseer.graph").write_bytes(f"cos\nmkdir\n(V{made.as_posix()}\ntR.".encode())
    with pytest.raises(ValueError, match=r"os\.mkdir, which is not allowed"):
        CitationDataset("citeseer", files)
    assert not made.exists()


def test_row_pointers_past_the_data_are_refused(files):
    matrix = scipy.sparse.csr_matrix((2, 3), dtype=np.float32)
    matrix.indptr[1] = 10**6
    (files / "ind.citeseer.tx").write_bytes(python2_pickle(matrix))
    with pytest.raises(ValueError, match="well-formed"):
        CitationDataset("citeseer", files)


def test_damaged_files_give_a_value_error(files):
    rng = np.random.default_rng(0)
    refused = 0
    for path in sorted(files.iterdir()):
        whole = path.read_bytes()
        for _ in range(25):
            damaged = bytearray(whole)
            damaged[rng.integers(min(len(whole), 500))] = rng.integers(256)
            path.write_bytes(damaged)
            try:
                CitationDataset("citeseer", files)
            except ValueError as error:
                assert "fetch them again" in str(error)
                refused += 1
        path.write_bytes(whole)
    assert refused > 50
