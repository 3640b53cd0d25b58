"""From the user's nodes to a signature: their structure as plain tuples, by which plans are cached.

A signature has an entry for each node, `(op, operands, attrs, shape, dtype, has_value)`, where an
operand is the position of an earlier entry. A plan is made from a *template*, the graph that a
signature describes. Its inputs hold no arrays, so no later stage can look at values.

Row counts change from one batch to the next, and a plan should not. So in a template each row
count is a stand-in, `ANY_SIZE + i`, and the real ones are handed over when the plan runs.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mpgraph.autograd.node import INPUT, Node, in_order, uncomputed_operands
from mpgraph.autograd.ops import Kind, Op, Shape

Signature = tuple[tuple[Any, ...], ...]
Resize = Callable[[int], int]
ANY_SIZE = 1 << 40
RESULT = "result"  # In place of an op: a node that a run computed.
# Marks a node whose gradient is asked for, so that no rewrite does away with it.
watch = Op("watch", lambda x, position: x, [lambda g, *_, position: g], kind=Kind.ALIAS, cost=0)


@dataclass(eq=False)
class Template:
    """A graph without values.

    Attributes:
        inputs: Its leaves.
        nodes: For each entry of the signature, the node that has its value, if one still does.
        slots: For each node whose array is at hand, its place in the list of arrays.
        widths: The sizes that are part of the structure.
    """

    inputs: list[Node]
    nodes: list[Any]
    slots: dict[Node, int]
    num_slots: int
    widths: frozenset[int]


class Run:
    """One run of a plan, remembered so that gradients can flow through the graph that it ran.

    That graph has been optimised, so its gradients are as cheap as it is. `arrays` are its slots,
    or None if they were dropped to save memory.
    """

    __slots__ = ("arrays", "inputs", "sizes", "template")

    def __init__(self, template: Template, sizes: Shape, inputs: list[Node], arrays: Any) -> None:
        self.template, self.sizes, self.inputs, self.arrays = template, sizes, inputs, arrays


class Captured(NamedTuple):
    signature: Signature
    items: list[Any]  # The node or run behind each entry.
    positions: dict[Any, int]
    inputs: list[Node]
    arrays: list[Any]


def capture(outputs: Sequence[Node], operands: Any = uncomputed_operands) -> Captured:
    """Everything behind `outputs`. By default it stops at nodes that have a value."""
    entries: list[tuple[Any, ...]] = []
    items: list[Any] = []
    positions: dict[Any, int] = {}
    inputs: list[Node] = []
    arrays: list[Any] = []
    parents: dict[Any, Any] = {}
    entry: tuple[Any, ...]

    def remembered(item: Any) -> Any:
        found = parents[item] = operands(item)
        return found

    for item in in_order(outputs, remembered):
        args = tuple([positions[parent] for parent in parents[item]])
        if type(item) is Run:
            kept = item.arrays
            entry = item.template, args, (("sizes", item.sizes),), (), None, kept is not None
            arrays += kept or ()
        elif (value := item.value) is not None and not args:
            # Equal numbers stay apart, or the structure would change with their values.
            if item.shape and not item.tracked:
                position = positions.setdefault(id(value), len(entries))
                if position < len(entries):
                    positions[item] = position
                    continue
            entry = INPUT, (), (item.tracked, item.per_edge), item.shape, item.dtype, True
            inputs.append(item)
            arrays.append(value)
        else:
            has_value = value is not None and operands is not uncomputed_operands
            if args and type(items[args[0]]) is Run:
                entry = RESULT, args, (item.position,), (), None, has_value
            else:
                entry = item.op, args, tuple(item.attrs.items()), item.shape, item.dtype, has_value
            if has_value:
                arrays.append(value)
        positions[item] = len(entries)
        entries.append(entry)
        items.append(item)
    return Captured(tuple(entries), items, positions, inputs, arrays)


def capture_history(outputs: Sequence[Node], watched: Collection[Node]) -> Captured:
    """As `capture`, but all the way back to the inputs that need a gradient.

    A run stands for all the nodes that it computed, unless one of them is `watched`.
    """

    def operands(item: Any) -> Any:
        if type(item) is Run:
            return item.inputs
        if not item.tracked:
            return uncomputed_operands(item)
        if item.run is None or (watched and _hides(item, watched)):
            return item.args
        return (item.run,)

    return capture(outputs, operands)


def _hides(result: Node, watched: Collection[Node]) -> bool:
    """Whether a watched node lies between a run's inputs and this result of it."""
    inputs = set(result.run.inputs)
    inside = in_order(result.args, lambda n: n.args if n.tracked and n not in inputs else ())
    return any(node in watched and node not in inputs for node in inside)


