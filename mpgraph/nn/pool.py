"""Layers over whole graphs. In a batch of G graphs, each graph is treated apart."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpgraph import math
from mpgraph.csr import Topology
from mpgraph.csr.ids import as_count
from mpgraph.graph import Graph
from mpgraph.graph.features import take_features
from mpgraph.nn.conv import GCNConv
from mpgraph.nn.dense import Activation, activate, activation_function, uniform
from mpgraph.nn.functional import graph_norm, graph_pool, membership, node_rows
from mpgraph.nn.module import Module
from mpgraph.tensor import Tensor, is_sparse
from mpgraph.tensor.functions import concat, sigmoid, tanh


class GraphPool(Module):
    """Each graph's rows, reduced by "sum" or another of the names that `recv` takes."""

    def __init__(self, pool_type: str | None = None) -> None:
        self.pool_type = pool_type

    def forward(self, graph: Graph, feature: Any, pool_type: str | None = None) -> Tensor:
        """(N, F) to (G, F). A `pool_type` given here overrides the layer's own."""
        pool_type = pool_type or self.pool_type
        if pool_type is None:
            raise ValueError("GraphPool needs a pool_type, such as GraphPool('sum').")
        return graph_pool(graph, feature, pool_type)


class GraphNorm(Module):
    """x[v] / sqrt(the number of nodes in v's graph) (Dwivedi et al. 2020)."""

    def forward(self, graph: Graph, feature: Any) -> Tensor:
        """(N, F) to (N, F)."""
        return graph_norm(graph, feature)


def _attend(msg: Any) -> Tensor:
    return msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["value"])


class GlobalAttention(Module):
    """Sum over a graph's nodes v of softmax(gate(x))[v] nn(x[v]) (Li et al. 2016).

    Args:
        gate: A layer that gives each node a score, (N, 1), or one for each feature.
        nn: A layer for the values; by default they are x.
    """

    def __init__(self, gate: Callable[..., Any], nn: Callable[..., Any] | None = None) -> None:
        self.gate, self.nn = gate, nn

    def forward(self, graph: Graph, x: Any) -> Tensor:
        """(N, F) to (G, the width of `nn`)."""
        x, to_graphs = node_rows(graph, x), membership(graph)
        if not is_sparse(x):  # As edge values, the rows go through both layers within the kernel.
            x = to_graphs.send(lambda node, owner, edge: edge, edge_feat=_as_columns(x))
        msgs = {"score": _as_columns(self.gate(x)), "value": x if self.nn is None else self.nn(x)}
        return to_graphs.recv(msgs, _attend)


def _as_columns(x: Tensor) -> Tensor:
    return x[:, None] if x.ndim == 1 else x


class _LSTM(Module):
    """One step of stacked LSTM cells, with the names and layout of Paddle's and PyTorch's."""

    def __init__(self, input_size: int, hidden_size: int, num_layers: int) -> None:
        bound, gates = hidden_size**-0.5, 4 * hidden_size
        for layer in range(num_layers):
            shapes = {
                "weight_ih": (gates, hidden_size if layer else input_size),
                "weight_hh": (gates, hidden_size),
                "bias_ih": (gates,),
                "bias_hh": (gates,),
            }
            for name, shape in shapes.items():
                setattr(self, f"{name}_l{layer}", uniform(bound, *shape))

    def forward(self, x: Any, states: list[tuple[Any, Any]]) -> list[tuple[Tensor, Tensor]]:
        """The next (output, cell) of each layer."""
        weights, after = vars(self), []
        for i, (output, cell) in enumerate(states):
            gates: Any = x @ weights[f"weight_ih_l{i}"].T + output @ weights[f"weight_hh_l{i}"].T
            gates = gates + (weights[f"bias_ih_l{i}"] + weights[f"bias_hh_l{i}"])
            write, keep, candidate, read = np.split(gates, 4, axis=1)
            cell = sigmoid(keep) * cell + sigmoid(write) * tanh(candidate)
            x = sigmoid(read) * tanh(cell)
            after.append((x, cell))
        return after


