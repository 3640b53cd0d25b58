"""mpgraph as a user writes it: each layer's equation in plain send and reduce functions."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import mpgraph as mp
from benchmarks import gine, models
from benchmarks.case import Case, Library, csr_summary, whole_process
from benchmarks.problem import FAN_OUT, Problem
from benchmarks.rows import NETWORKS
from benchmarks.sides import mpgraph_models
from benchmarks.sides.like_pgl import Package, logits

VERSION = f"mpgraph {mp.__version__}"
TENSORS = Library(
    tensor=lambda array, grad=False: mp.Tensor(array, grad) if array.dtype.kind == "f" else array,
    numpy=lambda value: value if isinstance(value, np.ndarray) else value.numpy(),
)


def small_graphs(problem: Problem, **node_feat: np.ndarray) -> list[mp.Graph]:
    return [
        mp.Graph(edges, rows.stop - rows.start, {key: x[rows] for key, x in node_feat.items()})
        for edges, rows in problem.parts(shuffled=True)
    ]


def make_graph(problem: Problem) -> mp.Graph:
    if len(problem.sizes) > 1:
        graph = mp.Graph.batch(small_graphs(problem))
    else:
        graph = mp.Graph(problem.shuffled_edges, problem.num_nodes)
    for end in ("src", "dst"):
        graph.csr(end)
    return graph


MPGRAPH = Package(
    module=mp,
    library=TENSORS,
    graph=make_graph,
    edge_order=Problem.shuffled,
    linear=lambda inputs, outputs: mp.nn.Linear(inputs, outputs),
    assign=lambda weight, array: weight.assign(array),
)
forms = MPGRAPH.forms("mpgraph", slow=False)


def attend(msg: Any) -> Any:
    return msg.reduce_sum(msg.reduce_softmax(msg["score"]) * msg["h"])


def gat(g: mp.Graph, h: Any, a: Any, b: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        return {"score": mp.leaky_relu(src["a"] + dst["b"], 0.2), "h": src["h"]}

    return g.recv(g.send(message, {"h": h, "a": a, "b": b}), attend)


def dot(g: mp.Graph, q: Any, k: Any, v: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        score = (src["k"] * dst["q"]).sum(axis=-1, keepdims=True) * q.shape[-1] ** -0.5
        return {"score": score, "h": src["v"]}

    return g.recv(g.send(message, {"q": q, "k": k, "v": v}), attend)


def gated(g: mp.Graph, a: Any, b: Any, x: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        return mp.sigmoid(src["a"] + dst["b"]) * src["x"]

    return g.recv(g.send(message, {"a": a, "b": b, "x": x}), "sum")


def edgeconv(g: mp.Graph, x: Any, w: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        return mp.relu(mp.concat([dst, src - dst], axis=1) @ w)

    return g.recv(g.send(message, x), "max")


def mlp(g: mp.Graph, x: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        hidden = mp.relu(mp.concat([dst, src], axis=1) @ w1 + b1)
        return mp.relu(hidden @ w2 + b2)

    return g.recv(g.send(message, x), "mean")


def gatv2(g: mp.Graph, h: Any, q: Any, w: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        score = (mp.leaky_relu(src["h"] + dst["q"], 0.2) * w).sum(axis=-1, keepdims=True)
        return {"score": score, "h": src["h"]}

    return g.recv(g.send(message, {"h": h, "q": q}), attend)


def gatedgcn(g: mp.Graph, a: Any, b: Any, x: Any, e: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        return {"gate": mp.sigmoid(src["a"] + dst["b"] + edge["e"]), "x": src["x"]}

    def weighted_mean(msg: Any) -> Any:
        return msg.reduce_sum(msg["gate"] * msg["x"]) / (msg.reduce_sum(msg["gate"]) + 1e-6)

    return g.recv(g.send(message, {"a": a, "b": b, "x": x}, edge_feat={"e": e}), weighted_mean)


def schnet(g: mp.Graph, x: Any, w: Any, e: Any) -> Any:
    def message(src: Any, dst: Any, edge: Any) -> Any:
        return src["x"] * mp.softplus(edge["e"] @ w)

    return g.recv(g.send(message, {"x": x}, edge_feat={"e": e}), "sum")


LAYERS = {f.__name__: f for f in (gat, dot, gated, edgeconv, mlp, gatv2, gatedgcn, schnet)}


@forms.add("mpgraph", *LAYERS)
def layer(problem: Problem) -> Case:
    inputs, edge_features = problem.layer_inputs()
    constants = {name: mp.Tensor(problem.shuffled(e)) for name, e in edge_features.items()}
    call = partial(LAYERS[problem.row.workload], make_graph(problem), **constants)
    return TENSORS.layer(call, inputs)


@forms.add("mpgraph", "torch-gat")
def inside_torch(problem: Problem) -> Case:
    from benchmarks.sides.on_torch import TORCH

    wrapped = mp.torch.wrap(partial(gat, make_graph(problem)))
    return TORCH.layer(lambda h, a, b: wrapped(h, a, b), problem.layer_inputs()[0])


def computed(call: Callable[[], mp.Tensor]) -> mp.Tensor:
    """Operations wait until they are needed, and the peers compute their outputs too."""
    out = call()
    out.numpy()
    return out


def make_blocks(problem: Problem) -> tuple[list[mpgraph_models.Block], list[Any]]:
    """The networks, and their weights in a list."""
    blocks = models.build(problem, mpgraph_models.network)
    return blocks, [w for block in blocks for net in block.values() for w in net.parameters()]


@forms.add("mpgraph", *NETWORKS)
def model(problem: Problem) -> Case:
    blocks, weights = make_blocks(problem)
    x = mp.Tensor(problem.node_rows(), requires_grad=problem.variant != "forces")
    on_edges = {key: problem.shuffled(e) for key, e in models.edge_constants(problem).items()}
    constants = {
        key: mp.Tensor(a) for key, a in (models.node_constants(problem) | on_edges).items()
    }
    call = partial(
        mpgraph_models.MODELS[problem.model], make_graph(problem), blocks, x, **constants
    )
    if not problem.variant.startswith("force"):
        return TENSORS.forward_backward(partial(computed, call), [x, *weights])
    position = mp.Tensor(problem.positions(), requires_grad=True)

    def forces(create_graph: bool = False) -> Any:
        return -mp.grad(call(position=position).sum(), position, create_graph=create_graph)[0]

    if problem.variant == "forces":
        return TENSORS.forward(partial(computed, forces))
    trained = partial(computed, partial(forces, create_graph=True))
    return TENSORS.forward_backward(trained, [x, *weights], [position])


@forms.add("mpgraph", "egnn-batches")
def new_batches(problem: Problem) -> Case:
    blocks, weights = make_blocks(problem)
    graphs = small_graphs(problem, x=problem.node_rows(), position=problem.positions())
    size = models.MOLECULES_PER_BATCH
    batches = problem.batches(lambda chosen: mp.Graph.batch(graphs[chosen]), size)

    def loss() -> Any:
        _, batch = next(batches)
        out = mpgraph_models.egnn(batch, blocks, **batch.node_feat)
        return (out * out).sum()

    return TENSORS.forward_backward(partial(computed, loss), weights)


@forms.add("mpgraph", "rgcn")
def rgcn(problem: Problem) -> Case:
    kind = mp.Tensor(problem.shuffled(models.edge_types(problem)))
    inputs = {"x": problem.node_rows(), "w": models.type_weights(problem)}
    return TENSORS.layer(partial(mpgraph_models.rgcn, make_graph(problem), kind), inputs)


def adam(weights: list[Any]) -> mp.optim.Adam:
    return mp.optim.Adam(weights, lr=0.01, weight_decay=5e-4)


def training(loss: Any, layers: list[Any]) -> Case:
    weights = [weight for layer in layers for weight in layer.parameters()]
    first = next(weight for name, weight in layers[0].named_parameters() if "linear.weight" in name)
    return TENSORS.training(loss, first, adam(weights))


def cross_entropy(scores: Any, labels: np.ndarray) -> Any:
    return mp.nn.functional.cross_entropy(scores, labels)


@forms.add("mpgraph", "train-gcn", "train-gat")
def train(problem: Problem) -> Case:
    features, nodes, labels, classes = problem.task()
    x = mp.Tensor(features) if isinstance(features, np.ndarray) else features
    layers = MPGRAPH.two_layers(problem, x.shape[1], classes)
    model = partial(logits, problem, layers, make_graph(problem), x, mp.dropout)
    return training(lambda training: cross_entropy(model(training)[nodes], labels), layers)


@forms.add("mpgraph", "train-batches", "train-ready-batches")
def train_batches(problem: Problem) -> Case:
    width, graphs = problem.width, small_graphs(problem, x=problem.node_rows())
    labels = problem.labels(len(graphs))
    convs = [mp.nn.GCNConv(width, width, activation="relu") for _ in range(3)]
    head = mp.nn.Linear(width, 40)
    layers = [MPGRAPH.load(layer, f"{i}.") for i, layer in enumerate([*convs, head])]
    batches = problem.batches(lambda chosen: mp.Graph.batch(graphs[chosen]))

    def loss(training: bool) -> Any:
        chosen, batch = next(batches)
        h = batch.node_feat["x"]
        for conv in convs:
            h = conv(batch, h)
        return cross_entropy(head(mp.nn.functional.graph_pool(batch, h, "mean")), labels[chosen])

    return training(loss, layers)


@forms.add("mpgraph", "gine-random-batches")
def train_gine(problem: Problem) -> Case:
    graphs = small_graphs(problem, x=gine.atoms(problem))
    for graph, bonds in zip(graphs, gine.bonds(problem, shuffled=True)):
        graph.edge_feat["bond"] = bonds
    linear, targets = {}, gine.targets(problem)
    for name, matrix in gine.matrices(problem).items():
        linear[name] = mp.nn.Linear(*matrix.shape)
        linear[name].weight.assign(matrix)
    norms = [mp.nn.BatchNorm(problem.width) for _ in range(gine.LAYERS)]
    batches = problem.batches(lambda chosen: mp.Graph.batch(graphs[chosen]), gine.BATCH_SIZE)

    def message(i: int, src: Any, dst: Any, edge: Any) -> Any:
        return mp.relu(src["x"] + linear[f"{i}.bonds"](edge["bond"]))

    def loss(training: bool) -> Any:
        chosen, batch = next(batches)
        x = linear["atoms"](batch.node_feat["x"])
        for i, norm in enumerate(norms):
            x = x + batch.recv(batch.send(partial(message, i), {"x": x}), "sum")
            x = mp.relu(norm(linear[f"{i}.second"](mp.relu(linear[f"{i}.first"](x)))))
        out = linear["head"](mp.nn.functional.graph_pool(batch, x, "sum"))
        return mp.nn.functional.mse_loss(out, targets[chosen])

    weights = mp.nn.ModuleList([*linear.values(), *norms]).parameters()
    return TENSORS.training(loss, weights[0], adam(weights))


@forms.add("mpgraph", "train-mapped")
def train_mapped(problem: Problem) -> Case:
    """Two GraphSAGE layers on sampled neighbourhoods; edges and features stay on disk."""
    dump = problem.folder / f"dump-{problem.width}"
    if not dump.exists():
        mp.Graph(problem.shuffled_edges, node_feat={"x": problem.node_rows()}).dump(dump)
    graph = mp.Graph.load(dump)
    sampler, labels = mp.sampling.NeighborSampler(graph, FAN_OUT), problem.labels(graph.num_nodes)
    seeds = itertools.cycle(graph.node_batch_iter(1024))
    layers = [mp.nn.GraphSageConv(problem.width, out, "mean") for out in (problem.width, 40)]

    def loss(training: bool) -> Any:
        blocks, nodes = sampler.sample_neighbors(next(seeds))
        h = graph.node_feat["x"][nodes]
        for layer, act, (block, targets) in zip(layers, ("relu", None), blocks):
            h = layer(block, (h, h[:targets]), act=act)
        return cross_entropy(h, labels[nodes[: len(h)]])

    return training(loss, layers)


@forms.add("mpgraph", "csr")
def csr(problem: Problem) -> Case:
    def build() -> Any:
        return mp.Graph(problem.shuffled_edges, problem.num_nodes).csr("dst")

    return Case(build, lambda: csr_summary(*build()[:2]))


@forms.add("mpgraph", "sample")
def sample(problem: Problem) -> Case:
    sampler = mp.sampling.NeighborSampler(make_graph(problem), FAN_OUT)
    draw = partial(sampler.sample_neighbors, problem.seeds())
    return Case(draw, lambda: [block.num_edges for block, _ in draw()[0]])


@forms.add("mpgraph", "process")
def process(problem: Problem) -> Case:
    dataset = problem.row.graph.replace("cora", "planetoid-cora")
    return whole_process("-m", "mpgraph", "train", "--dataset", dataset, "--json")
