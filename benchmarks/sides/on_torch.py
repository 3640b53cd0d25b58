"""What PyG and DGL share: torch tensors, and the training step around their own aggregations."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.case import Case, Library
from benchmarks.problem import Problem, parameter

warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")

TORCH = Library(
    tensor=lambda array, grad=False: torch.tensor(array, requires_grad=grad),
    numpy=lambda tensor: tensor.detach().numpy(),
)


def ids(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.int64)


def take(rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return rows.index_select(0, index)


def segment_sum(rows: torch.Tensor, index: torch.Tensor, count: int) -> torch.Tensor:
    """As PyG's `scatter` does it."""
    index = index.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows)
    return rows.new_zeros(count, *rows.shape[1:]).scatter_add_(0, index, rows)


def eager(function: Callable, dynamic: bool = False) -> Callable:
    return function


def compiled(function: Callable, dynamic: bool = False) -> Callable:
    torch.compiler.reset()  # Past a few shapes it would fall back to eager code.
    return torch.compile(function, dynamic=dynamic)


def weight(name: str, *shape: int) -> torch.Tensor:
    return TORCH.tensor(parameter(name, *shape), True)


def adam(weights: list[torch.Tensor]) -> torch.optim.Adam:
    return torch.optim.Adam(weights, lr=0.01, weight_decay=5e-4, fused=True)


def projection(features: Any) -> Callable:
    """`(w, p) -> dropout(features, p) @ w`. Sparse features stay sparse."""
    if isinstance(features, np.ndarray):
        x = torch.tensor(features)
        return lambda w, p: F.dropout(x, p) @ w
    indptr, columns, values = (
        ids(features.indptr),
        ids(features.indices),
        torch.tensor(features.data),
    )

    def project(w: torch.Tensor, p: float) -> torch.Tensor:
        x = torch.sparse_csr_tensor(indptr, columns, F.dropout(values, p), features.shape)
        # With a reducer named, backward is twice as quick as COO or embedding_bag.
        return torch.sparse.mm(x, w, "sum")

    return project


def traceable_projection(features: Any) -> Callable:
    """`projection` without a sparse tensor, which `torch.compile` cannot trace."""
    if isinstance(features, np.ndarray):
        return projection(features)
    entries, count = features.tocoo(), features.shape[0]
    rows, columns, values = ids(entries.row), ids(entries.col), torch.tensor(entries.data[:, None])
    return lambda w, p: segment_sum(F.dropout(values, p) * take(w, columns), rows, count)


def gcn_model(
    problem: Problem, propagate: Callable, projection: Callable = projection
) -> tuple[Callable, list[torch.Tensor]]:
    """`logits(training)` and the weights, where `propagate(h)` is D^-1/2 A D^-1/2 h."""
    features, _, _, classes = problem.task()
    project = projection(features)
    w0 = weight("0.linear.weight", features.shape[1], problem.width)
    w1 = weight("1.linear.weight", problem.width, classes)
    b0, b1 = weight("0.bias", problem.width), weight("1.bias", classes)

    def logits(training: bool) -> torch.Tensor:
        p = 0.5 * training
        h = F.relu(propagate(project(w0, p)) + b0)
        return propagate(F.dropout(h, p) @ w1) + b1

    return logits, [w0, b0, w1, b1]


def gat_model(
    problem: Problem, attend: Callable, projection: Callable = projection
) -> tuple[Callable, list[torch.Tensor]]:
    """`logits(training)` and the weights, where `attend(h, a, b, p)` drops attention at rate p."""
    features, _, _, classes = problem.task()
    weights = []

    def make_layer(index: int, inputs: int, heads: int, width: int) -> Callable:
        w = weight(f"{index}.linear.weight", inputs, heads * width)
        bias = weight(f"{index}.linear.bias", heads * width)
        ends = [weight(f"{index}.weight_{end}", heads, width) for end in ("src", "dst")]
        weights.extend([w, bias, *ends])

        def layer(project: Callable, p: float) -> torch.Tensor:
            h = (project(w, p) + bias).view(-1, heads, width)
            a, b = ((h * end).sum(-1, keepdim=True) for end in ends)
            return attend(h, a, b, p).flatten(1)

        return layer

    first = make_layer(0, features.shape[1], problem.heads, problem.head_width)
    second = make_layer(1, problem.width, 1, classes)
    project = projection(features)

    def logits(training: bool) -> torch.Tensor:
        h = F.elu(first(project, 0.6 * training))
        return second(lambda w, p: F.dropout(h, p) @ w, 0.6 * training)

    return logits, weights


def training(problem: Problem, logits: Callable, weights: list[torch.Tensor]) -> Case:
    train, labels = map(ids, problem.task()[1:3])
    return TORCH.training(
        lambda training: F.cross_entropy(logits(training)[train], labels), weights[0], adam(weights)
    )


def user_layer(problem: Problem, layer: Callable) -> Case:
    inputs, edge_features = problem.layer_inputs()
    constants = {name: torch.tensor(array) for name, array in edge_features.items()}
    return TORCH.layer(lambda **tensors: layer(**tensors, **constants), inputs)
