"""The activation functions as modules, with PyTorch's names."""

from typing import Any

from mpgraph.nn.module import Module
from mpgraph.tensor import Tensor, functions


class Identity(Module):
    """Its input."""

    def forward(self, x: Any) -> Any:
        return x


class ReLU(Module):
    """`mp.relu`."""

    forward = staticmethod(functions.relu)


class GELU(Module):
    """`mp.gelu`."""

    forward = staticmethod(functions.gelu)


class SiLU(Module):
    """`mp.silu`."""

    forward = staticmethod(functions.silu)


class Softplus(Module):
    """`mp.softplus`."""

    forward = staticmethod(functions.softplus)


class Sigmoid(Module):
    """`mp.sigmoid`."""

    forward = staticmethod(functions.sigmoid)


class Tanh(Module):
    """`mp.tanh`."""

    forward = staticmethod(functions.tanh)


class LeakyReLU(Module):
    """`mp.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Tensor:
        return functions.leaky_relu(x, self.negative_slope)


class ELU(Module):
    """`mp.elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Tensor:
        return functions.elu(x, self.alpha)


class Softmax(Module):
    """`mp.softmax` along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return functions.softmax(x, self.dim)


class LogSoftmax(Softmax):
    """`mp.log_softmax` along the axis `dim`."""

    def forward(self, x: Any) -> Tensor:
        return functions.log_softmax(x, self.dim)
