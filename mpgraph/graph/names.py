"""What a user's functions call the Tensors that they reach from outside. For printing only."""

import inspect
from contextlib import suppress
from typing import Any

from mpgraph.compiler import report
from mpgraph.tensor import Tensor


def captured_names(functions: list[Any]) -> dict[Tensor, str]:
    variables: dict[str, Any] = {}
    for function in functions:
        if inspect.isfunction(function) or inspect.ismethod(function):
            with suppress(ValueError):  # A variable that it refers to was never assigned.
                found = inspect.getclosurevars(function)
                variables |= {**found.globals, **found.nonlocals}
        if inspect.ismethod(function):
            variables["self"] = function.__self__
    names = {}
    for name, x in variables.items():
        if isinstance(x, Tensor):
            names[x] = name
        if inspect.ismethod(getattr(x, "named_parameters", None)):
            ours = [(key, p) for key, p in x.named_parameters() if isinstance(p, Tensor)]
            names |= {parameter: f"{name}.{key}" for key, parameter in ours}
    return names


def name_captured(function: Any) -> None:
    """Within `mp.explain`, have kernels call those Tensors by their names."""
    if report.active():
        for tensor, name in captured_names([function]).items():
            tensor.node.name = name.removeprefix("self.")
