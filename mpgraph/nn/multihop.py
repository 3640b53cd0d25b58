"""Layers that apply Â several times."""

import math
from typing import Any

import numpy as np

from mpgraph.autograd.random import generator
from mpgraph.csr import Topology
from mpgraph.csr.ids import as_count
from mpgraph.csr.sample import Sample
from mpgraph.distributed import DistGraph, sum_over_ranks
from mpgraph.graph import Graph
from mpgraph.graph.graph import require_graph
from mpgraph.nn.bipartite import first_rows
from mpgraph.nn.conv import hop, projects_first
from mpgraph.nn.dense import (
    Activation,
    Dropout,
    Linear,
    activate,
    activation_function,
    add_bias,
)
from mpgraph.nn.functional import degree_norm, float_dtype, node_rows
from mpgraph.nn.module import Module, ModuleList, Parameter
from mpgraph.nn.sampled import Hops, rounds_on
from mpgraph.tensor import Tensor, is_sparse


def _with_one_loop_each(graph: Graph) -> Graph:
    derived = require_graph(graph).topology.derived
    if "one_loop_each" not in derived:
        between = ~graph._is_loop()
        loopless = graph._bare().edge_subgraph(between)
        if sample := graph.topology.sample:
            loopless.topology.sample = _without_loops(sample, between)
        derived["one_loop_each"] = loopless.add_self_loops()
    return derived["one_loop_each"]


def _without_loops(sample: Sample, kept: np.ndarray) -> Sample:
    """The whole graph loses its loops too: those that were drawn, and those left out."""
    loops = sample.left_out["loops"]()
    left_out = {
        "indegree": lambda: sample.left_out["indegree"]() - loops,
        "rim": lambda: np.maximum(sample.left_out["rim"]() - loops, 0),
        "loops": lambda: np.zeros_like(loops),
    }
    return sample.with_only(kept, left_out)


def _round(
    graph: Graph, h: Any, norm: Any = None, weight: float | None = None, count: int | None = None
) -> Tensor:
    """`hop`, as one of several rounds.

    A sample may be shallower than the rounds are many. Its outermost nodes would then receive
    nothing and drain the rest, so each takes its neighbours to be like itself.
    """
    out, sample = hop(graph, h, norm, weight, count), graph.topology.sample
    if sample is None or len(out) < graph.num_nodes:
        return out
    dtype, column = float_dtype(out), (len(out), *[1] * (out.ndim - 1))
    norm = degree_norm(graph, dtype=dtype) if norm is None else node_rows(graph, norm)
    absent = sample.left_out["rim"]().astype(dtype) * (1 if weight is None else weight)
    norm = norm.reshape(*norm.shape, *[1] * (out.ndim - norm.ndim))
    return out + node_rows(graph, h) * (absent.reshape(column) * norm * norm)


class APPNP(Module):
    """`k_hop` rounds of H = (1 - alpha) Â H + alpha X, from H = X (Gasteiger et al. 2019).

    With `self_loop`, each node has exactly one loop.
    """

    def __init__(self, alpha: float = 0.2, k_hop: int = 10, self_loop: bool = False) -> None:
        self.alpha, self.k_hop, self.self_loop = alpha, as_count(k_hop, "k_hop"), self_loop

    def forward(self, graph: Graph, feature: Any, norm: Any = None) -> Tensor:
        """(N, F) to (N, F). `norm`, (N, 1), takes the place of D^-1/2."""
        graph = _with_one_loop_each(graph) if self.self_loop else graph
        return self._over(rounds_on(graph, self.k_hop), node_rows(graph, feature), norm)

    def _over(self, rounds: Hops, h: Tensor, norm: Any = None) -> Tensor:
        restart = self.alpha * h
        for graph, count in rounds:
            h = _round(graph, h, norm, 1 - self.alpha, count) + first_rows(restart, count)
        return h


