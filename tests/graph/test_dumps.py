import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import mpgraph as mp
from mpgraph.graph.features import as_dense

DATA = Path(__file__).parents[1] / "data"


def examples():
    """The graphs that data/formats/dump-1 holds. Leave them as they are."""
    edges, w = [(0, 1), (2, 1), (0, 1), (1, 2)], {"w": np.float32([1, 2, 3, 4])}
    nodes = {
        "x": np.arange(6.0).reshape(3, 2),
        "a/b": scipy.sparse.eye_array(3, format="csr"),
        "id": np.array(["007", 7, (1, None)], object),
    }
    typed = {"cites": edges, ("user", "buys", "item"): []}
    return {
        "graph": mp.Graph.batch([mp.Graph(edges, 3, nodes, w)] * 2),
        "bigraph": mp.BiGraph(edges, 3, 4, nodes, {"y": [True] * 4}, w),
        "hetergraph": mp.HeterGraph(typed, 3, ["user", "item", "item"], nodes, {"cites": w}),
    }


def contents(g):
    def listed(features):
        return {
            k: (type(v).__name__ == "csr_array", v.dtype, as_dense(v).tolist())
            for k, v in features.items()
        }

    if isinstance(g, mp.HeterGraph):
        types = None if g.node_types is None else g.node_types.tolist()
        return g.num_nodes, types, listed(g.node_feat), [(t, contents(g[t])) for t in g.edge_types]
    arrays = [g.edges, g.graph_edge_id, *g.csr("src"), *g.csr("dst")]
    features = [g.src_node_feat, g.dst_node_feat, g.edge_feat]
    return g.num_graph, [a.tolist() for a in arrays], [listed(f) for f in features]


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("name", examples())
def test_format_1_still_loads(backend, name):
    g = examples()[name]
    assert contents(type(g).load(DATA / "formats" / "dump-1" / name)) == contents(g)


@pytest.mark.parametrize(
    "g",
    [
        *examples().values(),
        mp.Graph([], node_feat={"x": np.empty((0, 2))}),
        mp.Graph([(0, 0)]),
        mp.HeterGraph({}, 2),
    ],
)
def test_round_trip(g, tmp_path):
    mapped = g.to_mmap(tmp_path / "new" / "g")
    assert contents(mapped) == contents(g)
    assert contents(pickle.loads(pickle.dumps(mapped))) == contents(g)
    assert contents(type(g).load(tmp_path / "new" / "g", None)) == contents(g)


def test_the_layout_is_pgls(tmp_path):
    theirs = DATA / "pgl" / "dumps" / "batched_graph"
    mp.Graph.load(theirs).dump(tmp_path / "g")
    assert files(tmp_path / "g").keys() == {*files(theirs), Path("mpgraph.json")}
    for name in files(theirs):
        assert np.array_equal(np.load(tmp_path / "g" / name), np.load(theirs / name)), name


def test_any_name_is_kept_and_stays_inside(tmp_path):
    keys = ["../up", str(tmp_path / "abs"), "", ".", "x", "X", "@0", "nul", "node_feat", "é\0\n"]
    keys += ["k" * 999, 1, "1", ("a", 1), "mpgraph.json", "x.npy"]
    features = {key: [i] for i, key in enumerate(keys)}
    g = mp.HeterGraph({key: [] for key in keys}, node_feat=features)
    assert contents(g.to_mmap(tmp_path / "g")) == contents(g)
    assert os.listdir(tmp_path) == ["g"]
    assert len({str(name).lower() for name in files(tmp_path)}) == len(files(tmp_path))


def test_tensors_and_strings_are_saved_as_arrays(tmp_path):
    words = np.array(["a", "bc"], np.dtypes.StringDType())
    features = {"t": mp.Tensor([1.0, 2.0], requires_grad=True), "s": words}
    back = mp.Graph([], node_feat=features).to_mmap(tmp_path).node_feat
    assert (back["t"].tolist(), back["s"].tolist()) == ([1, 2], ["a", "bc"])


@pytest.mark.parametrize("name", ["graph", "bigraph", "hetergraph"])
def test_an_earlier_dump_is_replaced_unless_it_holds_more(name, tmp_path):
    g, target = mp.Graph([(0, 1)]), tmp_path / "g"
    for earlier in (DATA / "pgl" / "dumps", DATA / "formats" / "dump-1"):
        shutil.copytree(earlier / name, target)
        for extra in ("notes.txt", "results/edges.npy"):
            (target / extra).parent.mkdir(exist_ok=True)
            (target / extra).write_text("mine")
            before = files(tmp_path)
            with pytest.raises(FileExistsError, match=extra):
                g.dump(target)
            assert files(tmp_path) == before
            (target / extra).unlink()
        assert contents(g.to_mmap(target)) == contents(g)
        shutil.rmtree(target)


