"""The sending side: the `src`, `dst` and `edge` that a send function gets."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any

from mpgraph.csr import Topology
from mpgraph.graph.mistakes import ValuesByName
from mpgraph.tensor import EdgeValue, Tensor, as_tensor
from mpgraph.tensor.foreign import is_torch, torch_side


def sendable(feature: Any, what: str, keep: bool = True) -> Tensor:
    try:
        return as_tensor(feature, keep)
    except TypeError as error:
        hint = ""
        if isinstance(feature, str):
            hint = f" Pass the values, not their name: g.node_feat[{feature!r}]."
        elif callable(feature):
            hint = " A message function goes first in g.send(function, features)."
        raise TypeError(f"{what} cannot be sent. {error}{hint}") from None


def on_edges(
    feature: Any, topology: Topology, end: str | None, what: str, label: str = "", keep: bool = True
) -> EdgeValue:
    """A feature of the nodes at `end`, or with None of the edges, as each edge sees it."""
    if is_torch(feature):
        return torch_side().call(on_edges, feature, topology, end, what, label)
    tensor = sendable(feature, what, keep)
    if not (isinstance(tensor, EdgeValue) and end is None):
        check_rows(tensor.shape, topology, end, what)
    return EdgeValue.of(tensor, topology, end, label)


def check_rows(shape: tuple[int, ...], topology: Topology, end: str | None, what: str) -> None:
    count = topology.num_edges if end is None else topology.num_nodes[end]
    if shape[:1] != (count,):
        things, hint = (
            ("edges", "per-node values go in node_feats")
            if end is None
            else ("nodes", "per-edge values go in edge_feat")
        )
        raise ValueError(
            f"{what} has shape {tuple(shape)}, but the graph has {count} {things} and it needs a "
            f"row for each; {hint}, and the send function can use shared ones directly."
        )


class EdgeFeatures(ValuesByName, MutableMapping[Any, Any]):
    """Features as edge values. Each is checked, and copied if need be, only when it is read."""

    def __init__(self, features: Mapping[Any, Any], name: str, convert: Callable[..., Any]) -> None:
        self._entries, self._unread = dict(features), set(features)
        self._name, self._convert = name, convert
        self.variable = name.replace("_feat", "", 1)

    def __getitem__(self, key: Any) -> Any:
        try:
            self._entries[key]
        except (KeyError, TypeError):  # A slice cannot be a key.
            hint = self.pick_one()
            if isinstance(key, str):
                hint = (
                    "src and dst read the node features, and edge reads the edge features: "
                    "g.send(function, {'h': x}, edge_feat={'w': w})."
                )
            found = list(self._entries) or "no features"
            raise KeyError(f"{self._name} has no {key!r}; it has {found}. {hint}") from None
        if key in self._unread:
            self[key] = self._convert(self._entries[key], f"{self._name}[{key!r}]", str(key))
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


def send_arguments(
    topology: Topology, src: Any, dst: Any, edge: Any, spread: Callable[..., Any] = on_edges
) -> tuple[Any, Any, Any]:
    """For each, a mapping of edge values for a mapping of features, or a bare one for an array."""
    shared: tuple[Topology, Callable[..., Any], dict[int, Any]] = topology, spread, {}
    return (
        _as_argument(*shared, "src", src, "src_feat", "x"),
        _as_argument(*shared, "dst", dst, "dst_feat", "x"),
        _as_argument(*shared, None, edge, "edge_feat", "w"),
    )


def _as_argument(
    topology: Topology,
    spread: Callable[..., Any],
    copies: dict[int, Any],
    end: str | None,
    features: Any,
    what: str,
    label: str,
) -> Any:
    """`copies` lets both ends share the copy of an array."""
    if isinstance(features, Mapping):
        return EdgeFeatures(features, what, partial(_as_argument, topology, spread, copies, end))
    if not (isinstance(features, Tensor) or is_torch(features)):
        if id(features) not in copies:  # It is held too, so that its id is not reused.
            copies[id(features)] = sendable(features, what), features
        features = copies[id(features)][0]
    return spread(features, topology, end, what, label)
