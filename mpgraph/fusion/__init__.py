"""The fusing engine. In reading order:

values      what a send function computes with; builds an expression (`expr`) as it goes
rewrites    moves work from the edges to the nodes
plan        an expression's `forward` and `backward` steps, as one node on the tape
step        one pass over the edges (`walk`): in NumPy (`reference`) or as a kernel (`launch`)
schedule    cuts a step into loops over tiles (`layout`); `printer` writes them as source
dense       the same kernels for large node Tensors
report      `mp.explain`, with each step's `formula`
"""

from mpgraph.autograd.tensor import Hooks
from mpgraph.fusion.dense import accelerate, by_rows
from mpgraph.fusion.expr import Place
from mpgraph.fusion.report import explain
from mpgraph.fusion.values import EdgeValue
from mpgraph.fusion.walk import Domain, walk_of

Hooks.accelerate = accelerate

__all__ = ["Domain", "EdgeValue", "Place", "by_rows", "explain", "walk_of"]
