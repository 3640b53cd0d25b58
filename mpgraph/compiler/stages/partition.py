"""Cutting a graph into steps. A step is one call of a library, or one kernel: one loop over rows.

First we decide which nodes are *stored* as arrays. Every other node is computed again inside each
kernel that needs it, which is cheaper than writing and reading an array with a row per edge. Then
stored nodes that can share a loop are put into one kernel.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mpgraph.autograd import ops, passing
from mpgraph.autograd.node import Node, in_order
from mpgraph.autograd.ops import Kind
from mpgraph.compiler.budget import MIN_INNER
from mpgraph.compiler.graphs import (
    COSTLY,
    is_product,
    is_reduce,
    row_operands,
    width,
    works_by_rows,
)
from mpgraph.compiler.library import typed_matmul, typed_outer_sum

# Compile time grows faster than a kernel's length. Gradients are some three times as long.
MAX_OPERATIONS, MAX_GRADIENT_OPERATIONS = 80, 240
MAX_KERNEL = 400  # With several results.
SAME_MEMORY = (ops.reshape, passing.as_edges)
Stored = dict[Node, str]  # With the reason, for `mp.explain`.


class Loop(NamedTuple):
    """Over a graph's `edges`, grouped by the node at one `end`. None means that any will do.

    For a product with a matrix per type, `end` is the node that groups the rows by their type.
    """

    rows: int
    edges: Node | None = None
    end: str | Node | None = None

    @property
    def walked(self) -> Node | None:
        """What has the order of the rows. None for plain rows, which are taken as they come."""
        return self.end if isinstance(self.end, Node) else self.edges

    def joined(self, other: "Loop") -> "Loop | None":
        """A loop that serves both, if there is one."""
        edges = {loop.edges for loop in (self, other) if loop.edges is not None}
        ends = {self.end, other.end} - {None}
        if self.rows != other.rows or len(edges) > 1 or len(ends) > 1:
            return None
        return Loop(self.rows, next(iter(edges), None), next(iter(ends), None))


@dataclass(eq=False)
class Step:
    """Computes `nodes`, in that order, and stores `outputs`. A library call has no `loop`."""

    outputs: Stored
    nodes: dict[Node, None]
    loop: Loop | None
    needs: set["Step"] = field(default_factory=set)
    all_earlier: int = 0  # A bit for each step that must run before it.
    bit: int = 0

    @property
    def inputs(self) -> list[Node]:
        return list({x: None for node in self.nodes for x in node.args if x not in self.nodes})


def row_width(step: Step) -> int:
    """How many numbers the widest of a kernel's rows has."""
    nodes = [x for node in step.nodes for x in row_operands(node)]
    return max(map(width, nodes + [node for node in step.nodes if works_by_rows(node)]))


def partition(
    outputs: Stored,
    given: Collection[Node],
    kept: Collection[Node],
    is_gradient: bool,
    keeps_products: bool,
) -> list[Step]:
    """The steps that compute `outputs` from the `given` nodes, in running order.

    `kept` are the products whose results an earlier run has kept, if its memory allowed.
    `keeps_products` says that later runs may want those on node rows.
    """
    order, stored = _least_stored(outputs, given)
    if keeps_products:
        _store_products_on_nodes(order, stored)
    if is_gradient:
        _store_residual_gradients(order, stored)
    _store_around_products(order, stored, is_gradient)
    _store_to_bound_length(
        order, stored, MAX_GRADIENT_OPERATIONS if is_gradient else MAX_OPERATIONS
    )
    # Storing one value can show that another is repeated, as along a chain of residual connections.
    while True:
        _store_what_cannot_fuse(order, stored)  # Such as what a newly stored reshape is a view of.
        steps = _grouped(order, stored, is_gradient)
        if not (repeated := _costly_in_several(steps, stored, kept)):
            return _just_in_time(steps)
        stored |= dict.fromkeys(repeated, "several passes need it, and it is costly to repeat")


def unfused(outputs: Stored, given: Collection[Node]) -> list[Step]:
    """A step for each operation. As in NumPy, a broadcast makes no array."""
    order, stored = _least_stored(outputs, given)
    for node in order:
        if node.op is not ops.broadcast_to:
            stored.setdefault(node, "the backend is unfused")
    _store_what_cannot_fuse(order, stored)
    computed = set(order)
    steps: dict[Hashable, Step] = {}
    for node in filter(stored.__contains__, order):
        step = _alone(node, stored, computed)
        # The parts of a reducer's state, such as a max and its winner, are one operation.
        key = (*map(id, node.args), *map(node.attrs.get, ("reducer", "end")))
        host = steps.setdefault(key if node.op is passing.reduce_state else node, step)
        host.nodes |= step.nodes
        host.outputs |= step.outputs
    return list(steps.values())


def _least_stored(outputs: Stored, given: Collection[Node]) -> tuple[list[Node], Stored]:
    """The nodes to compute, in order, and those that must be arrays."""
    order = in_order(outputs, lambda node: () if node in given else node.args)
    stored = {node: "" for node in order if node in given or not node.args}
    order = [node for node in order if node not in stored]
    stored |= outputs
    _store_what_cannot_fuse(order, stored)
    return order, stored


