"""Parameters and buffers, and the modules that hold them."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from mpgraph.distributed.graph import DistGraph
from mpgraph.distributed.sums import equalise
from mpgraph.graph.base import GraphBase
from mpgraph.graph.mistakes import can_take
from mpgraph.tensor import Tensor, frozen
from mpgraph.tensor.foreign import torch_in, torch_side


class Parameter(Tensor):
    """A Tensor that a `Module` lists among its `parameters()`. It is float32, or `dtype`."""

    __slots__ = ()

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: DTypeLike = np.float32
    ) -> None:
        super().__init__(frozen(data, _parameter_dtype(dtype)), requires_grad)


def _parameter_dtype(dtype: DTypeLike) -> np.dtype:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"Parameters are float32 or float64, not {np.dtype(dtype)}.")
    return np.dtype(dtype)


class Module:
    """A layer or a model: set its parts as attributes, define `forward`, and call it.

    Parameters and modules are found in the attributes, and in lists, tuples and dicts there.

    Attributes:
        training: Whether dropout is on, and `BatchNorm` learns. `train()` and `eval()` set it.
    """

    training = True
    _buffer_names: tuple[str, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (x := torch_in(*args)) is not None and (x.requires_grad or hasattr(x, "is_deferred")):
            return torch_side().call(self.forward, *args, **kwargs)
        if DistGraph in map(type, args):  # Else each rank's rows would be another model's.
            equalise(self.parameters())
        try:
            return self.forward(*args, **kwargs)
        except TypeError as error:
            if can_take(self.forward, *args, **kwargs):
                raise
            names = list(inspect.signature(self.forward).parameters)
            usage = f"{error}. Call this {type(self).__name__} as layer({', '.join(names)})."
            if len(names) == 1 and len(args) > 1 and isinstance(args[0], GraphBase):
                usage += " It takes no graph; chain graph layers in the forward of your own Module."
            raise TypeError(usage) from None

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method to call.")

    forward: Callable[..., Any] = _no_forward  # Typed loosely: each layer has its own arguments.

    def register_buffer(self, name: str, value: Any) -> None:
        """Make the attribute `name` a buffer: state that is saved but not trained.

        It is a Tensor without a gradient, and so is any value that is assigned to it later. A
        buffer of floats keeps its dtype then, as a parameter does.
        """
        if not name.isidentifier():
            raise ValueError(f"A buffer's name must be that of an attribute, not {name!r}.")
        if name in self._buffer_names:
            vars(self)[name] = Tensor(value)
        elif hasattr(self, name):
            raise ValueError(f"This {type(self).__name__} already has an attribute {name!r}.")
        else:
            setattr(self, name, Tensor(value))
            self._buffer_names += (name,)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._buffer_names:
            dtype = getattr(self, name).dtype
            value = Tensor(frozen(value, dtype if dtype.kind == "f" else None))
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._buffer_names = tuple(other for other in self._buffer_names if other != name)

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        """Each buffer, with its dotted name."""
        return [(name, getattr(*place)) for name, place in self._buffer_places().items()]

    def buffers(self) -> list[Tensor]:
        """Each buffer."""
        return [buffer for _, buffer in self.named_buffers()]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, with its dotted name."""
        first: dict[int, tuple[str, Parameter]] = {}
        for name, parameter in self._find(Parameter).items():
            first.setdefault(id(parameter), (name, parameter))
        return list(first.values())

    def parameters(self) -> list[Parameter]:
        """Each parameter once, for an optimiser."""
        return [parameter for _, parameter in self.named_parameters()]

    def state_dict(self) -> dict[str, np.ndarray]:
        """The parameters and buffers by name, as read-only arrays that later steps leave alone."""
        # `frozen` copies only what lies on memory that can change, such as torch's.
        return {name: frozen(tensor.data) for name, tensor in state_tensors(self).items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Set all parameters and buffers, or none if one does not fit.

        With `strict=False`, names that only one side has are skipped.
        """
        tensors = state_tensors(self)
        missing = [name for name in tensors if name not in state]
        unknown = [name for name in state if name not in tensors]
        if strict and (missing or unknown):
            raise KeyError(
                f"The state does not fit this {type(self).__name__}: missing {missing}, "
                f"unknown {unknown}. Pass strict=False to load the rest."
            )
        arrays = {name: frozen(state[name]) for name in tensors if name in state}
        for name, array in arrays.items():
            if array.shape != tensors[name].shape:
                raise ValueError(
                    f"{name} has shape {array.shape} in the state, "
                    f"but {tensors[name].shape} in this {type(self).__name__}."
                )
        places = self._buffer_places()
        for name, array in arrays.items():
            if name in places:
                # Not `assign`: a buffer that starts as the integer 0 may have become 0.5.
                setattr(*places[name], array)
            else:
                tensors[name].assign(array)

    def astype(self, dtype: DTypeLike) -> Self:
        """Make the parameters, their gradients and the buffers of floats float32 or float64.

        It works in place, so an optimiser keeps its parameters.
        """
        dtype = _parameter_dtype(dtype)
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.dtype.kind == "f":
                grad = tensor.grad
                Tensor.__init__(tensor, frozen(tensor, dtype), tensor.requires_grad)
                tensor.grad = None if grad is None else grad.astype(dtype)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training`, here and in every module inside."""
        for module in (self, *self._find(Module).values()):
            module.training = mode
        return self

    def eval(self) -> Self:
        """Turn `training` off. Gradients are still recorded, unless under `mp.no_grad()`."""
        return self.train(False)

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for parameter in self.parameters():
            parameter.grad = None

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def _buffer_places(self) -> dict[str, tuple["Module", str]]:
        """For each buffer's dotted name, its module and its attribute."""
        modules = {"": self} | {f"{name}.": part for name, part in self._find(Module).items()}
        return {
            prefix + name: (module, name)
            for prefix, module in modules.items()
            for name in module._buffer_names
        }

    def _find(self, kind: type) -> dict[str, Any]:
        return {name: part for name, part in _walk(self, "", ()) if isinstance(part, kind)}

    def __repr__(self) -> str:
        return _describe(self, ())


def state_tensors(module: Module) -> dict[str, Tensor]:
    """The Tensors behind `state_dict`."""
    return module._find(Parameter) | dict(module.named_buffers())


def _walk(holder: Any, prefix: str, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    """Every parameter and module below `holder`. A link back to an owner is not followed."""
    above = (*above, id(holder))
    if isinstance(holder, Module):
        members = holder._members()
    else:
        members = holder.items() if isinstance(holder, dict) else enumerate(holder)
    for key, part in members:
        if id(part) in above:
            continue
        if isinstance(part, Module | Parameter):
            yield f"{prefix}{key}", part
        if isinstance(part, Module | list | tuple | dict):
            yield from _walk(part, f"{prefix}{key}.", above)


def _describe(module: Module, above: tuple[int, ...]) -> str:
    """Settings and the shapes of parameters, then a line for each module inside."""
    if id(module) in above:
        return "..."
    above = (*above, id(module))
    settings, lines = [], []
    for key, part in module._members():
        if isinstance(part, list | tuple) and any(isinstance(item, Module) for item in part):
            part = ModuleList(part)
        if key == "training" or str(key).startswith("_"):
            continue
        if isinstance(part, Module):
            lines.append(f"{key}: {_describe(part, above)}")
        elif isinstance(part, Parameter) or key in module._buffer_names:
            settings.append(f"{key}={list(part.shape)}")
        elif isinstance(part, int | float | str):
            settings.append(f"{key}={part!r}")
        elif isinstance(part, dict):
            modules = {name: item for name, item in part.items() if isinstance(item, Module)}
            lines += [f"{key}.{name}: {_describe(item, above)}" for name, item in modules.items()]
        elif callable(part):
            lines.append(f"{key}: {getattr(part, '__name__', part)}")
    inside = ", ".join(settings)
    if lines:
        inside = "\n" + textwrap.indent("\n".join([inside, *lines]).strip(), "  ") + "\n"
    return f"{type(module).__name__}({inside})"


class ModuleList(Module):
    """Modules in a list. Their parameters are named by position: `0.weight`."""

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self._modules = list(modules)

    def append(self, module: Any) -> None:
        """Add a module at the end."""
        self._modules.append(module)

    def extend(self, modules: Iterable[Any]) -> None:
        """Add several modules at the end."""
        self._modules.extend(modules)

    def __getitem__(self, index: int | slice) -> Any:
        return self._modules[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)

    def _members(self) -> Iterable[tuple[Any, Any]]:
        others = [(key, part) for key, part in vars(self).items() if key != "_modules"]
        return [*enumerate(self._modules), *others]


class Sequential(ModuleList):
    """Modules or plain functions applied in turn: `Sequential(Linear(8, 4), mp.relu)`."""

    def __init__(self, *steps: Callable[[Any], Any]) -> None:
        for step in steps:
            if not callable(step):
                raise TypeError(
                    f"Sequential takes modules and functions one by one, not a "
                    f"{type(step).__name__}; write Sequential(*steps)."
                )
        super().__init__(steps)

    def __getitem__(self, index: int | slice) -> Any:
        picked = self._modules[index]
        return Sequential(*picked) if isinstance(index, slice) else picked

    def forward(self, x: Any) -> Any:
        for step in self:
            x = step(x)
        return x
