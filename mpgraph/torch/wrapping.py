"""`wrap`: functions and layers that are written with mpgraph's Tensors, on torch's."""

import functools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch

from mpgraph.nn.module import Module, Parameter, state_tensors
from mpgraph.tensor import Tensor
from mpgraph.torch.bridge import (
    Lenders,
    as_in_torch,
    borrow,
    export,
    is_tracing,
    on_memory_of,
    replaced,
)
from mpgraph.torch.deferred import realised

Pair = tuple[torch.Tensor, Tensor]  # A torch tensor, and the Tensor that lies on its memory.


def wrap(fn: Callable[..., Any]) -> Any:
    """Turn a function of mpgraph Tensors into a differentiable function of torch CPU tensors.

    Tensors may be given and returned bare, or inside tuples, lists and dicts. Anything else, such
    as a graph, passes through. Inputs and gradients share their memory. Each result is copied
    once, so that it can be written in place; writing to an input before `backward` raises there.

    An `mp.nn.Module` becomes a `torch.nn.Module` that owns its parameters and buffers. Torch's
    `backward` also fills the `.grad` of any mpgraph parameter that `fn` uses.
    """
    return WrappedModule(fn) if isinstance(fn, Module) else WrappedFunction(fn)


class WrappedFunction:
    """A class and not a closure, so that a model that holds one can be pickled."""

    __wrapped__: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self.__wrapped__, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator this has taken the function's name, so it is the one to save by name.
        name = getattr(self, "__qualname__", "")
        found = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (wrap, (self.__wrapped__,))


class _Mirror(torch.nn.Module):
    """Stands for a layer in torch's tree. Its settings, `training` among them, are the layer's."""

    _layer: Module

    def __init__(self, layer: Module) -> None:
        super().__init__()
        del self.training
        self._layer = layer

    def _in_layer(self, name: str) -> bool:
        own = name.startswith("_") or hasattr(torch.nn.Module, name)
        return not own and hasattr(self._layer, name)

    def __getattr__(self, name: str) -> Any:
        if self._in_layer(name) and name not in self._modules:
            value = getattr(self._layer, name)
            if not isinstance(value, Tensor | Module | types.MethodType):
                return value
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif name in self._modules or isinstance(value, torch.nn.Module | Module):
            self.add_module(name, value)
        elif name in self._parameters or isinstance(getattr(self._layer, name, None), Tensor):
            if not isinstance(value, torch.Tensor) or not self._is_state(name):
                _refuse_change(name)
            super().__setattr__(name, value)
        elif not self._in_layer(name):
            super().__setattr__(name, value)
        elif isinstance(value, torch.Tensor | Tensor):
            _refuse_change(name)
        else:
            setattr(self._layer, name, value)

    def _is_state(self, name: str) -> bool:
        return name in self._parameters or name in state_tensors(self._layer)

    def __delattr__(self, name: str) -> None:
        if name in self._modules and name != _PARAMETRIZATIONS:
            _refuse_change(name)
        super().__delattr__(name)

    def add_module(self, name: str, module: torch.nn.Module | None) -> None:
        if name != _PARAMETRIZATIONS and module is not self._modules.get(name):
            _refuse_change(name)
        super().add_module(name, module)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self._layer.train(mode)  # Last, since a layer may override it to keep a part frozen.
        return self


# Where `torch.nn.utils.parametrize` keeps its modules. They run when the weight is read.
_PARAMETRIZATIONS = "parametrizations"


def _refuse_change(name: str) -> NoReturn:
    raise TypeError(
        f"Cannot add, replace or remove {name!r} in a wrapped layer, which would not use the "
        "change. Change the mpgraph layer, and wrap it again."
    )


class _Part(_Mirror):
    """A module inside a wrapped layer. The layer calls its own, so torch never calls this."""

    def _refuse_call(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A part of a wrapped layer runs inside mpgraph, so torch cannot call it or hook its "
            "calls. Use the whole wrapper, or wrap the parts one by one."
        )

    forward = register_forward_hook = register_forward_pre_hook = _refuse_call
    register_backward_hook = register_full_backward_hook = _refuse_call
    register_full_backward_pre_hook = _refuse_call

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward":
            self._refuse_call()
        super().__setattr__(name, value)


