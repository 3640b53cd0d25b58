"""Optimisers. A step gives each parameter a new array, so that past results never change."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpgraph.optim.base import Optimizer, Setting
from mpgraph.runtime import empty, is_small, kernel
from mpgraph.tensor import Tensor

CHUNK = 1 << 13


class SGD(Optimizer):
    """Gradient descent, with momentum if asked."""

    momentum = Setting()

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

    def _updated(self, parameter: Tensor, grad: np.ndarray, group: dict[str, Any]) -> np.ndarray:
        lr, momentum, decay = (float(group[key]) for key in ("lr", "momentum", "weight_decay"))
        direction = grad + decay * parameter.data
        if momentum:
            state = self.state.setdefault(parameter, {"momentum_buffer": 0})
            direction = direction + momentum * np.asarray(state["momentum_buffer"], grad.dtype)
            state["momentum_buffer"] = direction
        return parameter.data - lr * direction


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
    tiny = 1e-300 if dtype == np.float64 else 1e-30
    return np.array([beta1, 1 - beta1, beta2, 1 - beta2, decay, shrink, rate, eps, tiny], dtype)


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015). `weight_decay * parameter` is added to the gradient."""

    betas, eps = Setting(), Setting()
    _decoupled = False

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        # Once one parameter pays for the kernel, it is the quicker way for small ones too. The two
        # ways round differently, so the choice must not depend on earlier steps.
        self._compiles = not is_small(max(p.size for p in self._parameters()))
        super().step()

    def _updated(self, parameter: Tensor, grad: np.ndarray, group: dict[str, Any]) -> np.ndarray:
        if parameter in self.state:
            state = self.state[parameter]
            steps = int(state["step"]) + 1
            mean, square = _writable(state["exp_avg"], grad), _writable(state["exp_avg_sq"], grad)
        else:
            steps, mean, square = 1, np.zeros_like(grad), np.zeros_like(grad)
        lr, eps, decay = float(group["lr"]), group["eps"], group["weight_decay"]
        settings = _settings(steps, lr, *group["betas"], eps, decay, self._decoupled, grad.dtype)
        weight = np.asarray(parameter.data, order="C")
        if self._compiles and grad.dtype.itemsize in (4, 8):
            out = empty(grad.shape, grad.dtype)
            _adam_loop(weight, grad, mean, square, settings, out, chunks=-(-grad.size // CHUNK))
        else:
            out, mean, square = map(np.asarray, _adam(weight, grad, mean, square, settings))
        self.state[parameter] = {"step": steps, "exp_avg": mean, "exp_avg_sq": square}
        return out


def _writable(moment: Any, like: np.ndarray) -> np.ndarray:
    """The kernel writes moments in place. A loaded one may be read-only, or of another dtype."""
    moment = np.asarray(moment, like.dtype)
    return moment if moment.flags.carray else moment.copy()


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
