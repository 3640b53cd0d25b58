"""The edge feature that a sampler or a walk draws by."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from mpgraph.graph.features import as_dense, checked_features
from mpgraph.tensor import Tensor

HUGE = np.float64(1e290)  # Up to this, no sum of weights overflows.


def check_weight_name(name: Any, names: list[Any]) -> None:
    """Refuse a `weight=` that is not one of the edge features `names`."""
    if isinstance(name, Tensor) or not isinstance(name, Hashable):
        raise TypeError(
            f"weight is the name of an edge feature, not a {type(name).__name__}; "
            "set graph.edge_feat['w'] and pass weight='w'."
        )
    if name not in names:
        raise KeyError(f"weight is {name!r}, but the edge features are {names}.")


def sampling_weights(graph: Any, name: Any) -> np.ndarray:
    """`graph.edge_feat[name]` as contiguous `[E]` floats, none of them negative or NaN."""
    check_weight_name(name, list(graph.edge_feat))
    feature = checked_features({name: graph.edge_feat[name]}, graph.num_edges, "edge_feat")[name]
    if feature.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"edge_feat[{name!r}] has shape {feature.shape}, but a weight is one number an edge."
        )
    values = as_dense(feature).reshape(-1)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"edge_feat[{name!r}] holds {values.dtype}, but a weight is a real number.")
    dtype = np.float32 if values.dtype == np.float32 else np.float64
    weights = np.require(values, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) <= HUGE):
        e = np.argmin((weights >= 0) & (weights <= HUGE))
        raise ValueError(
            f"edge_feat[{name!r}] is {weights[e]:g} at edge {e}, but a weight to draw by must not "
            f"be negative, NaN or infinite (above {HUGE:g})."
        )
    return weights
