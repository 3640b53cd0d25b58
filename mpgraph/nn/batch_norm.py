"""Batch normalisation, over the rows of nodes or of edges."""

from typing import Any

import numpy as np

from mpgraph.compiler.run import compute
from mpgraph.csr.ids import as_count
from mpgraph.distributed import sum_over_ranks
from mpgraph.distributed.world import joined
from mpgraph.nn.module import Module, Parameter
from mpgraph.tensor import Tensor, as_tensor
from mpgraph.tensor.functions import maximum


class BatchNorm(Module):
    """(x - mean) / sqrt(variance + eps) * weight + bias, per feature (Ioffe and Szegedy 2015).

    In training the mean and variance are those of all rows; inside a message, of all edges. After
    `eval()` they are the buffers `running_mean` and `running_var`. Once a `DistGraph` has been
    loaded, the rows are those of all ranks.

    Args:
        momentum: The share of each batch in the running statistics. None makes them averages.
        affine: Whether there are a weight and a bias.
        track_running_stats: If False, `eval()` too uses the statistics of its input.
    """

    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        width: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        if not eps >= 0:
            raise ValueError(f"eps is {eps}, but must be 0 or more.")
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"momentum is {momentum}, but must be from 0 to 1, or None.")
        self.width = as_count(width, "A BatchNorm's width", least=1)
        self.eps, self.momentum, self.track_running_stats = eps, momentum, track_running_stats
        self.weight = Parameter(np.ones(self.width)) if affine else None
        self.bias = Parameter(np.zeros(self.width)) if affine else None
        if track_running_stats:
            self.register_buffer("running_mean", np.zeros(self.width, np.float32))
            self.register_buffer("running_var", np.ones(self.width, np.float32))
            self.register_buffer("num_batches_tracked", 0)

    def forward(self, x: Any) -> Tensor:
        """(rows, width) or (rows, width, ...), to the same shape."""
        x = as_tensor(x)
        if x.shape[1:2] != (self.width,):
            raise ValueError(
                f"This BatchNorm takes the shape (rows, {self.width}), but got {x.shape}."
            )
        dtype = np.float64 if x.dtype == np.float64 else np.float32
        # Large integers, such as timestamps, fit float32 only once they are centred.
        x = x.astype(np.promote_types(x.dtype, np.float32))
        if self.track_running_stats and not self.training:
            shifted = x - _as_feature_of(x, self.running_mean)
            offset, variance = 0, self.running_var.astype(x.dtype)
        else:
            shifted, offset, variance = self._from_batch(x)
        scale = (variance + self.eps) ** -0.5
        scale = scale if self.weight is None else scale * self.weight
        shift = (0 if self.bias is None else self.bias) - offset * scale
        out = shifted * _as_feature_of(x, scale) + _as_feature_of(x, shift)
        return out if x.dtype == dtype else out.astype(dtype)

    def _from_batch(self, x: Tensor) -> tuple[Tensor, Any, Tensor]:
        """x minus a constant near its mean, and the mean and the variance of that.

        Squares of x itself would cancel where the mean is large. Any constant gives the same
        result, so it needs no gradient, and the rounding of the first mean does not matter.
        """
        count = int(_on_all_ranks(x.size // self.width))
        if count == 1:
            raise ValueError(
                f"BatchNorm got one row, shape {x.shape}, which has no variance. Train on larger "
                "batches, or call .eval() to use the running statistics."
            )
        centre = _feature_means(x, count).detach()
        shifted = x - _as_feature_of(x, centre)
        offset = _feature_means(shifted, count)
        variance = maximum(_feature_means(shifted * shifted, count) - offset * offset, 0)
        if self.track_running_stats and count:
            compute([offset.node, variance.node])  # In one pass.
            unbiased = variance.numpy() * (count / (count - 1))
            self._track(centre.numpy() + offset.numpy(), unbiased)
        return shifted, offset, variance

    def _track(self, mean: np.ndarray, variance: np.ndarray) -> None:
        self.num_batches_tracked = batches = self.num_batches_tracked.item() + 1
        share = 1 / batches if self.momentum is None else self.momentum
        self.running_mean = (1 - share) * self.running_mean.numpy() + share * mean
        self.running_var = (1 - share) * self.running_var.numpy() + share * variance


def _feature_means(x: Tensor, count: int) -> Tensor:
    """The mean over every axis but 1; 0 without rows."""
    return _on_all_ranks(x.sum((0, *range(2, x.ndim)))) / max(count, 1)


def _on_all_ranks(total: Any) -> Any:
    job = joined()
    return sum_over_ranks(total) if job and job.has_part else total


def _as_feature_of(x: Tensor, values: Tensor) -> Tensor:
    """A value for each feature, lined up with axis 1 of `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 2))
