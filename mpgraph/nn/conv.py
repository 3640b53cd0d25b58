"""Layers that take one step over the edges, weighting them by the structure alone."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mpgraph.graph import BiGraph, Graph, HeterGraph
from mpgraph.nn.dense import (
    Activation,
    LayerNorm,
    Linear,
    activate,
    activation_function,
    add_bias,
    glorot,
    narrows,
)
from mpgraph.nn.functional import as_floats, degree_norm, float_dtype, node_rows
from mpgraph.nn.module import Module, Parameter
from mpgraph.nn.sampled import incoming_weight, scaled, scaled_sum
from mpgraph.tensor import Tensor, as_tensor, is_sparse
from mpgraph.tensor.functions import leaky_relu, maximum, where

Aggregate = Callable[[Any], Tensor]


def hop(graph: Graph, h: Any, norm: Any = None, weight: Any = None) -> Tensor:
    """out[v] = sum over u->v of norm[u] norm[v] weight h[u]: by default, Â h.

    h: (N, F). norm: (N,) or (N, 1). weight: a number, or (E, 1).
    """
    h = node_rows(graph, h)
    norm = degree_norm(graph, dtype=float_dtype(h)) if norm is None else node_rows(graph, norm)
    norm = norm.reshape(len(norm), *norm.shape[1:], *[1] * (h.ndim - norm.ndim))
    weight = scaled(graph, h, weight)

    def message(src: Any, dst: Any, edge: Any) -> Tensor:
        scale = src["norm"] * dst["norm"]
        return src["h"] * (scale if weight is None else scale * weight)

    return graph.recv(graph.send(message, {"h": h, "norm": norm}), "sum")


class GCNConv(Module):
    """activation(D^-1/2 A D^-1/2 X W + b) (Kipf and Welling 2017).

    It adds no self-loops: pass `graph.add_self_loops()` for the paper's A + I.

    Args:
        norm: True for the formula above, "mean" for D^-1 A X W, False for the plain sum A X W.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        activation: Activation = None,
        norm: bool | str = True,
        bias: bool = True,
    ) -> None:
        if norm not in (True, False, None, "mean"):
            raise ValueError(f"norm is True (symmetric), 'mean' or False (sum), not {norm!r}.")
        self.bias = Parameter(np.zeros(output_size)) if bias else None
        self.linear = Linear(input_size, output_size, bias=False)
        self.norm = norm
        self.activation = activation_function(activation)

    def forward(
        self, graph: Graph, feature: Any, norm: Any = None, edge_weight: Any = None
    ) -> Tensor:
        """(N, input_size) to (N, output_size).

        Args:
            norm: (N, 1), to use in place of D^-1/2.
            edge_weight: (E,) or (E, 1), the entries of A. D is then their sum into each node.
        """
        weight = None if edge_weight is None else _edge_column(graph, edge_weight)

        def aggregate(h: Any) -> Tensor:
            if norm is not None:
                return hop(graph, h, norm, weight)
            if self.norm == "mean" and weight is None and graph.topology.sample:
                total = scaled_sum(graph, h)
                return total * degree_norm(graph, dtype=float_dtype(total)) ** 2
            if self.norm == "mean" and weight is None:
                return graph.send_recv(h, "mean")
            if self.norm == "mean":
                return scaled_sum(graph, h, weight) / _weighted_degree(graph, weight, edge_weight)
            if self.norm and weight is None:
                return hop(graph, h)
            if self.norm:
                return hop(graph, h, _weighted_degree(graph, weight, edge_weight) ** -0.5, weight)
            return scaled_sum(graph, h, weight)

        x, w = as_floats(feature), self.linear.weight
        out = aggregate(x @ w) if narrows(x, w) else aggregate(x) @ w
        return activate(add_bias(out, self.bias), self.activation)


