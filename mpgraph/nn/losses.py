"""Loss functions. `reduction` is "mean", "sum", or "none" for the separate terms."""

from typing import Any

import numpy as np

from mpgraph.csr.ids import as_id_list
from mpgraph.nn.module import Module
from mpgraph.tensor import Tensor, as_tensor
from mpgraph.tensor.functions import clip, log_softmax, softplus, where


def cross_entropy(
    logits: Any, labels: Any, reduction: str = "mean", *, weight: Any = None
) -> Tensor:
    """-log softmax(logits)[label].  logits: (N, classes), labels: (N,) or (N, 1), from 0.

    `weight`, (classes,), scales each term by its label's. The mean then divides by their sum.
    """
    logits, labels = _with_class_labels(logits, labels)
    rows, classes = logits.shape
    is_label = Tensor.borrow(labels[:, None] == np.arange(classes))
    terms = where(is_label, log_softmax(logits), 0)
    count: Any = rows
    if weight is not None:
        weight = _as_weight(weight, "weight").astype(terms.dtype)
        if weight.shape != (classes,):
            raise ValueError(f"weight has shape {weight.shape}, but there are {classes} classes.")
        terms, count = terms * weight, weight[labels].sum()
    if reduction == "mean" and rows:
        if not count:
            raise ValueError("The weights of these labels add up to 0, so the loss has no mean.")
        return (terms * (-1 / count)).sum()
    return _reduced(-terms.sum(1), reduction)


class CrossEntropyLoss(Module):
    """`functional.cross_entropy` as a module."""

    def __init__(self, weight: Any = None, reduction: str = "mean") -> None:
        self.reduction = reduction
        if weight is not None:
            self.register_buffer("weight", weight)

    def forward(self, logits: Any, labels: Any) -> Tensor:
        weight = getattr(self, "weight", None)
        return cross_entropy(logits, labels, self.reduction, weight=weight)


def accuracy(logits: Any, labels: Any) -> float:
    """The share of rows whose largest logit is their label's. A row with a NaN counts as wrong."""
    logits, labels = _with_class_labels(logits, labels)
    if not len(labels):
        raise ValueError("There are no rows, so there is no accuracy.")
    scores = logits.numpy()
    best = scores.argmax(axis=1)  # The first NaN, if there is one.
    return np.mean((best == labels) & ~np.isnan(scores[np.arange(len(best)), best]))


def binary_cross_entropy_with_logits(
    logits: Any, labels: Any, reduction: str = "mean", *, weight: Any = None, pos_weight: Any = None
) -> Tensor:
    """-weight (pos_weight y log sigmoid(x) + (1 - y) log(1 - sigmoid(x))), for y from 0 to 1.

    Both weights broadcast to the shape of the logits x.
    """
    logits, labels = _of_one_shape(logits, labels)
    if np.any((labels.data < 0) | (labels.data > 1)):
        raise ValueError(
            f"The labels run from {labels.data.min()} to {labels.data.max()}, "
            "but must lie between 0 and 1."
        )
    terms = softplus(logits) - logits * labels
    if pos_weight is not None:
        positive = labels * _weight_for(terms, pos_weight, "pos_weight")
        terms = positive * softplus(-logits) + (1 - labels.astype(terms.dtype)) * softplus(logits)
    if weight is not None:
        terms = terms * _weight_for(terms, weight, "weight")
    return _reduced(terms, reduction)


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """(prediction - target) squared."""
    prediction, target = _of_one_shape(prediction, target)
    return _reduced((prediction - target) ** 2, reduction)


def l1_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """|prediction - target|."""
    prediction, target = _of_one_shape(prediction, target)
    return _reduced(abs(prediction - target), reduction)


def huber_loss(prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line beyond."""
    if not delta > 0:
        raise ValueError(f"delta is {delta}, but must be positive.")
    prediction, target = _of_one_shape(prediction, target)
    error = prediction - target
    slope = clip(error, -delta, delta)
    return _reduced(slope * (error - 0.5 * slope), reduction)


def _with_class_labels(logits: Any, labels: Any) -> tuple[Tensor, np.ndarray]:
    logits = as_tensor(logits)
    if logits.ndim != 2:
        raise ValueError(f"logits must have shape [rows, classes], not {logits.shape}.")
    rows, classes = logits.shape
    if classes == 1:
        raise ValueError(
            f"logits has shape {logits.shape}, and a single class is always right. For one score "
            "of yes or no, use binary_cross_entropy_with_logits, and predict logits > 0."
        )
    labels = as_id_list(labels, classes, "labels")
    if len(labels) != rows:
        raise ValueError(f"There are {rows} rows of logits but {len(labels)} labels.")
    return logits, labels


def _as_weight(weight: Any, name: str) -> Tensor:
    weight = as_tensor(weight)
    if len(wrong := weight.data[~np.isfinite(weight.data) | (weight.data < 0)]):
        raise ValueError(f"{name} holds {wrong[0]}, but must be finite and 0 or more.")
    return weight


def _weight_for(terms: Tensor, weight: Any, name: str) -> Tensor:
    weight = _as_weight(weight, name)
    pairs = zip(weight.shape[::-1], terms.shape[::-1])
    if weight.ndim > terms.ndim or any(size not in (1, full) for size, full in pairs):
        raise ValueError(
            f"{name} has shape {weight.shape}, which does not broadcast to the logits' "
            f"{terms.shape}."
        )
    return weight.astype(terms.dtype)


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
