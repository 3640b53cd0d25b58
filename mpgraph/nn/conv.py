"""Layers that take one step over the edges, weighting them by the structure alone."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mpgraph.distributed import DistGraph
from mpgraph.graph import BiGraph, Graph, HeterGraph
from mpgraph.nn.bipartite import (
    Size,
    both_ends,
    both_sizes,
    check_rows,
    degree_norms,
    first_rows,
    of_kept_edges,
    on_both,
    onto_first,
)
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


def hop(
    graph: Any, h: Any, norm: Any = None, weight: Any = None, count: int | None = None
) -> Tensor:
    """out[v] = sum over u->v of norm[u] norm[v] weight h[u]: by default, Â h.

    h: (N, F). norm: (N,) or (N, 1), or a pair for the two ends. weight: a number, or (E, 1).
    With `count`, only that many rows are computed: those of a sampled hop's targets.
    """
    h = as_floats(h)
    if norm is None:
        norm = degree_norms(graph, float_dtype(h))
    at_src, at_dst = norm if isinstance(norm, tuple) else (norm, norm)
    check_rows(graph, at_src, "src")
    check_rows(graph, at_dst, "dst")

    def with_axes_of_h(norm: Any) -> Tensor:
        norm = as_floats(norm)
        return norm.reshape(*norm.shape, *[1] * (h.ndim - norm.ndim))

    at_src, at_dst = on_both(with_axes_of_h, at_src, at_dst)
    weight = scaled(graph, h, weight)
    if count is not None and count < len(at_dst):
        weight = of_kept_edges(graph, count, weight) if np.ndim(weight) else weight
        graph, at_dst = onto_first(graph, count), at_dst[:count]
    if isinstance(graph, DistGraph):
        return _hop_on_part(graph, h * at_src, at_dst, weight)

    def message(src: Any, dst: Any, edge: Any) -> Tensor:
        scale = src["norm"] * dst["norm"]
        return src["h"] * (scale if weight is None else scale * weight)

    msgs = graph.send(message, src_feat={"h": h, "norm": at_src}, dst_feat={"norm": at_dst})
    return graph.recv(msgs, "sum")


def _hop_on_part(graph: DistGraph, scaled_rows: Tensor, norm: Tensor, weight: Any) -> Tensor:
    """The rows come scaled, so that other ranks get one array and not two."""

    def message(src: Any, dst: Any, edge: Any) -> Tensor:
        return src * (dst if weight is None else dst * weight)

    return graph.recv(graph.send(message, src_feat=scaled_rows, dst_feat=norm), "sum")


def _sources(graph: Graph | BiGraph, feature: Any) -> tuple[Tensor, int]:
    """For a layer that reads only the sources: their rows, and how many rows to return."""
    if isinstance(graph, BiGraph) and not isinstance(feature, tuple):
        check_rows(graph, feature, "src")
        return as_floats(feature), graph.dst_num_nodes
    sources, targets = both_ends(graph, feature)
    return as_floats(sources), np.shape(targets)[0]


class GCNConv(Module):
    """activation(D^-1/2 A D^-1/2 X W + b) (Kipf and Welling 2017).

    It adds no self-loops: pass `graph.add_self_loops()` for the paper's A + I. On a `BiGraph`,
    the right-hand D holds the sources' out-degrees.

    Args:
        norm: True for the formula above, "mean" for D^-1 A X W, False for the plain sum A X W.
    """

    def __init__(
        self,
        input_size: Size,
        output_size: int,
        activation: Activation = None,
        norm: bool | str = True,
        bias: bool = True,
    ) -> None:
        if norm not in (True, False, None, "mean"):
            raise ValueError(f"norm is True (symmetric), 'mean' or False (sum), not {norm!r}.")
        self.bias = Parameter(np.zeros(output_size)) if bias else None
        self.linear = Linear(both_sizes(input_size)[0], output_size, bias=False)
        self.norm = norm
        self.activation = activation_function(activation)

    def forward(
        self, graph: Any, feature: Any, norm: Any = None, edge_weight: Any = None
    ) -> Tensor:
        """(N, input_size), or a pair, to (N, output_size).

        Args:
            norm: (N, 1), to use in place of D^-1/2. For a BiGraph, a pair.
            edge_weight: (E,) or (E, 1), the entries of A. D is then their sum into each node.
        """
        x, count = _sources(graph, feature)
        weight = None if edge_weight is None else _edge_column(graph, edge_weight)

        def aggregate(h: Any) -> Tensor:
            if norm is not None:
                return hop(graph, h, norm, weight, count)
            if self.norm == "mean" and weight is None and graph.topology.sample:
                total = scaled_sum(graph, h)
                return total * degree_norm(graph, dtype=float_dtype(total)) ** 2
            if self.norm == "mean" and weight is None:
                return graph.send_recv(h, "mean")
            if self.norm == "mean":
                return scaled_sum(graph, h, weight) / _weighted_degree(graph, weight, edge_weight)
            if self.norm and weight is None:
                return hop(graph, h, count=count)
            if self.norm:
                return hop(graph, h, _weighted_norms(graph, weight, edge_weight), weight, count)
            return scaled_sum(graph, h, weight)

        w = self.linear.weight
        if projects_first(x, w, count):
            out = first_rows(aggregate(x @ w), count)
        else:
            out = first_rows(aggregate(x), count) @ w
        return activate(add_bias(out, self.bias), self.activation)


def projects_first(x: Tensor, weight: Tensor, count: int) -> bool:
    """With more sources than targets, as on a sampled hop, projecting them all would not pay."""
    return narrows(x, weight) and (is_sparse(x) or len(x) <= count)


def _edge_column(graph: Graph | BiGraph, edge_weight: Any) -> Tensor:
    weight, count = as_tensor(edge_weight), graph.num_edges
    if weight.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"edge_weight has shape {weight.shape}, but must be ({count},) or ({count}, 1): "
            "one number for each edge."
        )
    return weight.astype(float_dtype(weight)).reshape(count, 1)


def _weighted_degree(graph: Any, weight: Any, given: Any) -> Tensor:
    return _as_divisor(incoming_weight(graph, weight, given), "into")


def _weighted_norms(graph: Graph | BiGraph, weight: Any, given: Any) -> Any:
    norm = _weighted_degree(graph, weight, given) ** -0.5
    if isinstance(graph, BiGraph):
        return _as_divisor(graph.recv(weight, "sum", recv_mode="src"), "out of") ** -0.5, norm
    return norm


def _as_divisor(degree: Tensor, direction: str) -> Tensor:
    """1 where a node has no weight."""
    if len(negative := np.flatnonzero(degree.data < 0)):
        node = negative[0]
        raise ValueError(
            f"The weights {direction} node {node} add up to {degree.data[node, 0]:g}, and a "
            "negative degree cannot normalise; use norm=False for signed weights."
        )
    return where(degree == 0, 1, degree)


class LightGCNConv(Module):
    """Â X, with no weights and no activation (He et al. 2020)."""

    def forward(self, graph: Graph | BiGraph, feature: Any) -> Tensor:
        """(N, F), or a pair, to (N, F)."""
        x, count = _sources(graph, feature)
        return hop(graph, x, count=count)


class _Sage(Module):
    """What GraphSAGE and PinSAGE share: one Linear for a node, and one for its neighbours."""

    normalize = True

    def __init__(self, input_size: Size, hidden_size: int, aggr_func: str = "sum") -> None:
        if aggr_func not in ("sum", "mean", "max", "min"):
            raise ValueError(f"aggr_func is 'sum', 'mean', 'max' or 'min', not {aggr_func!r}.")
        self.aggr_func = aggr_func
        src_size, dst_size = both_sizes(input_size)
        self.self_linear = Linear(dst_size, hidden_size)
        self.neigh_linear = Linear(src_size, hidden_size)

    def _combine(
        self, own: Any, others: Any, aggregate: Aggregate, may_reorder: bool, act: Activation
    ) -> Tensor:
        x, w = as_floats(others), self.neigh_linear.weight
        is_linear = may_reorder and self.aggr_func in ("sum", "mean")
        first = is_linear and projects_first(x, w, np.shape(own)[0])
        near = aggregate(x @ w) if first else aggregate(x) @ w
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
        self, input_size: Size, hidden_size: int, aggr_func: str = "sum", normalize: bool = True
    ) -> None:
        super().__init__(input_size, hidden_size, aggr_func)
        self.normalize = normalize

    def forward(self, graph: Graph | BiGraph, feature: Any, act: Activation = None) -> Tensor:
        """(N, input_size), or a pair, to (N, hidden_size)."""
        sources, targets = both_ends(graph, feature)

        def aggregate(h: Any) -> Tensor:
            return onto_first(graph, np.shape(targets)[0]).send_recv(h, self.aggr_func)

        return self._combine(targets, sources, aggregate, True, act)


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