def _edge_column(graph: Graph, edge_weight: Any) -> Tensor:
    weight, count = as_tensor(edge_weight), graph.num_edges
    if weight.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"edge_weight has shape {weight.shape}, but must be ({count},) or ({count}, 1): "
            "one number for each edge."
        )
    return weight.astype(float_dtype(weight)).reshape(count, 1)


def _weighted_degree(graph: Graph, weight: Any, given: Any) -> Tensor:
    """The weight that comes into each node, or 1 where there is none."""
    degree = incoming_weight(graph, weight, given)
    if len(negative := np.flatnonzero(degree.data < 0)):
        raise ValueError(
            f"The weights into node {negative[0]} add up to {degree.data[negative[0], 0]:g}, and a "
            "negative degree cannot normalise; use norm=False for signed weights."
        )
    return where(degree == 0, 1, degree)


class LightGCNConv(Module):
    """Â X, with no weights and no activation (He et al. 2020)."""

    def forward(self, graph: Graph, feature: Any) -> Tensor:
        """(N, F) to (N, F)."""
        return hop(graph, feature)


class _Sage(Module):
    """What GraphSAGE and PinSAGE share: one Linear for a node, and one for its neighbours."""

    normalize = True

    def __init__(self, input_size: int, hidden_size: int, aggr_func: str = "sum") -> None:
        if aggr_func not in ("sum", "mean", "max", "min"):
            raise ValueError(f"aggr_func is 'sum', 'mean', 'max' or 'min', not {aggr_func!r}.")
        self.aggr_func = aggr_func
        self.self_linear = Linear(input_size, hidden_size)
        self.neigh_linear = Linear(input_size, hidden_size)

    def _combine(
        self, own: Any, others: Any, aggregate: Aggregate, may_reorder: bool, act: Activation
    ) -> Tensor:
        x, w = as_floats(others), self.neigh_linear.weight
        projects_first = may_reorder and self.aggr_func in ("sum", "mean") and narrows(x, w)
        near = aggregate(x @ w) if projects_first else aggregate(x) @ w
        out = activate(self.self_linear(own) + add_bias(near, self.neigh_linear.bias), act)
        return _unit_rows(out) if self.normalize else out


def _unit_rows(x: Any) -> Tensor:
    return x * (1 / maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12))


class GraphSageConv(_Sage):
    """act(self_linear(x[v]) + neigh_linear(aggr over u->v of x[u])) (Hamilton et al. 2017).

    Args:
        aggr_func: "sum", "mean", "max" or "min".
        normalize: Whether each row of the result is scaled to length 1.
    """

    def __init__(
        self, input_size: int, hidden_size: int, aggr_func: str = "sum", normalize: bool = True
    ) -> None:
        super().__init__(input_size, hidden_size, aggr_func)
        self.normalize = normalize

    def forward(self, graph: Graph | BiGraph, feature: Any, act: Activation = None) -> Tensor:
        """(N, input_size) to (N, hidden_size).

        For a BiGraph or a sampled hop, `feature` is a pair: the rows of all sources, and the rows
        of the first destinations. The result has a row for each of the latter.
        """
        sources, targets = feature if isinstance(feature, tuple) else (feature, feature)
        count, limit = np.shape(targets)[0], graph.topology.num_nodes["dst"]
        if count > limit:
            raise ValueError(
                f"There are {count} rows for the destinations, but the graph has {limit}. "
                "On a BiGraph, pass the pair (source rows, destination rows)."
            )

        def aggregate(h: Any) -> Tensor:
            near = graph.send_recv(h, self.aggr_func, out_size=count)
            return near if count else near[:0]  # An `out_size` of 0 means all.

        # A sampled hop has far more sources than targets, and projecting them all would not pay.
        may_reorder = is_sparse(sources) or np.shape(sources)[0] <= count
        return self._combine(targets, sources, aggregate, may_reorder, act)


