"""The table of spellings: each of torch's operations that can be fused, in terms of ours.

A row's function takes torch's arguments under torch's names, with our Tensors in place of torch's.
An argument that it lacks, such as `out=`, leaves the call to torch. Gradients are torch's too: at a
tie, `maximum` and `amax` share theirs.
"""

import math
import operator
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from mpgraph.autograd import ops
from mpgraph.autograd.random import seeded_by
from mpgraph.autograd.spelling import as_sizes, clip
from mpgraph.tensor import EdgeValue, Tensor, functions
from mpgraph.tensor.indexing import keeps_every_row
from mpgraph.torch import scatters
from mpgraph.torch.bridge import torch_seed
from mpgraph.torch.edges import End
from mpgraph.torch.inputs import DTYPES, Unknown

SAME: Any = object()  # What a row returns where torch returns its very operand.


class Axes(Enum):
    """Which axes an operation tells apart."""

    NONE = auto()
    LAST = auto()
    ANY = auto()


class Spelling(NamedTuple):
    """One row.

    Attributes:
        is_view: Whether torch's result may share its operand's memory.
        takes_ids: Whether a row of the `edge_index` arrives as an `End`.
        casts: Whether its result may have a dtype of its own.
    """

    function: Callable[..., Any]
    axes: Axes = Axes.ANY
    is_view: bool = False
    takes_ids: bool = False
    casts: bool = False
    in_place: bool = False


SPELLINGS: dict[Any, Spelling] = {}
EVERYWHERE = torch, torch.Tensor, F


def spell(names: str, function: Any, homes: Any = EVERYWHERE, **facts: Any) -> None:
    """Add the functions and methods of these names, and their forms in place, such as `relu_`."""
    for home in homes:
        for name in names.split():
            for suffix in ("", "_"):
                if theirs := getattr(home, name + suffix, None):
                    SPELLINGS[theirs] = Spelling(function, in_place=bool(suffix), **facts)


def elementwise(names: str, function: Any, homes: Any = EVERYWHERE) -> None:
    spell(names, function, homes, axes=Axes.NONE)


def unary(names: str, function: Any) -> None:
    elementwise(names, lambda input: function(input))


def binary(names: str, function: Any) -> None:
    elementwise(names, lambda input, other: function(input, other))


# ---- Arithmetic


def _divide(input: Any, other: Any) -> Tensor:
    weights = scatters.as_softmax(input, other)
    return input / other if weights is None else weights


def _clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if any(getattr(bound, "requires_grad", False) for bound in (min, max)):
        raise Unknown("its bounds need a gradient")
    return clip(input, min, max)


def _sharing_ties(op: ops.Op) -> Callable[[Any, Any], Tensor]:
    def function(a: Any, b: Any) -> Tensor:
        if not (isinstance(a, Tensor) and isinstance(b, Tensor) and a.dtype.kind == "f"):
            raise Unknown("it is not the elementwise form, on floats")
        return ops.where(a == b, a / 2 + b / 2, op(a, b))

    return function


elementwise(
    "add", lambda input, other, *, alpha=1: input + (other if alpha == 1 else other * alpha)
)
elementwise(
    "sub subtract",
    lambda input, other, *, alpha=1: input - (other if alpha == 1 else other * alpha),
)
binary("mul multiply", operator.mul)
binary("div divide true_divide", _divide)
binary("__rsub__", lambda a, b: b - a)
binary("__rdiv__ __rtruediv__", lambda a, b: b / a)
binary("__rpow__", lambda a, b: b**a)
binary("remainder __mod__", operator.mod)
binary("maximum max", _sharing_ties(ops.maximum))
binary("minimum min", _sharing_ties(ops.minimum))
binary("atan2 arctan2", np.arctan2)
elementwise("pow __pow__", lambda input, exponent: input**exponent)
elementwise("clamp clip", _clamp)
elementwise("clamp_min", lambda input, min: _clamp(input, min))
elementwise("clamp_max", lambda input, max: _clamp(input, None, max))
elementwise("where", lambda condition, input, other: ops.where(condition, input, other), [torch])
elementwise(
    "where", lambda input, condition, other: ops.where(condition, input, other), [torch.Tensor]
)
elementwise("masked_fill", lambda input, mask, value: ops.where(mask, value, input))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    binary(f"{_name} __{_name}__", getattr(operator, _name))
for _name in ("and", "or", "xor"):
    binary(f"bitwise_{_name} __{_name}__", getattr(operator, f"__{_name}__"))
