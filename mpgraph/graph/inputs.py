"""The sending side: the `src`, `dst` and `edge` that a send function gets."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from mpgraph.csr import Topology
from mpgraph.tensor import EdgeValue, Tensor, as_tensor


def _sendable(feature: Any, what: str, keep: bool = True) -> Tensor:
    try:
        return as_tensor(feature, keep)
    except TypeError as error:
        raise TypeError(f"{what} cannot be sent. {error}") from None


def on_edges(
    feature: Any, topology: Topology, end: str | None, what: str, label: str = "", keep: bool = True
) -> EdgeValue:
    """A feature of the nodes at `end`, or with None of the edges, as each edge sees it."""
    tensor = _sendable(feature, what, keep)
    count = topology.num_edges if end is None else topology.num_nodes[end]
    if tensor.shape[:1] != (count,) and not (isinstance(tensor, EdgeValue) and end is None):
        things, hint = (
            ("edges", "per-node values go in node_feats")
            if end is None
            else ("nodes", "per-edge values go in edge_feat")
        )
        raise ValueError(
            f"{what} has shape {tensor.shape}, but the graph has {count} {things} and it needs a "
            f"row for each; {hint}, and the send function can use shared ones directly."
        )
    return EdgeValue.of(tensor, topology, end, label)


class EdgeFeatures(MutableMapping[Any, Any]):
    """Features as edge values. Each is checked, and copied if need be, only when it is read.

    `tensors` lets both ends share the copy of a feature.
    """

    def __init__(
        self,
        features: Mapping[Any, Any],
        topology: Topology,
        end: str | None,
        name: str,
        tensors: dict[int, Any],
    ) -> None:
        self._entries, self._unread = dict(features), set(features)
        self._topology, self._end, self._name, self._tensors = topology, end, name, tensors

    def __getitem__(self, key: Any) -> Any:
        if key not in self._entries:
            raise KeyError(
                f"{self._name} has no {key!r}; it has {list(self._entries) or 'no features'}."
            )
        if key in self._unread:
            what = f"{self._name}[{key!r}]"
            self[key] = as_argument(
                self._entries[key], self._topology, self._end, what, self._tensors, str(key)
            )
        return self._entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[key] = value
        self._unread.discard(key)

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, self))})"

    def numeric(self) -> dict[Any, Any]:
        """All that can be a message. A graph's own features may include names, which cannot."""
        kinds = {
            key: getattr(getattr(x, "dtype", None), "kind", "f") for key, x in self._entries.items()
        }
        return {key: self[key] for key, kind in kinds.items() if kind in "biufc"}


def as_argument(
    features: Any,
    topology: Topology,
    end: str | None,
    what: str,
    tensors: dict[int, Any],
    label: str = "",
) -> Any:
    """A mapping of edge values for a mapping of features, and a bare one for a bare array."""
    if isinstance(features, Mapping):
        return EdgeFeatures(features, topology, end, what, tensors)
    label = label or ("w" if end is None else "x")
    if isinstance(features, Tensor):
        return on_edges(features, topology, end, what, label)
    if id(features) not in tensors:  # It is held too, so that its id is not reused.
        tensors[id(features)] = _sendable(features, what), features
    return on_edges(tensors[id(features)][0], topology, end, what, label)
