"""JAX as jraph's users run it: sorted edges, segment sums, and the whole step under `jax.jit`."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import gine, models
from benchmarks.case import Case, Forms, each, whole_process
from benchmarks.problem import BATCH_SIZE, Problem, normal, parameter
from benchmarks.rows import NETWORKS
from benchmarks.sides import peer_models
from benchmarks.sides.peer_models import Equations, Ops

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
        return self.sum(values) / self.degree

    def max(self, values: Array) -> Array:
        return self.reduce(jax.ops.segment_max, values)

    def softmax(self, score: Array) -> Array:
        power = jnp.exp(score - jax.lax.stop_gradient(self.max(score))[self.dst])
        return power / self.sum(power)[self.dst]


def make_edges(problem: Problem) -> Edges:
    return Edges(*map(jnp.asarray, (problem.src, problem.dst, peer_models.divisor(problem.degree))))


def finished(call: Callable[[], Any]) -> Case:
    def run() -> Any:
        return jax.block_until_ready(call())

    return Case(run, lambda: [np.asarray(x) for x in jax.tree.leaves(run())])


def timed(function: Callable, *args: Any) -> Case:
    return finished(partial(jax.jit(function), *jax.device_put(args)))


def forward_backward(function: Callable, fixed: Any, inputs: list[Any]) -> Case:
    """`function(fixed, *inputs)`, and the gradients of the inputs."""

    def both_ways(fixed: Any, cotangent: Array, *inputs: Any) -> Any:
        out, pull_back = jax.vjp(partial(function, fixed), *inputs)
        return out, pull_back(cotangent)

    shape = jax.eval_shape(function, fixed, *inputs).shape
    return timed(both_ways, fixed, normal("cotangent", *shape), *inputs)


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

    def call(fixed: tuple[Edges, dict[str, Array]], *arrays: Array) -> Array:
        return function(fixed[0], **fixed[1], **dict(zip(inputs, arrays)))

    return forward_backward(call, (edges, constants), list(inputs.values()))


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


class Trainer:
    """Adam on `loss(weights, data, keys)`, whose keys are for dropout."""

    def __init__(self, loss: Callable, weights: dict[str, Array]) -> None:
        self.loss, self.initial = loss, weights
        moments = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
        self.state = jax.tree.map(jnp.copy, weights), *moments, jnp.float32(1), jax.random.key(0)
        self.compiled = jax.jit(self.advance, donate_argnums=0)

    def advance(self, state: Any, data: Any) -> Any:
        weights, mean, square, steps, key = state
        key, *keys = jax.random.split(key, 5)
        grads = jax.grad(self.loss)(weights, data, keys)
        return *adam(weights, grads, mean, square, steps), steps + 1, key

    def step(self, data: Any) -> None:
        self.state = jax.block_until_ready(self.compiled(self.state, data))

    def case(self, next_data: Callable[[], Any], first_weight: str = "0.linear.weight") -> Case:
        def results() -> list[np.ndarray]:
            both = jax.jit(jax.value_and_grad(self.loss))
            value, grads = both(self.initial, next_data(), [None] * 4)
            return [np.asarray(value), np.asarray(grads[first_weight])]

        return Case(lambda: self.step(next_data()), results)


def cross_entropy(scores: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).mean()


def node_task(problem: Problem) -> tuple[dict[str, Array], tuple]:
    """The first weights, and the data for `node_loss`."""
    features, nodes, labels, classes = problem.task()
    weights = initial_weights(problem, features.shape[1], classes)
    if not isinstance(features, np.ndarray):
        counts = np.diff(features.indptr)
        rows = np.arange(len(counts), dtype=np.int32).repeat(counts)
        features = Edges(features.indices, rows, counts), features.data
    data = make_edges(problem), problem.gcn_weight[:, None], features, nodes, labels
    return weights, jax.device_put(data)


def node_loss(logits: Callable) -> Callable:
    def loss(weights: Any, data: Any, keys: Any) -> Array:
        *inputs, nodes, labels = data
        return cross_entropy(logits(weights, *inputs, keys)[nodes], labels)

    return loss


@forms.add("JAX", "train-gcn", "train-gat")
def train(problem: Problem) -> Case:
    weights, data = node_task(problem)
    logits = gcn_logits if problem.variant == "gcn" else gat_logits
    return Trainer(node_loss(logits), weights).case(lambda: data)


@forms.add("JAX", "process")
def process(problem: Problem) -> Case:
    return whole_process("-m", "benchmarks.sides.jax_process", str(problem.folder))


def padded_batches(
    problem: Problem, size: int, bonds: Sequence[np.ndarray] = (), **node_arrays: np.ndarray
) -> Iterator:
    """Batches of one shape, as in jraph: spare edges loop on a spare node, in a spare graph."""
    real = np.ones((problem.num_nodes, 1), np.float32)
    graphs = peer_models.molecules(problem, real=real, **node_arrays)
    for graph, rows in zip(graphs, bonds):
        graph["bond"] = rows
    batches = [peer_models.collate(graphs[chosen]) for chosen in problem.batch_ranges(size)]
    lengths = {key: max(len(batch[key]) for batch in batches) + 1 for key in batches[0]}
    spare = lengths["degree"] - 1
    fills = {"src": spare, "dst": spare, "degree": 1, "member": size}

    def join(chosen: slice) -> dict[str, Array]:
        padded = {}
        for key, x in peer_models.collate(graphs[chosen]).items():
            padded[key] = np.full((lengths[key], *x.shape[1:]), fills.get(key, 0), x.dtype)
            padded[key][: len(x)] = x
        return jax.device_put(padded)

    return problem.batches(join, size)


@forms.add("JAX", "train-batches", "train-ready-batches")
def train_batches(problem: Problem) -> Case:
    width, labels = problem.width, problem.labels(len(problem.sizes))
    shapes = {"3.weight": (width, 40), "3.bias": (40,)}
    for i in range(3):
        shapes |= {f"{i}.linear.weight": (width, width), f"{i}.bias": (width,)}
    weights = {name: jnp.asarray(parameter(name, *shape)) for name, shape in shapes.items()}
    batches = padded_batches(problem, BATCH_SIZE, x=problem.node_rows())

    def loss(weights: Any, data: Any, keys: Any) -> Array:
        batch, labels = data
        g, h = Edges(batch["src"], batch["dst"], batch["degree"]), batch["x"]
        norm = g.degree**-0.5
        for i in range(3):
            sent = h @ weights[f"{i}.linear.weight"] * norm
            h = jax.nn.relu(g.sum(sent[g.src]) * norm + weights[f"{i}.bias"])
        total, count = (
            segment_sum(x, batch["member"], len(labels), True) for x in (h, batch["real"])
        )
        return cross_entropy(total / count @ weights["3.weight"] + weights["3.bias"], labels)

    def next_data() -> tuple:
        chosen, batch = next(batches)
        return batch, labels[chosen]

    return Trainer(loss, weights).case(next_data)


@forms.add("JAX", "gine-random-batches")
def train_gine(problem: Problem) -> Case:
    """It keeps no running statistics, which spares it a little work."""
    weights, targets = {}, gine.targets(problem)
    for name, matrix in gine.matrices(problem).items():
        weights |= {name: jnp.asarray(matrix), f"{name}.bias": jnp.zeros(matrix.shape[1])}
    for i in range(gine.LAYERS):
        weights |= {f"{i}.scale": jnp.ones(problem.width), f"{i}.shift": jnp.zeros(problem.width)}
    batches = padded_batches(problem, gine.BATCH_SIZE, gine.bonds(problem), x=gine.atoms(problem))

    def loss(weights: Any, data: Any, keys: Any) -> Array:
        def dense(name: str, x: Array) -> Array:
            return linear(x, weights[name], weights[f"{name}.bias"])

        batch, targets = data
        g, x = Edges(batch["src"], batch["dst"], batch["degree"]), dense("atoms", batch["x"])
        share = batch["real"] / batch["real"].sum()  # The spare nodes count for nothing.
        for i in range(gine.LAYERS):
            x = x + g.sum(jax.nn.relu(x[g.src] + dense(f"{i}.bonds", batch["bond"])))
            x = dense(f"{i}.second", jax.nn.relu(dense(f"{i}.first", x)))
            x = x - (x * share).sum(0)
            scale = weights[f"{i}.scale"] * jax.lax.rsqrt((x * x * share).sum(0) + 1e-5)
            x = jax.nn.relu(x * scale + weights[f"{i}.shift"]) * batch["real"]
        out = dense("head", segment_sum(x, batch["member"], len(targets), True))
        return ((out - targets) ** 2).mean()

    def next_data() -> tuple:
        chosen, batch = next(batches)
        return batch, targets[chosen]

    return Trainer(loss, weights).case(next_data, "atoms")


# ---- Models


def segment_sum(rows: Array, ids: Array, count: int, is_sorted: bool) -> Array:
    return jax.ops.segment_sum(rows, ids, count, indices_are_sorted=is_sorted)


def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return x @ weight if bias is None else x @ weight + bias


OPS = Ops(
    xp=jnp,
    nn=jax.nn,
    take=lambda rows, ids: rows[ids],
    segment_sum=segment_sum,
    linear=linear,
    layer_norm=lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
    split=lambda x, parts: jnp.split(x, parts, -1),
)


def make_blocks(problem: Problem) -> peer_models.Blocks:
    """JAX sorts a plain dict's keys, which would put the gradients in another order."""
    blocks = models.build(problem, lambda net, layers: list(map(OrderedDict, layers)))
    return jax.device_put(list(map(OrderedDict, blocks)))


