"""The models in plain torch, and under `torch.compile` as a whole."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks import models
from benchmarks.case import Case, Forms
from benchmarks.problem import Problem
from benchmarks.rows import NETWORKS
from benchmarks.sides import peer_models
from benchmarks.sides.on_torch import TORCH, compiled, eager, ids, segment_sum, take
from benchmarks.sides.peer_models import Blocks, Equations, Ops

forms = Forms()
Tensor = torch.Tensor

OPS = Ops(
    xp=torch,
    nn=F,
    take=take,
    segment_sum=lambda rows, index, count, is_sorted: segment_sum(rows, index, count),
    linear=lambda x, weight, bias=None: F.linear(x, weight.T, bias),
    layer_norm=lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    split=lambda x, parts: x.chunk(parts, -1),
)


def tensors(arrays: models.Arrays, grad: bool = False) -> dict[str, Tensor]:
    return {k: TORCH.tensor(x, grad) if x.dtype.kind == "f" else ids(x) for k, x in arrays.items()}


def make_blocks(problem: Problem) -> tuple[Blocks, list[Tensor]]:
    """The networks, and their weights in a list."""
    trained = problem.variant != "forces"
    blocks = models.build(problem, lambda net, layers: [tensors(x, trained) for x in layers])
    layers = [layer for block in blocks for net in block.values() for layer in net]
    return blocks, [weight for layer in layers for weight in layer.values()]


def model(problem: Problem, prepare: Callable) -> Case:
    equations = Equations(OPS, tensors(peer_models.graph_arrays(problem)))
    blocks, weights = make_blocks(problem)
    x = TORCH.tensor(problem.node_rows(), problem.variant != "forces")
    constants = tensors(models.node_constants(problem) | models.edge_constants(problem))
    call = partial(prepare(getattr(equations, problem.model)), blocks, x, **constants)
    if not problem.variant.startswith("force"):
        return TORCH.forward_backward(call, [x, *weights])
    position = constants["position"].requires_grad_()

    def forces(create_graph: bool = False) -> Tensor:
        return -torch.autograd.grad(call().sum(), position, create_graph=create_graph)[0]

    if problem.variant == "forces":
        return TORCH.forward(forces)
    return TORCH.forward_backward(partial(forces, True), [x, *weights], [position])


def new_batches(problem: Problem, prepare: Callable) -> Case:
    blocks, weights = make_blocks(problem)
    graphs = peer_models.molecules(problem, x=problem.node_rows(), position=problem.positions())
    size = models.MOLECULES_PER_BATCH
    batches = problem.batches(lambda chosen: peer_models.collate(graphs[chosen]), size)

    def loss(batch: dict[str, Tensor]) -> Tensor:
        out = Equations(OPS, batch).egnn(blocks, batch["x"], batch["position"])
        return (out * out).sum()

    call = prepare(loss, dynamic=True)

    def step() -> Tensor:
        return call({key: torch.from_numpy(x) for key, x in next(batches)[1].items()})

    return TORCH.forward_backward(step, weights)


def rgcn(problem: Problem, prepare: Callable) -> Case:
    equations = Equations(OPS, tensors(peer_models.typed_arrays(problem)))
    inputs = {"x": problem.node_rows(), "w": models.type_weights(problem)}
    return TORCH.layer(prepare(equations.rgcn), inputs)


@forms.add("torch, by type", "rgcn")
def rgcn_by_type(problem: Problem) -> Case:
    kind = models.edge_types(problem)
    order = np.argsort(kind, kind="stable")
    src, dst = ids(problem.src[order]), ids(problem.dst[order])
    counts = np.bincount(kind, minlength=models.EDGE_TYPES).tolist()
    degree = torch.tensor(peer_models.divisor(problem.degree))

    def call(x: Tensor, w: Tensor) -> Tensor:
        products = [rows @ matrix for rows, matrix in zip(take(x, src).split(counts), w.unbind())]
        return segment_sum(torch.cat(products), dst, len(x)) / degree

    return TORCH.layer(call, {"x": problem.node_rows(), "w": models.type_weights(problem)})


forms.add("torch", "schnet-force-loss")(partial(model, prepare=eager))  # No compiled second order.
for label, how in (("torch", eager), ("torch compiled", compiled)):
    first_order = [workload for workload in NETWORKS if workload != "schnet-force-loss"]
    forms.add(label, *first_order)(partial(model, prepare=how))
    forms.add(label, "egnn-batches")(partial(new_batches, prepare=how))
    forms.add(label, "rgcn")(partial(rgcn, prepare=how))
