"""Printing a graph. An edge `e` runs from `u` to `v`, so `h[u]` is a row of `h` for each edge."""

import keyword
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from mpgraph.autograd import ops, passing
from mpgraph.autograd.node import CONSTANT, OBJECT, Node, in_order
from mpgraph.autograd.ops import Kind, Shape

NODE_AT = {"src": "u", "dst": "v"}


class Names:
    """Hands out identifiers, none of them twice. A wish is any text."""

    def __init__(self, reserved: Collection[str] = ()) -> None:
        self.taken = {*reserved, *keyword.kwlist}
        self.numbers: Counter[str] = Counter()

    def new(self, wish: str) -> str:
        name = stem = re.sub(r"\W+|^(?=\d)", "_", wish, flags=re.ASCII)[:32] or "x"
        while name in self.taken:
            self.numbers[stem] += 1
            name = f"{stem}{self.numbers[stem] + 1}"
        self.taken.add(name)
        return name


def listing(outputs: Sequence[Node], resize: Callable[[Shape], Shape] = tuple) -> str:
    """A line for each input and each operation, with its dtype and shape."""
    order = [node for node in in_order(outputs) if node.dtype != OBJECT]
    names, texts, rows = Names(NODE_AT.values()), {}, []
    for node in order:
        if node.op is CONSTANT:
            texts[node] = spelled(node, [])
            continue
        texts[node] = name = names.new(node.name or ("t" if node.args else "x"))
        if node.args:
            text = spelled(node, [texts[arg] for arg in node.args if arg in texts])
        else:
            is_number = not node.shape and node.value is not None
            text = str(node.value) if is_number else "input"
        note = ", needs a gradient" * (node.tracked and not node.args)
        rows.append((f"{name} = {text}", f"{node.dtype}{list(resize(node.shape))}{note}"))
    width = max((len(left) for left, _ in rows), default=0)
    return "\n".join(f"{left:{width}}  # {right}" for left, right in rows)


def formulas(outputs: Sequence[Node], given: dict[Node, str]) -> str:
    """A line for each output, and for each value that has a name or is used twice.

    `given` has the names of the inputs and of the outputs.
    """
    written = set(outputs)
    order = in_order(outputs, lambda n: n.args if n in written or n not in given else ())
    uses = Counter(arg for node in order for arg in node.args)
    names, texts, lines = Names(given.values()), {}, []
    for node in order:
        if node.dtype == OBJECT:
            continue
        if node in given and node not in written:
            texts[node] = given[node]
            continue
        args = [texts[arg] for arg in node.args if arg in texts]
        is_plain = node.op in (ops.reshape, ops.broadcast_to)
        text = texts[node] = args[0] if is_plain else spelled(node, args)
        is_short = is_plain or node.op in (CONSTANT, passing.gather, passing.as_edges)
        if node in written or (not is_short and (node.name or uses[node] > 1)):
            texts[node] = given.get(node) or names.new(node.name or "t")
            row = f"[{NODE_AT[node.attrs['end']]}]" if "reducer" in node.attrs else ""
            lines.append(f"{texts[node]}{row} = {text}")
    return "\n".join(lines)


def spelled(node: Node, args: list[str]) -> str:
    """One operation, given the text of each operand that is an array."""
    op, attrs = node.op, node.attrs
    if op is CONSTANT:
        return str(op.forward(**attrs))
    if op is passing.gather or op is passing.as_edges:
        return f"{_operand(args[0])}[{NODE_AT.get(attrs.get('end', ''), 'e')}]"
    if op is passing.reduce or op is passing.reduce_state:
        part = f"[{attrs['part']}]" * (len(args) > 1) if "part" in attrs else ""
        return f"{attrs['reducer']} over {NODE_AT[attrs['end']]}'s edges({', '.join(args)}){part}"
    if op is passing.fact:
        return f"{attrs['name']}({NODE_AT[attrs['end']]})"
    template = "{} @ {}" if op is ops.matmul else op.template
    if template and not template.endswith(")"):
        return template.format(*map(_operand, args))
    shown = [f"{key}={attrs[key]}" for key in ("axis", "axes", "dtype") if key in attrs]
    return f"{op.name}({', '.join([*(args[:1] if op.kind is Kind.ALIAS else args), *shown])})"


def _operand(text: str) -> str:
    """In parentheses, unless it is a name, a call or an index already."""
    outside = text
    while (shorter := re.sub(r"\([^()]*\)", "", outside)) != outside:
        outside = shorter
    return f"({text})" if " " in outside or outside.startswith("-") else text
