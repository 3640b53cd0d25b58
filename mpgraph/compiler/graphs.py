"""What the stages ask of a graph, and the one way in which they change it."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from mpgraph.autograd import ops, passing
from mpgraph.autograd.node import INPUT, Node, in_order
from mpgraph.autograd.ops import Kind
from mpgraph.compiler.library import typed_matmul, typed_outer_sum

Replacements = dict[Node, Node]  # For each node of the old graph, its equal in the new one.
Rule = Callable[[Node], Node | None]
COSTLY = 6  # From this many instructions on, arithmetic outweighs a trip through memory.
MAX_MATRIX_BYTES, MAX_EDGE_MATRIX_BYTES = 256 << 10, 4 << 20
READS_ROWS = (passing.gather, passing.edge_ids, ops.lookup)  # These pick each row by an index.


def rewrite(outputs: Sequence[Node], *rules: Rule) -> Replacements:
    """Rebuild a graph from its inputs up. The first rule that returns a node replaces each one.

    The nodes that a rule makes go through the rules too, and equal nodes become one.
    """
    new: Replacements = {}
    _rebuild(outputs, rules, new, {})
    return new


def _rebuild(
    outputs: Sequence[Node], rules: Sequence[Rule], new: Replacements, seen: dict[Hashable, Node]
) -> None:
    for node in in_order(outputs, lambda node: () if node in new else node.args):
        if node in new:
            continue
        args = [new[arg] for arg in node.args]
        key = node if node.op is INPUT else (node.op, *map(id, args), *_facts(node))
        if key not in seen:
            seen[key] = rebuilt = with_args(node, args)
            results = (rule(rebuilt) for rule in rules)
            better = next((result for result in results if result is not None), None)
            if better is not None:
                _rebuild([better], rules, new, seen)
                seen[key] = new[better]
            new[rebuilt] = seen[key]
        new[node] = seen[key].named(node.name)


def replace(
    outputs: Sequence[Node], chosen: Iterable[Node], change: Callable[[Node], Node]
) -> Replacements:
    """As `rewrite`, for a change to nodes that were chosen with the whole graph in view."""
    new: Replacements = {}
    chosen = set(chosen)
    for node in in_order(outputs):
        rebuilt = with_args(node, [new[arg] for arg in node.args])
        new[node] = change(rebuilt).named(node.name) if node in chosen else rebuilt
    return new


def _facts(node: Node) -> tuple[Hashable, ...]:
    return tuple(node.attrs.items()), node.shape, node.dtype


def with_args(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other operands of the same shapes."""
    if all(a is b for a, b in zip(args, node.args)):
        return node
    return Node(node.op, args, node.attrs, node.shape, node.dtype).named(node.name)


def works_by_rows(node: Node) -> bool:
    """Whether each of its rows comes from the same row of its operands, so that it can be fused."""
    op, attrs = node.op, node.attrs
    if not node.shape:
        return False
    if op is ops.lookup:
        return node.args[1].dtype.itemsize == 4  # Kernels take 32-bit ids.
    if op.kind is Kind.ELEMENTWISE or op is ops.broadcast_to or op in READS_ROWS:
        return True
    if op.kind is Kind.PRODUCT:
        return op is typed_matmul or (op is ops.matmul and _fits_cache(node.args[1], node.args[0]))
    if op.kind in (Kind.FOLD, Kind.ALONG_AXIS):
        return 0 not in attrs["axis"]
    return (
        op.kind is Kind.MOVE
        and node.args[0].shape[:1] == node.shape[:1]
        and attrs.get("axis") != 0
        and attrs.get("axes", [0])[0] == 0
        and attrs.get("ranges", [None])[0] is None
    )


def _fits_cache(matrix: Node, rows: Node) -> bool:
    """Whether kernels multiply by it. On edges that saves arrays, and is worth a larger cache."""
    most = MAX_EDGE_MATRIX_BYTES if rows.per_edge else MAX_MATRIX_BYTES
    is_float = matrix.ndim == 2 and matrix.dtype.char in "fd"
    return is_float and 0 < matrix.size * matrix.dtype.itemsize <= most


def is_product(node: Node) -> bool:
    """Whether a kernel multiplies each of its rows by a matrix."""
    return node.op.kind is Kind.PRODUCT and works_by_rows(node)


def is_reduce(node: Node) -> bool:
    return node.op is passing.reduce or node.op is passing.reduce_state


def is_total(node: Node) -> bool:
    """Whether it sums over all rows, as the gradient of a bias, a matrix or a table does."""
    if node.op is ops.outer_sum:
        return _fits_cache(node, node.args[0])
    if node.op is ops.scatter:
        return node.args[1].per_edge
    return node.op is ops.total and 0 in node.attrs["axis"] and node.dtype.kind == "f"


def row_operands(node: Node) -> list[Node]:
    """The operands that a kernel reads row by row, and so could compute on the way.

    In `x[u] * w + b` these are `x[u]` and `w`. All rows share `b`, and `x` is read at other rows.
    """
    if is_reduce(node) or is_total(node) or node.op is typed_outer_sum:
        return list(node.args if node.op in (ops.total, ops.outer_sum) else node.args[:-1])
    if node.op in READS_ROWS or not works_by_rows(node):
        return []
    if node.op.kind is Kind.PRODUCT:
        return [node.args[0]]
    if node.op.kind is Kind.ELEMENTWISE or node.op is ops.broadcast_to:
        return [x for x in node.args if x.ndim == node.ndim and x.shape[0] == node.shape[0]]
    return list(node.args)


def width(node: Node) -> int:
    """How many numbers one row has."""
    return node.size // node.shape[0] if node.shape and node.shape[0] else 1
