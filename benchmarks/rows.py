"""What is measured, and the target for each figure."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Row:
    """One workload at one size. `width` counts the floats of all heads together."""

    workload: str
    graph: str
    width: int = 64
    heads: int = 1
    # The least speed-up over a peer's best form; "fastest" stands for the best of all peers.
    must: dict[str, float] = field(default_factory=dict)
    aim: float | None = None
    mode: str = "time"  # Or "memory", or "cold": with an empty kernel cache.
    threads: int | None = None
    depth: int | None = None  # A model's rounds, if not its usual number.
    slow_peers: bool = False  # Whether PGL runs without being asked for.

    @property
    def name(self) -> str:
        shape = f"{self.heads}x{self.width // self.heads}" if self.heads > 1 else str(self.width)
        mode = "" if self.mode == "time" else f"/{self.mode}"
        threads = f"/threads={self.threads}" if self.threads else ""
        depth = f"/depth={self.depth}" if self.depth else ""
        return f"{self.workload}/{self.graph}/{shape}{depth}{mode}{threads}"

    def resized(self, graph: str | None, width: int | None, heads: int | None) -> "Row":
        """The same workload elsewhere, with the target that applies there."""
        graph, width = graph or self.graph, width or self.width
        if heads is None or self.workload not in MULTI_HEAD:
            heads = self.heads if width % self.heads == 0 else 1
        if width % heads:
            raise ValueError(f"a width of {width} cannot be split into {heads} heads.")
        row = replace(self, graph=graph, width=width, heads=heads)
        # With so little work per call or per edge, fixed costs decide.
        if row != self and self.must.get("fastest") == 5 and (width < 8 or graph in SMALL_GRAPHS):
            return replace(row, must={"fastest": 2}, aim=None)
        return row


@dataclass(frozen=True)
class Check:
    """A figure about mpgraph alone, worked out from its records on some rows."""

    name: str
    rows: tuple[Row, ...]
    figure: Callable[..., float]  # Takes one record for each row.
    unit: str
    at_most: float | None = None
    at_least: float | None = None


MULTI_HEAD = {"gat", "torch-gat", "dot", "gatv2", "train-gat"}
MULTI_HEAD |= {"nn-GATConv", "nn-GATv2Conv", "nn-TransformerConv"}
SMALL_GRAPHS = {"cora", "citeseer"}
# The workloads that are one of `models.blocks` on a fixed graph.
NETWORKS = ("meshgraphnet", "egnn", "painn", "cgcnn", "gatednet")
NETWORKS += ("schnet-energy", "schnet-forces", "schnet-force-loss")
MODEL_WORKLOADS = (*NETWORKS, "egnn-batches", "rgcn")


def race(workload: str, graph: str, must: float, aim: float | None = None, **fields: Any) -> Row:
    return Row(workload, graph, must={"fastest": must}, aim=aim, **fields)


USER_LAYERS = [
    race("gat", "cora", 3, 6, heads=8),
    race("gat", "blogcatalog", 5, 10, heads=8),
    race("gat", "mid", 5, 10, heads=8),
    race("dot", "blogcatalog", 5, 10, heads=4),
    race("gated", "blogcatalog", 5, 15),
    race("edgeconv", "blogcatalog", 1, 4),
    race("mlp", "blogcatalog", 2, 4),
    Row("torch-gat", "blogcatalog", heads=8, must={"pyg": 8}),
]
TRAINING = [
    race("train-gcn", "cora", 2.5, 4, width=16),
    race("train-gcn", "citeseer", 3, 5, width=16),
    race("train-gcn", "pubmed", 5, 15, width=16),
    race("train-gat", "cora", 3.5, 6, heads=8),
    race("train-gat", "pubmed", 4, 10, heads=8),
    race("train-gcn", "mid", 3, 5, width=128),
    race("train-gat", "mid", 5, 8, heads=8),
    race("train-batches", "molecules", 2),
    race("train-ready-batches", "molecules", 2),
    race("gine-random-batches", "small-molecules", 2, 3, width=128),
]
MODELS = [
    race("meshgraphnet", "mesh", 1.9, 2.2, width=128),
    race("meshgraphnet", "mesh", 2.5, 4, width=32),
    race("egnn", "conformers", 2, 2.8),
    race("egnn", "box", 2, 3),
    race("schnet-forces", "box", 2.5, 3.3, width=128),
    race("schnet-energy", "conformers", 1.7, 2.1, width=128),
    race("schnet-force-loss", "conformers", 1.8, 2.6, width=128),
    race("rgcn", "pubmed", 2, 4, width=32),
    # The targets of the fixed batch, although no two batches have the same size.
    race("egnn-batches", "conformers:1024:9:27", 2, 2.8),
    Check(
        "memory/egnn",
        (Row("egnn", "box:30000:3000000", mode="memory"),),
        lambda r: r["value"] / 1e9,
        "GB",
        at_most=1.5,
    ),
    Check(
        "memory/meshgraphnet",
        (Row("meshgraphnet", "mesh:33340", depth=6, mode="memory"),),
        lambda r: r["process"] / 1e9,
        "GB",
        at_most=1.5,
    ),
    Check(
        "compile/meshgraphnet",
        (Row("meshgraphnet", "mesh:2000", width=128, depth=15, mode="cold"),),
        lambda r: r["first_call"],
        "s",
        at_most=10,
    ),
]
KERNELS = [
    race("segment-softmax", "mid", 5, 15, width=8),
    *(race("gather-max", graph, 2, 4) for graph in ("blogcatalog", "mid")),
    *(
        race(f"gather-{how}", graph, 1, 2, width=width)
        for how in ("sum", "mean")
        for graph, width in (("blogcatalog", 16), ("blogcatalog", 64), ("mid", 128))
    ),
    race("gather-sum", "cora", 0.33, 1, width=16),
    *(race(f"segment-{how}", "mid", 1, width=32) for how in ("sum", "mean", "max")),
]
AROUND = [
    race("csr", "big", 1, 2),
    race("sample", "big", 1, 2),
    race("process", "cora", 3, 8, width=16),
    Row("process", "cora", width=16, must={"pyg": 1}, aim=2, mode="cold"),
    race("gat", "mid", 1, heads=8, mode="memory"),
]

_HEADS = {"GATConv": 8, "GATv2Conv": 8, "TransformerConv": 4}
_ONLY_IN_PGL = ("PinSageConv", "GPRConv", "NGCFConv")
_ALSO_IN_PYG = (
    *("GCNConv", *_HEADS, "GraphSageConv", "GINConv", "RGCNConv", "APPNP", "GCNII", "SGCConv"),
    *("SSGCConv", "LightGCNConv", "FAConv"),
    *("GraphPool", "GraphNorm", "GlobalAttention", "Set2Set", "SAGPool"),
)
BUILT_IN = [
    Row(
        f"nn-{name}",
        "pubmed",
        heads=_HEADS.get(name, 1),
        must={"pgl": 5} if name in _ONLY_IN_PGL else {"pgl": 5, "pyg": 2},
        slow_peers=True,
    )
    for name in (*_ALSO_IN_PYG, *_ONLY_IN_PGL)
]

_UNIFORM, _GRID = "uniform:50000:1000000", "grid:160000"
_GAT = race("gat", "astroph", 5, 10, heads=8)
HELD_OUT = [
    *(_GAT.resized(graph, None, None) for graph in ("astroph", _UNIFORM, _GRID)),
    *(_GAT.resized(None, w, h) for w, h in ((7, 1), (40, 5), (100, 4), (300, 3))),
    race("dot", _UNIFORM, 5, 10, width=40, heads=2),
    race("gated", _GRID, 5, 15, width=100),
    race("edgeconv", "astroph", 1, 4, width=100),
    race("mlp", "astroph", 2, 4, width=40),
    race("gatv2", "astroph", 5, heads=4),
    race("gatedgcn", "astroph", 5, width=40),
    # A true matmul on every edge, so it has the edge MLP's target.
    race("schnet", "astroph", 2),
    race("train-gcn", _UNIFORM, 3, 5, width=100),
    race("train-gat", "astroph", 5, 8, width=40, heads=5),
    race("segment-softmax", _UNIFORM, 2, width=7),
    race("segment-sum", _GRID, 1, width=40),
    race("gather-max", "astroph", 2, 4, width=100),
    race("gather-sum", _UNIFORM, 1, 2, width=300),
    race("gather-mean", "astroph", 1, 2, width=7),
    race("painn", "conformers", 2, width=128),
    race("cgcnn", "box", 2),
    race("gatednet", "box", 2, width=72),
    race("egnn", "box", 2, width=48),
    race("schnet-forces", "box", 2, width=80),
    race("meshgraphnet", "mesh", 2),
    race("egnn", "box", 2, width=96),
]


def _ratio(first: dict, second: dict) -> float:
    return first["value"] / second["value"]


def _bytes_per_edge(more: dict, fewer: dict) -> float:
    return (more["with_graph"] - fewer["with_graph"]) / (more["edges"] - fewer["edges"])


def _checks() -> list[Check]:
    gat = Row("gat", "blogcatalog", heads=8)
    layers = [gat, Row("dot", gat.graph, heads=4), Row("gated", gat.graph)]
    sizes = ("power-law:50000:5000000", "power-law:50000:500000")
    checks = []
    for row in (gat, Row("gather-sum", gat.graph)):
        pair = tuple(replace(row, graph=graph) for graph in sizes)
        checks.append(Check(f"10x-edges/{row.workload}", pair, _ratio, "x time", at_most=15))
    for row in layers:
        pair = (replace(row, threads=1), replace(row, threads=2))
        checks.append(Check(f"2-threads/{row.workload}", pair, _ratio, "x speed", at_least=1.7))
    for row in (*layers, Row("edgeconv", gat.graph), Row("mlp", gat.graph)):
        cold = (replace(row, graph="cora", mode="cold"),)
        checks.append(Check(f"compile/{row.workload}", cold, lambda r: r["first_call"], "s", 3))
    pair = tuple(replace(gat, graph=g, mode="memory") for g in ("power-law:170000:7500000", "mid"))
    return [*checks, Check("bytes-per-edge/gat", pair, _bytes_per_edge, "bytes", at_most=32)]


_HUGE_GAT = Row("train-gat", "huge", heads=8, mode="memory")
HUGE = [
    Check("huge/gat-step-memory", (_HUGE_GAT,), lambda r: r["process"] / 1e9, "GB", at_most=12),
    Check("huge/mapped-step", (Row("train-mapped", "huge"),), lambda r: r["value"] * 1e3, "ms"),
]

SUITES: dict[str, list] = {
    "layers": USER_LAYERS,
    "training": TRAINING,
    "models": MODELS,
    "kernels": KERNELS,
    "around": AROUND,
    "built-in": BUILT_IN,
    "checks": _checks(),
    "held-out": HELD_OUT,
    "huge": HUGE,
}
DEFAULT_SUITES = [name for name in SUITES if name not in ("held-out", "huge")]