@forms.add("JAX", *NETWORKS)
def model(problem: Problem) -> Case:
    def call(fixed: Any, x: Array, blocks: Any, **replaced: Array) -> Array:
        graph, constants = fixed
        return getattr(Equations(OPS, graph), problem.model)(blocks, x, **constants | replaced)

    def forces(fixed: Any, x: Array, blocks: Any) -> Array:
        slope = jax.grad(lambda position: call(fixed, x, blocks, position=position).sum())
        return -slope(fixed[1]["position"])

    constants = models.node_constants(problem) | models.edge_constants(problem)
    fixed = peer_models.graph_arrays(problem), constants
    inputs = [problem.node_rows(), make_blocks(problem)]
    if problem.variant == "forces":
        return timed(forces, fixed, *inputs)
    return forward_backward(forces if problem.variant == "force-loss" else call, fixed, inputs)


@forms.add("JAX", "egnn-batches")
def new_batches(problem: Problem) -> Case:
    blocks, nodes = (
        make_blocks(problem),
        {"x": problem.node_rows(), "position": problem.positions()},
    )
    batches = padded_batches(problem, models.MOLECULES_PER_BATCH, **nodes)
    cotangent = normal("cotangent")

    def loss(blocks: Any, batch: dict[str, Array]) -> Array:
        out = Equations(OPS, batch).egnn(blocks, batch["x"], batch["position"])
        return (out * out * batch["real"]).sum()

    @jax.jit
    def both_ways(blocks: Any, batch: dict[str, Array]) -> Any:
        value, pull_back = jax.vjp(partial(loss, batch=batch), blocks)
        return value, pull_back(cotangent)

    return finished(lambda: both_ways(blocks, next(batches)[1]))


@forms.add("JAX", "rgcn")
def rgcn(problem: Problem) -> Case:
    def call(graph: dict[str, Array], x: Array, w: Array) -> Array:
        return Equations(OPS, graph).rgcn(x, w)

    inputs = [problem.node_rows(), models.type_weights(problem)]
    return forward_backward(call, peer_models.typed_arrays(problem), inputs)
