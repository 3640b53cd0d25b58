"""Layers that need no graph. They work on Tensors and on edge values alike."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mpgraph.autograd.random import generator
from mpgraph.csr.ids import as_count, as_ids
from mpgraph.nn.module import Module, Parameter, Sequential
from mpgraph.tensor import EdgeValue, Tensor, as_tensor, functions, is_sparse

Activation = str | Callable[[Tensor], Tensor] | None
ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid", "tanh")


def activation_function(activation: Activation) -> Callable[[Tensor], Tensor] | None:
    """The function that a layer's `activation` argument names, or is."""
    if isinstance(activation, type):
        raise TypeError(f"The activation is a class; pass an instance, {activation.__name__}().")
    if activation is None or callable(activation):
        return activation
    if activation not in ACTIVATIONS:
        raise ValueError(
            f"There is no activation {activation!r}; "
            f"pass a function, or one of {', '.join(ACTIVATIONS)}."
        )
    return getattr(functions, activation)


def activate(x: Tensor, activation: Activation) -> Tensor:
    function = activation_function(activation)
    return x if function is None else function(x)


def glorot(*shape: int) -> Parameter:
    """Uniform weights that keep the variance between the last two axes (Glorot and Bengio 2010)."""
    sizes = [as_count(size, "A layer's size", least=1) for size in shape]
    return uniform(math.sqrt(6 / sum(sizes[-2:])), *sizes)


def uniform(bound: float, *shape: int) -> Parameter:
    return Parameter(generator().uniform(-bound, bound, shape))


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def check_width(shape: tuple[int, ...], weight: Tensor) -> None:
    if shape and shape[-1] != weight.shape[0]:
        fix = f"make the layer with an input size of {shape[-1]}"
        if len(shape) == 1:
            fix = "one number for each row needs an axis of its own: x[:, None]"
        raise ValueError(
            f"This layer takes rows of {weight.shape[0]} numbers, but got shape {shape}; {fix}."
        ) from None


def narrows(x: Any, weight: Tensor) -> bool:
    """Whether `x @ weight` is less to send than `x`. A sum or a mean can take either."""
    check_width(x.shape, weight)
    return is_sparse(x) or weight.shape[0] > weight.shape[1]


