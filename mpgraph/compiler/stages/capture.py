"""From the user's nodes to a signature: their structure as plain tuples, by which plans are cached.

A signature has an entry for each node, `(op, operands, attrs, shape, dtype, has_value)`, where an
operand is the position of an earlier entry. A plan is made from a *template*, the graph that a
signature describes. Its inputs hold no arrays, so no later stage can look at values.

Row counts change from one batch to the next, and a plan should not. So in a template each row
count is a stand-in, `ANY_SIZE + i`, and the real ones are handed over when the plan runs.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from mpgraph.autograd import ops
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
        kept: The same for products on edges. Their place holds None unless memory allowed more.
        widths: The sizes that are part of the structure.
    """

    inputs: list[Node]
    nodes: list[Any]
    slots: dict[Node, int]
    kept: dict[Node, int]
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


class Captured:
    """Everything behind `outputs`, back to the nodes that have a value.

    With `watched`, it goes on through those, to the inputs that need a gradient. A run then stands
    for all the nodes that it computed, unless one of them is watched.

    Attributes:
        items: The node or run behind each entry of the `signature`. `positions` is the reverse.
        arrays: The first slots of the plan.
    """

    def __init__(self, outputs: Sequence[Node], watched: Collection[Node] | None = None) -> None:
        self.watched = watched
        try:
            self._add_all(outputs)
        except RecursionError:  # Taken in order, each finds its operands done.
            self._add_all(in_order(outputs, self._operands))

    def _add_all(self, items: Sequence[Any]) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.items: list[Any] = []
        self.positions: dict[Any, int] = {}
        self.inputs: list[Node] = []
        self.arrays: list[Any] = []
        for item in items:
            if item not in self.positions:
                self._add(item)
        self.signature: Signature = tuple(self.entries)

    def _operands(self, item: Any) -> Sequence[Any]:
        if type(item) is Run:
            return item.inputs
        if self.watched is None or not item.tracked:
            return uncomputed_operands(item)
        if item.run is None or (self.watched and _hides(item, self.watched)):
            return item.args
        return (item.run,)

    def _add(self, item: Any) -> int:
        """This runs for every operation of every step, so it is written for speed."""
        positions, entries, args = self.positions, self.entries, []
        operands = self._operands(item)
        for operand in operands:
            args.append(positions[operand] if operand in positions else self._add(operand))
        entry: tuple[Any, ...]
        if type(item) is Run:
            held = item.arrays  # Read once: another thread's `backward` may drop them.
            entry = item.template, tuple(args), (("sizes", item.sizes),), (), None, bool(held)
            self.arrays += held or ()
        elif (value := item.value) is not None and not args:
            # One array is one input. Numbers stay apart, or their values would be structure.
            if item.shape and not item.tracked:
                position = positions[item] = positions.setdefault(id(value), len(entries))
                if position < len(entries):
                    return position
            entry = INPUT, (), (item.tracked, item.per_edge), item.shape, item.dtype, True
            self.inputs.append(item)
            self.arrays.append(value)
        else:
            has_value = value is not None and self.watched is not None
            if args and type(operands[0]) is Run:
                entry = RESULT, tuple(args), (item.position,), (), None, has_value
            else:
                attrs = tuple(item.attrs.items()) if item.attrs else ()
                entry = item.op, tuple(args), attrs, item.shape, item.dtype, has_value
            if has_value or entry[0] is ops.matmul:
                self.arrays.append(value if has_value else item.kept)
        position = positions[item] = len(entries)
        entries.append(entry)
        self.items.append(item)
        return position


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
    for entry in signature:
        op, args, attrs, shape, dtype, has_value = entry
        if type(op) is Template or (shape and shape[0] not in widths) or op is ops.split:
            if attrs and op is not INPUT:
                attrs = tuple(resized_attrs(dict(attrs), resize).items())
            entry = op, args, attrs, resized(shape, resize), dtype, has_value
        general.append(entry)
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
    graph = Template([], [], {}, {}, 0, widths)
    for position, (op, args, attrs, shape, dtype, has_value) in enumerate(signature):
        operands = [graph.nodes[i] for i in args]
        if type(op) is Template:
            copies = _copied(op, operands, sized(dict(attrs)["sizes"]))
            if has_value:
                graph.slots |= {copies[x]: graph.num_slots + i for x, i in op.slots.items()}
                graph.kept |= {copies[x]: graph.num_slots + i for x, i in op.kept.items()}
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
        if has_value or op is ops.matmul:
            (graph.slots if has_value else graph.kept)[node] = graph.num_slots
            graph.num_slots += 1
        node.named(names[position] if names else "")
        graph.nodes.append(watch(node, position=position) if position in watched else node)
    graph.nodes = [node if type(node) is Node else None for node in graph.nodes]
    return graph


def _copied(graph: Template, inputs: Sequence[Node], resize: Resize) -> dict[Node, Node]:
    copies = dict(zip(graph.inputs, inputs))
    for node in in_order(
        [*graph.slots, *graph.kept, *(node for node in graph.nodes if node is not None)]
    ):
        if node not in copies and node.args:
            args, attrs = [copies[arg] for arg in node.args], resized_attrs(node.attrs, resize)
            copy = Node(node.op, args, attrs, resized(node.shape, resize), node.dtype)
            copies[node] = copy.named(node.name)
        copies.setdefault(node, node)
    return copies
