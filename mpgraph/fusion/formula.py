"""A step's outputs as formulas, for `mp.explain` to print above the kernel that computes them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from mpgraph.autograd import ops
from mpgraph.fusion.expr import CONSTANT, EDGE_ID, INPUT, KEEP, WEIGHT, Expr, Place, in_order
from mpgraph.fusion.output import Output
from mpgraph.fusion.source import Names, Value

_ROWS = {Place.SHARED: "", Place.SRC: "[u]", Place.DST: "[v]", Place.EDGE: "[e]"}


def formulas(
    outputs: Sequence[Output], end: str, on_edges: bool, name_of: Callable[[Any], str]
) -> list[str]:
    """A line for each output, and for each value that has a name or is used twice."""
    nodes = in_order(part for output in outputs for part in output.parts)
    uses = Counter(arg for node in nodes for arg in node.args)
    own = "v" if end == "dst" else "u"
    rows = _ROWS if on_edges else _ROWS | {Place.EDGE: "[n]"}
    known: dict[Expr, Value] = {}
    names, lines = Names(), []
    for output in outputs:
        for node in in_order(output.parts):
            if node in known:
                continue
            if node.op is INPUT:
                known[node] = Value(name_of(node.attrs["slot"]) + rows[node.place])
                continue
            value = known[node] = _spelled(node, [known[arg] for arg in node.args])
            is_new = node.args and all(value is not known[arg] for arg in node.args)
            if is_new and (node.label or uses[node] > 1):
                known[node] = Value(names.new(node.label or "t"))
                lines.append(f"{known[node].text} = {value.text}")
        text, name = known[output.value].text, name_of(output.slot)
        if output.how == "edges":
            lines.append(f"{name}{rows[Place.EDGE]} = {text}")
            continue
        scales = [f" / {known[x].operand}" for x in output.divisors]
        if output.how == "total":
            lines.append(f"{name} = sum over all rows({text}{''.join(scales)})")
        else:
            how = "max" if output.how == "top" else output.how
            lines.append(f"{name}[{own}] = {how} over {own}'s edges({text}){''.join(scales)}")
    return lines


def _spelled(node: Expr, args: list[Value]) -> Value:
    op = node.op
    if op is CONSTANT or op is EDGE_ID:
        return Value(str(node.attrs.get("value", "e")))
    if op in (ops.reshape, ops.broadcast_to, ops.detach, KEEP):
        return args[0]
    if op is WEIGHT:
        return Value(f"exp({args[0].operand} - {args[1].text}) / {args[2].text}", is_infix=True)
    if op.template and not op.template.endswith(")"):
        return Value(op.template.format(*(arg.operand for arg in args)), is_infix=True)
    name = f"{op.name} over features" if op.kind is ops.Kind.FOLD else op.name
    return Value(f"{name}({', '.join(arg.text for arg in args)})")