class Linear(Module):
    """x @ weight + bias, with `weight` of shape [in_features, out_features]. x may be sparse."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight = glorot(in_features, out_features)
        self.bias = Parameter(np.zeros(self.weight.shape[1])) if bias else None

    def forward(self, x: Any) -> Tensor:
        try:
            product = functions.matmul(x, self.weight)
        except ValueError:
            check_width(np.shape(x), self.weight)
            raise
        return add_bias(product, self.bias)


class MLP(Sequential):
    """Linear layers from each of `sizes` to the next, with `activation` between them.

    `MLP([8, 32, 4])` is `Sequential(Linear(8, 32), mp.relu, Linear(32, 4))`.
    """

    def __init__(
        self, sizes: Iterable[int], activation: Activation = "relu", bias: bool = True
    ) -> None:
        widths = list(sizes) if isinstance(sizes, Iterable) else []
        if len(widths) < 2:
            raise ValueError(
                f"An MLP takes a list of two or more sizes, such as [8, 32, 4], not {sizes!r}."
            )
        between = activation_function(activation)
        super().__init__()
        for inputs, outputs in itertools.pairwise(widths):
            if len(self) and between is not None:
                self.append(between)
            self.append(Linear(inputs, outputs, bias))


class GRUCell(Module):
    """One step of a gated recurrent unit (Cho et al. 2014), with PyTorch's names and layout.

    The new state is (1 - z) tanh(W_n x + r (U_n h)) + z h, where r = sigmoid(W_r x + U_r h) and
    z = sigmoid(W_z x + U_z h). Each product has a bias.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        self.input_size = as_count(input_size, "input_size", least=1)
        self.hidden_size = as_count(hidden_size, "hidden_size", least=1)
        bound, gates = self.hidden_size**-0.5, 3 * self.hidden_size
        self.weight_ih = uniform(bound, gates, self.input_size)
        self.weight_hh = uniform(bound, gates, self.hidden_size)
        self.bias_ih = uniform(bound, gates) if bias else None
        self.bias_hh = uniform(bound, gates) if bias else None

    def forward(self, x: Any, h: Any = None) -> Tensor:
        """x: (rows, input_size), h: (rows, hidden_size) or None for zeros. To the new h."""
        x = as_tensor(x)
        shape = (*x.shape[:-1], self.hidden_size)
        h = as_tensor(np.zeros(shape, self.weight_hh.dtype) if h is None else h)
        if x.shape[-1:] != (self.input_size,) or h.shape != shape:
            raise ValueError(
                f"This GRUCell takes the shapes (rows, {self.input_size}) and "
                f"(rows, {self.hidden_size}), but got {x.shape} and {h.shape}."
            )
        x_reset, x_keep, x_new = self._gates(x, self.weight_ih, self.bias_ih)
        h_reset, h_keep, h_new = self._gates(h, self.weight_hh, self.bias_hh)
        new = functions.tanh(x_new + functions.sigmoid(x_reset + h_reset) * h_new)
        return new + functions.sigmoid(x_keep + h_keep) * (h - new)

    def _gates(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> list[Tensor]:
        parts = [slice(i * self.hidden_size, (i + 1) * self.hidden_size) for i in range(3)]
        return [add_bias(x @ weight[i].T, None if bias is None else bias[i]) for i in parts]


class Dropout(Module):
    """`mp.dropout` with probability `p` while training; nothing after `eval()`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: Any) -> Tensor:
        return functions.dropout(x, self.p, self.training)


class LayerNorm(Module):
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis (Ba et al. 2016)."""

    def __init__(self, size: int, eps: float = 1e-5) -> None:
        self.weight = Parameter(np.ones(size))
        self.bias = Parameter(np.zeros(size))
        self.eps = eps

    def forward(self, x: Any) -> Tensor:
        x, shape = as_tensor(x), self.weight.shape
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"This LayerNorm has size {shape}, but its input has shape {x.shape}.")
        axes = tuple(range(-self.weight.ndim, 0))
        centred = x - x.mean(axes, keepdims=True)
        variance = (centred * centred).mean(axes, keepdims=True)
        return centred * (variance + self.eps) ** -0.5 * self.weight + self.bias


class Embedding(Module):
    """A learned row for each id, starting from the standard normal distribution."""

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.weight = Parameter(generator().standard_normal((num_embeddings, embedding_dim)))

    def forward(self, ids: Any) -> Tensor:
        return _looked_up(self.weight, ids, "An Embedding's input")


class TypedLinear(Module):
    """x[i] @ weight[kind[i]]: a matrix for each type, with `weight` of shape [types, in, out]."""

    def __init__(self, inputs: int, outputs: int, num_types: int) -> None:
        self.weight = glorot(num_types, inputs, outputs)

    def forward(self, x: Any, kind: Any) -> Tensor:
        """x: (rows, inputs), kind: (rows,) or (rows, 1). To (rows, outputs)."""
        x, matrices = as_tensor(x), _looked_up(self.weight, kind, "A TypedLinear's kind")
        if x.ndim != 2 or matrices.size != len(x) * self.weight.size // len(self.weight):
            raise ValueError(
                f"x has shape {x.shape} and kind {np.shape(kind)}, but x needs two axes and kind "
                "one number for each of its rows."
            )
        product = x.unsqueeze(1) @ matrices.reshape(len(x), *self.weight.shape[1:])
        return product.squeeze(1)


def _looked_up(table: Tensor, ids: Any, name: str) -> Tensor:
    """`table[ids]`, where a negative id is a mistake, and does not count from the end."""
    checked = as_ids(ids, len(table), name)
    if isinstance(ids, EdgeValue):
        return table[ids.astype(int)]
    return table[checked]
