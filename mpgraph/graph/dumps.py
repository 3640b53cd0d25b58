"""Saving and loading graphs in PGL's folder layout. Nothing read here is trusted unchecked."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mpgraph import atomic
from mpgraph.csr import Topology
from mpgraph.csr.ids import as_count, as_id_list, split_edges
from mpgraph.csr.sample import Sample
from mpgraph.csr.sort import is_sorted_form
from mpgraph.csr.topology import OTHER_END
from mpgraph.graph.features import Features, check_rows, checked_features, graph_features
from mpgraph.graph.folder import LITTER, Reader, Writer
from mpgraph.graph.node_types import NodeTypes, checked_node_features, shared_and_typed

CSR_FILES = {"indptr": np.int64, "sorted_v": np.int32, "sorted_eid": np.int32}
# Each mapping holds a file open, and a graph with hundreds of edge types would run out of those.
WORTH_MAPPING = 1 << 20


def dump(graph: Any, path: str | os.PathLike) -> None:
    """See `GraphBase.dump`."""
    with writing(path) as out:
        _write_graph(out, graph)


@contextmanager
def writing(path: str | os.PathLike) -> Iterator[Writer]:
    """What the block writes takes the place of `path`, all or nothing."""
    target = Path(path).resolve()
    atomic.recover(target)
    _check_replaceable(target)
    with atomic.drafting(target) as draft:
        draft.mkdir(parents=True)
        if target.exists():
            shutil.copymode(target, draft)
        yield Writer(draft)
        _check_replaceable(target)  # Again, because writing may have taken minutes.


def load(cls: Any, path: str | os.PathLike, mmap_mode: str | None) -> Any:
    """See `GraphBase.load`."""
    with reading(path, cls.KIND, mmap_mode) as source:
        source.check_complete()
        if cls.KIND == "HeterGraph":
            return _read_hetergraph(source, cls, mmap_mode)
        return _read_graph(source, "", cls, mmap_mode)


@contextmanager
def reading(path: str | os.PathLike, kind: str, mmap_mode: str | None) -> Iterator[Reader]:
    """A dump of the class `kind`, which must stay in place during the block."""
    if mmap_mode not in (None, "r", "r+", "c"):
        raise ValueError(f"mmap_mode is 'r', 'r+', 'c' or None, not {mmap_mode!r}.")
    target = Path(path).resolve()
    root = atomic.current(target)
    before = root.stat()
    with _failing_as(f"Cannot load {path}"):
        source = Reader(root)
        if source.kind != kind:
            raise ValueError(f"it holds a {source.kind}; use {source.kind}.load")
        yield source
    if not os.path.samestat(before, atomic.current(target).stat()):
        raise OSError(f"{path} was replaced while it was being loaded; load it again.")


@contextmanager
def _failing_as(failure: str, raised: type[Exception] = ValueError) -> Iterator[None]:
    """Turn the ways in which files can be wrong into one kind of error that names the dump."""
    try:
        yield
    except ValueError as error:
        raise raised(f"{failure}: {str(error).rstrip('.')}.") from error
    except (FileNotFoundError, NotADirectoryError) as error:
        raise raised(f"{failure}: {error.filename} is missing.") from error
    except (TypeError, LookupError, AttributeError, RecursionError) as error:
        raise raised(f"{failure}: it is damaged ({error!r}).") from error


def _check_replaceable(target: Path) -> None:
    if not target.exists():
        return
    failure = f"Will not replace {target}, since only an earlier dump may be replaced"
    with _failing_as(failure, FileExistsError):
        if not target.is_dir():
            raise ValueError("it is a file")
        if Path.cwd().is_relative_to(target):
            raise ValueError("it holds the working directory; name a folder inside that")
        entries = [path for path in target.rglob("*") if not LITTER.fullmatch(path.name)]
        if not entries:
            return
        earlier = Reader(atomic.current(target))
        files = {path for path in entries if path.is_symlink() or not path.is_dir()}
        for path in sorted(files - atomic.leftovers(target)):
            inside = path.is_relative_to(earlier.root)
            if not (inside and earlier.owns(path.relative_to(earlier.root).as_posix())):
                raise ValueError(f"it also holds {path.relative_to(target).as_posix()}")


def _write_graph(out: Writer, graph: Any) -> None:
    if graph.KIND == "HeterGraph":
        out.array("num_nodes", np.int64(graph.num_nodes))
        if graph.node_types is not None:
            out.array("node_types", graph.node_types)
        out.array("num_graph", np.int64(graph.num_graph))
        out.array("graph_node_index", graph._starts)
        node_feat = checked_node_features(graph.node_feat, graph.num_nodes, graph._types)
        shared, typed = shared_and_typed(node_feat)
        write_features(out, "node_feat/", shared, graph.num_nodes)
        for key in filter(typed.get, typed):
            folder = out.name("node_feat/", key) + "/"
            write_features(out, folder, typed[key], graph.num_nodes_by_type(key))
        for key in graph.edge_types:
            _write_edges(out, out.name("", key) + "/", graph[key])
    else:
        _write_edges(out, "", graph)
        for end, side in graph.SIDES.items():
            features, count = getattr(graph, f"{side}node_feat"), graph.topology.num_nodes[end]
            write_features(out, f"{side}node_feat/", features, count)
    labels = graph_features(graph.graph_feat, graph.num_graph)
    write_features(out, "graph_feat/", labels, graph.num_graph)
    out.mark(graph.KIND)


def _write_edges(out: Writer, at: str, graph: Any) -> None:
    topology = graph.topology
    # Column by column, so that the sources and the destinations can be mapped as they lie.
    out.array(at + "edges", np.stack(list(topology.ids.values())).T)
    for end in OTHER_END:
        csr = graph.csr(end)
        for name, array in zip(CSR_FILES, csr):
            out.array(f"{at}adj_{end}/{name}", array)
        degree = np.diff(csr.indptr)
        out.array(f"{at}adj_{end}/degree", degree)
        out.array(f"{at}adj_{end}/sorted_u", np.arange(len(degree), dtype=np.int32).repeat(degree))
    for end, side in graph.SIDES.items():
        out.array(f"{at}{side}num_nodes", np.int64(topology.num_nodes[end]))
        out.array(f"{at}graph_{side}node_index", graph._graph_starts(end))
    out.array(at + "num_graph", np.int64(graph.num_graph))
    out.array(at + "graph_edge_index", graph.csr("dst").indptr[graph._graph_starts("dst")])
    write_features(out, at + "edge_feat/", graph.edge_feat, graph.num_edges)
    if sample := topology.sample:
        drawn = {"scale": sample.scale(), "edge_ids": sample.edge_ids()}
        left_out = {key: build() for key, build in sample.left_out.items()}
        write_features(out, at + "hop/edge_feat/", drawn, graph.num_edges)
        write_features(out, at + "hop/node_feat/", left_out, graph.num_nodes)
        out.array(at + "hop/zeros_in", np.fromiter(sample.zeros_in, object))


def write_features(out: Writer, folder: str, features: Features, count: int) -> None:
    for key, value in checked_features(features, count, Path(folder).name).items():
        out.array(out.name(folder, key), value)


def _read_hetergraph(source: Reader, cls: Any, mmap_mode: Any) -> Any:
    folders = source.names("")
    graphs = {
        key: _read_graph(source, at + "/", cls.OF_ONE_TYPE, mmap_mode)
        for key, at in folders.items()
    }
    # PGL repeats what concerns the nodes in the folder of each edge type.
    at = next(iter(folders.values()), "") + "/" if source.is_pgl else ""
    count = as_count(source.array(at + "num_nodes"), "num_nodes")
    if any(graph.num_nodes != count for graph in graphs.values()):
        raise ValueError("its edge types disagree on the number of nodes")
    types = source.array("node_types") if source.has("node_types") else np.array(None)
    node_feat: Features = {}
    for key, stem in source.names(at + "node_feat/").items():
        # A node type's features are a folder among those of all nodes.
        typed = {name: source.array(at, mmap_mode) for name, at in source.names(stem + "/").items()}
        node_feat[key] = typed or source.array(stem, mmap_mode)
    names = types.tolist() if types.ndim else []
    node_types = NodeTypes.in_order(names, further=list(shared_and_typed(node_feat)[1]))
    checked_node_features(node_feat, count, node_types)
    starts = (
        _read_starts(source, "", "", count) if source.has("num_graph") else np.array([0, count])
    )
    labels = read_features(source, "graph_feat/", len(starts) - 1, mmap_mode)
    return cls.__new__(cls)._assemble(graphs, count, node_types, node_feat, starts, labels)


def _read_graph(source: Reader, at: str, cls: Any, mmap_mode: Any) -> Any:
    # The one side of a Graph serves as both of its ends.
    sides = {end: cls.SIDES.get(end, "") for end in OTHER_END}
    counts, starts = {}, {}
    for end, side in sides.items():
        counts[end] = as_count(source.array(f"{at}{side}num_nodes"), f"{side}num_nodes")
        starts[end] = _read_starts(source, at, side, counts[end])
    topology = _read_topology(source, at, counts, mmap_mode)
    node_feats = [
        read_features(source, f"{at}{side}node_feat/", counts[end], mmap_mode)
        for end, side in cls.SIDES.items()
    ]
    edge_feat = read_features(source, at + "edge_feat/", topology.num_edges, mmap_mode)
    labels = read_features(source, at + "graph_feat/", len(starts["dst"]) - 1, mmap_mode)
    return cls.from_topology(topology, node_feats, edge_feat, starts, labels)


def _read_starts(source: Reader, at: str, side: str, count: int) -> np.ndarray:
    name, num_graph = f"{at}graph_{side}node_index", source.array(at + "num_graph")
    starts = as_id_list(source.array(name), count + 1, name)
    fits = len(starts) == as_count(num_graph, "num_graph", least=1) + 1
    if not (fits and starts[0] == 0 and starts[-1] == count and np.all(starts[:-1] <= starts[1:])):
        raise ValueError(f"{name}.npy does not divide {count} nodes into {num_graph} graphs")
    return starts


def _read_topology(source: Reader, at: str, counts: dict[str, int], mmap_mode: Any) -> Topology:
    def indexes(name: str) -> np.ndarray:
        mapped = source.array(at + name, "r")
        keep = mmap_mode and mapped.nbytes >= WORTH_MAPPING and mapped.flags.aligned
        return np.asarray(mapped) if keep else np.array(mapped)

    src, dst = split_edges(indexes("edges"), counts["src"], counts["dst"], copy=False)
    topology = Topology(src, dst, *counts.values())
    # PGL's own indexes are int64 and not always stably sorted, so those are built anew on use.
    for end in () if source.is_pgl else OTHER_END:
        arrays = [
            indexes(f"adj_{end}/{name}").astype(dtype, "C", "equiv", copy=False)
            for name, dtype in CSR_FILES.items()
        ]
        keys, others = topology.ids[end], topology.ids[OTHER_END[end]]
        if arrays[0].shape != (counts[end] + 1,) or not is_sorted_form(keys, others, *arrays):
            raise ValueError(f"{at}adj_{end} does not match {at}edges.npy")
        topology.adopt(end, *arrays)
    if source.has(at + "hop/zeros_in"):
        drawn = read_features(source, at + "hop/edge_feat/", len(src), None)
        left_out = read_features(source, at + "hop/node_feat/", counts["dst"], None)
        zeros_in = source.array(at + "hop/zeros_in")
        topology.sample = Sample.of_arrays(drawn["scale"], left_out, drawn["edge_ids"], zeros_in)
    return topology


def read_features(source: Reader, folder: str, count: int, mmap_mode: Any) -> Features:
    features = {key: source.array(stem, mmap_mode) for key, stem in source.names(folder).items()}
    check_rows(features, count, Path(folder).name)
    return features
