"""One instance of each of PyG's message-passing layers, with the arguments of its call."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Linear, ReLU, Sequential
from torch_geometric.nn import conv

# These need pyg-lib or torch-sparse.
NEED_MORE = {"DynamicEdgeConv", "GravNetConv", "SplineConv", "PANConv", "FusedGATConv"}
Entry = tuple[Callable[[], torch.nn.Module], Callable[[], tuple[Any, ...]]]


def catalogue(edge_index: torch.Tensor, num_nodes: int, width: int) -> dict[str, Entry]:
    """By name, what makes the layer and what makes its arguments. `width` is a multiple of 4."""
    n, e, w = num_nodes, edge_index.shape[1], width

    def rows(*shape: int) -> torch.Tensor:
        return torch.randn(shape, requires_grad=True)

    def mlp(inputs: int, outputs: int = w) -> torch.nn.Module:
        return Sequential(Linear(inputs, w), ReLU(), Linear(w, outputs))

    def plain() -> tuple[Any, ...]:
        return rows(n, w), edge_index

    def with_edges(size: int) -> Callable[[], tuple[Any, ...]]:
        return lambda: (*plain(), torch.rand(e, size))

    def with_first() -> tuple[Any, ...]:
        return rows(n, w), *plain()

    def with_points() -> tuple[Any, ...]:
        return rows(n, w), torch.randn(n, 3), edge_index

    def with_types() -> tuple[Any, ...]:
        return *plain(), torch.randint(3, (e,))

    def typed_graph() -> tuple[Any, ...]:
        return {"a": rows(n, w)}, {("a", "to", "a"): edge_index}

    def mesh() -> tuple[Any, ...]:
        return rows(n, w), torch.stack([torch.randint(n, (4 * n,)), torch.arange(4 * n) // 4])

    metadata = ["a"], [("a", "to", "a")]
    degrees = torch.bincount(torch.bincount(edge_index[1], minlength=n))
    pna = ["mean", "min", "max", "std"], ["identity", "amplification"], degrees
    table: dict[str, tuple[tuple[Any, ...], Callable[[], tuple[Any, ...]]]] = {
        **dict.fromkeys(["SimpleConv", "AGNNConv", "LGConv", "WLConvContinuous"], ((), plain)),
        **dict.fromkeys(
            [
                *("GCNConv", "SAGEConv", "GraphConv", "ResGatedGraphConv", "TAGConv", "ARMAConv"),
                *("SGConv", "MFConv", "LEConv", "ClusterGCNConv", "GENConv", "FiLMConv"),
                *("GeneralConv", "MixHopConv", "HypergraphConv"),
            ],
            ((w, w), plain),
        ),
        **dict.fromkeys(
            ["GATConv", "GATv2Conv", "TransformerConv", "FeaStConv", "SuperGATConv"],
            ((w, w // 4, 4), plain),
        ),
        **dict.fromkeys(["RGCNConv", "FastRGCNConv", "RGATConv"], ((w, w, 3), with_types)),
        "EGConv": ((w, w, ["symnorm", "max"], 4), plain),
        "ChebConv": ((w, w, 3), plain),
        "GatedGraphConv": ((w, 2), plain),
        "SSGConv": ((w, w, 0.1), plain),
        "APPNP": ((3, 0.1), plain),
        "CGConv": ((w,), plain),
        "GINConv": ((mlp(w),), plain),
        "EdgeConv": ((mlp(2 * w),), plain),
        "PNAConv": ((w, w, *pna), plain),
        "GINEConv": ((mlp(w),), with_edges(w)),
        "GMMConv": ((w, w, 3, 4), with_edges(3)),
        "NNConv": ((w, 4, mlp(3, 4 * w)), with_edges(3)),
        "PDNConv": ((w, w, 8, 16), with_edges(8)),
        "GCN2Conv": ((w, 0.1), with_first),
        "FAConv": ((w,), with_first),
        "PointNetConv": ((mlp(w + 3),), with_points),
        "PointGNNConv": ((mlp(w, 3), mlp(w + 3), mlp(w)), with_points),
        "PointTransformerConv": ((w, w), with_points),
        "PPFConv": ((mlp(w + 4),), lambda: (rows(n, w), *torch.randn(2, n, 3), edge_index)),
        "SignedConv": ((w, w, True), lambda: (*plain(), edge_index.flip(0))),
        "DNAConv": ((w, 4), lambda: (rows(n, 2, w), edge_index)),
        "MeshCNNConv": ((w, w), mesh),
        "HGTConv": ((w, w, metadata, 4), typed_graph),
        "HANConv": ((w, w, metadata, 4), typed_graph),
        "HEATConv": (
            (w, w, 2, 3, 8, 8, 8),
            lambda: (*plain(), torch.randint(2, (n,)), torch.randint(3, (e,)), torch.rand(e, 8)),
        ),
    }
    return {
        name: (lambda name=name, sizes=sizes: getattr(conv, name)(*sizes), arguments)  # type: ignore[misc]
        for name, (sizes, arguments) in sorted(table.items())
    }
