"""Edge values: Tensors with a row per edge that are not computed until something needs them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import Tensor, grad_enabled, ops
from mpgraph.autograd.ops import Kind, Op
from mpgraph.autograd.tensor import promoted
from mpgraph.fusion import report, rewrites
from mpgraph.fusion.expr import (
    EDGE_SOFTMAX,
    END_OF,
    Expr,
    Place,
    bind,
    broadcast_shapes,
    build,
    in_order,
)
from mpgraph.fusion.rewrites import hoist
from mpgraph.fusion.walk import Domain

# A longer expression is computed in parts, since compile time grows faster than its length.
MAX_NODES = 80
REDUCERS = ("sum", "mean", "max", "min")
HALF = np.dtype(np.float16)  # Too narrow to count or sum a node's edges in.


class EdgeValue(Tensor):
    """A Tensor whose axis 0 is a graph's edges, in the order in which they were given.

    Operations on it only extend an expression. A reduction turns that into one kernel, and reading
    the values builds the array. Either way, the result is that of the moment it was written.
    """

    __slots__ = ("_built", "domain", "expr")
    rank = 2
    is_per_edge = True

    def __init__(self, expr: Expr, domain: Domain) -> None:
        self.expr, self.domain = expr, domain
        self.shape, self.dtype = (domain.num_edges, *expr.shape), expr.dtype
        self.requires_grad, self.grad, self.node = expr.tracked, None, None
        self._built: Tensor | None = None

    @staticmethod
    def of(tensor: Tensor, domain: Domain, place: int = Place.EDGE, label: str = "") -> "EdgeValue":
        """The rows of `tensor` as each edge sees them. The caller has checked their number."""
        if isinstance(tensor, EdgeValue):
            if place == Place.EDGE:
                return tensor.on(domain)
            tensor = tensor.built("it is used as a node feature")
        return EdgeValue(bind(tensor, place, grad_enabled(), label), domain)

    def on(self, domain: Domain) -> "EdgeValue":
        if domain is not self.domain:
            raise ValueError(
                f"This edge value belongs to another graph, with {len(self)} edges; this one has "
                f"{domain.num_edges}. Use the graph that made it."
            )
        return self

    def built(self, reason: str) -> Tensor:
        """The values as an ordinary Tensor, with their gradient."""
        if self._built is None:
            self._built = rewrites.materialise(self.expr, self.domain, reason)
        return self._built

    @property
    def data(self) -> np.ndarray:
        return self.built("its values were read").data

    @data.setter
    def data(self, array: Any) -> None:
        self.assign(array)

    def assign(self, data: Any) -> None:
        raise TypeError("An edge value is fixed when it is written; compute a new one.")

    def tape_entry(self) -> Any:
        return self.built("its values were read").tape_entry()

    def __bool__(self) -> bool:
        raise TypeError(
            f"An edge value has a row for each of {len(self)} edges, so `if`, `and` and `or` "
            "cannot test it. Choose per edge with mp.where(condition, a, b); combine with & and |."
        )

    def _operand(self, recording: bool) -> Expr:
        return self.expr.detach() if self.requires_grad and not recording else self.expr

    def reduce_at(self, end: str, how: str, fill: float = 0) -> Tensor:
        """One row for each node at `end`, holding `fill` where the node has no edge."""
        value = self
        if self.dtype.kind in "biu":
            exact = np.dtype(np.int64) if how == "sum" and self.dtype != np.uint64 else self.dtype
            value = self.astype(np.float64 if how == "mean" or not holds(exact, fill) else exact)
        elif self.dtype == HALF:
            return self.astype(np.float32).reduce_at(end, how, fill).astype(HALF)
        return rewrites.reduce(value._operand(grad_enabled()), self.domain, how, end, fill)

    def softmax_at(self, end: str) -> "EdgeValue":
        """Weights that sum to 1 over the edges of each node at `end`."""
        if self.dtype == HALF:
            return self.astype(np.float32).softmax_at(end).astype(HALF)
        score = hoist(self.as_float()._operand(grad_enabled()), self.domain)
        return self._bounded(Expr(EDGE_SOFTMAX, [score], {"end": end}, score.shape, score.dtype))

    def as_float(self) -> "EdgeValue":
        return self if self.dtype.kind in "fc" else self.astype(np.float64)

    def apply(self, op: Op, args: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        operands = promoted(op, args)
        for x in operands:
            if isinstance(x, EdgeValue):
                x.on(self.domain)
        recording = grad_enabled()
        if op is ops.matmul:
            return self._matmul(*operands)
        per_edge = self._for_one_edge(op, operands, attrs)
        if per_edge is None or (op is ops.index and not ops.is_basic(per_edge["key"])):
            return self._unfused(op, operands, attrs, keeps_edges=per_edge is not None)
        exprs = [
            x._operand(recording) if isinstance(x, EdgeValue) else self._beside_edges(x, recording)
            for x in operands
        ]
        place = Place.EDGE if op is ops.dropout else 0
        for expr in exprs:
            place |= expr.place
        if place not in END_OF:  # Whatever lives at one end only is now complete.
            exprs = [hoist(expr, self.domain) for expr in exprs]
        return self._bounded(build(op, exprs, per_edge))

    def _for_one_edge(
        self, op: Op, operands: list[Tensor], attrs: dict[str, Any]
    ) -> dict[str, Any] | None:
        """The attributes without the edge axis, or None if the operation disturbs that axis."""
        if op.kind is Kind.ELEMENTWISE:
            return attrs if self._check_shapes(operands) else None
        if op is ops.concat:
            return {"axis": attrs["axis"] - 1} if attrs["axis"] else None
        if op is ops.index:
            self._check_index(attrs["key"])
            return _without_first_index(attrs["key"], self.ndim)
        if op is ops.transpose:
            return None if attrs["axes"][0] else {"axes": tuple(i - 1 for i in attrs["axes"][1:])}
        if op is ops.reshape or op is ops.broadcast_to:
            shape = attrs["shape"]
            if op is ops.reshape:
                fits = math.prod(shape[1:]) == self.expr.size
            else:
                fits = len(shape) == self.ndim and broadcast_shapes(self.shape, shape) == shape
            return {"shape": shape[1:]} if fits and shape[:1] == self.shape[:1] else None
        if "axis" in attrs and 0 not in attrs["axis"]:
            return {"axis": tuple(i - 1 for i in attrs["axis"])}
        return None

    def note_lookup(self, rows: Tensor) -> None:
        report.add_array(rows.shape, "an edge value picks it from a table")

    def _check_index(self, key: tuple[Any, ...]) -> None:
        if key and isinstance(key[0], np.ndarray) and key[0].dtype.kind == "U":
            raise KeyError(
                f"Asked for {key[0].tolist()!r}, but this is one bare edge value of shape "
                f"{self.shape}, not a mapping. Use it as it is, or send a dict."
            )

    def _check_shapes(self, operands: list[Tensor]) -> bool:
        """Raise unless they broadcast. Returns whether the edges remain axis 0."""
        ndim, features = len(self.shape), []
        for x in operands:
            if len(x.shape) == ndim:
                if x.shape[0] not in (1, self.shape[0]):
                    raise ValueError(
                        f"A value of shape {x.shape} cannot be combined with an edge value of "
                        f"shape {self.shape}, which has a row per edge. Pass node rows to send() "
                        "and read them from src or dst; spread reduced ones with msg.edge_expand()."
                    )
                features.append(x.shape[1:])
            elif isinstance(x, EdgeValue):
                short, long = sorted((x.shape, self.shape), key=len)
                raise ValueError(
                    f"Edge values of shapes {short} and {long} differ in rank, so their edge axes "
                    "would not line up. Add an axis to the shorter: w[:, None], or w[..., None]."
                )
            elif len(x.shape) < ndim:
                features.append(x.shape)
        try:
            broadcast_shapes(*features)
        except ValueError:
            shapes = " and ".join(str(x.shape) for x in operands)
            raise ValueError(
                f"The shapes {shapes} do not broadcast. Axes line up from the right, so a number "
                "per edge or per head needs axes of length 1 after it, as in w[:, None]."
            ) from None
        return len(features) == len(operands)

    def _beside_edges(self, x: Tensor, recording: bool) -> Expr:
        """An ordinary Tensor that meets an edge value: per edge if its axis 0 is, else shared."""
        if len(x.shape) < len(self.shape):
            return bind(x, Place.SHARED, recording)
        place = Place.EDGE if len(x) == len(self) != 1 else Place.SHARED
        return bind(x, place, recording, shape=x.shape[1:])

    def _bounded(self, expr: Expr) -> "EdgeValue":
        if expr.nodes > MAX_NODES:
            expr.nodes = len(in_order([expr]))  # The running count has shared nodes many times.
        if expr.nodes > MAX_NODES:
            expr = hoist(expr, self.domain)
        if expr.nodes > MAX_NODES:
            reason = f"the expression has over {MAX_NODES} operations"
            return EdgeValue.of(rewrites.materialise(expr, self.domain, reason), self.domain)
        return EdgeValue(expr, self.domain)

    def _matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if isinstance(a, EdgeValue) and a.ndim > 1 and not isinstance(b, EdgeValue) and b.ndim == 2:
            recording = grad_enabled()
            weight = bind(b, Place.SHARED, recording).source
            product = rewrites.project(a._operand(recording), weight, self.domain)
            return self._bounded(product.astype(a.dtype))
        if all(x.ndim > 2 for x in (a, b) if isinstance(x, EdgeValue)):
            # A matrix of its own for each edge: multiply and sum, within the kernel.
            return (a[..., None] * b[..., None, :, :]).sum(-2).astype(a.dtype)
        return self._unfused(ops.matmul, [a, b], {}, keeps_edges=False)

    def _unfused(
        self, op: Op, operands: list[Tensor], attrs: dict[str, Any], keeps_edges: bool
    ) -> Tensor:
        why = (
            "it picks features by an array" if keeps_edges else "it does not keep one row per edge"
        )
        reason = f"{op.name} cannot be fused: {why}"
        out = op(*(x.built(reason) if isinstance(x, EdgeValue) else x for x in operands), **attrs)
        if not keeps_edges:
            return out
        report.add_array(out.shape, reason)
        return EdgeValue.of(out, self.domain)

    def _unknown_to_the_table(self, function: Any, name: str, args: Any, options: Any) -> Any:
        if function in (np.zeros_like, np.ones_like) and len(args) == 1 and not options:
            never = self < self
            return (never if function is np.zeros_like else ~never).astype(self.dtype)
        self.built(f"np.{name} cannot be fused: it is not in the op table")
        answer = super()._unknown_to_the_table(function, name, args, options)
        # An elementwise result stays an edge value, so that its rank is still checked.
        is_elementwise = isinstance(getattr(function, "__self__", None), np.ufunc) and (
            function.__name__ == "__call__" and "out" not in options
        )
        if is_elementwise and getattr(answer, "shape", None) == self.shape:
            return EdgeValue.of(Tensor.borrow(answer), self.domain)
        return answer


def holds(dtype: np.dtype, number: float) -> bool:
    """Whether an integer or boolean dtype can hold the number exactly."""
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= number <= high and number == int(number))


def _without_first_index(key: tuple[Any, ...], ndim: int) -> dict[str, Any] | None:
    """The index within one edge's row, or None if it does not keep every edge in place."""
    arrays = [part for part in key if isinstance(part, np.ndarray)]
    # With several arrays, or an array and an integer, NumPy may move their axis to the front.
    if len(arrays) > 1 or (arrays and any(isinstance(part, int) for part in key)):
        return None
    named = sum(
        part.ndim if isinstance(part, np.ndarray) and part.dtype.kind == "b" else 1
        for part in key
        if part is not None and part is not Ellipsis
    )
    if not key or (key[0] is Ellipsis and named < ndim):
        return {"key": key}
    return {"key": key[1:]} if isinstance(key[0], slice) and key[0] == slice(None) else None


def reducer_name(name: Any, also: tuple[str, ...] = ()) -> str:
    """One of REDUCERS. Paddle spells them in capitals too, and calls the mean "average"."""
    how = name.lower() if isinstance(name, str) else ""
    if how not in REDUCERS and how not in also and how != "average":
        raise ValueError(f"Unknown reducer {name!r}; expected one of {', '.join(REDUCERS + also)}.")
    return "mean" if how == "average" else how
