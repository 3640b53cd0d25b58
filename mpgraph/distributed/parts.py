"""A graph's parts, in memory and on the disk.

A part has the nodes that one rank owns and all the edges into them. It is a bipartite graph: its
destinations are the owned nodes, and its sources are those and then the halo, owner by owner.
"""

import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.ids import LIMIT, as_count, as_id_list, count_ids, read_only
from mpgraph.distributed.exchange import Halo
from mpgraph.distributed.world import world
from mpgraph.graph import Graph, dumps
from mpgraph.graph.features import Features, as_dense, checked_features
from mpgraph.graph.folder import Reader, Writer
from mpgraph.graph.graph import require_graph
from mpgraph.tensor import is_sparse

KIND = "DistGraph"
PIECE_BYTES = 1 << 22  # How much of an array is in memory while it is written.


@dataclass(frozen=True, eq=False)
class Part:
    """One rank's share of a graph. `owned` has the whole graph's id of each of its nodes."""

    edges: Topology
    halo: Halo
    owned: np.ndarray
    total_nodes: int


def dump_parts(
    graph: Graph, parts: Any, path: str | os.PathLike, num_parts: int | None = None
) -> None:
    """Save `graph` with its features to the folder `path`, for `DistGraph.load`. It needs no MPI.

    Besides a few numbers for each node it holds little in memory, so the graph may be a mapped
    dump of any size. As with `Graph.dump`, only an earlier dump is ever replaced.

    Args:
        graph: The whole graph.
        parts: Each node's part, from 0, as the functions of `mp.partition` give it.
        path: The folder.
        num_parts: The number of ranks. By default the largest of `parts` plus one.
    """
    if require_graph(graph).num_graph > 1:
        raise ValueError(
            f"This is a batch of {graph.num_graph} graphs. Give each rank some of them, and call "
            "sum_gradients; or make one graph of them with merged_graph_index=True."
        )
    limit = LIMIT if num_parts is None else as_count(num_parts, "num_parts", least=1)
    owners = as_id_list(parts, limit, "parts").astype(np.int32)
    if len(owners) != graph.num_nodes:
        raise ValueError(f"parts has {len(owners)} entries, but there are {graph.num_nodes} nodes.")
    count = max(count_ids(owners), 1) if num_parts is None else limit
    places = np.empty(len(owners), np.int32)  # Each node's row in its own part.
    for number in range(count):
        places[owners == number] = np.arange(np.count_nonzero(owners == number))

    with dumps.writing(path) as out:
        token = np.array(uuid.uuid4().hex)
        for number in range(count):
            out.array(f"part-{number}/token", token)
            _write_part(out, graph, owners, places, number, count)
        out.array("num_parts", np.int64(count))
        out.array("num_nodes", np.int64(graph.num_nodes))
        dumps.write_features(out, "graph_feat/", graph.graph_feat, 1)
        out.mark(KIND)


def _write_part(
    out: Writer, graph: Graph, owners: np.ndarray, places: np.ndarray, number: int, count: int
) -> None:
    at, is_owned = f"part-{number}/", owners == number
    src, dst = graph.topology.ids.values()
    is_read, num_edges = np.zeros(len(owners), bool), 0
    for ids in _edges_into(is_owned, dst):
        is_read[src[ids]] = True
        num_edges += len(ids)
    out.pieces(at + "edge_ids", num_edges, _edges_into(is_owned, dst))
    edge_ids = np.load(out.root / at / "edge_ids.npy", "r")

    owned, halo = np.flatnonzero(is_owned), np.flatnonzero(is_read & ~is_owned)
    halo = halo[np.argsort(owners[halo], kind="stable")]
    out.array(at + "owned", owned)
    out.array(at + "halo_counts", np.bincount(owners[halo], minlength=count))
    out.array(at + "halo_rows", places[halo])
    local = places.copy()
    local[halo] = len(owned) + np.arange(len(halo))
    out.pieces(at + "src", num_edges, (local[ids] for ids in _rows(src, edge_ids)))
    out.pieces(at + "dst", num_edges, (local[ids] for ids in _rows(dst, edge_ids)))

    for name, total, ids in (
        ("node_feat", graph.num_nodes, owned),
        ("edge_feat", graph.num_edges, edge_ids),
    ):
        for key, value in checked_features(getattr(graph, name), total, name).items():
            stem = out.name(f"{at}{name}/", key)
            if is_sparse(value):
                out.array(stem, value.tocsr()[ids])
            elif value.dtype.hasobject:
                out.array(stem, value[ids])
            else:
                out.pieces(stem, len(ids), _rows(as_dense(value), ids))


