"""Noticing torch's tensors without importing torch, and torch's words on our Tensors."""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
TORCH_OPTIONS = {"dim": "axis", "keepdim": "keepdims"}
# Methods that torch's tensors have and ours lack, with our spelling.
TORCH_METHODS = {
    "view": "x.reshape(...)",
    "permute": "x.transpose(...)",
    "expand": "np.broadcast_to(x, shape)",
    "repeat": "np.tile(x, repeats)",
    "dim": "x.ndim",
    "numel": "x.size",
    "clamp": "mp.clip(x, min, max)",
    "pow": "x ** exponent",
    "norm": "np.linalg.norm(x, axis=...)",
    "masked_fill": "mp.where(mask, value, x)",
    "index_select": "x[ids]",
    "t": "x.T",
    **dict.fromkeys(["to", "type", "float", "double", "long"], "x.astype(dtype)"),
    **dict.fromkeys(["cpu", "contiguous", "clone"], "x as it is"),
    **{name: f"mp.{name}(x)" for name in ("exp", "log", "sqrt", "abs", "tanh", "sigmoid", "relu")},
    "softmax": "mp.softmax(x, axis)",
}


def is_torch(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def torch_in(*values: Any) -> Any:
    """The first torch tensor among the values, or inside their lists and mappings, else None."""
    if "torch" in sys.modules:
        for x in values:
            if is_torch(x):
                return x
            is_nested = type(x) in (dict, tuple, list) and len(x) > 0
            parts = x.values() if type(x) is dict else x
            if is_nested and (found := torch_in(*list(parts)[:64])) is not None:
                return found
    return None


def torch_side() -> Any:
    """What takes over a call that has torch tensors. It lies above us, so it is found by name."""
    return sys.modules.get("mpgraph.torch.passing") or importlib.import_module(
        "mpgraph.torch.passing"
    )


def takes_torch(function: Function) -> Function:
    """With a torch tensor among its arguments, the function returns one. It also takes `dim=`."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        options = _in_our_words(options) if options else options
        if torch_in(*args, options) is None:
            return function(*args, **options)
        return torch_side().call_function(function, args, options)

    return call  # type: ignore[return-value]


def takes_dim(method: Function) -> Function:
    """The method also takes torch's `dim=` and `keepdim=`."""

    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        if "dim" in options and method.__name__ in ("max", "min"):
            raise TypeError(
                f"Write x.{method.__name__}(axis=...), which returns the values alone; "
                "torch's form with dim= returns their indices too."
            )
        return method(*args, **_in_our_words(options)) if options else method(*args)

    return call  # type: ignore[return-value]


def _in_our_words(options: Mapping[str, Any]) -> dict[str, Any]:
    return {TORCH_OPTIONS.get(name, name): value for name, value in options.items()}


class Size(int):
    """A Tensor's number of elements. In torch, `size` is a method."""

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("As in NumPy, x.size is the number of elements; write x.shape[axis].")


def missing_method(name: str) -> property:
    def refuse(x: Any) -> NoReturn:
        raise AttributeError(
            f"A Tensor has no .{name}, which is torch's; write {TORCH_METHODS[name]}."
        )

    return property(refuse)
