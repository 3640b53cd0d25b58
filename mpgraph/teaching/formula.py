"""How an edge value was computed, as text in which numbers can take the place of names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mpgraph.autograd import ops, passing
from mpgraph.autograd.node import CONSTANT, OBJECT, Node, in_order
from mpgraph.autograd.ops import Kind
from mpgraph.autograd.text import spelled
from mpgraph.teaching.tables import number

LONGEST = 120  # A longer formula is shown as f(a, b).
UNSEEN = (ops.reshape, ops.broadcast_to, ops.cast, ops.detach, passing.edge_softmax)


@dataclass
class Formula:
    """`src["h"] * edge["w"]` has the template "{0} * {1}", and those two as its operands.

    Attributes:
        is_elementwise: Whether the result's first entry comes from each operand's first entry.
    """

    template: str
    operands: list[Any]
    is_elementwise: bool

    def filled(self, texts: Sequence[str]) -> str:
        def fill(found: re.Match[str]) -> str:
            sign, text = found[1] or "", texts[int(found[2])]
            return f"{sign}({text})" if sign and text.startswith("-") else sign + text

        return re.sub(r"([-+*/@] ?)?\{(\d+)\}", fill, self.template)


def formula_of(root: Node, operand: Callable[[Node], Any], known: Any) -> Formula:
    """The operations on the edges that lead to `root`, back to features and `known` nodes.

    `operand(node)` gives the `record.Value` of one of those.
    """

    def parts(node: Node) -> Sequence[Node]:
        if not node.per_edge or node in known or node.op in (passing.gather, passing.as_edges):
            return ()
        if node.op in UNSEEN or node.op is ops.dropout:
            return node.args[:1]
        return [arg for arg in node.args if arg.dtype != OBJECT]

    texts: dict[Node, str] = {}
    operands: list[Any] = []
    is_elementwise, is_short = True, True
    for node in in_order([root], parts):
        args = [texts[arg] for arg in parts(node)]
        if node.op is CONSTANT:
            texts[node] = number(node.op.forward(**node.attrs))
        elif not args:
            texts[node] = f"{{{len(operands)}}}"
            operands.append(operand(node))
        elif node.op in UNSEEN:
            texts[node] = args[0]
        else:
            is_elementwise &= node.op.kind is Kind.ELEMENTWISE
            texts[node] = spelled(node, args)
            if len(texts[node]) > LONGEST:
                is_short, texts[node] = False, ""
    if is_short:
        return Formula(texts[root], operands, is_elementwise)
    on_edges = [f"{{{i}}}" for i, x in enumerate(operands) if x.per_edge]
    return Formula(f"f({', '.join(on_edges)})", operands, False)
