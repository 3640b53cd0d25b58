"""Optimisers, schedules for their rates, and gradient clipping, with PyTorch's names."""

from mpgraph.optim import lr_scheduler
from mpgraph.optim.base import Optimizer
from mpgraph.optim.clipping import clip_grad_norm
from mpgraph.optim.optimizers import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm", "lr_scheduler"]
