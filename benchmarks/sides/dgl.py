"""DGL, with every layer rewritten onto its built-in operators and every format prebuilt."""

from functools import partial

import dgl
import numpy as np
import torch
import torch.nn.functional as F
from dgl import ops

from benchmarks.case import Case, Forms, csr_summary, each
from benchmarks.problem import FAN_OUT, Problem
from benchmarks.sides.on_torch import TORCH, gat_model, gcn_model, ids, training, user_layer

VERSION = f"dgl {dgl.__version__}, torch {torch.__version__}"
forms = Forms()
Tensor = torch.Tensor


def make_graph(problem: Problem, dtype: torch.dtype = torch.int32) -> dgl.DGLGraph:
    ends = tuple(torch.tensor(end, dtype=dtype) for end in (problem.src, problem.dst))
    graph = dgl.graph(ends, num_nodes=problem.num_nodes)
    graph.create_formats_()
    return graph


def gat(g: dgl.DGLGraph, h: Tensor, a: Tensor, b: Tensor, p: float = 0.0) -> Tensor:
    weight = ops.edge_softmax(g, F.leaky_relu(ops.u_add_v(g, a, b), 0.2))
    return ops.u_mul_e_sum(g, h, F.dropout(weight, p))


def dot(g: dgl.DGLGraph, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return ops.u_mul_e_sum(g, v, ops.edge_softmax(g, ops.u_dot_v(g, k, q * q.shape[-1] ** -0.5)))


def gated(g: dgl.DGLGraph, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return ops.u_mul_e_sum(g, x, torch.sigmoid(ops.u_add_v(g, a, b)))


def edgeconv(g: dgl.DGLGraph, x: Tensor, w: Tensor) -> Tensor:
    own, other = w.chunk(2)
    return F.relu(x @ (own - other) + ops.copy_u_max(g, x @ other))


def mlp(g: dgl.DGLGraph, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    own, other = w1.chunk(2)
    hidden = F.relu(ops.u_add_v(g, x @ other, x @ own + b1))
    return ops.copy_e_mean(g, torch.addmm(b2, hidden, w2).relu_())


def gatv2(g: dgl.DGLGraph, h: Tensor, q: Tensor, w: Tensor) -> Tensor:
    score = (F.leaky_relu(ops.u_add_v(g, h, q), 0.2) * w).sum(-1, keepdim=True)
    return ops.u_mul_e_sum(g, h, ops.edge_softmax(g, score))


def gatedgcn(g: dgl.DGLGraph, a: Tensor, b: Tensor, x: Tensor, e: Tensor) -> Tensor:
    gate = torch.sigmoid(ops.u_add_v(g, a, b) + e)
    return ops.u_mul_e_sum(g, x, gate) / (ops.copy_e_sum(g, gate) + 1e-6)


def schnet(g: dgl.DGLGraph, x: Tensor, w: Tensor, e: Tensor) -> Tensor:
    return ops.u_mul_e_sum(g, x, F.softplus(e @ w))


LAYERS = {f.__name__: f for f in (gat, dot, gated, edgeconv, mlp, gatv2, gatedgcn, schnet)}


@forms.add("DGL", *LAYERS)
def layer(problem: Problem) -> Case:
    return user_layer(problem, partial(LAYERS[problem.row.workload], make_graph(problem)))


@forms.add("DGL", "train-gcn")
def train_gcn(problem: Problem) -> Case:
    g = make_graph(problem)
    norm = torch.tensor(problem.degree[:, None].astype(np.float32) ** -0.5)
    return training(problem, *gcn_model(problem, lambda h: ops.copy_u_sum(g, h * norm) * norm))


@forms.add("DGL", "train-gat")
def train_gat(problem: Problem) -> Case:
    return training(problem, *gat_model(problem, partial(gat, make_graph(problem))))


@forms.add("DGL", *each("gather"))
def gather(problem: Problem) -> Case:
    reduce = getattr(ops, f"copy_u_{problem.variant}")
    return TORCH.forward(partial(reduce, make_graph(problem), torch.tensor(problem.node_rows())))


@forms.add("DGL", *each("segment"))
def segment(problem: Problem) -> Case:
    lengths, x = ids(problem.degree), torch.tensor(problem.edge_rows())
    return TORCH.forward(partial(ops.segment_reduce, lengths, x, problem.variant))


@forms.add("DGL", "segment-softmax")
def softmax(problem: Problem) -> Case:
    x = torch.tensor(problem.edge_rows())
    return TORCH.forward(partial(ops.edge_softmax, make_graph(problem), x))


@forms.add("DGL", "csr")
def csr(problem: Problem) -> Case:
    ends = tuple(torch.tensor(end).contiguous() for end in problem.shuffled_edges.T)

    def build() -> tuple[Tensor, ...]:
        return dgl.graph(ends, num_nodes=problem.num_nodes).adj_tensors("csc")

    return Case(build, lambda: csr_summary(*build()[:2]))


@forms.add("DGL", "sample")
def sample(problem: Problem) -> Case:
    g = make_graph(problem, torch.int64)  # With int32 ids its sampler drops edges.
    sampler = dgl.dataloading.NeighborSampler(FAN_OUT[::-1])
    draw = partial(sampler.sample_blocks, g, ids(problem.seeds()))
    return Case(draw, lambda: [block.num_edges() for block in draw()[2]])
