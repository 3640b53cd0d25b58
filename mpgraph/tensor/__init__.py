"""What users compute with: Tensors, which hold nodes of the graph and decide when they run.

tensor       Tensor; `memory` keeps its array from being written, and `waiting` says when it runs
edges        edge values, and `reducing` them to node rows
sparse       SciPy matrices as Tensors
functions    `mp.exp` and the like; `custom` adds one's own
foreign      noticing torch's tensors
derivatives  `mp.grad`, `mp.checkpoint` and `mp.gradcheck`
"""

from mpgraph.tensor.custom import custom_op
from mpgraph.tensor.derivatives import checkpoint, grad, gradcheck
from mpgraph.tensor.edges import EdgeValue
from mpgraph.tensor.memory import frozen, is_sparse, numeric
from mpgraph.tensor.sparse import as_tensor
from mpgraph.tensor.tensor import Tensor, grad_enabled, grad_mode, holds_tensors, no_grad

__all__ = [
    "EdgeValue",
    "Tensor",
    "as_tensor",
    "checkpoint",
    "custom_op",
    "frozen",
    "grad",
    "grad_enabled",
    "grad_mode",
    "gradcheck",
    "holds_tensors",
    "is_sparse",
    "no_grad",
    "numeric",
]
