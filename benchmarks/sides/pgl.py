"""PGL on Paddle, on sorted edges and its fused operators."""

from functools import partial
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
import pgl
from pgl.nn.functional import edge_softmax

from benchmarks.case import Case, Library, csr_summary
from benchmarks.problem import Problem
from benchmarks.sides.like_pgl import Package, logits

VERSION = f"pgl {pgl.__version__}, paddle {paddle.__version__}"
PADDLE = Library(
    tensor=lambda array, grad=False: paddle.to_tensor(array, stop_gradient=not grad),
    numpy=lambda tensor: tensor.numpy(),
    clear_grad=lambda tensor: tensor.clear_gradient(False),
)


def make_graph(problem: Problem) -> pgl.Graph:
    parts = [pgl.Graph(edges, rows.stop - rows.start) for edges, rows in problem.parts()]
    return (pgl.Graph.batch(parts) if len(parts) > 1 else parts[0]).tensor()


PGL = Package(
    module=pgl,
    library=PADDLE,
    graph=make_graph,
    edge_order=lambda problem, array: array,
    linear=paddle.nn.Linear,
    assign=lambda weight, array: weight.set_value(array),
)
forms = PGL.forms("PGL", slow=True)


def gat(g: pgl.Graph, h: Any, a: Any, b: Any) -> Any:
    weight = edge_softmax(g, F.leaky_relu(g.send_uv(a, b, "add"), 0.2))
    return g.send_ue_recv(h, weight, "mul", "sum")


def dot(g: pgl.Graph, q: Any, k: Any, v: Any) -> Any:
    score = g.send_uv(k, q * q.shape[-1] ** -0.5, "mul").sum(-1, keepdim=True)
    return g.send_ue_recv(v, edge_softmax(g, score), "mul", "sum")


def gated(g: pgl.Graph, a: Any, b: Any, x: Any) -> Any:
    return g.send_ue_recv(x, F.sigmoid(g.send_uv(a, b, "add")), "mul", "sum")


def edgeconv(g: pgl.Graph, x: Any, w: Any) -> Any:
    own, other = w.chunk(2)
    return F.relu(x @ (own - other) + g.send_recv(x @ other, "max"))


def mlp(g: pgl.Graph, x: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    own, other = w1.chunk(2)
    hidden = F.relu(g.send_uv(x @ other, x @ own + b1, "add"))
    return pgl.math.segment_mean(F.relu(F.linear(hidden, w2, b2)), g.edges[:, 1])


LAYERS = {f.__name__: f for f in (gat, dot, gated, edgeconv, mlp)}


@forms.add("PGL", *LAYERS, slow=True)
def layer(problem: Problem) -> Case:
    call = partial(LAYERS[problem.row.workload], make_graph(problem))
    return PADDLE.layer(call, problem.layer_inputs()[0])


@forms.add("PGL", "train-gcn", "train-gat", slow=True)
def train(problem: Problem) -> Case:
    features, nodes, labels, classes = problem.task()
    dense = features if isinstance(features, np.ndarray) else features.toarray()
    x, nodes, labels = map(paddle.to_tensor, (dense, nodes, labels))
    layers = PGL.two_layers(problem, dense.shape[1], classes)
    model = partial(logits, problem, layers, make_graph(problem), x, F.dropout)
    weights = [weight for layer in layers for weight in layer.parameters()]
    return PADDLE.training(
        lambda training: F.cross_entropy(paddle.gather(model(training), nodes), labels),
        layers[0].linear.weight,
        paddle.optimizer.Adam(0.01, parameters=weights, weight_decay=5e-4),
    )


@forms.add("PGL", "csr", slow=True)
def csr(problem: Problem) -> Case:
    edges = problem.shuffled_edges.astype(np.int64)

    def build() -> tuple[np.ndarray, np.ndarray]:
        index = pgl.Graph(edges, problem.num_nodes).adj_dst_index
        return index._indptr, index._sorted_v

    return Case(build, lambda: csr_summary(*build()))
