"""The inputs of a row. They are seeded by name, so every process makes the same ones."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.rows import Row

FAN_OUT = [25, 10]  # At the seeds, then at their neighbours.
BATCH_SIZE = 128
CUTOFF = 5.0  # No edge between two positions is longer.
RELATIONS = ["a", "b", "c"]
_TABLE = 1_000_003  # Prime, so that no row width lines up with the repeats.


def seeded(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def normal(name: str, *shape: int) -> np.ndarray:
    """Standard normal float32. Large arrays repeat one table, which saves seconds a row."""
    size = min(int(np.prod(shape)), _TABLE)
    return np.resize(seeded(name).standard_normal(size, np.float32), shape)


def parameter(name: str, *shape: int) -> np.ndarray:
    """A weight by its name. Biases are 0, as libraries add them in different places."""
    if name.endswith("bias"):
        return np.zeros(shape, np.float32)
    return normal(name, *shape) / np.float32(max(shape) ** 0.5)


class Problem:
    """A row with its graph. `src` and `dst` are sorted by destination, as the peers like them."""

    def __init__(self, row: Row, folder: Path) -> None:
        self.row, self.folder = row, folder
        self.src, self.dst, self.sizes = self.load("src"), self.load("dst"), self.load("sizes")
        self.num_nodes, self.num_edges = int(self.sizes.sum()), len(self.src)
        self.width, self.heads, self.head_width = row.width, row.heads, row.width // row.heads
        # As in "schnet-forces". In "gather-max" or "train-gcn" the variant is what runs.
        self.model, _, self.variant = row.workload.partition("-")

    def load(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy")

    @cached_property
    def shuffled_edges(self) -> np.ndarray:
        return self.shuffled(np.column_stack([self.src, self.dst]))

    def shuffled(self, per_edge: np.ndarray) -> np.ndarray:
        """The rows in the order that mpgraph gets. In a batch, each graph's stay together."""
        order = self.load("shuffle")
        if len(self.sizes) > 1:
            graph = np.arange(len(self.sizes)).repeat(self.sizes)[self.dst[order]]
            order = order[np.argsort(graph, kind="stable")]
        return per_edge.take(order, axis=0)

    @cached_property
    def degree(self) -> np.ndarray:
        return np.bincount(self.dst, minlength=self.num_nodes)

    @cached_property
    def indptr(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.degree))

    @cached_property
    def gcn_weight(self) -> np.ndarray:
        """The entries of D^-1/2 A D^-1/2."""
        norm = self.degree.astype(np.float32) ** -0.5
        return norm[self.src] * norm[self.dst]

    def parts(self, shuffled: bool = False) -> Iterator[tuple[np.ndarray, slice]]:
        """For each graph of a batch, its edges in its own ids and its rows among all nodes."""
        edges = self.shuffled_edges if shuffled else np.column_stack([self.src, self.dst])
        for end, size in zip(np.cumsum(self.sizes), self.sizes):
            pairs = edges[self.indptr[end - size] : self.indptr[end]].astype(np.int64)
            yield pairs - (end - size), slice(end - size, end)

    def batch_ranges(self, size: int) -> list[slice]:
        starts = range(0, len(self.sizes), size)
        if self.variant == "random-batches":  # As after a shuffle, few batches share their size.
            starts = seeded("starts").permutation(max(len(self.sizes) - size, 0) + 1)
        return [slice(i, i + size) for i in starts]

    def batches(
        self, join: Callable[[slice], Any], size: int = BATCH_SIZE
    ) -> Iterator[tuple[slice, Any]]:
        """Endless batches of graphs, joined anew for each step unless the row wants them ready."""
        ranges = self.batch_ranges(size)
        if self.variant == "ready-batches":
            return itertools.cycle([(chosen, join(chosen)) for chosen in ranges])
        return ((chosen, join(chosen)) for chosen in itertools.cycle(ranges))

    def node_rows(self) -> np.ndarray:
        return normal("x", self.num_nodes, self.width)

    def positions(self) -> np.ndarray:
        """The graph's own, or random points that are all within the cutoff of each other."""
        if (self.folder / "positions.npy").exists():
            return self.load("positions")
        return seeded("positions").random((self.num_nodes, 3), np.float32) * (CUTOFF / 3**0.5)

    def edge_rows(self) -> np.ndarray:
        return normal("x", self.num_edges, self.width)

    def seeds(self) -> np.ndarray:
        return seeded("seeds").permutation(self.num_nodes)[:1024]

    def layer_inputs(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """A user-written layer's differentiable inputs, and its constant edge features."""
        width = self.width
        rows, heads = (self.num_nodes, width), (self.num_nodes, self.heads, self.head_width)
        scores = (self.num_nodes, self.heads, 1)
        nodes, weights, edges = {
            "gat": ({"h": heads, "a": scores, "b": scores}, {}, {}),
            "dot": (dict.fromkeys("qkv", heads), {}, {}),
            "gated": (dict.fromkeys("abx", rows), {}, {}),
            "edgeconv": ({"x": rows}, {"w": (2 * width, width)}, {}),
            "mlp": (
                {"x": rows},
                {"w1": (2 * width, width), "b1": (width,), "w2": (width, width), "b2": (width,)},
                {},
            ),
            "gatv2": (dict.fromkeys("hq", heads), {"w": heads[1:]}, {}),
            "gatedgcn": (dict.fromkeys("abx", rows), {}, {"e": width}),
            "schnet": ({"x": rows}, {"w": (16, width)}, {"e": 16}),
        }[self.row.workload.removeprefix("torch-")]
        inputs = {name: normal(name, *shape) for name, shape in nodes.items()}
        inputs |= {name: parameter(name, *shape) for name, shape in weights.items()}
        return inputs, {name: normal(name, self.num_edges, size) for name, size in edges.items()}

    def task(self) -> tuple[Any, np.ndarray, np.ndarray, int]:
        """Features, training nodes, their labels and the number of classes.

        A citation graph has its own, with sparse features. Any other gets 128 dense features and
        40 classes, and trains on half of its nodes.
        """
        if (self.folder / "features.npy").exists():
            labels, train = (self.load(name).astype(np.int64) for name in ("labels", "train"))
            features = scipy.sparse.csr_matrix(self.load("features"))
            return features, train, labels[train], int(labels.max()) + 1
        train = np.arange(0, self.num_nodes, 2)
        return normal("x", self.num_nodes, 128), train, self.labels(len(train)), 40

    def labels(self, count: int) -> np.ndarray:
        return seeded("labels").integers(40, size=count)

    def layer_options(self) -> dict[str, Any]:
        """Constructor arguments, in PGL's words, of a built-in layer that takes plain values."""
        width = self.width
        in_out = {"input_size": width, "output_size": width}
        hidden = {"input_size": width, "hidden_size": width}
        attention = {"input_size": width, "hidden_size": self.head_width, "num_heads": self.heads}
        attention |= {"feat_drop": 0, "attn_drop": 0}
        return {
            "GCNConv": in_out,
            "GATConv": attention,
            "GATv2Conv": attention,
            "TransformerConv": attention | {"layer_norm": False, "activation": None},
            "GraphSageConv": hidden,
            "PinSageConv": hidden,
            "GINConv": in_out | {"activation": "relu"},
            "RGCNConv": {"in_dim": width, "out_dim": width, "etypes": RELATIONS},
            "GPRConv": in_out | hidden | {"drop": 0, "dprate": 0},
            "GCNII": {"hidden_size": width, "dropout": 0},
            "SGCConv": in_out | {"cached": False},
            "SSGCConv": in_out | {"cached": False},
            "NGCFConv": in_out,
            "FAConv": {"hidden_size": width, "drop": 0},
            "GraphPool": {"pool_type": "sum"},
            "Set2Set": {"input_dim": width, "n_iters": 1},  # PGL's is wrong for more.
            "SAGPool": {"input_dim": width},
        }.get(self.variant, {})


def relation_of(edges: np.ndarray) -> np.ndarray:
    """An index into RELATIONS for each edge, whatever their order."""
    return edges.sum(axis=1) % len(RELATIONS)
