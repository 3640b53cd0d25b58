"""Errors that name the fix, for mistakes that Python or NumPy would report in their own terms."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from mpgraph.tensor import EdgeValue

ARRAY_MODULES = ("builtins", "numpy", "statistics", "torch", "mpgraph.tensor.functions")
REDUCTIONS = "sum, mean, max, min, softmax, var, std and logsumexp"


class ValuesByName(Mapping[Any, Any]):
    """`src`, `dst`, `edge` or `msg`. Using it as a value says that the key is missing."""

    variable: str  # What the user's function usually calls it.

    def pick_one(self) -> str:
        if not self:
            return f"{self.variable} is empty; pass the features to send(), as in {{'h': x}}."
        return (
            f"{self.variable} is a mapping of {list(self)}, not an array; pick one by its key, as "
            f"in {self.variable}[{next(iter(self))!r}]."
        )

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(self.pick_one())

    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __rpow__ = __abs__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __array__ = _refuse


def can_take(function: Callable[..., Any], *args: Any, **options: Any) -> bool:
    """Whether the arguments fit the signature, or there is none to tell by."""
    try:
        inspect.signature(function).bind(*args, **options)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)
    return True


def explain(error: Exception, function: Callable[..., Any], *parameters: str) -> None:
    """Raise a clearer error than the one from the user's `function(*parameters)`, if we can."""
    if isinstance(error, AttributeError):
        if hint := _attribute_hint(error.obj, error.name or ""):
            raise AttributeError(f"There is no .{error.name} here. {hint}") from error
    elif not can_take(function, *parameters):
        kind, wanted = "reducer" if len(parameters) == 1 else "send function", ", ".join(parameters)
        raise TypeError(
            f"A {kind} is called with ({wanted}), but this one takes "
            f"{inspect.signature(function)}. Write it as def f({wanted}), even if some go unused."
        ) from None
    elif str(error).startswith("Receiver.reduce"):  # Python's words for wrong arguments.
        raise TypeError(
            f"{error}. Pass the value alone, as in msg.reduce_sum(msg[key]), or as "
            "msg.reduce_sum(msg) for a bare message. It is reduced over each node's edges."
        ) from error


def _attribute_hint(holder: Any, name: str) -> str:
    is_reduction = name.startswith("reduce") or name in ("sum", "mean", "max", "min", "softmax")
    if isinstance(holder, ValuesByName) and name in holder:
        return f"Write {holder.variable}[{name!r}]."
    if isinstance(holder, ValuesByName | EdgeValue) and is_reduction:
        return f"In a reducer, write msg.reduce_sum(msg[key]); there are {REDUCTIONS}."
    return holder.pick_one() if isinstance(holder, ValuesByName) else ""


def array_function_as_reducer(function: Any) -> TypeError:
    name = getattr(function, "__name__", "")
    like = name if name in ("sum", "mean", "max", "min", "prod", "softmax") else "sum"
    return TypeError(
        f"{name}() works on a whole array, and does not know which edges belong to which node. "
        f"Pass the reducer's name, as in recv(msgs, {like!r}), or a function that calls "
        "msg.reduce_sum(value) or the like."
    )


def edges_hint(edges: Any, num_nodes: Any) -> str:
    """What to do if `Graph` has refused edges that are given in some other way."""
    if isinstance(edges, Mapping):
        return " For lists of neighbours, pass [(u, v) for u in lists for v in lists[u]]."
    if isinstance(num_nodes, list | tuple | np.ndarray):
        return " The edges come first, as pairs; for two lists, pass list(zip(src, dst))."
    shape = np.array(edges, object).shape if type(edges) is list else getattr(edges, "shape", ())
    if len(shape) != 2 or 2 in shape:
        return ""
    matrix = " For an adjacency matrix, use Graph.from_scipy." * (shape[0] == shape[1])
    return matrix + " Weights go in edge_feat={'weight': w}." * (shape[1] == 3)