def test_nothing_else_is_replaced(tmp_path, monkeypatch):
    for name in ("edges", "num_nodes"):
        np.save(tmp_path / name, [1])
    (tmp_path / "empty").mkdir()
    before = files(tmp_path)
    for target in (tmp_path, tmp_path / "edges.npy"):
        with pytest.raises(FileExistsError):
            mp.Graph([]).dump(target)
    monkeypatch.chdir(tmp_path / "empty")
    with pytest.raises(FileExistsError, match="working directory"):
        mp.Graph([]).dump(".")
    assert files(tmp_path) == before


def test_a_mapped_graph_can_replace_its_own_dump(tmp_path):
    g = examples()["graph"]
    mapped = g.to_mmap(tmp_path / "g")
    (tmp_path / "g").chmod(0o700)
    mode = (tmp_path / "g").stat().st_mode
    assert contents(mapped.to_mmap(tmp_path / "g")) == contents(mapped) == contents(g)
    assert (tmp_path / "g").stat().st_mode == mode


@pytest.fixture
def in_use(monkeypatch):
    """Files that, as on Windows, cannot be deleted or have a folder above them renamed."""
    held = set()

    def guarded(real):
        def method(path, *args, **options):
            if any(file.is_relative_to(path) for file in held):
                raise PermissionError(errno.EACCES, "Access is denied", str(path))
            return real(path, *args, **options)

        return method

    for name in ("rename", "unlink"):
        monkeypatch.setattr(Path, name, guarded(getattr(Path, name)))
    return held


@pytest.mark.parametrize("earlier", ["formats/dump-1", "pgl/dumps"])
@pytest.mark.parametrize("name", examples())
def test_a_dump_that_is_in_use_is_replaced_where_it_cannot_move(name, earlier, in_use, tmp_path):
    target = shutil.copytree(DATA / earlier / name, tmp_path / "g")
    for i in range(3):
        in_use.update(target.rglob("x.npy"))
        g = mp.Graph([(0, i)], node_feat={"x": np.arange(i + 1)})
        assert contents(g.to_mmap(target)) == contents(g)
    assert len(list(target.rglob("edges.npy"))) == 1
    assert contents(mp.Graph.load(shutil.copytree(target, tmp_path / "copy"))) == contents(g)
    for extra in (target / "notes.txt", target / "@version-3" / "notes.txt"):
        extra.write_text("mine")
        with pytest.raises(FileExistsError, match=r"notes\.txt"):
            g.dump(target)
        extra.unlink()
    in_use.clear()
    g.dump(target)
    g.dump(tmp_path / "fresh")
    assert files(target) == files(tmp_path / "fresh")
    assert sorted(os.listdir(tmp_path)) == ["copy", "fresh", "g"]


@pytest.mark.parametrize("litter", [".DS_Store", "._edges.npy", "Thumbs.db", "desktop.ini"])
@pytest.mark.parametrize("earlier", [None, "formats/dump-1", "pgl/dumps"])
def test_what_a_file_manager_leaves_blocks_nothing(earlier, litter, tmp_path):
    if earlier:
        shutil.copytree(DATA / earlier / "graph", tmp_path, dirs_exist_ok=True)
        (tmp_path / "node_feat" / litter).write_text("icons")
        assert "x" in mp.Graph.load(tmp_path, None).node_feat
    (tmp_path / litter).write_text("icons")
    g = mp.Graph([(0, 1)])
    assert contents(g.to_mmap(tmp_path)) == contents(g)


def test_a_refused_feature_leaves_the_old_dump(tmp_path):
    mp.Graph([(0, 1)]).dump(tmp_path / "g")
    before = files(tmp_path)
    with pytest.raises(TypeError, match="dict in node_feat/x"):
        mp.Graph([], node_feat={"x": [{1: 2}]}).dump(tmp_path / "g")
    assert files(tmp_path) == before


def test_running_out_of_space_leaves_the_old_dump(tmp_path):
    resource = pytest.importorskip("resource")
    mp.Graph([(0, 1)]).dump(tmp_path / "g")
    before, usual = files(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, usual[1]))
    try:
        with pytest.raises(OSError) as raised:
            mp.Graph([], node_feat={"x": np.ones((1, 300))}).dump(tmp_path / "g")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert raised.value.errno == errno.EFBIG
    assert files(tmp_path) == before


DYING = """
import os, sys
import mpgraph as mp

steps_left = int(sys.argv[2])
def die_in_time(event, arguments):
    global steps_left
    if event == "os.rename" or event == "open" and str(arguments[0]).endswith("mpgraph.json"):
        steps_left -= 1
        if steps_left < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(die_in_time)
mp.Graph([], 2).dump(sys.argv[1])
"""


