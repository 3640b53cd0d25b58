"""Layers that learn a weight for each edge from the features at its ends."""

from typing import Any

from mpgraph.graph import BiGraph, Graph
from mpgraph.nn.bipartite import (
    Size,
    both_ends,
    both_sizes,
    degree_norms,
    first_rows,
    of_kept_edges,
    on_both,
    onto_first,
)
from mpgraph.nn.dense import (
    Activation,
    Dropout,
    LayerNorm,
    Linear,
    activate,
    activation_function,
    glorot,
)
from mpgraph.nn.functional import as_floats, float_dtype
from mpgraph.nn.module import Module
from mpgraph.nn.sampled import scaled
from mpgraph.tensor import Tensor
from mpgraph.tensor.functions import concat, leaky_relu, sigmoid, tanh


class _MultiHead(Module):
    """What the softmax layers share. Each sends a "score", (E, H, 1), and a "value", (E, H, F)."""

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        feat_drop: float,
        attn_drop: float,
        concat: bool,
        activation: Activation,
    ) -> None:
        self.hidden_size, self.num_heads, self.concat = hidden_size, num_heads, concat
        self.feat_dropout, self.attn_dropout = Dropout(feat_drop), Dropout(attn_drop)
        self.activation = activation_function(activation)

    def reduce_attention(self, msg: Any) -> Tensor:
        """out[v] = sum over u->v of softmax(score)[u->v] * value[u->v]."""
        attention = self.attn_dropout(msg.reduce_softmax(msg["score"]))
        return msg.reduce_sum(attention * msg["value"])

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), self.num_heads, self.hidden_size)

    def _merge_heads(self, x: Tensor) -> Tensor:
        if self.concat or self.num_heads == 1:
            return x.reshape(len(x), self.num_heads * self.hidden_size)
        return x.mean(axis=1)


class _Projecting(_MultiHead):
    """One Linear for both ends, or one for each if `input_size` is a pair."""

    def _add_linears(self, input_size: Size, output_size: int) -> None:
        src_size, dst_size = both_sizes(input_size)
        self.linear = Linear(src_size, output_size)
        is_pair = isinstance(input_size, tuple | list)
        self.linear_dst = Linear(dst_size, output_size) if is_pair else None

    def _projected(self, graph: Graph | BiGraph, feature: Any) -> tuple[Tensor, Tensor]:
        """h at the sources and at the destinations, (N, H, F)."""
        sources, targets = on_both(self.feat_dropout, *both_ends(graph, feature))
        if self.linear_dst is None:
            return on_both(lambda x: self._split_heads(self.linear(x)), sources, targets)
        return self._split_heads(self.linear(sources)), self._split_heads(self.linear_dst(targets))


class GATConv(_Projecting):
    """out[v] = sum over u->v of softmax(score)[u->v] h[u] (Velickovic et al. 2018).

    For each head, h = linear(x) and score = leaky_relu(weight_src . h[u] + weight_dst . h[v], 0.2).
    It adds no self-loops.

    Args:
        input_size: The width of x, or a pair: that of the sources, and of the destinations.
        hidden_size: F, the width of one head.
        feat_drop: Dropout on x.
        attn_drop: Dropout on the attention, after the softmax.
        concat: Whether the heads are joined, (N, H * F), or averaged, (N, F).
        value_drop: Dropout on h, after scoring.
    """

    def __init__(
        self,
        input_size: Size,
        hidden_size: int,
        feat_drop: float = 0.6,
        attn_drop: float = 0.6,
        num_heads: int = 1,
        concat: bool = True,
        activation: Activation = None,
        value_drop: float = 0.0,
    ) -> None:
        self.weight_src = glorot(num_heads, hidden_size)
        self.weight_dst = glorot(num_heads, hidden_size)
        self._add_linears(input_size, num_heads * hidden_size)
        super().__init__(hidden_size, num_heads, feat_drop, attn_drop, concat, activation)
        self.value_dropout = Dropout(value_drop)

    def send_attention(self, src: Any, dst: Any, edge: Any) -> dict[str, Tensor]:
        from_src = (src["h"] * self.weight_src).sum(axis=-1, keepdims=True)
        from_dst = (dst["h"] * self.weight_dst).sum(axis=-1, keepdims=True)
        return {"score": leaky_relu(from_src + from_dst, 0.2), "value": src["value"]}

    def forward(self, graph: Graph | BiGraph, feature: Any, return_attention: bool = False) -> Any:
        """(N, input_size), or a pair, to (N, H * F) or (N, F).

        With `return_attention`, a pair: that, and the (E, H) attention before its dropout.
        """
        h, h_dst = self._projected(graph, feature)
        graph, src = onto_first(graph, len(h_dst)), {"h": h, "value": self.value_dropout(h)}
        msgs = graph.send(self.send_attention, src_feat=src, dst_feat={"h": h_dst})
        out = activate(self._merge_heads(graph.recv(msgs, self.reduce_attention)), self.activation)
        if return_attention:
            return out, graph.recv(msgs["score"], "softmax").squeeze(-1)
        return out


