"""The sending side: the `src`, `dst` and `edge` that a send function gets."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from mpgraph.autograd import Tensor, as_tensor
from mpgraph.csr import Topology
from mpgraph.fusion import EdgeValue, Place
from mpgraph.fusion.expr import END_OF


def on_edges(
    feature: Any, topology: Topology, place: int, what: str, label: str = "", keep: bool = True
) -> EdgeValue:
    """A node or edge feature as each edge sees it."""
    try:
        tensor = as_tensor(feature, keep)
    except TypeError as error:
        raise TypeError(f"{what} cannot be sent. {error}") from None
    count = topology.num_edges if place == Place.EDGE else topology.num_nodes[END_OF[place]]
    if tensor.shape[:1] != (count,) and not (isinstance(tensor, EdgeValue) and place == Place.EDGE):
        things, hint = (
            ("edges", "per-node values go in node_feats")
            if place == Place.EDGE
            else ("nodes", "per-edge values go in edge_feat")
        )
        raise ValueError(
            f"{what} has shape {tensor.shape}, but the graph has {count} {things} and it needs a "
            f"row for each; {hint}, and the send function can use shared ones directly."
        )
    return EdgeValue.of(tensor, topology, place, label)


class EdgeFeatures(MutableMapping[Any, Any]):
    """Features as edge values. Each is checked, and copied if need be, only when it is read.

    `tensors` lets both ends share the copy of a feature.
    """

    def __init__(
        self,
        features: Mapping[Any, Any],
        topology: Topology,
        place: int,
        name: str,
        tensors: dict[int, Any],
    ) -> None:
        self._entries, self._unread = dict(features), set(features)
        self._topology, self._place, self._name, self._tensors = topology, place, name, tensors

    def __getitem__(self, key: Any) -> Any:
        if key not in self._entries:
            raise KeyError(
                f"{self._name} has no {key!r}; it has {list(self._entries) or 'no features'}."
            )
        if key in self._unread:
            what = f"{self._name}[{key!r}]"
            self[key] = as_argument(
                self._entries[key], self._topology, self._place, what, self._tensors, str(key)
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
    place: int,
    what: str,
    tensors: dict[int, Any],
    label: str = "",
) -> Any:
    """A mapping of edge values for a mapping of features, and a bare one for a bare array."""
    if isinstance(features, Mapping):
        return EdgeFeatures(features, topology, place, what, tensors)
    label = label or ("w" if place == Place.EDGE else "x")
    if isinstance(features, Tensor):
        return on_edges(features, topology, place, what, label)
    known = tensors.get(id(features))
    value = on_edges(known[0] if known else features, topology, place, what, label)
    tensors[id(features)] = value.expr.source, features  # Held, so that its id is not reused.
    return value