class GPRConv(Module):
    """Sum over k from 0 to `k_hop` of temp[k] Â^k MLP(X), with `temp` learned (Chien et al. 2021).

    Args:
        drop: Dropout before each of the MLP's two layers.
        dprate: Dropout after the MLP.
        self_loop: As for `APPNP`.
        init_method: How `temp` starts. "PPR": as in `APPNP`. "NPPR": in proportion to alpha^k.
            "SGC": all on hop number `alpha`. "Random". "WS": from the array `gamma`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        output_size: int,
        drop: float = 0.5,
        dprate: float = 0.5,
        activation: Activation = "relu",
        self_loop: bool = False,
        alpha: float = 0.1,
        k_hop: int = 10,
        init_method: str = "PPR",
        gamma: Any = None,
    ) -> None:
        self.k_hop, self.self_loop = as_count(k_hop, "k_hop"), self_loop
        self.temp = Parameter(_hop_weights(init_method, alpha, self.k_hop, gamma))
        self.linear_1 = Linear(input_size, hidden_size)
        self.linear_2 = Linear(hidden_size, output_size)
        self.dropout, self.last_dropout = Dropout(drop), Dropout(dprate)
        self.activation = activation_function(activation)

    def forward(self, graph: Graph, feature: Any, norm: Any = None) -> Tensor:
        """(N, input_size) to (N, output_size). `norm`, (N, 1), takes the place of D^-1/2."""
        graph = _with_one_loop_each(graph) if self.self_loop else graph
        h = activate(self.linear_1(self.dropout(feature)), self.activation)
        h = self.last_dropout(self.linear_2(self.dropout(h)))
        out = self.temp[0] * h
        for k in range(1, self.k_hop + 1):
            h = _round(graph, h, norm)
            out = out + self.temp[k] * h
        return out


def _hop_weights(method: str, alpha: float, k_hop: int, gamma: Any) -> Any:
    hops = np.arange(k_hop + 1)
    if method == "PPR":
        return np.where(hops < k_hop, alpha, 1) * (1 - alpha) ** hops
    if method in ("NPPR", "Random"):
        weights = alpha**hops if method == "NPPR" else generator().uniform(-1, 1, k_hop + 1)
        return weights / np.abs(weights).sum()
    if method == "SGC":
        if alpha not in hops:
            raise ValueError(f"With 'SGC', alpha names a hop from 0 to {k_hop}, not {alpha}.")
        return hops == alpha
    if method == "WS":
        if np.shape(gamma) != hops.shape:
            raise ValueError(f"With 'WS', gamma must be {k_hop + 1} numbers, not {gamma!r}.")
        return gamma
    raise ValueError(f"init_method is 'PPR', 'NPPR', 'SGC', 'Random' or 'WS', not {method!r}.")


class GCNII(Module):
    """`k_hop` rounds of H = activation((1 - beta) S + beta linear(S)) (Chen et al. 2020).

    In round l, S = (1 - alpha) Â dropout(H) + alpha X and beta = log(1 + lambda_l / l).
    """

    def __init__(
        self,
        hidden_size: int,
        activation: Activation = None,
        lambda_l: float = 0.5,
        alpha: float = 0.2,
        k_hop: int = 10,
        dropout: float = 0.6,
    ) -> None:
        self.lambda_l, self.alpha, self.k_hop = lambda_l, alpha, as_count(k_hop, "k_hop")
        self.mlps = ModuleList(Linear(hidden_size, hidden_size) for _ in range(self.k_hop))
        self.dropout = Dropout(dropout)
        self.activation = activation_function(activation)

    def forward(self, graph: Graph, feature: Any, norm: Any = None) -> Tensor:
        """(N, hidden_size) to the same. `norm`, (N, 1), takes the place of D^-1/2."""
        return self._over(rounds_on(graph, self.k_hop), node_rows(graph, feature), norm)

    def _over(self, rounds: Hops, h: Tensor, norm: Any = None) -> Tensor:
        restart = self.alpha * h
        for depth, (linear, (graph, count)) in enumerate(zip(self.mlps, rounds), start=1):
            beta = math.log1p(self.lambda_l / depth)
            # Mixing the identity into the small matrix saves three passes over the nodes.
            identity = np.eye(len(linear.weight), dtype=linear.weight.dtype)
            weight = (1 - beta) * identity + beta * linear.weight
            spread = _round(graph, self.dropout(h), norm, 1 - self.alpha, count)
            support = spread + first_rows(restart, count)
            h = activate(support @ weight + beta * linear.bias, self.activation)
        return h


class SGCConv(Module):
    """activation(Â^k_hop X W + b) (Wu et al. 2019).

    Args:
        cached: Whether to keep Â^k_hop X while the graph and the values of X stay the same.
            It applies to dense features that need no gradient, and never changes the answer.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        k_hop: int = 2,
        cached: bool = True,
        activation: Activation = None,
        bias: bool = False,
    ) -> None:
        self.k_hop, self.cached = as_count(k_hop, "k_hop"), cached
        self.bias = Parameter(np.zeros(output_size)) if bias else None
        self.linear = Linear(input_size, output_size, bias=False)
        self.activation = activation_function(activation)
        self._cache: tuple[Topology, np.ndarray, Tensor] | None = None

    def forward(self, graph: Graph, feature: Any) -> Tensor:
        """(N, input_size) to (N, output_size)."""
        x = node_rows(graph, feature)
        if self.cached and not x.requires_grad and not is_sparse(x):
            return self._finish(self.linear(self._smooth_once(graph, x.data)))
        return self._over(rounds_on(graph, self.k_hop), x)

    def _over(self, rounds: Hops, x: Tensor) -> Tensor:
        if projects_first(x, self.linear.weight, rounds[-1][1] if rounds else len(x)):
            return self._finish(self._smooth(rounds, self.linear(x)))
        return self._finish(self.linear(self._smooth(rounds, x)))

    def _finish(self, out: Tensor) -> Tensor:
        return activate(add_bias(out, self.bias), self.activation)

    def _smooth(self, rounds: Hops, h: Tensor) -> Tensor:
        for graph, count in rounds:
            h = _round(graph, h, count=count)
        return h

    def _smooth_once(self, graph: Graph, x: np.ndarray) -> Tensor:
        cache = self._cache
        is_stale = not (cache and cache[0] is graph.topology and _same_values(cache[1], x))
        if isinstance(graph, DistGraph):  # Another rank's rows may have changed.
            is_stale = bool(sum_over_ranks(int(is_stale)))
        if is_stale or not cache:
            kept = Tensor(x)  # A copy, if x is on memory that its owner may write to.
            cache = self._cache = (
                graph.topology,
                kept.data,
                self._smooth(rounds_on(graph, self.k_hop), kept),
            )
        return cache[2]


def _same_values(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or (a.dtype == b.dtype and np.array_equal(a, b))


class SSGCConv(SGCConv):
    """`SGCConv` on alpha X + sum of ((1 - alpha) Â)^k X / k_hop (Zhu and Koniusz 2021).

    As in PGL, the sum runs from k = 0 to `k_hop`, and 1 - alpha compounds with each hop.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        k_hop: int = 16,
        alpha: float = 0.05,
        cached: bool = True,
        activation: Activation = None,
        bias: bool = False,
    ) -> None:
        k_hop = as_count(k_hop, "k_hop", least=1)
        super().__init__(input_size, output_size, k_hop, cached, activation, bias)
        self.alpha = alpha

    def _smooth(self, rounds: Hops, h: Tensor) -> Tensor:
        total = h
        for graph, _ in rounds:  # Horner's rule.
            total = _round(graph, total, weight=1 - self.alpha) + h
        return total / self.k_hop + self.alpha * h
