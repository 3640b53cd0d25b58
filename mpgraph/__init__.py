"""Message passing on graphs: PGL's send and recv, fused into generated kernels."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from mpgraph import math, optim
from mpgraph.autograd.random import get_rng_state, seed, set_rng_state
from mpgraph.autograd.reducers import Reducer
from mpgraph.compiler.report import explain
from mpgraph.graph import BiGraph, Graph, HeterGraph, Message
from mpgraph.graph.message import sequence_pool, sequence_softmax
from mpgraph.runtime import backend, get_num_threads, schedule, set_num_threads
from mpgraph.state_file import load, save
from mpgraph.teaching import walkthrough
from mpgraph.tensor import Tensor, checkpoint, custom_op, grad, gradcheck, no_grad
from mpgraph.tensor.functions import (
    abs,
    clip,
    concat,
    cos,
    dropout,
    elu,
    exp,
    gelu,
    leaky_relu,
    log,
    log_softmax,
    matmul,
    maximum,
    minimum,
    relu,
    sigmoid,
    silu,
    sin,
    softmax,
    softplus,
    sqrt,
    stack,
    tanh,
    where,
)

if TYPE_CHECKING:
    from mpgraph import (  # noqa: F401
        bench,
        dataset,
        distributed,
        io,
        models,
        nn,
        partition,
        plot,
        sampling,
        torch,
        training,
        utils,
    )

__version__ = "0.1.0"
__all__ = [
    "BiGraph",
    "Graph",
    "HeterGraph",
    "Message",
    "Reducer",
    "Tensor",
    "abs",
    "backend",
    "checkpoint",
    "clip",
    "concat",
    "cos",
    "custom_op",
    "dropout",
    "elu",
    "exp",
    "explain",
    "gelu",
    "get_num_threads",
    "get_rng_state",
    "grad",
    "gradcheck",
    "leaky_relu",
    "load",
    "log",
    "log_softmax",
    "math",
    "matmul",
    "maximum",
    "minimum",
    "no_grad",
    "optim",
    "relu",
    "save",
    "schedule",
    "seed",
    "sequence_pool",
    "sequence_softmax",
    "set_num_threads",
    "set_rng_state",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "tanh",
    "walkthrough",
    "where",
]

# These are imported on first use, so that a program pays only for what it needs.
_ON_USE = (
    "bench",
    "dataset",
    "distributed",
    "io",
    "models",
    "nn",
    "partition",
    "plot",
    "sampling",
    "torch",
    "training",
    "utils",
)


def __getattr__(name: str) -> Any:
    if name in _ON_USE:
        return importlib.import_module(f"mpgraph.{name}")
    raise AttributeError(f"module 'mpgraph' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_ON_USE]


if os.environ.get("PMI_SIZE", "1") != "1":  # One of several ranks under MPICH's mpiexec.
    importlib.import_module("mpgraph.distributed.world").end_job_on_early_error()
