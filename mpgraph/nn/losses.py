"""Loss functions. `reduction` is "mean", "sum", or "none" for the separate terms."""

from typing import Any

import numpy as np

from mpgraph.csr.ids import as_id_list
from mpgraph.tensor import Tensor, as_tensor
from mpgraph.tensor.functions import log_softmax, softplus, where


def cross_entropy(logits: Any, labels: Any, reduction: str = "mean") -> Tensor:
    """-log softmax(logits)[label].  logits: (N, classes), labels: (N,) or (N, 1), from 0."""
    logits = as_tensor(logits)
    if logits.ndim != 2:
        raise ValueError(f"logits must have shape [rows, classes], not {logits.shape}.")
    rows, classes = logits.shape
    labels = as_id_list(labels, classes, "labels")
    if len(labels) != rows:
        raise ValueError(f"There are {rows} rows of logits but {len(labels)} labels.")
    is_label = Tensor.borrow(labels[:, None] == np.arange(classes))
    terms = where(is_label, log_softmax(logits), 0)
    if reduction == "mean" and rows:
        return (terms * (-1 / rows)).sum()
    return _reduced(-terms.sum(1), reduction)


def binary_cross_entropy_with_logits(logits: Any, labels: Any, reduction: str = "mean") -> Tensor:
    """-y log sigmoid(x) - (1 - y) log(1 - sigmoid(x)), for labels y between 0 and 1."""
    logits, labels = _of_one_shape(logits, labels)
    if np.any((labels.data < 0) | (labels.data > 1)):
        raise ValueError(
            f"The labels run from {labels.data.min()} to {labels.data.max()}, "
            "but must lie between 0 and 1."
        )
    return _reduced(softplus(logits) - logits * labels, reduction)


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """(prediction - target) squared."""
    prediction, target = _of_one_shape(prediction, target)
    return _reduced((prediction - target) ** 2, reduction)


def _of_one_shape(prediction: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Broadcasting [N, 1] against [N] would compare every row with every other."""
    prediction, target = as_tensor(prediction), as_tensor(target)
    if prediction.shape != target.shape:
        raise ValueError(
            f"The prediction has shape {prediction.shape} but the target {target.shape}; "
            "reshape one to match the other."
        )
    if prediction.dtype.kind != "f" and target.dtype.kind != "f":  # Integers would wrap around.
        prediction = prediction.astype(float)
    return prediction, target


def _reduced(terms: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return terms
    if reduction == "sum":
        return terms.sum()
    if reduction != "mean":
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
    if not terms.size:
        raise ValueError("The loss was given no rows, so it has no mean.")
    return terms.mean()
