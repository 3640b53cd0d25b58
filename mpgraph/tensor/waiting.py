"""Which operations on node rows wait, so that they can share a kernel with later ones."""

from mpgraph.autograd import ops
from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Kind
from mpgraph.runtime import current_backend

# How many operations on node rows may wait in a chain. They keep their operands alive, so fewer
# may wait as the arrays grow.
MAX_DEPTH, MAX_WAITING_BYTES = 32, 1 << 30


def may_wait(node: Node) -> bool:
    return not (
        current_backend() == "numpy"
        or (node.depth > 4 and _has_waited_enough(node))
        or (not node.tracked and _is_summary(node))
        or (node.op is ops.power and node.dtype.kind != "f")  # It raises for a negative exponent.
    )


def _has_waited_enough(node: Node) -> bool:
    held = sum(x.size for x in node.args[1:]) * node.dtype.itemsize * node.depth
    return node.depth > MAX_DEPTH or held > MAX_WAITING_BYTES


def _is_summary(node: Node) -> bool:
    """A loss or a few rows that are only kept in a list must not keep all the rows alive."""
    if node.op is ops.lookup:
        return node.shape[0] < node.args[0].shape[0]
    return node.op.kind is Kind.FOLD and 0 in node.attrs["axis"]
