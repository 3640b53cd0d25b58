"""Optimisers. A step gives each parameter a new array, so that past results never change."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpgraph.runtime import empty, is_small, kernel
from mpgraph.tensor import Tensor

CHUNK = 1 << 13


def _check_setting(name: str, value: Any) -> None:
    if not np.min(value) >= 0 or (name == "betas" and max(value) >= 1):
        raise ValueError(f"{name}={value} is out of range.")


class _Setting:
    """An attribute of an optimiser that reads and sets the entry of that name in every group."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: "Optimizer | None", owner: type) -> Any:
        if optimizer is None:
            return self
        values = [group[self.name] for group in optimizer.param_groups]
        if not all(np.array_equal(value, values[0]) for value in values):
            raise ValueError(
                f"The groups differ in {self.name}: {values}. "
                f"Read optimizer.param_groups[i][{self.name!r}]."
            )
        return values[0]

    def __set__(self, optimizer: "Optimizer", value: Any) -> None:
        _check_setting(self.name, value)
        for group in optimizer.param_groups:
            group[self.name] = value


class Optimizer:
    """`params` is an iterable of Tensors, or of dicts with "params" and settings of their own.

    Each setting is an attribute: `optimizer.lr = 0.1` sets the rate of every group.

    Attributes:
        param_groups: One dict per group, with its "params" and its settings.
    """

    lr, weight_decay = _Setting(), _Setting()

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        given = _listed(params)
        groups = given if given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups = [defaults | g | {"params": _listed(g["params"])} for g in groups]
        self.state: dict[Tensor, Any] = {}
        for group in self.param_groups:
            if unknown := group.keys() - defaults.keys() - {"params", "name"}:
                raise ValueError(f"Unknown settings {sorted(unknown)}; there are {list(defaults)}.")
            for name in defaults:
                _check_setting(name, group[name])
        everything = [p for group in self.param_groups for p in group["params"]]
        if not everything or not all(isinstance(p, Tensor) for p in everything):
            raise ValueError(
                "Expected one or more Tensors to optimise, such as model.parameters()."
            )
        if any(not p.is_leaf or p.dispatch_priority for p in everything):
            raise ValueError(
                "One of these Tensors was computed from others, so it never gets a .grad. "
                "Optimise those, or make it a parameter with mp.nn.Parameter(x)."
            )
        if len(set(map(id, everything))) < len(everything):
            raise ValueError("A parameter is listed twice, and would be updated twice.")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "learning_rate":  # Paddle's word, which would be accepted and have no effect.
            raise AttributeError("The rate is called lr: write optimizer.lr = ... instead.")
        super().__setattr__(name, value)

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                grad = np.asarray(parameter.grad, parameter.dtype, order="C")
                if grad.shape != parameter.shape:
                    raise ValueError(
                        f"A parameter has shape {parameter.shape}, but its gradient {grad.shape}."
                    )
                updated = np.asarray(self._updated(parameter, grad, group))
                updated.setflags(write=False)  # So that it needs no copy.
                parameter.assign(updated)

    def _updated(self, parameter: Tensor, grad: np.ndarray, group: dict[str, Any]) -> np.ndarray:
        raise NotImplementedError


def _listed(params: Any) -> list[Any]:
    return [params] if isinstance(params, Tensor) else list(params)


class SGD(Optimizer):
    """Gradient descent, with momentum if asked."""

    momentum = _Setting()

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

    def _updated(self, parameter: Tensor, grad: np.ndarray, group: dict[str, Any]) -> np.ndarray:
        direction = grad + group["weight_decay"] * parameter.data
        if group["momentum"]:
            direction = direction + group["momentum"] * self.state.get(parameter, 0)
            self.state[parameter] = direction
        return parameter.data - group["lr"] * direction


def _adam(weight: Any, grad: Any, mean: Any, square: Any, settings: Any) -> tuple[Any, Any, Any]:
    """One step, for whole arrays or for single numbers."""
    beta1, rest1, beta2, rest2, decay, shrink, rate, eps, tiny = settings
    grad = grad + decay * weight
    mean = beta1 * mean + rest1 * grad
    square = beta2 * square + rest2 * grad * grad
    weight = shrink * weight - rate * mean / (np.sqrt(square) + eps)
    # Where the gradient stays 0, all three decay into denormal floats, which are very slow.
    return weight * (abs(weight) > tiny), mean * (abs(mean) > tiny), square * (square > tiny)


@kernel
def _adam_loop(
    chunk: int,
    weight: np.ndarray,
    grad: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    s: np.ndarray,
    out: np.ndarray,
) -> None:
    settings = s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8]
    for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(out))):
        out[i], mean[i], square[i] = _adam(weight[i], grad[i], mean[i], square[i], settings)


@functools.lru_cache(maxsize=8)
def _settings(
    steps: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
    decoupled: bool,
    dtype: np.dtype,
) -> np.ndarray:
    decay, shrink = (0, 1 - lr * decay) if decoupled else (decay, 1)
    # Both moments start at 0; correcting for that is folded into the rate and eps.
    unbias = (1 - beta2**steps) ** 0.5
    rate, eps = lr * unbias / (1 - beta1**steps), eps * unbias
    return np.array([beta1, 1 - beta1, beta2, 1 - beta2, decay, shrink, rate, eps, 1e-30], dtype)


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015). `weight_decay * parameter` is added to the gradient."""

    betas, eps = _Setting(), _Setting()
    _decoupled = False
    _largest = 0

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _updated(self, parameter: Tensor, grad: np.ndarray, group: dict[str, Any]) -> np.ndarray:
        if parameter not in self.state:
            self.state[parameter] = 0, np.zeros_like(grad), np.zeros_like(grad)
        steps, mean, square = self.state[parameter]
        steps += 1
        lr, eps, decay = float(group["lr"]), group["eps"], group["weight_decay"]
        settings = _settings(steps, lr, *group["betas"], eps, decay, self._decoupled, grad.dtype)
        weight = np.asarray(parameter.data, order="C")
        # Once one parameter has paid for the kernel, it is the quicker way for small ones too.
        self._largest = max(self._largest, grad.size)
        if is_small(self._largest) or grad.dtype.itemsize not in (4, 8):
            out, mean, square = map(np.asarray, _adam(weight, grad, mean, square, settings))
        else:
            # The kernel writes the moments in place, and unpickled ones may be read-only.
            if not (mean.flags.carray and square.flags.carray and mean.dtype is grad.dtype):
                mean, square = (moment.astype(grad.dtype, order="C") for moment in (mean, square))
            out = empty(grad.shape, grad.dtype)
            _adam_loop(weight, grad, mean, square, settings, out, chunks=-(-grad.size // CHUNK))
        self.state[parameter] = steps, mean, square
        return out


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter directly (Loshchilov and Hutter 2019)."""

    _decoupled = True

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