class WrappedModule(_Mirror):
    """Torch owns the parameters and buffers, under the layer's names, and lends it their memory.

    The layer never writes to that memory. Where it gets a new array, as a running mean does or
    a parameter after a step of `mp.optim`, the torch tensor takes the new values.
    """

    def __init__(self, layer: Module) -> None:
        super().__init__(layer)
        for name, part in layer._find(Module).items():
            owner, attribute = self._place(name)
            owner._modules[attribute] = _Part(part)
        # By name, the array and the `requires_grad` that the layer was last given.
        self._lent: dict[str, tuple[np.ndarray, bool]] = {}
        for name, tensor in state_tensors(layer).items():
            self._register(name, tensor)
        self._collect()
        self._lend()

    def _place(self, name: str) -> tuple[torch.nn.Module, str]:
        """The owner and attribute of a dotted name. A list or dict on the way is an empty part."""
        *path, attribute = name.split(".")
        owner: Any = self
        for key in path:
            owner = owner._modules.setdefault(key, _Part(Module()))
        return owner, attribute

    @torch.inference_mode(False)  # Or the parameter could never be trained.
    def _register(self, name: str, tensor: Tensor) -> None:
        owner, attribute = self._place(name)
        if isinstance(tensor, Parameter):
            owner.register_parameter(attribute, _torch_parameter(tensor))
        else:
            owner.register_buffer(attribute, torch.tensor(tensor.data))

    @torch.compiler.disable
    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        _refuse_tracing()
        self._collect()
        answer = _call(self._layer, args, kwargs, self._lend())
        self._collect()
        return answer

    def _pairs(self) -> dict[str, Pair]:
        tensors = state_tensors(self._layer)
        return {name: (operator.attrgetter(name)(self), ours) for name, ours in tensors.items()}

    def _lend(self) -> list[Pair]:
        """Put the layer's Tensors on the memory of torch's."""
        pairs = self._pairs()
        for theirs, ours in pairs.values():
            _move_onto(ours, theirs)
        self._note_lent()
        return list(pairs.values())

    def _note_lent(self) -> None:
        tensors = state_tensors(self._layer)
        self._lent = {name: (ours.data, ours.requires_grad) for name, ours in tensors.items()}

    @torch.inference_mode(False)
    def _collect(self) -> None:
        """Take over what has changed on the layer's side since it was lent."""
        for name, (theirs, ours) in self._pairs().items():
            array, requires_grad = self._lent.get(name, (None, None))
            if ours.requires_grad != requires_grad:
                theirs.requires_grad_(ours.requires_grad)
            if ours.data is not array:
                theirs.data = torch.tensor(ours.data)  # New memory: a tape may need the old.
                _move_onto(ours, theirs)
        self._note_lent()

    def __repr__(self) -> str:
        return f"WrappedModule({self._layer!r})"

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._collect()
        return super()._apply(*args, **kwargs)

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._collect()
        super()._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._collect()
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        self._collect()
        return super().__getstate__() | {"_lent": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._note_lent()


_torch_parameters: dict[int, torch.nn.Parameter] = {}


def _torch_parameter(parameter: Parameter) -> torch.nn.Parameter:
    """One for each Parameter, so that layers that share a weight still do when wrapped apart."""
    key = id(parameter)
    if key not in _torch_parameters:
        _torch_parameters[key] = torch.nn.Parameter(torch.tensor(parameter.data))
        weakref.finalize(parameter, _torch_parameters.pop, key)
    return _torch_parameters[key]


def _move_onto(ours: Tensor, theirs: torch.Tensor) -> None:
    grad = ours.grad
    Tensor.__init__(ours, on_memory_of(theirs), theirs.requires_grad)  # `assign` keeps the dtype.
    ours.grad = grad


def _refuse_tracing() -> None:
    if is_tracing() or torch._C._are_functorch_transforms_active():
        raise RuntimeError(
            "Torch's tracers and torch.func cannot see inside mpgraph, and would replay this "
            "call's result for every input. Run the model as it is, or under torch.compile."
        )


@torch.compiler.disable
def _call(fn: Callable[..., Any], args: Any, kwargs: Any, state: Sequence[Pair] = ()) -> Any:
    """`fn` on torch tensors. `state` is what it uses of torch's without being passed it."""
    _refuse_tracing()
    lenders: Lenders = {ours.node: theirs for theirs, ours in state}

    def argument(x: torch.Tensor) -> Tensor:
        if x.dtype in (torch.bfloat16, torch.float16) and torch.is_autocast_enabled("cpu"):
            x = x.float()
        ours = borrow(x := realised(x))
        lenders[ours.node] = x
        return ours

    outputs: list[Tensor] = []
    with as_in_torch():
        args, kwargs = replaced((args, kwargs), torch.Tensor, argument)
        answer = fn(*args, **kwargs)
        replaced(answer, Tensor, outputs.append)
        results = iter(export([x.node for x in outputs], lenders))
    return replaced(realised(answer), Tensor, lambda _: next(results))