def _edges_into(is_owned: np.ndarray, dst: np.ndarray) -> Iterator[np.ndarray]:
    step = PIECE_BYTES // 8
    for start in range(0, len(dst) or 1, step):
        yield (start + np.flatnonzero(is_owned[dst[start : start + step]])).astype(np.int32)


def _rows(array: np.ndarray, ids: np.ndarray) -> Iterator[np.ndarray]:
    """`array[ids]` in at least one piece."""
    step = max(1, PIECE_BYTES // max(array[:1].nbytes, 8))
    return (array[ids[start : start + step]] for start in range(0, len(ids) or 1, step))


def load_part(path: str | os.PathLike, mmap_mode: str | None) -> tuple[Part, list[Features]]:
    """This rank's part, and its node, edge and graph features. All ranks succeed, or none."""
    job, at = world(), f"part-{world().rank}/"
    with job.together("opens the parts"), dumps.reading(path, KIND, mmap_mode) as source:
        if (count := as_count(source.array("num_parts"), "num_parts")) != job.size:
            raise ValueError(
                f"it has {count} parts, but the number of ranks is {job.size}. Start the program "
                f"with `mpiexec -n {count}`, or write {job.size} parts"
            )
        token = source.array(at + "token").item()
    tokens = job.gather(token, "compares the parts")
    if strangers := [rank for rank, other in enumerate(tokens) if other != tokens[0]]:
        raise ValueError(
            f"Cannot load the parts: those of ranks 0 and {strangers[0]} are of different graphs, "
            "or of different calls of dump_parts."
        )

    with job.together("reads its part"), dumps.reading(path, KIND, mmap_mode) as source:
        source.check_complete(at)
        total = as_count(source.array("num_nodes"), "num_nodes")
        owned = read_only(_read_ids(source, at + "owned", total))
        wanted = _read_ids(source, at + "halo_rows", total)
        received = _read_ids(source, at + "halo_counts", total + 1)
        if len(received) != job.size or received.sum() != len(wanted):
            raise ValueError(f"{at}halo_counts.npy does not match halo_rows.npy")
        counts = {"src": len(owned) + len(wanted), "dst": len(owned)}
        src, dst = (_read_ids(source, at + end, n).astype(np.int32) for end, n in counts.items())
        if len(src) != len(dst):
            raise ValueError(f"{at}src.npy does not match dst.npy")
        folders = {at + "node_feat/": len(owned), at + "edge_feat/": len(src), "graph_feat/": 1}
        features = [dumps.read_features(source, *each, mmap_mode) for each in folders.items()]

    ones = np.ones(job.size, np.int64)
    sent = job.swap(received, ones, ones, "counts its halo")
    rows = job.swap(wanted, received, sent, "asks for its halo")
    with job.together("checks its halo"):
        rows = as_id_list(rows, len(owned), f"The halo_rows.npy of a part that reads {at}")
    halo = Halo(len(owned), rows, sent, received, f"graph {token[:8]}")
    return Part(Topology(src, dst, *counts.values()), halo, owned, total), features


def _read_ids(source: Reader, stem: str, count: int) -> np.ndarray:
    return as_id_list(source.array(stem, "r"), count, f"{stem}.npy")