class PinSageConv(_Sage):
    """`GraphSageConv` on the messages x[u] * efeat[u->v], normalised (Ying et al. 2018)."""

    def forward(self, graph: Graph, nfeat: Any, efeat: Any, act: Activation = None) -> Tensor:
        """nfeat: (N, input_size), efeat: (E,), (E, 1) or (E, input_size). To (N, hidden_size)."""

        def aggregate(h: Any) -> Tensor:
            return graph.send_ue_recv(h, efeat, "mul", self.aggr_func)

        one_weight_per_edge = np.shape(efeat)[1:] in ((), (1,))
        return self._combine(nfeat, nfeat, aggregate, one_weight_per_edge, act)


class GINConv(Module):
    """MLP((1 + eps) x[v] + sum over u->v of x[u]) (Xu et al. 2019).

    The MLP is linear1, layer_norm, activation, linear2. With `train_eps`, eps is learned.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        activation: Activation = None,
        init_eps: float = 0.0,
        train_eps: bool = False,
    ) -> None:
        self.epsilon = Parameter([[init_eps]]) if train_eps else init_eps
        self.linear1 = Linear(input_size, output_size)
        self.linear2 = Linear(output_size, output_size)
        self.layer_norm = LayerNorm(output_size)
        self.activation = activation_function(activation)

    def forward(self, graph: Graph, feature: Any) -> Tensor:
        """(N, input_size) to (N, output_size)."""

        def aggregate(h: Tensor) -> Tensor:
            return (1 + self.epsilon) * h + graph.send_recv(h, "sum")

        x, w = node_rows(graph, feature), self.linear1.weight
        h = aggregate(x @ w) if narrows(x, w) else aggregate(x) @ w
        h = self.layer_norm(add_bias(h, self.linear1.bias))
        return self.linear2(activate(h, self.activation))


class NGCFConv(Module):
    """leaky_relu(linear(H) + linear2(X * H)), where H = D^-1/2 (A + I) X (Wang et al. 2019)."""

    def __init__(self, input_size: int, output_size: int) -> None:
        self.linear = Linear(input_size, output_size)
        self.linear2 = Linear(input_size, output_size)

    def forward(self, graph: Graph, feature: Any) -> Tensor:
        """(N, input_size) to (N, output_size)."""
        x = node_rows(graph, feature)
        h = (scaled_sum(graph, x) + x) * degree_norm(graph, dtype=float_dtype(x))
        return leaky_relu(self.linear(h) + self.linear2(x * h), 0.2)


class RGCNConv(Module):
    """Sum over edge types r of the mean over u->v of x[u] W[r] (Schlichtkrull et al. 2018).

    Args:
        etypes: The edge types to use, in the order of their weights.
        num_bases: If from 1 to one less than the types, W[r] = sum of w_comp[r, b] weight[b].
    """

    def __init__(
        self, in_dim: int, out_dim: int, etypes: Iterable[Any], num_bases: int = 0
    ) -> None:
        self.etypes = [etypes] if isinstance(etypes, str) else list(etypes)
        if not self.etypes:
            raise ValueError("etypes is empty; pass the graph's edge_types, or some of them.")
        has_bases = 0 < num_bases < len(self.etypes)
        self.weight = glorot(num_bases if has_bases else len(self.etypes), in_dim, out_dim)
        self.w_comp = glorot(len(self.etypes), num_bases) if has_bases else None

    def forward(self, graph: HeterGraph, feat: Any) -> Tensor:
        """(N, in_dim) to (N, out_dim)."""
        if not isinstance(graph, HeterGraph):
            raise TypeError(f"RGCNConv needs a HeterGraph, not a {type(graph).__name__}.")
        x, weights = as_tensor(feat), as_tensor(self.weight)
        if self.w_comp is not None:
            mixed = self.w_comp @ weights.reshape(len(weights), -1)
            weights = mixed.reshape(-1, *weights.shape[1:])
        first, *rest = (
            graph[etype].send_recv(x @ weight, "mean")
            for etype, weight in zip(self.etypes, weights)
        )
        return sum(rest, first)
