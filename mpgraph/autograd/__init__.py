"""Tensors and their gradients. Read `ops`, then `tensor`, then `tape`."""

from mpgraph.autograd.custom import custom_op, gradcheck
from mpgraph.autograd.random import generator, next_seed, seed
from mpgraph.autograd.tape import grad_enabled, grad_mode, no_grad
from mpgraph.autograd.tensor import Tensor, as_tensor

__all__ = [
    "Tensor",
    "as_tensor",
    "custom_op",
    "generator",
    "grad_enabled",
    "grad_mode",
    "gradcheck",
    "next_seed",
    "no_grad",
    "seed",
]
