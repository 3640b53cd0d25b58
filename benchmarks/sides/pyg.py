"""PyG and plain torch, on sorted edges and prebuilt sparse matrices."""

from functools import partial

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
import torch_geometric
from torch_geometric.utils import scatter, softmax

from benchmarks.case import Case, Forms, csr_summary, each, whole_process
from benchmarks.problem import Problem
from benchmarks.sides import pyg_layers, torch_models
from benchmarks.sides.on_torch import (
    TORCH,
    compiled,
    gat_model,
    gcn_model,
    ids,
    traceable_projection,
    training,
    user_layer,
)
from benchmarks.sides.pyg_layers import adjacency

VERSION = f"torch_geometric {torch_geometric.__version__}, torch {torch.__version__}"
forms = Forms([*pyg_layers.forms, *torch_models.forms])
Tensor = torch.Tensor


class Layers:
    """The gathers and scatters that `MessagePassing` runs, with one-sided work on the nodes."""

    def __init__(self, problem: Problem) -> None:
        self.src, self.dst, self.num_nodes = ids(problem.src), ids(problem.dst), problem.num_nodes

    def u(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.src)

    def v(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.dst)

    def reduce(self, messages: Tensor, how: str = "sum") -> Tensor:
        return scatter(messages, self.dst, 0, self.num_nodes, how)

    def attend(self, score: Tensor, values: Tensor, p: float = 0.0) -> Tensor:
        weight = softmax(score, self.dst, num_nodes=self.num_nodes)
        return self.reduce(F.dropout(weight, p) * values)

    def gat(self, h: Tensor, a: Tensor, b: Tensor, p: float = 0.0) -> Tensor:
        return self.attend(F.leaky_relu(self.u(a) + self.v(b), 0.2), self.u(h), p)

    def dot(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        score = (self.u(k) * self.v(q * q.shape[-1] ** -0.5)).sum(-1, keepdim=True)
        return self.attend(score, self.u(v))

    def gated(self, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
        return self.reduce(torch.sigmoid(self.u(a) + self.v(b)) * self.u(x))

    def edgeconv(self, x: Tensor, w: Tensor) -> Tensor:
        own, other = w.chunk(2)
        return F.relu(x @ (own - other) + self.reduce(self.u(x @ other), "max"))

    def mlp(self, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
        own, other = w1.chunk(2)
        hidden = F.relu(self.u(x @ other) + self.v(x @ own + b1))
        return self.reduce(torch.addmm(b2, hidden, w2).relu_(), "mean")

    def gatv2(self, h: Tensor, q: Tensor, w: Tensor) -> Tensor:
        sent = self.u(h)
        return self.attend((F.leaky_relu(sent + self.v(q), 0.2) * w).sum(-1, keepdim=True), sent)

    def gatedgcn(self, a: Tensor, b: Tensor, x: Tensor, e: Tensor) -> Tensor:
        gate = torch.sigmoid(self.u(a) + self.v(b) + e)
        return self.reduce(gate * self.u(x)) / (self.reduce(gate) + 1e-6)

    def schnet(self, x: Tensor, w: Tensor, e: Tensor) -> Tensor:
        return self.reduce(self.u(x) * F.softplus(e @ w))


LAYERS = ("gat", "torch-gat", "dot", "gated", "mlp", "gatv2", "gatedgcn", "schnet")


@forms.add("PyG", *LAYERS)
def layer(problem: Problem) -> Case:
    return user_layer(problem, getattr(Layers(problem), problem.variant or problem.row.workload))


@forms.add("PyG compiled", *LAYERS, "edgeconv")
def compiled_layer(problem: Problem) -> Case:
    call = getattr(Layers(problem), problem.variant or problem.row.workload)
    return user_layer(problem, compiled(call))


@forms.add("torch.sparse", "edgeconv")
def edgeconv(problem: Problem) -> Case:
    matrix = adjacency(problem)

    def rewritten(x: Tensor, w: Tensor) -> Tensor:
        own, other = w.chunk(2)
        return F.relu(x @ (own - other) + torch.sparse.mm(matrix, x @ other, "amax"))

    return user_layer(problem, rewritten)


@forms.add("PyG", "train-gcn")
def train_gcn(problem: Problem) -> Case:
    return training(problem, *gcn_model(problem, gcn_propagation(problem)))


def gcn_propagation(problem: Problem) -> partial:
    return partial(torch.sparse.mm, adjacency(problem, problem.gcn_weight), reduce="sum")


@forms.add("PyG", "train-gat")
def train_gat(problem: Problem) -> Case:
    return training(problem, *gat_model(problem, Layers(problem).gat))


@forms.add("PyG compiled", "train-gcn", "train-gat")
def train_compiled(problem: Problem) -> Case:
    layers, norm = Layers(problem), torch.tensor(problem.gcn_weight[:, None])

    def propagate(h: Tensor) -> Tensor:
        return layers.reduce(layers.u(h) * norm)

    if problem.variant == "gcn":
        logits, weights = gcn_model(problem, propagate, traceable_projection)
    else:
        logits, weights = gat_model(problem, layers.gat, traceable_projection)
    return training(problem, compiled(logits), weights)


@forms.add("PyG", "process")
def process(problem: Problem) -> Case:
    return whole_process("-m", "benchmarks.sides.pyg_process", str(problem.folder))


@forms.add("torch.sparse", *each("gather"))
def gather_sparse(problem: Problem) -> Case:
    x, how = torch.tensor(problem.node_rows()), problem.variant.replace("max", "amax")
    return TORCH.forward(partial(torch.sparse.mm, adjacency(problem), x, how))


@forms.add("embedding_bag", *each("gather"), *each("segment"))
def bag(problem: Problem) -> Case:
    if problem.row.workload.startswith("gather"):
        rows, x = problem.src, problem.node_rows()
    else:
        rows, x = np.arange(problem.num_edges), problem.edge_rows()
    rows, offsets = (torch.tensor(array, dtype=torch.int32) for array in (rows, problem.indptr))
    options = {"mode": problem.variant, "include_last_offset": True}
    return TORCH.forward(partial(F.embedding_bag, rows, torch.tensor(x), offsets, **options))


@forms.add("PyG", *each("segment"))
def segment(problem: Problem) -> Case:
    x = torch.tensor(problem.edge_rows())
    return TORCH.forward(partial(Layers(problem).reduce, x, problem.variant))


@forms.add("PyG", "segment-softmax")
def segment_softmax(problem: Problem) -> Case:
    x = torch.tensor(problem.edge_rows())
    return TORCH.forward(partial(softmax, x, ids(problem.dst), num_nodes=problem.num_nodes))


@forms.add("PyG compiled", *each("gather"), *each("segment"), "segment-softmax")
def compiled_kernel(problem: Problem) -> Case:
    layers, how, gathers = Layers(problem), problem.variant, problem.model == "gather"
    x = torch.tensor(problem.node_rows() if gathers else problem.edge_rows())

    def call(x: Tensor) -> Tensor:
        if how == "softmax":
            return softmax(x, layers.dst, num_nodes=layers.num_nodes)
        return layers.reduce(layers.u(x) if gathers else x, how)

    return TORCH.forward(partial(compiled(call), x))


@forms.add("SciPy", "csr", slow=True)
def csr(problem: Problem) -> Case:
    src, dst = problem.shuffled_edges.T.copy()
    entries = (np.arange(problem.num_edges, dtype=np.int32), (dst, src))

    def build() -> tuple[np.ndarray, np.ndarray]:
        matrix = scipy.sparse.csr_array(entries, shape=(problem.num_nodes,) * 2)
        return matrix.indptr, matrix.indices

    return Case(build, lambda: csr_summary(*build()))