unary("bitwise_not __invert__", operator.invert)
unary("neg negative", operator.neg)
unary("abs absolute", abs)
unary("square", lambda x: x * x)
unary("rsqrt", lambda x: x**-0.5)
unary("reciprocal", lambda x: 1 / x)
unary("acos arccos", np.arccos)
unary("round", np.rint)
for _name in "exp expm1 log log1p log2 log10 sqrt sin cos tanh floor ceil isnan".split():  # noqa: SIM905
    unary(_name, getattr(np, _name))


# ---- Layers


def _softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    if threshold < 20:  # From 20 on, softplus is within 1e-10 of the line that torch switches to.
        raise Unknown("its threshold is below 20")
    return ops.softplus(input) if beta == 1 else ops.softplus(input * beta) / beta


def _gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return ops.gelu(input)
    return input / 2 * (1 + ops.tanh(math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)))


def _prelu(input: Tensor, weight: Tensor) -> Tensor:
    slope = weight.reshape(() if weight.size == 1 else (-1, *[1] * (input.ndim - 2)))
    return ops.leaky_relu(input, slope)


def _hardtanh(input: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    """Unlike `clamp`, it has no gradient at its bounds."""
    return ops.where(input <= min_val, min_val, ops.where(input >= max_val, max_val, input))


def _dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    with seeded_by(torch_seed):
        return functions.dropout(input, p) if training and p else SAME


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return input @ weight.T if bias is None else input @ weight.T + bias


def _layer_norm(
    input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    if input.shape[-len(normalized_shape) :] != tuple(normalized_shape):
        raise Unknown("its input has another shape")
    axes = tuple(range(-len(normalized_shape), 0))
    centred = input - input.mean(axes, keepdims=True)
    out = centred * ((centred * centred).mean(axes, keepdims=True) + eps) ** -0.5
    out = out if weight is None else out * weight
    return out if bias is None else out + bias


def _embedding(input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if any(options.get(name) for name in ("max_norm", "scale_grad_by_freq", "sparse")):
        raise Unknown("it has one of the rarer options")
    if options.get("padding_idx") is not None or not input.is_per_edge or input.data.min() < 0:
        raise Unknown("it has a padding index, or ids that are not an edge's")
    return weight[input]


def _minus_largest(input: Tensor, dim: Any, options: dict[str, Any]) -> Tensor:
    if dim is None or options.get("dtype"):
        raise Unknown("it has no dim, or has a dtype")
    return input - ops.detach(input).max(dim, keepdims=True)


def _softmax(input: Tensor, dim: Any = None, **options: Any) -> Tensor:
    raw = ops.exp(_minus_largest(input, dim, options))
    return raw / raw.sum(dim, keepdims=True)


def _log_softmax(input: Tensor, dim: Any = None, **options: Any) -> Tensor:
    shifted = _minus_largest(input, dim, options)
    return shifted - ops.log(ops.exp(shifted).sum(dim, keepdims=True))


unary("relu", ops.relu)
unary("sigmoid", ops.sigmoid)
unary("silu", ops.silu)
unary("logsigmoid", lambda x: -ops.softplus(-x))
unary("mish", lambda x: x * ops.tanh(ops.softplus(x)))
unary("selu", lambda x: ops.elu(x, 1.6732632423543772) * 1.0507009873554805)
unary("relu6", lambda x: _hardtanh(x, 0, 6))
elementwise("hardtanh", _hardtanh)
elementwise("leaky_relu", lambda input, negative_slope=0.01: ops.leaky_relu(input, negative_slope))
elementwise("elu", lambda input, alpha=1.0: ops.elu(input, alpha))
elementwise("softplus", _softplus)
elementwise("gelu", _gelu)
elementwise("dropout", _dropout, [F])
spell("prelu", _prelu)
spell("linear", _linear, axes=Axes.LAST)
spell("layer_norm", _layer_norm, [F])
spell("embedding", _embedding, [F], takes_ids=True)
spell("softmax", _softmax)
spell("log_softmax", _log_softmax)


# ---- Along axes


def _dims(dim: Any) -> Any:
    """To torch, an empty list means all axes."""
    return dim if isinstance(dim, int) else tuple(dim or ()) or None


def _fold(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, dim=None, keepdim=False: function(input, _dims(dim), keepdims=keepdim)


def _extreme(plain: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The mean of the values that tie for the first place."""

    def function(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
        wins = x == plain(ops.detach(x), axis, keepdims=True)
        return ops.where(wins, x, 0).sum(axis, keepdims) / wins.astype(x.dtype).sum(axis, keepdims)

    return _fold(function)


def _norm(input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, **rest: Any) -> Tensor:
    p = 2 if p in ("fro", None) else p
    if p not in (1, 2) or any(value is not None for value in rest.values()):
        raise Unknown("it is not the 1-norm or the 2-norm")
    total = (abs(input) if p == 1 else input * input).sum(_dims(dim), keepdim)
    return total if p == 1 else ops.flat_sqrt(total)


def _linalg_norm(input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Tensor:
    if not isinstance(dim, int):
        raise Unknown("it is the norm of a matrix")
    return _norm(input, ord, dim, keepdim)


def _normalize(
    input: Tensor, p: float = 2, dim: Any = 1, eps: float = 1e-12, **rest: Any
) -> Tensor:
    return input / ops.maximum(_norm(input, p, dim, True, **rest), eps)


def _variance(
    input: Tensor, dim: Any, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Tensor:
    if isinstance(dim, bool):
        raise Unknown("it has no dim")
    ddof = int(unbiased) if correction is None else correction
    return np.var(input, _dims(dim), ddof=ddof, keepdims=keepdim)


def _cross(input: Tensor, other: Tensor, dim: int) -> Tensor:
    return np.cross(input, other, axis=dim)  # type: ignore[return-value]


def _einsum(equation: str, *operands: Any) -> Tensor:
    return np.einsum(
        equation, *(operands[0] if isinstance(operands[0], list | tuple) else operands)
    )


spell("sum", _fold(Tensor.sum))
spell("mean", _fold(Tensor.mean))
spell("amax", _extreme(Tensor.max))
spell("amin", _extreme(Tensor.min))
spell("var", _variance)
spell("std", lambda *args, **options: ops.flat_sqrt(_variance(*args, **options)))
spell("cumsum", lambda input, dim: input.cumsum(dim))
spell("norm", _norm)
spell("norm vector_norm", _linalg_norm, [torch.linalg])
spell("normalize", _normalize)
spell("cross", _cross)
spell("cross", lambda input, other, *, dim=-1: _cross(input, other, dim), [torch.linalg])
spell("matmul mm bmm __matmul__", lambda input, other: input @ other)
spell("__rmatmul__", lambda input, other: other @ input)
spell("einsum", _einsum)


# ---- Moving values


def _view(names: str, function: Any, **facts: Any) -> None:
    spell(names, function, is_view=True, **facts)
    for home in EVERYWHERE:  # In place, these change a tensor's shape.
        for name in names.split():
            SPELLINGS.pop(getattr(home, name + "_", None), None)


def _squeeze(input: Tensor, dim: Any = None) -> Tensor:
    return input.squeeze([i for i in input._axes(dim) if input.shape[i] == 1])


def _flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    [first], [last] = input._axes(start_dim), input._axes(end_dim)
    return input.reshape(*input.shape[:first], -1, *input.shape[last + 1 :])


def _unflatten(input: Tensor, dim: int, sizes: Any) -> Tensor:
    [axis] = input._axes(dim)
    return input.reshape(*input.shape[:axis], *sizes, *input.shape[axis + 1 :])


def _expand(input: Tensor, *size: Any) -> Any:
    sizes = as_sizes(size)
    old = (1,) * (len(sizes) - input.ndim) + input.shape
    return np.broadcast_to(input, [have if n == -1 else n for have, n in zip(old, sizes)])


def _repeat_interleave(input: Tensor, repeats: int, dim: int) -> Any:
    return np.repeat(input, operator.index(repeats), dim)


def _getitem(input: Tensor, key: Any) -> Tensor:
    if isinstance(key, End) or (isinstance(key, EdgeValue) and key.dtype.kind == "i"):
        return scatters.index_select(input, 0, key)
    parts = key if isinstance(key, tuple) else (key,)
    if not all(x is None or x is Ellipsis or type(x) in (int, slice) for x in parts):
        raise Unknown("it picks by a tensor or a list")
    if input.is_per_edge and not keeps_every_row(parts, input.ndim):
        raise Unknown("it does not keep one row per edge")
    return input[key]


def _to(input: Tensor, *args: Any, **options: Any) -> Tensor:
    dtype = input.dtype
    for x in (*args, *options.values()):
        if x in DTYPES:
            dtype = DTYPES[x]
        elif x is not None and str(x) != "cpu":
            raise Unknown(f"it converts to {x}")
    return SAME if dtype == input.dtype else input.astype(dtype)


_view("view reshape", lambda input, *shape: input.reshape(*shape))
_view("unsqueeze", lambda input, dim: input.unsqueeze(dim))
_view("squeeze", _squeeze)
_view("flatten", _flatten)
_view("unflatten", _unflatten)
_view("permute", lambda input, *dims: input.transpose(*dims))
_view("transpose swapaxes", lambda input, dim0, dim1: input.swapaxes(dim0, dim1))
_view("expand broadcast_to", _expand)
_view("contiguous", lambda input: input, axes=Axes.NONE)
_view("detach", ops.detach, axes=Axes.NONE)
_view("__getitem__", _getitem, takes_ids=True)
unary("clone", lambda x: x)
unary("cpu", lambda x: SAME)
spell("cat concat concatenate", lambda tensors, dim=0: functions.concat(tensors, dim))
spell("stack", lambda tensors, dim=0: functions.stack(tensors, dim))
spell("repeat", lambda input, *repeats: np.tile(input, as_sizes(repeats)))
spell("repeat_interleave", _repeat_interleave)
spell("to", _to, axes=Axes.NONE, casts=True)
for _name, _dtype in {"float": torch.float32, "double": torch.float64}.items():
    spell(_name, lambda x, to=_dtype: _to(x, to), [torch.Tensor], axes=Axes.NONE, casts=True)

spell("new_zeros", scatters.new_zeros, takes_ids=True)
# Importing PyG replaces `torch.index_select` by a function that calls the original.
spell(
    "index_select",
    scatters.index_select,
    [torch._C._VariableFunctions, torch.Tensor],
    takes_ids=True,
)
spell("scatter_add", scatters.scatter_add, takes_ids=True)
spell("scatter_reduce", scatters.scatter_reduce, takes_ids=True)
spell("index_add", scatters.index_add, takes_ids=True)


# ---- Spelled in torch's own words. These get torch's tensors.


def _split(x: torch.Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[torch.Tensor, ...]:
    sizes, length = split_size_or_sections, x.shape[dim]
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    if sum(sizes) != length or dim % x.ndim == 0:
        raise Unknown("it does not split the features")
    before, stops = [slice(None)] * (dim % x.ndim), np.cumsum(sizes).tolist()
    return tuple(x[(*before, slice(stop - n, stop))] for n, stop in zip(sizes, stops))


def _batch_norm(
    x: torch.Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    widths = {y.shape for y in (running_mean, running_var, weight, bias) if y is not None}
    if x.ndim != 2 or len(x) < 2 or widths - {x.shape[1:]}:
        raise Unknown("its input is not rows of features")
    mean, variance = running_mean, running_var
    if training:
        mean = x.mean(0)
        variance = (x - mean).square().mean(0)
        if running_mean is not None:
            running_mean.lerp_(mean.detach().clone(), momentum)
            running_var.lerp_(variance.detach() * (len(x) / (len(x) - 1)), momentum)
    scale = (variance + eps).rsqrt()
    out = (x - mean) * (scale if weight is None else scale * weight)
    return out if bias is None else out + bias


def _cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> torch.Tensor:
    if x1.shape != x2.shape:
        raise Unknown("its operands differ in shape")
    return (F.normalize(x1, dim=dim, eps=eps) * F.normalize(x2, dim=dim, eps=eps)).sum(dim)


COMPOSED: dict[Any, Callable[..., Any]] = {
    F.batch_norm: _batch_norm,
    F.cosine_similarity: _cosine_similarity,
    torch.Tensor.expand_as: lambda x, other: x.expand(other.shape),
    torch.Tensor.view_as: lambda x, other: x.view(other.shape),
    torch.Tensor.reshape_as: lambda x, other: x.reshape(other.shape),
    torch.Tensor.type_as: lambda x, other: x.to(other.device, other.dtype),
}
for _home in (torch, torch.Tensor):
    COMPOSED[_home.split] = _split
    COMPOSED[_home.chunk] = lambda x, chunks, dim=0: _split(x, -(-x.shape[dim] // chunks), dim)
    COMPOSED[_home.unbind] = lambda x, dim=0: tuple(y.squeeze(dim) for y in _split(x, 1, dim))

# These need a tensor's shape and dtype, but not its values.
METADATA = {
    *(
        getattr(torch.Tensor, name).__get__
        for name in ("shape", "dtype", "device", "layout", "ndim")
    ),
    *(getattr(torch.Tensor, name).__get__ for name in ("requires_grad", "is_cuda", "is_cpu")),
    *(getattr(torch.Tensor, name).__get__ for name in ("is_sparse", "is_nested", "is_meta")),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "numel", "__len__", "__hash__")),
    *(home.is_floating_point for home in (torch, torch.Tensor)),
    *(home.is_complex for home in (torch, torch.Tensor)),
}
SHAPE_ONLY = {
    *(
        getattr(torch.Tensor, f"new_{name}")
        for name in ("zeros", "ones", "full", "empty", "tensor")
    ),
    *(
        getattr(torch, f"{name}_like")
        for name in ("zeros", "ones", "full", "empty", "rand", "randn")
    ),
}
