"""JAX as jraph's users run it: sorted edges, segment sums, and the whole step under `jax.jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.case import Case, Forms, each
from benchmarks.problem import Problem, normal, parameter

VERSION = f"jax {jax.__version__}"
forms = Forms()
Array = jax.Array


class Edges(NamedTuple):
    """Arrays are arguments of the compiled step. As constants, XLA would fold them for minutes."""

    src: Array
    dst: Array
    degree: Array

    def reduce(self, how: Callable, values: Array) -> Array:
        return how(values, self.dst, len(self.degree), indices_are_sorted=True)

    def sum(self, values: Array) -> Array:
        return self.reduce(jax.ops.segment_sum, values)

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.degree[:, None]

    def max(self, values: Array) -> Array:
        return self.reduce(jax.ops.segment_max, values)

    def softmax(self, score: Array) -> Array:
        power = jnp.exp(score - jax.lax.stop_gradient(self.max(score))[self.dst])
        return power / self.sum(power)[self.dst]


def make_edges(problem: Problem) -> Edges:
    return Edges(*map(jnp.asarray, (problem.src, problem.dst, problem.degree.astype(np.float32))))


def timed(function: Callable, *args: Any) -> Case:
    compiled = jax.jit(function)

    def run() -> Any:
        return jax.block_until_ready(compiled(*args))

    return Case(run, lambda: [np.asarray(x) for x in jax.tree.leaves(run())])


# ---- Layers


def dropout(x: Array, p: float, key: Array | None) -> Array:
    return (
        x if key is None else jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x / (1 - p), 0)
    )


def gat(g: Edges, h: Array, a: Array, b: Array, key: Array | None = None) -> Array:
    weight = g.softmax(jax.nn.leaky_relu(a[g.src] + b[g.dst], 0.2))
    return g.sum(dropout(weight, 0.6, key) * h[g.src])


def dot(g: Edges, q: Array, k: Array, v: Array) -> Array:
    score = (k[g.src] * q[g.dst]).sum(-1, keepdims=True) * q.shape[-1] ** -0.5
    return g.sum(g.softmax(score) * v[g.src])


def gated(g: Edges, a: Array, b: Array, x: Array) -> Array:
    return g.sum(jax.nn.sigmoid(a[g.src] + b[g.dst]) * x[g.src])


def edgeconv(g: Edges, x: Array, w: Array) -> Array:
    own, other = jnp.split(w, 2)
    return jax.nn.relu(x @ (own - other) + g.max((x @ other)[g.src]))


def mlp(g: Edges, x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    own, other = jnp.split(w1, 2)
    hidden = jax.nn.relu((x @ other)[g.src] + (x @ own + b1)[g.dst])
    return g.mean(jax.nn.relu(hidden @ w2 + b2))


def gatv2(g: Edges, h: Array, q: Array, w: Array) -> Array:
    score = (jax.nn.leaky_relu(h[g.src] + q[g.dst], 0.2) * w).sum(-1, keepdims=True)
    return g.sum(g.softmax(score) * h[g.src])


def gatedgcn(g: Edges, a: Array, b: Array, x: Array, e: Array) -> Array:
    gate = jax.nn.sigmoid(a[g.src] + b[g.dst] + e)
    return g.sum(gate * x[g.src]) / (g.sum(gate) + 1e-6)


def schnet(g: Edges, x: Array, w: Array, e: Array) -> Array:
    return g.sum(x[g.src] * jax.nn.softplus(e @ w))


LAYERS = {f.__name__: f for f in (gat, dot, gated, edgeconv, mlp, gatv2, gatedgcn, schnet)}


@forms.add("JAX", *LAYERS)
def layer(problem: Problem) -> Case:
    inputs, constants = problem.layer_inputs()
    function, edges = LAYERS[problem.row.workload], make_edges(problem)

    def call(g: Edges, fixed: dict[str, Array], *arrays: Array) -> Array:
        return function(g, **fixed, **dict(zip(inputs, arrays)))

    def both_ways(g: Edges, fixed: dict[str, Array], cotangent: Array, *arrays: Array) -> Any:
        out, pull_back = jax.vjp(partial(call, g, fixed), *arrays)
        return out, pull_back(cotangent)

    shape = jax.eval_shape(call, edges, constants, *inputs.values()).shape
    arguments = jax.device_put((constants, normal("cotangent", *shape), *inputs.values()))
    return timed(both_ways, edges, *arguments)


@forms.add("JAX", *each("gather"))
def gather(problem: Problem) -> Case:
    reduce = getattr(Edges, problem.variant)
    x = jnp.asarray(problem.node_rows())
    return timed(lambda g, x: reduce(g, x[g.src]), make_edges(problem), x)


@forms.add("JAX", *each("segment"), "segment-softmax")
def segment(problem: Problem) -> Case:
    x = jnp.asarray(problem.edge_rows())
    return timed(getattr(Edges, problem.variant), make_edges(problem), x)


# ---- Training


def project(x: Any, w: Array, p: float, key: Array | None) -> Array:
    """`dropout(x) @ w`. Sparse features are a gather and a segment sum."""
    if not isinstance(x, tuple):
        return dropout(x, p, key) @ w
    entries, values = x
    return entries.sum(dropout(values, p, key)[:, None] * w[entries.src])


def gcn_logits(weights: dict[str, Array], g: Edges, norm: Array, x: Any, keys: Any) -> Array:
    for i in range(2):
        h = project(jax.nn.relu(x) if i else x, weights[f"{i}.linear.weight"], 0.5, keys[i])
        x = g.sum(h[g.src] * norm) + weights[f"{i}.bias"]
    return x


def gat_logits(weights: dict[str, Array], g: Edges, norm: Array, x: Any, keys: Any) -> Array:
    for i in range(2):
        h = project(jax.nn.elu(x) if i else x, weights[f"{i}.linear.weight"], 0.6, keys[i])
        ends = [weights[f"{i}.weight_{end}"] for end in ("src", "dst")]
        h = (h + weights[f"{i}.linear.bias"]).reshape(-1, *ends[0].shape)
        a, b = ((h * end).sum(-1, keepdims=True) for end in ends)
        x = gat(g, h, a, b, keys[2 + i]).reshape(len(h), -1)
    return x


def initial_weights(problem: Problem, inputs: int, classes: int) -> dict[str, Array]:
    shapes: dict[str, tuple[int, ...]] = {}
    layers = [(inputs, problem.heads, problem.head_width), (problem.width, 1, classes)]
    for i, (rows, heads, width) in enumerate(layers):
        shapes[f"{i}.linear.weight"] = rows, heads * width
        if problem.variant == "gcn":
            shapes[f"{i}.bias"] = (heads * width,)
        else:
            shapes[f"{i}.linear.bias"] = (heads * width,)
            shapes[f"{i}.weight_src"] = shapes[f"{i}.weight_dst"] = heads, width
    return {name: jnp.asarray(parameter(name, *shape)) for name, shape in shapes.items()}


def adam(weights: Any, grads: Any, mean: Any, square: Any, steps: Array) -> tuple[Any, Any, Any]:
    grads = jax.tree.map(lambda g, w: g + 5e-4 * w, grads, weights)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, grads)

    def updated(w: Array, m: Array, s: Array) -> Array:
        return w - 0.01 * m / (1 - 0.9**steps) / (jnp.sqrt(s / (1 - 0.999**steps)) + 1e-8)

    return jax.tree.map(updated, weights, mean, square), mean, square


@forms.add("JAX", "train-gcn", "train-gat")
def train(problem: Problem) -> Case:
    features, nodes, labels, classes = problem.task()
    weights = initial_weights(problem, features.shape[1], classes)
    if not isinstance(features, np.ndarray):
        counts = np.diff(features.indptr)
        rows = np.arange(len(counts), dtype=np.int32).repeat(counts)
        features = Edges(features.indices, rows, counts), features.data
    data = jax.device_put(
        (make_edges(problem), problem.gcn_weight[:, None], features, nodes, labels)
    )
    logits = gcn_logits if problem.variant == "gcn" else gat_logits

    def loss(weights: Any, data: Any, keys: Any) -> Array:
        *inputs, nodes, labels = data
        chances = jax.nn.log_softmax(logits(weights, *inputs, keys)[nodes])
        return -jnp.take_along_axis(chances, labels[:, None], 1).mean()

    @partial(jax.jit, donate_argnums=0)
    def advance(state: Any, data: Any) -> Any:
        weights, mean, square, steps, key = state
        key, *keys = jax.random.split(key, 5)
        grads = jax.grad(loss)(weights, data, keys)
        return *adam(weights, grads, mean, square, steps), steps + 1, key

    moments = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    state = jax.tree.map(jnp.copy, weights), *moments, jnp.float32(1), jax.random.key(0)

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(advance(state, data))

    def results() -> list[np.ndarray]:
        value, grads = jax.jit(jax.value_and_grad(loss))(weights, data, [None] * 4)
        return [np.asarray(value), np.asarray(grads["0.linear.weight"])]

    return Case(step, results)
