"""mpgraph inside PyTorch and PyG. Needs the `torch` extra.

bridge     Tensors on torch's memory, and one entry on torch's tape for the whole of our graph
inputs     which torch tensors can enter our graph, and how
deferred   torch tensors that are nodes of our graph, and follow torch's operations by `spellings`
scatters   the spellings of gathers, scatters and PyG's softmax, over a round's `edges`
layers     `fuse`, for PyG's layers, with `stand_ins` for some of PyG's helpers
passing    `send` and `recv` on torch tensors, with `plain` for what cannot be fused
wrapping   `wrap`, for functions and layers that are written with mpgraph's Tensors
"""

import torch

from mpgraph.torch.wrapping import wrap

__all__ = ["fuse", "wrap"]


def fuse(model: torch.nn.Module) -> torch.nn.Module:
    """Make every PyG `MessagePassing` layer in the model run fused, and return the model.

    Its code, calls and `state_dict` stay as they are. What cannot be fused runs in torch as before,
    and `mp.explain` says what and why. Needs the `pyg` extra.
    """
    from mpgraph.torch.layers import fuse_layers

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"fuse takes a torch.nn.Module, not {type(model).__name__}.")
    fuse_layers(model)
    return model