def _is_kernels(node: Node) -> bool:
    return works_by_rows(node) or bool(row_operands(node))


def _store_what_cannot_fuse(order: Sequence[Node], stored: Stored) -> None:
    for node in reversed(order):
        name = "matmul" if node.op.kind is Kind.PRODUCT else node.op.name
        if not works_by_rows(node) or node.op is typed_matmul:
            stored.setdefault(node, f"it is the result of a {name} on each edge")
        if node in stored and node.op in SAME_MEMORY:
            stored.setdefault(node.args[0], stored[node])
        for arg in set(node.args).difference(row_operands(node)):
            stored.setdefault(
                arg, node.attrs.get("reason", f"{name} needs its operand for each edge")
            )


def _store_products_on_nodes(order: Sequence[Node], stored: Stored) -> None:
    """Their operand too if it is a sum of arrays, as a chain of residual connections makes."""
    for node in order:
        if is_product(node) and not node.per_edge:
            x = node.args[0]
            if x.op is ops.add and _reads(x, stored) >= 2 * width(x):
                stored.setdefault(x, "")
            stored.setdefault(node, "")


def _store_residual_gradients(order: Sequence[Node], stored: Stored) -> None:
    """A node state's gradient, which each block adds to. Equal blocks then have equal kernels."""
    users = Counter(x for node in order for x in set(node.args))
    for node in order:
        is_sum = node.op is ops.add and not node.per_edge and any(map(is_product, node.args))
        if is_sum and users[node] > 1:
            stored.setdefault(node, "")


def _parts(node: Node, stored: Stored) -> list[Node]:
    return in_order([node], lambda x: () if x in stored else row_operands(x))


def _reads(node: Node, stored: Stored) -> int:
    """How many numbers of stored rows it takes to compute one row of the node."""
    return sum(width(x) for x in _parts(node, stored) if x in stored)


def _outweighs_memory(parts: Iterable[Node], node: Node) -> bool:
    """Whether the products among its parts take longer than writing and reading the node."""
    work = sum(width(x) * x.args[0].shape[-1] for x in parts if is_product(x))
    return work >= MIN_INNER * width(node)


def _store_around_products(order: Sequence[Node], stored: Stored, is_gradient: bool) -> None:
    """A product on the edges costs far more than its result's trip through memory."""
    feeding: dict[Node, set[Node]] = {}  # For each node, what its products' operands are made of.
    parts: dict[Node, set[Node]] = {}
    for node in order:
        operands = row_operands(node)
        feeds = set().union(*(feeding.get(x, ()) for x in operands))
        if is_product(node):
            feeds |= parts.get(operands[0], {operands[0]})
        if is_gradient and feeds and is_reduce(node) and node.attrs["end"] == "src":
            # All products run in one pass, by destination. This sum gets a light pass of its own.
            for x in operands:
                if _outweighs_memory(_parts(x, stored), x):
                    stored.setdefault(x, "it is a product's gradient, to be summed at the sources")
        is_residual = node.op is ops.add and any(
            x in feeds and x.shape == node.shape for x in operands
        )
        if is_residual and node.per_edge and not is_gradient:
            stored.setdefault(node, "it is an edge state, which the next round will read")
        if node.per_edge and node not in stored:
            feeding[node] = feeds
            parts[node] = {node}.union(*(parts.get(x, {x}) for x in operands))
            if len(parts[node]) > MAX_GRADIENT_OPERATIONS:  # It will be stored for its length.
                del feeding[node], parts[node]


def _length(nodes: Iterable[Node]) -> int:
    """In operations. A product is several loops."""
    return sum(8 if node.op.kind is Kind.PRODUCT else bool(node.op.cost) for node in nodes)


def _store_to_bound_length(order: Sequence[Node], stored: Stored, most: int) -> None:
    operations: dict[Node, set[Node]] = {}
    for node in order:
        own = {node} if node.op.cost else set()
        own = own.union(*(operations.get(x, ()) for x in row_operands(node)))
        if _length(own) > most:
            stored.setdefault(node, f"the expression has over {most} operations")
        if node not in stored:
            operations[node] = own


def _alone(node: Node, stored: Stored, computed: Collection[Node]) -> Step:
    """The step that would store this node and no other."""
    if not _is_kernels(node) or node.op in (*SAME_MEMORY, ops.lookup):
        return Step({node: stored[node]}, {node: None}, None)

    def is_inside(x: Node) -> bool:
        return x in computed and (x not in stored or (x.op in SAME_MEMORY and works_by_rows(x)))

    nodes = in_order([node], lambda x: filter(is_inside, row_operands(x)))
    edges = [x.args[-1] for x in nodes if x.op in (passing.gather, passing.edge_ids)]
    rows = (node if works_by_rows(node) else node.args[0]).shape[0]
    if typed := [x for x in nodes if x.op in (typed_matmul, typed_outer_sum)]:
        loop = Loop(rows, next(iter(edges), None), typed[0].args[-1])
    elif is_reduce(node):
        loop = Loop(rows, node.args[-1], node.attrs["end"])
    else:
        # A product that was kept lies in the order of the walk by destination.
        may_be_kept = any(is_product(x) and x.args[0].shape[-1] >= MIN_INNER for x in nodes)
        loop = Loop(rows, *edges[:1], *["dst"] * bool(edges and may_be_kept))
    return Step({node: stored[node]}, dict.fromkeys(nodes), loop)


