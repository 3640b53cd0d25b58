"""Layers. The graph layers are PGL's, each written with the public `send` and `recv`.

In their formulas there are N nodes, E edges, H heads and F features; u->v is an edge, D holds the
in-degrees (at least 1), A sums over incoming edges, and Â = D^-1/2 A D^-1/2.
"""

from mpgraph.nn import functional
from mpgraph.nn.activations import (
    ELU,
    GELU,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from mpgraph.nn.attention import FAConv, GATConv, GATv2Conv, TransformerConv
from mpgraph.nn.batch_norm import BatchNorm
from mpgraph.nn.conv import (
    GCNConv,
    GINConv,
    GraphSageConv,
    LightGCNConv,
    NGCFConv,
    PinSageConv,
    RGCNConv,
)
from mpgraph.nn.dense import MLP, Dropout, Embedding, GRUCell, LayerNorm, Linear, TypedLinear
from mpgraph.nn.losses import CrossEntropyLoss
from mpgraph.nn.module import Module, ModuleList, Parameter, Sequential
from mpgraph.nn.multihop import APPNP, GCNII, GPRConv, SGCConv, SSGCConv
from mpgraph.nn.multiset import GraphMultisetTransformer
from mpgraph.nn.pool import GlobalAttention, GraphNorm, GraphPool, SAGPool, Set2Set

__all__ = [
    "APPNP",
    "ELU",
    "GCNII",
    "GELU",
    "MLP",
    "BatchNorm",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "FAConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GPRConv",
    "GRUCell",
    "GlobalAttention",
    "GraphMultisetTransformer",
    "GraphNorm",
    "GraphPool",
    "GraphSageConv",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "LightGCNConv",
    "Linear",
    "LogSoftmax",
    "Module",
    "ModuleList",
    "NGCFConv",
    "Parameter",
    "PinSageConv",
    "RGCNConv",
    "ReLU",
    "SAGPool",
    "SGCConv",
    "SSGCConv",
    "Sequential",
    "Set2Set",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "TransformerConv",
    "TypedLinear",
    "functional",
]
