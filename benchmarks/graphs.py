"""Turn a graph's name into a folder of arrays that every environment can read, and keep it."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

import mpgraph as mp
from benchmarks import geometry
from mpgraph.bench.synthetic import random_edges

CACHE = platformdirs.user_cache_path("mpgraph-benchmarks")
CITATION = ("cora", "citeseer", "pubmed")
EDGE_FILES = {"blogcatalog": "blogcatalog/edges.csv", "astroph": "snap/ca-AstroPh.txt"}
GENERATED = {
    "mid": "power-law:170000:2500000",
    "big": "power-law:1000000:17000000",
    "huge": "power-law:2000000:100000000",
    "mesh": "mesh:20000",
    "box": "box:2744",
    "conformers": "conformers:32",
}
Arrays = dict[str, np.ndarray]


def prepare(name: str, data_dir: Path | None, cache: Path) -> Path:
    """The folder for graph `name`, which is built on first use."""
    key = name.replace(":", "_")
    if Path(name).is_file():
        key = hashlib.sha256(Path(name).read_bytes()).hexdigest()
    folder = cache / "graphs" / key
    if not folder.exists():
        arrays = _build(GENERATED.get(name, name), data_dir)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, key)
            draft.mkdir()
            for label, array in arrays.items():
                np.save(draft / label, array)
            draft.rename(folder)
    return folder


def _build(name: str, data_dir: Path | None) -> Arrays:
    if name in CITATION:
        return _citation(name, data_dir)
    if name == "molecules":
        return _molecules(1024, 15, 35, self_loops=True)
    if name == "small-molecules":
        return _molecules(1024, 6, 20, self_loops=False)
    if name in EDGE_FILES:
        if data_dir is None:
            raise ValueError(f"{name} needs --data-dir, a folder that holds {EDGE_FILES[name]}.")
        name = str(data_dir / EDGE_FILES[name])
    if ":" in name and not Path(name).is_file():
        distribution, *sizes = name.split(":")
        if distribution in geometry.KINDS:
            pairs, points, counts = geometry.KINDS[distribution](*map(int, sizes))
            arrays = symmetric(pairs, len(points), self_loops=False)
            return arrays | {"sizes": counts, "positions": points.astype(np.float32)}
        num_nodes, num_edges = int(sizes[0]), int(sizes[-1])
        pairs = random_edges(distribution, num_nodes, max(num_edges - num_nodes, 0) // 2)
        return symmetric(pairs, num_nodes)
    graph = mp.io.read_edges(name)
    return symmetric(graph.edges, graph.num_nodes)


def symmetric(pairs: np.ndarray, num_nodes: int, self_loops: bool = True) -> Arrays:
    """Each pair once in both directions, plus self-loops: sorted by destination, and a shuffle."""
    u, v = pairs.astype(np.int64).T
    loops = np.arange(num_nodes if self_loops else 0) * (num_nodes + 1)
    keys = np.concatenate([u * num_nodes + v, v * num_nodes + u, loops])
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    dst, src = (ids.astype(np.int32) for ids in np.divmod(keys, num_nodes))
    shuffle = np.random.default_rng(0).permutation(len(keys)).astype(np.int32)
    return {"src": src, "dst": dst, "shuffle": shuffle, "sizes": np.array([num_nodes])}


def _citation(name: str, data_dir: Path | None) -> Arrays:
    data = mp.dataset.CitationDataset(name, data_dir=data_dir and data_dir / "planetoid")
    return symmetric(data.graph.edges, data.graph.num_nodes) | {
        "features": data.features.toarray(),
        "labels": np.ravel(data.y),
        "train": data.train_index,
        "validation": data.val_index,
        "test": data.test_index,
    }


def _molecules(count: int, fewest: int, most: int, self_loops: bool) -> Arrays:
    """`count` random trees of `fewest` to `most` nodes, side by side."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(fewest, most + 1, count)
    nodes = np.arange(sizes.sum())
    first = np.repeat(np.cumsum(sizes) - sizes, sizes)
    parents = first + (rng.random(len(nodes)) * (nodes - first)).astype(int)
    bonds = np.column_stack([nodes, parents])[nodes != parents]
    return symmetric(bonds, len(nodes), self_loops) | {"sizes": sizes}
