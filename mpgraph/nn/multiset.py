"""Pooling by attention between sets of rows, one set for each graph of a batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.csr.ids import as_count
from mpgraph.graph import BiGraph, Graph
from mpgraph.nn.conv import GCNConv
from mpgraph.nn.dense import LayerNorm, Linear, glorot
from mpgraph.nn.functional import node_rows
from mpgraph.nn.module import Module, ModuleList
from mpgraph.tensor import Tensor
from mpgraph.tensor.functions import relu

BLOCKS = ("GMPool_G", "SelfAtt", "GMPool_I")


class _Sets(NamedTuple):
    rows: Tensor  # Set by set.
    sizes: np.ndarray


def _all_pairs(key_sizes: np.ndarray, query_sizes: np.ndarray) -> BiGraph:
    """An edge from each key to each query of the same set."""
    fan_out = query_sizes.repeat(key_sizes)
    keys = np.arange(len(fan_out)).repeat(fan_out)
    first_query = (query_sizes.cumsum() - query_sizes).repeat(key_sizes)
    first_edge = fan_out.cumsum() - fan_out
    queries = np.arange(len(keys)) + (first_query - first_edge)[keys]
    return BiGraph(np.column_stack([keys, queries]), key_sizes.sum(), query_sizes.sum())


class _Attention(Module):
    """h = q + sum over keys of softmax(q . k / sqrt(width)) v, and then h + relu(proj_o(h)).

    The softmax runs over the queries: each key shares its value out among them.
    """

    def __init__(
        self, width: int, num_heads: int, layer: Callable[[int, int], Module], layer_norm: bool
    ) -> None:
        self.num_heads = num_heads
        self.proj_q = Linear(width, width)
        self.layer_k, self.layer_v = layer(width, width), layer(width, width)
        # PGL applies ln0 twice and ln1 never. Doing likewise lets its weights load and agree.
        self.ln0, self.ln1 = (LayerNorm(width) if layer_norm else None for _ in range(2))
        self.proj_o = Linear(width, width)

    def forward(self, queries: _Sets, keys: _Sets, graph: Graph | None) -> _Sets:
        """With a `graph`, the keys are its nodes, and their layers are graph layers."""
        inputs = (keys.rows,) if graph is None else (graph, keys.rows)
        q = self.proj_q(queries.rows)
        k, v = self.layer_k(*inputs), self.layer_v(*inputs)
        width = q.shape[1]

        def heads(x: Tensor) -> Tensor:
            return x.reshape(len(x), self.num_heads, width // self.num_heads)

        pairs = _all_pairs(keys.sizes, queries.sizes)
        score = pairs.send_uv(heads(k), heads(q), "mul").sum(axis=-1, keepdims=True) * width**-0.5
        share = pairs.recv(score, "softmax", recv_mode="src")
        h = self._normalised(q + pairs.send_ue_recv(heads(v), share, "mul").reshape(q.shape))
        return _Sets(self._normalised(h + relu(self.proj_o(h))), queries.sizes)

    def _normalised(self, x: Tensor) -> Tensor:
        return x if self.ln0 is None else self.ln0(x)


class _Block(Module):
    """Attention from `num_seeds` learned queries, or with None from the rows themselves."""

    def __init__(self, attention: _Attention, width: int, num_seeds: int | None) -> None:
        self.Q_S = None if num_seeds is None else glorot(1, num_seeds, width)
        self.mab = attention

    def forward(self, sets: _Sets, graph: Graph | None) -> _Sets:
        if self.Q_S is None:
            return self.mab(sets, sets, graph)
        count, (_, num_seeds, width) = len(sets.sizes), self.Q_S.shape
        seeds: Any = np.broadcast_to(self.Q_S, (count, num_seeds, width)).reshape(-1, width)
        return self.mab(_Sets(seeds, np.full(count, num_seeds)), sets, graph)


class GraphMultisetTransformer(Module):
    """Pool each graph into fewer and fewer rows by attention (Baek, Kang and Hwang 2021).

    Args:
        conv: A layer class, built as `conv(hidden_dim, hidden_dim)`. By default `GCNConv`.
        num_nodes: The usual size of a graph.
        pooling_ratio: The first pool leaves this share of `num_nodes` rows, rounded up, and each
            further pool this share of those. A pool that comes last leaves one.
        pool_sequences: The blocks. "GMPool_G" pools the nodes, with keys and values from `conv`.
            "GMPool_I" pools the rows so far, and in "SelfAtt" they attend to one another.
        layer_norm: Whether each block normalises its rows.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        output_dim: int,
        conv: Callable[[int, int], Module] | None = None,
        num_nodes: int = 30,
        pooling_ratio: float = 0.25,
        pool_sequences: Sequence[str] | None = None,
        num_heads: int = 4,
        layer_norm: bool = False,
    ) -> None:
        self.pool_sequences = names = list(BLOCKS if pool_sequences is None else pool_sequences)
        if not set(names) <= set(BLOCKS) or set(names) <= {"SelfAtt"}:
            raise ValueError(
                f"pool_sequences is {pool_sequences!r}, but must be a list of "
                f"{', '.join(BLOCKS)}, with at least one pool."
            )
        if hidden_dim % as_count(num_heads, "num_heads", least=1):
            raise ValueError(
                f"A hidden_dim of {hidden_dim} cannot be split into {num_heads} heads."
            )
        if not (num_nodes > 0 and pooling_ratio > 0):
            raise ValueError(
                f"num_nodes={num_nodes} and pooling_ratio={pooling_ratio} must be positive."
            )
        self.pools, size = ModuleList(), num_nodes
        for position, name in enumerate(names, start=1):
            layer = (conv or GCNConv) if name == "GMPool_G" else Linear
            attention = _Attention(hidden_dim, num_heads, layer, layer_norm)
            if name != "SelfAtt":
                size = 1 if position == len(names) else math.ceil(size * pooling_ratio)
            self.pools.append(_Block(attention, hidden_dim, None if name == "SelfAtt" else size))
        self.lin1, self.lin2 = Linear(input_dim, hidden_dim), Linear(hidden_dim, output_dim)
        self._rows_left = size

    def forward(self, graph: Graph, x: Any) -> Tensor:
        """(N, input_dim) to (G, output_dim), or to (G, rows, output_dim) if several are left."""
        rows = self.lin1(node_rows(graph, x))
        sets = nodes = _Sets(rows, np.bincount(graph.graph_node_id, minlength=graph.num_graph))
        for name, block in zip(self.pool_sequences, self.pools):
            sets = block(nodes, graph) if name == "GMPool_G" else block(sets, None)
        out = self.lin2(sets.rows)
        return out if self._rows_left == 1 else out.reshape(graph.num_graph, self._rows_left, -1)