class GATv2Conv(_Projecting):
    """`GATConv` with score = attn . leaky_relu(h[u] + h[v], 0.2) (Brody, Alon and Yahav 2022)."""

    def __init__(
        self,
        input_size: Size,
        hidden_size: int,
        feat_drop: float = 0.6,
        attn_drop: float = 0.6,
        num_heads: int = 1,
        concat: bool = True,
        activation: Activation = None,
    ) -> None:
        self.attn = glorot(1, num_heads, hidden_size)
        self._add_linears(input_size, num_heads * hidden_size)
        super().__init__(hidden_size, num_heads, feat_drop, attn_drop, concat, activation)

    def send_attention(self, src: Any, dst: Any, edge: Any) -> dict[str, Tensor]:
        score = (leaky_relu(src["h"] + dst["h"], 0.2) * self.attn).sum(axis=-1, keepdims=True)
        return {"score": score, "value": src["h"]}

    def forward(self, graph: Graph | BiGraph, feature: Any) -> Tensor:
        """(N, input_size), or a pair, to (N, H * F) or (N, F)."""
        h, h_dst = self._projected(graph, feature)
        graph = onto_first(graph, len(h_dst))
        msgs = graph.send(self.send_attention, src_feat={"h": h}, dst_feat={"h": h_dst})
        return activate(self._merge_heads(graph.recv(msgs, self.reduce_attention)), self.activation)


class TransformerConv(_MultiHead):
    """out[v] = sum over u->v of softmax(q[v] . (k[u] + e) / sqrt(F)) (v[u] + e) (Shi et al. 2021).

    q, k and v are Linear layers of x, and e is the edge's features, if any. Then come a skip
    connection, `layer_norm` and `activation`. The other arguments are those of `GATConv`.

    Args:
        skip_feat: Whether a Linear layer of x is added.
        gate: Whether a learned gate mixes that layer with the attention's result instead.
    """

    def __init__(
        self,
        input_size: Size,
        hidden_size: int,
        num_heads: int = 4,
        feat_drop: float = 0.6,
        attn_drop: float = 0.6,
        concat: bool = True,
        skip_feat: bool = True,
        gate: bool = False,
        layer_norm: bool = True,
        activation: Activation = "relu",
    ) -> None:
        src_size, dst_size = both_sizes(input_size)
        self.q = Linear(dst_size, num_heads * hidden_size)
        self.k, self.v = (Linear(src_size, num_heads * hidden_size) for _ in range(2))
        output_size = num_heads * hidden_size if concat else hidden_size
        self.skip_feat = Linear(dst_size, output_size) if skip_feat else None
        self.gate = Linear(3 * output_size, 1) if gate else None
        self.layer_norm = LayerNorm(output_size) if layer_norm else None
        super().__init__(hidden_size, num_heads, feat_drop, attn_drop, concat, activation)

    def send_attention(self, src: Any, dst: Any, edge: Any) -> dict[str, Tensor]:
        key, value = src["k"], src["v"]
        if "edge_feat" in edge:
            e = self._split_heads(self.feat_dropout(edge["edge_feat"]))
            key, value = key + e, value + e
        score = (dst["q"] * key).sum(axis=-1, keepdims=True) * self.hidden_size**-0.5
        return {"score": score, "value": value}

    def forward(self, graph: Graph | BiGraph, feature: Any, edge_feat: Any = None) -> Tensor:
        """(N, input_size) or a pair, and optionally (E, H * F), to (N, H * F) or (N, F)."""
        sources, targets = on_both(self.feat_dropout, *both_ends(graph, feature))
        dst = {"q": self._split_heads(self.q(targets))}
        src = {"k": self._split_heads(self.k(sources)), "v": self._split_heads(self.v(sources))}
        edges = (
            {}
            if edge_feat is None
            else {"edge_feat": of_kept_edges(graph, len(targets), edge_feat)}
        )
        graph = onto_first(graph, len(targets))
        msgs = graph.send(self.send_attention, src_feat=src, dst_feat=dst, edge_feat=edges)
        out = self._merge_heads(graph.recv(msgs, self.reduce_attention))
        if self.skip_feat is not None:
            skip = self.skip_feat(targets)
            out = out + (skip if self.gate is None else _gated_step(self.gate, out, skip))
        if self.layer_norm is not None:
            out = self.layer_norm(out)
        return activate(out, self.activation)


def _gated_step(gate: Linear, out: Tensor, skip: Tensor) -> Tensor:
    """The part of the way from `out` to `skip` that the gate chooses."""
    step = skip - out
    return step * sigmoid(gate(concat([skip, out, step], axis=1)))


class FAConv(Module):
    """out[v] = sum over u->v of tanh(gate(x[u], x[v])) x[u] / sqrt(D[u] D[v]) (Bo et al. 2021).

    A weight can be negative, which sets a node apart from its neighbour. `drop` drops weights.
    """

    def __init__(self, hidden_size: int, drop: float = 0.5) -> None:
        self.gate = Linear(2 * hidden_size, 1)
        self.dropout = Dropout(drop)

    def send_attention(self, src: Any, dst: Any, edge: Any) -> Tensor:
        sign = tanh(self.gate(concat([src["x"], dst["x"]], axis=1)))
        weight = self.dropout(sign * src["norm"] * dst["norm"])
        return src["x"] * (weight * edge["scale"] if "scale" in edge else weight)

    def forward(self, graph: Any, feature: Any) -> Tensor:
        """(N, hidden_size), or a pair, to (N, hidden_size)."""
        x, x_dst = on_both(as_floats, *both_ends(graph, feature))
        norm, norm_dst = degree_norms(graph, float_dtype(x))
        src, dst = {"x": x, "norm": norm}, {"x": x_dst, "norm": first_rows(norm_dst, len(x_dst))}
        scale = scaled(graph, x)
        edges = {} if scale is None else {"scale": of_kept_edges(graph, len(x_dst), scale)}
        graph = onto_first(graph, len(x_dst))
        msgs = graph.send(self.send_attention, src_feat=src, dst_feat=dst, edge_feat=edges)
        return graph.recv(msgs, "sum")
