"""The models for torch and JAX, written once. A product with a concatenation is split by hand,
so that the parts that belong to nodes are done on the nodes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks import models
from benchmarks.models import CUTOFF, EPSILON, Arrays
from benchmarks.problem import Problem

Array = Any
Layers = list[dict[str, Array]]  # As `Net.weights` gives them.
Blocks = list[dict[str, Layers]]
_RUN = 128  # Edges of one type that R-GCN multiplies at a time.


class Ops(NamedTuple):
    """What the equations need of a library."""

    xp: Any  # torch or jax.numpy: concatenate, sqrt, exp, sin and cos.
    nn: Any  # torch.nn.functional or jax.nn: relu, silu, sigmoid and softplus.
    take: Callable  # (rows, ids)
    segment_sum: Callable  # (rows, ids, count, whether the ids are sorted)
    linear: Callable  # (x, weight, bias=None)
    layer_norm: Callable  # (x, weight, bias)
    split: Callable  # (x, parts), along the last axis.


class Equations:
    """The models on one graph, whose arrays are those of `graph_arrays` or `typed_arrays`."""

    def __init__(self, ops: Ops, graph: dict[str, Array]) -> None:
        self.ops, self.xp, self.nn, self.graph = ops, ops.xp, ops.nn, graph

    def u(self, x: Array) -> Array:
        return self.ops.take(x, self.graph["src"])

    def v(self, x: Array) -> Array:
        return self.ops.take(x, self.graph["dst"])

    def sum(self, messages: Array) -> Array:
        return self.ops.segment_sum(messages, self.graph["dst"], len(self.graph["degree"]), True)

    def mean(self, messages: Array) -> Array:
        return self.sum(messages) / self.graph["degree"]

    def mlp(self, layers: Layers, activation: Callable, x: Array) -> Array:
        return self.ops.linear(activation(self.ops.linear(x, **layers[0])), **layers[1])

    def on_ends(self, layer: dict[str, Array], x: Array, e: Array) -> Array:
        """`linear(concat([x[u], x[v], e]))`."""
        weight, width = layer["weight"], x.shape[1]
        own = self.ops.linear(x, weight[width : 2 * width], layer["bias"])
        rest = weight[2 * width :]
        on_edge = e * rest if e.shape[1] == 1 else e @ rest
        return self.u(x @ weight[:width]) + self.v(own) + on_edge

    def join(self, *parts: Array) -> Array:
        return self.xp.concatenate(parts, 1)

    def shifted_softplus(self, x: Array) -> Array:
        return self.nn.softplus(x) - math.log(2)

    def length(self, x: Array) -> Array:
        return self.xp.sqrt((x * x).sum(1) + EPSILON)

    def envelope(self, distance: Array) -> Array:
        return 0.5 * (self.xp.cos(distance * (math.pi / CUTOFF)) + 1)

    def energy(self, block: dict[str, Layers], activation: Callable, x: Array) -> Array:
        shares = self.mlp(block["readout"], activation, x)
        return self.ops.segment_sum(shares, self.graph["member"], len(self.graph["sizes"]), True)

    def meshgraphnet(self, blocks: Blocks, x: Array, e: Array) -> Array:
        for block in blocks:
            first, second, norm = block["edge"]
            hidden = self.nn.relu(self.on_ends(first, x, e))
            e = e + self.ops.layer_norm(self.ops.linear(hidden, **second), **norm)
            update = self.mlp(block["node"], self.nn.relu, self.join(x, self.sum(e)))
            x = x + self.ops.layer_norm(update, **block["node"][2])
        return x

    def egnn(self, blocks: Blocks, x: Array, position: Array) -> Array:
        silu = self.nn.silu
        for block in blocks:
            first, second = block["edge"]
            gap = self.v(position) - self.u(position)
            hidden = silu(self.on_ends(first, x, (gap * gap).sum(1)[:, None]))
            m = silu(self.ops.linear(hidden, **second))
            x = x + self.mlp(block["node"], silu, self.join(x, self.mean(m)))
            position = position + self.mean(gap * self.mlp(block["pull"], silu, m))
        return self.join(x, position)

    def schnet(self, blocks: Blocks, x: Array, position: Array) -> Array:
        distance = self.length(self.v(position) - self.u(position))[:, None]
        gaussians = self.xp.exp(-10 * (distance - self.graph["gaussians"]) ** 2)
        # Far from its centre a Gaussian is subnormal, which slows a product many times over.
        gaussians = self.xp.where(gaussians > 1e-20, gaussians, 0)
        envelope = self.envelope(distance)
        for block in blocks[:-1]:
            weight = self.mlp(block["filter"], self.shifted_softplus, gaussians) * envelope
            total = self.sum(self.u(self.ops.linear(x, **block["before"][0])) * weight)
            x = x + self.mlp(block["after"], self.shifted_softplus, total)
        return self.energy(blocks[-1], self.shifted_softplus, x)

    def painn(self, blocks: Blocks, x: Array, position: Array, vectors: Array) -> Array:
        silu, split = self.nn.silu, self.ops.split
        gap = self.v(position) - self.u(position)
        distance = self.length(gap)[:, None]
        basis = self.xp.sin(distance * self.graph["frequencies"]) / distance
        direction, envelope = (gap / distance)[:, :, None], self.envelope(distance)
        for block in blocks[:-1]:
            weight = self.ops.linear(basis, **block["filter"][0]) * envelope
            scalar, keep, along = split(self.u(self.mlp(block["before"], silu, x)) * weight, 3)
            vector = self.u(vectors) * keep[:, None] + direction * along[:, None]
            x, vectors = x + self.sum(scalar), vectors + self.sum(vector)
            u, v = split(vectors @ block["mix"][0]["weight"], 2)
            update = self.mlp(block["after"], silu, self.join(x, self.length(v)))
            shift, scale, gate = split(update, 3)
            x, vectors = x + shift + scale * (u * v).sum(1), vectors + gate[:, None] * u
        return self.energy(blocks[-1], silu, x)

    def cgcnn(self, blocks: Blocks, x: Array, e: Array) -> Array:
        for block in blocks:
            gate, core = (self.on_ends(block[name][0], x, e) for name in ("gate", "core"))
            x = self.nn.softplus(x + self.mean(self.nn.sigmoid(gate) * self.nn.softplus(core)))
        return x

    def gatednet(self, blocks: Blocks, x: Array, e: Array) -> Array:
        for block in blocks:
            score = self.on_ends(block["gate"][0], x, e)
            gate, value = self.nn.sigmoid(score), self.ops.linear(x, **block["value"][0])
            mean = self.sum(gate * self.u(value)) / (self.sum(gate) + EPSILON)
            x = x + self.nn.relu(self.ops.linear(x, **block["own"][0]) + mean)
            e = e + self.nn.relu(score)
        return x

    def rgcn(self, x: Array, w: Array) -> Array:
        """One batched product, over runs of edges that share a type."""
        runs = self.u(x).reshape(-1, _RUN, x.shape[1]) @ self.ops.take(w, self.graph["kind"])
        total = self.ops.segment_sum(
            runs.reshape(-1, x.shape[1]), self.graph["dst"], len(x) + 1, False
        )
        return total[:-1] / self.graph["degree"]


def divisor(degree: np.ndarray) -> np.ndarray:
    return np.maximum(degree, 1).astype(np.float32)[:, None]


def graph_arrays(problem: Problem) -> Arrays:
    return {
        "src": problem.src,
        "dst": problem.dst,
        "degree": divisor(problem.degree),
        "sizes": problem.sizes,
        "member": np.arange(len(problem.sizes)).repeat(problem.sizes),
        "gaussians": models.GAUSSIANS,
        "frequencies": models.FREQUENCIES,
    }


def typed_arrays(problem: Problem) -> Arrays:
    """The edges sorted by type. Each type's last run is filled with edges to a spare node."""
    kind = models.edge_types(problem)
    missing = -np.bincount(kind) % _RUN
    kind = np.append(kind, np.arange(len(missing)).repeat(missing))
    order = np.argsort(kind, kind="stable")
    return {
        "src": np.pad(problem.src, (0, missing.sum()))[order],
        "dst": np.pad(problem.dst, (0, missing.sum()), constant_values=problem.num_nodes)[order],
        "kind": kind[order][::_RUN],
        "degree": divisor(problem.degree),
    }


def molecules(problem: Problem, **node_arrays: np.ndarray) -> list[Arrays]:
    """Each graph's own arrays, for `collate`."""
    node_arrays["degree"] = divisor(problem.degree)
    return [
        {"src": edges[:, 0], "dst": edges[:, 1]} | {k: x[rows] for k, x in node_arrays.items()}
        for edges, rows in problem.parts()
    ]


def collate(graphs: list[Arrays]) -> Arrays:
    """The graphs side by side, as one."""
    batch = {key: np.concatenate([graph[key] for graph in graphs]) for key in graphs[0]}
    sizes = np.array([len(graph["degree"]) for graph in graphs])
    shift = (np.cumsum(sizes) - sizes).repeat([len(graph["src"]) for graph in graphs])
    ends = {end: batch[end] + shift for end in ("src", "dst")}
    return batch | ends | {"member": np.arange(len(graphs)).repeat(sizes)}