class Set2Set(Module):
    """`n_iters` rounds of q = LSTM([q, r]), r = sum of softmax(x . q) x (Vinyals et al. 2016).

    The result is the last [q, r]. The LSTM has `n_layers` layers.
    """

    def __init__(self, input_dim: int, n_iters: int, n_layers: int = 1) -> None:
        self.input_dim = as_count(input_dim, "input_dim", least=1)
        self.n_iters = as_count(n_iters, "n_iters", least=1)
        self.n_layers = as_count(n_layers, "n_layers", least=1)
        self.lstm = _LSTM(2 * self.input_dim, self.input_dim, self.n_layers)

    def forward(self, graph: Graph, x: Any) -> Tensor:
        """(N, input_dim) to (G, 2 * input_dim)."""

        def message(node: Any, owner: Any, edge: Any) -> dict[str, Tensor]:
            score = (edge["x"] * owner["query"]).sum(axis=-1, keepdims=True)
            return {"score": score, "value": edge["x"]}

        x, to_graphs = node_rows(graph, x), membership(graph)
        zeros = Tensor(np.zeros((graph.num_graph, self.input_dim), np.float32))
        out, states = concat([zeros, zeros], axis=1), [(zeros, zeros)] * self.n_layers
        for _ in range(self.n_iters):
            states = self.lstm(out, states)
            query = states[-1][0]
            msgs = to_graphs.send(message, dst_feat={"query": query}, edge_feat={"x": x})
            out = concat([query, to_graphs.recv(msgs, _attend)], axis=1)
        return out


class SAGPool(Module):
    """Keep the nodes with the best score = tanh(gnn(x)), as x[v] score[v] (Lee et al. 2019).

    Args:
        ratio: The share of each graph's nodes to keep, rounded up; an int is their number.
        gnn: A layer class, built as `gnn(input_dim, 1)`. By default `GCNConv`.
        min_score: If given, the score is a softmax over each graph, and those above this are kept
            in place of a `ratio`. The best of each graph always is.
        nonlinearity: In place of tanh.
    """

    def __init__(
        self,
        input_dim: int,
        ratio: float = 0.5,
        gnn: Callable[[int, int], Module] | None = None,
        min_score: float | None = None,
        nonlinearity: Activation = None,
    ) -> None:
        self.ratio, self.min_score = ratio, min_score
        self.gnn = (gnn or GCNConv)(input_dim, 1)
        self.nonlinearity = activation_function(nonlinearity or "tanh")

    def forward(self, graph: Graph, x: Any) -> tuple[Tensor, np.ndarray, Graph]:
        """The rows of the kept nodes, the graph that each is in, and the batch on those nodes.

        The batch keeps its features, and has the rows as `node_feat["attr"]`.
        """
        x, owners = node_rows(graph, x), graph.graph_node_id
        score = self.gnn(graph, x).reshape(len(x), 1)
        if self.min_score is None:
            score = activate(score, self.nonlinearity)
        else:
            score = membership(graph).recv(score, "softmax")
        rows, kept = math.segment_topk(
            x, score.data[:, 0], owners, self.ratio, self.min_score, return_index=True
        )
        kept = np.asarray(kept)
        out, pooled = rows * score[kept], _batch_on(graph, kept)
        pooled.node_feat["attr"] = out
        return out, owners[kept], pooled


def _batch_on(graph: Graph, nodes: np.ndarray) -> Graph:
    """The edges among `nodes`, which are listed graph by graph, with their features."""
    new_id = np.full(graph.num_nodes, -1, np.int32)
    new_id[nodes] = np.arange(len(nodes))
    src, dst = (new_id.take(ids) for ids in graph.topology.ids.values())
    edges = np.flatnonzero((src >= 0) & (dst >= 0))
    starts = np.searchsorted(graph.graph_node_id[nodes], np.arange(graph.num_graph + 1))
    return Graph.from_topology(
        Topology(src[edges], dst[edges], len(nodes), len(nodes)),
        [take_features(graph.node_feat, graph.num_nodes, nodes, "node_feat")],
        take_features(graph.edge_feat, graph.num_edges, edges, "edge_feat"),
        {"src": starts, "dst": starts},
    )
