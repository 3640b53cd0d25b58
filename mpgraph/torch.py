"""Calling mpgraph from PyTorch, with gradients. Needs the `torch` extra."""

import functools
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from mpgraph.autograd.random import seeded_by
from mpgraph.nn.module import Module, Parameter, state_tensors
from mpgraph.runtime import bulk
from mpgraph.tensor import Tensor, grad_mode
from mpgraph.tensor.tensor import leaf_gradients, seed_for

__all__ = ["wrap"]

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
    Tensor.__init__(ours, _borrow(theirs), theirs.requires_grad)  # `assign` would keep the dtype.
    ours.grad = grad


def _borrow(x: torch.Tensor) -> Tensor:
    if torch.jit.is_tracing() or get_proxy_mode() is not None:
        raise RuntimeError(
            "Torch's tracers cannot see inside mpgraph, and would replay this call's result for "
            "every input. Run the model as it is, or under torch.compile."
        )
    if x.device.type != "cpu" or x.layout != torch.strided or x.dtype == torch.bfloat16:
        raise TypeError(
            f"Got a {x.dtype} tensor of layout {x.layout} on {x.device}, but mpgraph takes dense "
            "CPU tensors of a dtype that NumPy has; use .to_dense(), .cpu() or .float()."
        )
    return Tensor.borrow(x.numpy(force=True), x.requires_grad)


@torch.compiler.disable
def _call(fn: Callable[..., Any], args: Any, kwargs: Any, state: Sequence[Pair] = ()) -> Any:
    """`fn` on torch tensors. `state` is what it uses of torch's without being passed it."""
    arguments: list[Pair] = []
    outputs: list[Tensor] = []

    def borrow(x: torch.Tensor) -> Tensor:
        if x.dtype in (torch.bfloat16, torch.float16) and torch.is_autocast_enabled("cpu"):
            x = x.float()
        arguments.append((x, _borrow(x)))
        return arguments[-1][1]

    # Torch's checkpoints restore torch's generator, to draw the same dropout again.
    with grad_mode(torch.is_grad_enabled()), seeded_by(_torch_seed):
        args, kwargs = _replace((args, kwargs), torch.Tensor, borrow)
        answer = fn(*args, **kwargs)
        _replace(answer, Tensor, outputs.append)
        if not outputs:
            return answer
        inputs = [theirs for theirs, _ in (*arguments, *state)]
        tape = _Tape.of(outputs, [ours for _, ours in arguments], [ours for _, ours in state])
        pending: dict[Tensor, np.ndarray] = {}
        results = iter(_Bridge.apply(tape, pending, _anchor(pending), *inputs))
    return _replace(answer, Tensor, lambda _: next(results))


def _torch_seed() -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def _replace(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """`value` with each `kind` in it converted. A container that holds none is left as it is."""
    if isinstance(value, kind):
        return convert(value)
    if not isinstance(value, tuple | list | dict):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_replace(item, kind, convert) for item in old]
    if all(a is b for a, b in zip(old, new)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new))
    return getattr(value, "_make", type(value))(new)  # A named tuple has `_make`.


class _Tape(np.ndarray):
    """What `backward` needs of one call, attached to an array that holds only its number.

    Torch saves a tensor on that array. So our tape lives as long as torch's saved tensors: it is
    freed by `backward` unless `retain_graph` is set, and a checkpoint drops and recomputes it.
    """

    outputs: list[Tensor]
    arguments: list[Tensor]
    state: list[Tensor]

    @classmethod
    def of(cls, outputs: list[Tensor], arguments: list[Tensor], state: list[Tensor]) -> Self:
        number = next(_tape_numbers)
        tape = _tapes[number] = np.array(number, np.int64).view(cls)
        tape.outputs, tape.arguments, tape.state = outputs, arguments, state
        return tape


_tapes: weakref.WeakValueDictionary[int, _Tape] = weakref.WeakValueDictionary()
_tape_numbers = itertools.count()


class _Bridge(torch.autograd.Function):
    """One entry on torch's tape for the whole of mpgraph's."""

    @staticmethod
    def forward(
        ctx: Any, tape: _Tape, pending: dict[Tensor, np.ndarray], anchor: Any, *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        results = tuple(torch.from_numpy(bulk.copy(out.data)) for out in tape.outputs)
        constants = (r for r, out in zip(results, tape.outputs) if not out.requires_grad)
        ctx.mark_non_differentiable(*constants)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(torch.from_numpy(tape), *inputs)
        ctx.pending = pending
        return results

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("mpgraph has no second derivatives: drop create_graph=True.")
        # This raises if an input, whose memory the tape shares, was written to.
        number, *_ = ctx.saved_tensors
        tape = _tapes.get(int(number))
        if tape is None:
            raise RuntimeError(
                "A saved_tensors_hooks has moved the saved tensors of an mpgraph call, which frees "
                "its tape. Make the call outside the hooks, or use torch.utils.checkpoint."
            )
        found = _gradients(tape.outputs, [None if g is None else _borrow(g).data for g in grads])
        for_torch = [found.pop(leaf, None) for leaf in tape.arguments]
        # A Parameter with two names is one input twice, and gets its gradient once.
        for_state = dict(found)
        for_torch += [for_state.pop(leaf, None) for leaf in tape.state]
        ctx.pending.clear()
        ctx.pending.update((leaf, bulk.copy(grad)) for leaf, grad in found.items())
        tensors = (None if grad is None else torch.from_numpy(grad) for grad in for_torch)
        return None, None, torch.empty(0, device="cpu"), *tensors


def _anchor(pending: dict[Tensor, np.ndarray]) -> torch.Tensor:
    """An empty input that stands for mpgraph's own parameters, whose gradients are `pending`.

    When torch adds to its `.grad`, as `backward` does and `autograd.grad` does not, so do we.
    """

    def accumulate(_: torch.Tensor) -> None:
        while pending:
            leaf, grad = pending.popitem()
            leaf.grad = grad if leaf.grad is None else leaf.grad + grad

    anchor = torch.empty(0, device="cpu", requires_grad=True)
    anchor.register_post_accumulate_grad_hook(accumulate)
    return anchor


def _gradients(outputs: list[Tensor], seeds: list[np.ndarray | None]) -> dict[Tensor, np.ndarray]:
    """The gradient of each leaf behind `outputs`, with every `.grad` left as it was."""
    pairs = [(out, seed_for(out, g)) for out, g in zip(outputs, seeds) if g is not None]
    return dict(leaf_gradients([out for out, _ in pairs], [seed for _, seed in pairs]))