def _grouped(order: Sequence[Node], stored: Stored, is_gradient: bool) -> list[Step]:
    """Each stored node joins the kernel with which it shares the most, if one can take it."""
    steps: list[Step] = []
    maker: dict[Node, Step] = {}
    users: dict[Node, list[Step]] = defaultdict(list)
    computed = set(order)
    for node in filter(stored.__contains__, order):
        step = _alone(node, stored, computed)
        # All of a reducer's reductions share their pass, even if they share nothing else.
        touched = _touched(step) + [node.args[-1]] * (is_reduce(node) and not is_gradient)
        sharing = [other for x in touched for other in users[x]]
        candidates = sorted(dict.fromkeys(sharing), key=sharing.count, reverse=True)
        host = next((other for other in candidates if _can_join(step, other, maker)), None)
        if host is None:
            host, step.bit = step, 1 << len(steps)
            steps.append(step)
        elif host.loop and step.loop:
            host.loop = host.loop.joined(step.loop)
            host.nodes |= step.nodes
            host.outputs |= step.outputs
        maker[node] = host
        _add_needs(host, {maker[x] for x in step.inputs if x in maker} - {host}, steps)
        for x in touched:
            if host not in users[x]:
                users[x].append(host)
    return steps


def _touched(step: Step) -> list[Node]:
    """What a kernel computes or reads for each row."""
    if step.loop is None:
        return []
    read = [x for node in step.nodes for x in row_operands(node)]
    reduced = [x.args[0] for x in step.nodes if x.op is passing.gather and is_reduce(x.args[0])]
    return list(dict.fromkeys([*step.nodes, *read, *reduced]))


def _can_join(step: Step, host: Step, maker: dict[Node, Step]) -> bool:
    assert step.loop and host.loop
    if not host.loop.joined(step.loop) or _length(host.nodes | step.nodes) > MAX_KERNEL:
        return False
    for node in step.nodes:
        for x in filter(maker.__contains__, node.args):
            if maker[x] is host and not _is_at_hand(x, node):
                return False
            if maker[x].all_earlier & host.bit and x not in step.nodes:
                return False  # It needs a step that needs the host.
    return True


def _is_at_hand(x: Node, user: Node) -> bool:
    """Whether a kernel that computes `x` has the row of it that `user` needs, when it needs it."""
    if user.op is passing.gather:
        return is_reduce(x) and x.args[-1] is user.args[1] and x.attrs["end"] == user.attrs["end"]
    return works_by_rows(x) and any(x is operand for operand in row_operands(user))


def _add_needs(step: Step, needs: set[Step], steps: Sequence[Step]) -> None:
    step.needs |= needs
    bits = 0
    for other in needs:
        bits |= other.bit | other.all_earlier
    if bits & ~step.all_earlier:
        for other in steps if step is not steps[-1] or len(step.outputs) > 1 else [step]:
            if other is step or other.all_earlier & step.bit:
                other.all_earlier |= bits


def _costly_in_several(steps: Sequence[Step], stored: Stored, kept: Collection[Node]) -> list[Node]:
    """Values that several kernels would compute, and that are cheaper to store."""
    kernels: dict[Node, int] = defaultdict(int)
    for step in steps:
        for node in step.nodes:
            kernels[node] += 1
    for_one_user: dict[Node, int] = defaultdict(int)
    for node, count in kernels.items():
        for x in node.args:
            for_one_user[x] = max(for_one_user[x], count)

    def is_costly(node: Node) -> bool:
        parts = _parts(node, stored)
        if node.per_edge:
            return _outweighs_memory((x for x in parts if x not in stored and x not in kept), node)
        reads = _reads(node, stored)
        return sum(x.op.cost for x in parts if x not in stored) >= COSTLY or reads >= 2 * width(
            node
        )

    forks = [node for node, count in kernels.items() if count > for_one_user[node]]
    return [node for node in forks if node not in stored and is_costly(node)]


def _just_in_time(steps: Sequence[Step]) -> list[Step]:
    """Final results run as early as they can, and all else as late, so that arrays live briefly."""
    order = in_order(steps, lambda step: sorted(step.needs, key=lambda other: other.bit))
    time: dict[Step, int] = {}
    for step in order:
        time[step] = 1 + max((time[other] for other in step.needs), default=0)
    latest: dict[Step, int] = {}
    for step in reversed(order):
        time[step] = latest.get(step, time[step])
        for other in step.needs:
            latest[other] = min(latest.get(other, time[step]), time[step] - 1)
    return sorted(order, key=time.__getitem__)