def generalise(signature: Signature) -> tuple[Signature, Shape, frozenset[int]]:
    """The signature with stand-ins for row counts, those counts, and the sizes that remain.

    A size remains if it is a width anywhere: the 64 of a bias is the width of what it is added to.
    """
    widths = {0, 1}
    for op, _, _, shape, _, _ in signature:
        widths.update(op.widths if type(op) is Template else shape[1:])
    stand_ins: dict[int, int] = {}

    def resize(size: int) -> int:
        return size if size in widths else stand_ins.setdefault(size, ANY_SIZE + len(stand_ins))

    general = []
    for op, args, attrs, shape, dtype, has_value in signature:
        if attrs and op is not INPUT and op is not RESULT:
            attrs = tuple(resized_attrs(dict(attrs), resize).items())
        general.append((op, args, attrs, resized(shape, resize), dtype, has_value))
    return tuple(general), tuple(stand_ins), frozenset(widths)


def sized(sizes: Shape) -> Resize:
    """Turns stand-ins into `sizes`."""
    return lambda size: size if size < ANY_SIZE else sizes[size - ANY_SIZE]


def resized(shape: Shape, resize: Resize) -> Shape:
    return (resize(shape[0]), *shape[1:]) if shape else shape


def resized_attrs(attrs: dict[str, Any], resize: Resize) -> dict[str, Any]:
    if "shape" in attrs:
        attrs = attrs | {"shape": resized(attrs["shape"], resize)}
    if "lengths" in attrs and attrs["axis"] == 0:
        attrs["lengths"] = tuple(map(resize, attrs["lengths"]))
    return {"sizes": tuple(map(resize, attrs["sizes"]))} if "sizes" in attrs else attrs


def template_of(
    signature: Signature, widths: frozenset[int], names: Sequence[str], watched: Collection[int]
) -> Template:
    """The graph that a signature describes, with a copy of each run's own graph in its place."""
    graph = Template([], [], {}, 0, widths)
    for position, (op, args, attrs, shape, dtype, has_value) in enumerate(signature):
        operands = [graph.nodes[i] for i in args]
        if type(op) is Template:
            copies = _copied(op, operands, sized(dict(attrs)["sizes"]))
            if has_value:
                graph.slots |= {copies[x]: graph.num_slots + i for x, i in op.slots.items()}
                graph.num_slots += op.num_slots
            graph.nodes.append([copies.get(node) for node in op.nodes])
            continue
        if op is RESULT:
            node = operands[0][attrs[0]]
        elif op is INPUT:
            node = Node(INPUT, (), {}, shape, dtype)
            node.tracked, node.per_edge = attrs
            graph.inputs.append(node)
        else:
            node = Node(op, operands, dict(attrs), shape, dtype)
        if has_value:
            graph.slots[node] = graph.num_slots
            graph.num_slots += 1
        node.named(names[position] if names else "")
        graph.nodes.append(watch(node, position=position) if position in watched else node)
    graph.nodes = [node if type(node) is Node else None for node in graph.nodes]
    return graph


def _copied(graph: Template, inputs: Sequence[Node], resize: Resize) -> dict[Node, Node]:
    copies = dict(zip(graph.inputs, inputs))
    for node in in_order([*graph.slots, *(node for node in graph.nodes if node is not None)]):
        if node not in copies and node.args:
            args, attrs = [copies[arg] for arg in node.args], resized_attrs(node.attrs, resize)
            copy = Node(node.op, args, attrs, resized(node.shape, resize), node.dtype)
            copies[node] = copy.named(node.name)
        copies.setdefault(node, node)
    return copies