@pytest.mark.slow
def test_a_killed_dump_leaves_a_whole_version(tmp_path):
    seen, target = [], tmp_path / "g"
    for steps in range(20):
        mp.Graph([], 1).dump(target)
        assert os.listdir(tmp_path) == ["g"]
        run = subprocess.run([sys.executable, "-c", DYING, target, str(steps)], cwd=DATA.parents[1])
        seen.append((mp.Graph.load(target).num_nodes, target.exists()))
        if run.returncode == 0:
            break
    assert list(dict.fromkeys(seen)) == [(1, True), (1, False), (2, True)]


def test_wrong_dumps_get_clear_errors(tmp_path):
    with pytest.raises(FileNotFoundError):
        mp.Graph.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="neither"):
        mp.Graph.load(tmp_path)
    examples()["graph"].dump(tmp_path)
    with pytest.raises(ValueError, match=r"use Graph\.load"):
        mp.BiGraph.load(tmp_path)
    with pytest.raises(ValueError, match="mmap_mode"):
        mp.Graph.load(tmp_path, "w+")
    (tmp_path / "mpgraph.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        mp.Graph.load(tmp_path)


def test_every_truncated_or_missing_file_is_noticed(tmp_path):
    examples()["graph"].dump(tmp_path)
    for name, whole in files(tmp_path).items():
        (tmp_path / name).write_bytes(whole[:-1])
        with pytest.raises(ValueError, match=name.name):
            mp.Graph.load(tmp_path)
        (tmp_path / name).unlink()
        with pytest.raises(ValueError, match=name.name):
            mp.Graph.load(tmp_path)
        (tmp_path / name).write_bytes(whole)


@pytest.mark.parametrize(
    "name", ["edges", "adj_dst/indptr", "adj_src/sorted_v", "adj_dst/sorted_eid"]
)
@pytest.mark.parametrize("wrong", [-1, 4, 10**9])
def test_wrong_ids_are_noticed(backend, name, wrong, tmp_path):
    examples()["graph"].dump(tmp_path)
    np.load(tmp_path / f"{name}.npy", "r+")[1] = wrong
    with pytest.raises(ValueError, match="edges"):
        mp.Graph.load(tmp_path)


def test_a_sparse_feature_cannot_point_outside_itself(tmp_path):
    matrix = scipy.sparse.csr_array((2, 2))
    matrix.indptr[1] = 10**6
    with pytest.raises(ValueError, match=r"x\.npz"):
        mp.Graph([], node_feat={"x": matrix}).to_mmap(tmp_path)


def test_pickles_in_pgl_dumps_cannot_run_code(tmp_path):
    shutil.copytree(DATA / "pgl" / "dumps" / "hetergraph", tmp_path / "g")
    np.save(tmp_path / "g" / "node_types.npy", np.array([os.getcwd], object))
    with pytest.raises(ValueError, match="getcwd, which is not allowed"):
        mp.HeterGraph.load(tmp_path / "g")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rounds", [40, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", examples())
@pytest.mark.parametrize("source", ["formats/dump-1", "pgl/dumps"])
def test_damage_gives_a_sound_graph_or_a_value_error(source, name, rounds, tmp_path):
    folder, rng, refused = tmp_path / "g", np.random.default_rng(rounds), 0
    shutil.copytree(DATA / source / name, folder)
    originals, cls = sorted(files(folder).items()), type(examples()[name])
    for _ in range(rounds):
        path, whole = originals[rng.integers(len(originals))]
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.choice([rng.integers(256), *b"0129-,OSf"])
        if rng.random() < 0.2:
            damaged = originals[rng.integers(len(originals))][1]
        (folder / path).write_bytes(damaged)
        try:
            g = cls.load(folder, None)
        except ValueError:
            refused += 1
        else:
            for part in [g[t] for t in g.edge_types] if name == "hetergraph" else [g]:
                built = mp.BiGraph(part.edges, *part.topology.num_nodes.values())
                for end in ("src", "dst"):
                    assert all(map(np.array_equal, part.csr(end), built.csr(end)))
        (folder / path).write_bytes(whole)
    assert rounds / 10 < refused < rounds


def test_sampling_from_a_mapped_dump_does_not_copy_it(tmp_path):
    def sample(g):
        mp.seed(0)
        return mp.sampling.graphsage_sample(g, [1, 2], [3, 3])[0][0]

    edges = np.random.default_rng(0).integers(0, 5000, (400_000, 2))
    g = mp.Graph(edges, 5000, {"x": np.ones((5000, 64))}, {"w": np.arange(len(edges))})
    with mp.backend("numba"):
        expected = contents(sample(g.to_mmap(tmp_path)))
        tracemalloc.start()
        sampled = sample(mp.Graph.load(tmp_path))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < len(edges)
    assert contents(sampled) == expected == contents(sample(g))
