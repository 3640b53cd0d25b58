"""The types of a HeterGraph's nodes, and the features that only the nodes of one type have."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from mpgraph.autograd.arrays import as_array
from mpgraph.csr.ids import read_only
from mpgraph.csr.renumber import distinct_ids
from mpgraph.graph.features import Features, checked_features, join_features, take_features


class NodeTypes:
    """Node v has the type `names[codes[v]]`. In part of a graph, a type may have no nodes."""

    def __init__(self, names: list[Any], codes: np.ndarray) -> None:
        self.names, self.codes = names, codes

    @classmethod
    def of(cls, node_types: Any) -> Self:
        """From `(id, type)` pairs, or the types in order."""
        if hasattr(node_types, "shape"):  # A Tensor's items would each be a type of their own.
            node_types = as_array(node_types)
        entries = list(node_types.items() if isinstance(node_types, Mapping) else node_types)
        if entries and np.ndim(entries[0]) > 0:
            ids = distinct_ids([node for node, _ in entries], len(entries), "node_types")
            entries = [entries[i][1] for i in np.argsort(ids).tolist()]
        return cls.in_order(entries)

    @classmethod
    def in_order(cls, types: Sequence[Any], further: Sequence[Any] = ()) -> Self:
        """From the type of each node. The `further` types may have no nodes."""
        codes = {name: code for code, name in enumerate(dict.fromkeys([*types, *further]))}
        names = [name.item() if isinstance(name, np.generic) else name for name in codes]
        return cls(names, np.fromiter(map(codes.get, types), np.int32, len(types)))

    @classmethod
    def join(cls, parts: Sequence["NodeTypes"]) -> Self:
        """The nodes of all `parts` in turn."""
        names = list(dict.fromkeys(name for part in parts for name in part.names))
        codes = [np.array([names.index(n) for n in p.names], np.int32)[p.codes] for p in parts]
        return cls(names, np.concatenate(codes))

    @cached_property
    def array(self) -> np.ndarray:
        """Each node's type, in an object array."""
        return read_only(np.fromiter(self.names, object)[self.codes])

    @cached_property
    def _members(self) -> dict[Any, np.ndarray]:
        order = read_only(np.argsort(self.codes, kind="stable"))
        ends = np.bincount(self.codes, minlength=len(self.names)).cumsum()
        return dict(zip(self.names, np.split(order, ends)))

    def nodes(self, name: Any) -> np.ndarray:
        """The ids of the nodes of one type, ascending."""
        if name not in self._members:
            raise KeyError(f"No node has type {name!r}; there are {self.names}.")
        return self._members[name]

    def take(self, nodes: np.ndarray) -> Self:
        """The types of `nodes`."""
        return type(self)(self.names, self.codes[nodes])


class SharedFeatures(MutableMapping):
    """A live view of a HeterGraph's `node_feat`, without the dicts of the node types."""

    def __init__(self, node_feat: Features) -> None:
        self._all = node_feat

    def __getitem__(self, key: Any) -> Any:
        return shared_and_typed(self._all)[0][key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(self._all.get(key), Mapping):
            raise KeyError(f"{key!r} is a node type, so a feature needs another name.")
        self._all[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._all[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(shared_and_typed(self._all)[0])

    def __len__(self) -> int:
        return len(shared_and_typed(self._all)[0])

    def __repr__(self) -> str:
        return repr(dict(self))


def shared_and_typed(node_feat: Mapping[Any, Any]) -> tuple[Features, dict[Any, Features]]:
    """The features of all nodes, and the dict of features of each node type that has one."""
    typed = {key: dict(value) for key, value in node_feat.items() if isinstance(value, Mapping)}
    return {key: value for key, value in node_feat.items() if key not in typed}, typed


def checked_node_features(node_feat: Features, count: int, types: NodeTypes) -> Features:
    """As `checked_features`, where a node type's features have a row for each of its nodes."""
    shared, typed = shared_and_typed(node_feat)
    checked = checked_features(shared, count, "node_feat")
    for key, features in typed.items():
        if key not in types.names:
            raise KeyError(
                f"node_feat has a dict for {key!r}, but the node types are {types.names}."
            )
        checked[key] = checked_features(features, len(types.nodes(key)), f"node_feat[{key!r}]")
    return checked


def take_node_features(
    node_feat: Features, count: int, types: NodeTypes, nodes: np.ndarray
) -> Features:
    """The rows of `nodes`. Those of one type keep the order that they have in `nodes`."""
    shared, typed = shared_and_typed(checked_node_features(node_feat, count, types))
    taken = take_features(shared, count, nodes, "node_feat")
    for key, features in typed.items():
        members = types.nodes(key)
        rows = members.searchsorted(nodes[types.codes[nodes] == types.names.index(key)])
        taken[key] = take_features(features, len(members), rows, f"node_feat[{key!r}]")
    return taken


def join_node_features(
    node_feats: Sequence[Features], counts: list[int], types: Sequence[NodeTypes]
) -> Features:
    """The features of a batch."""
    shared, typed = zip(*map(shared_and_typed, node_feats))
    joined = join_features(shared, counts, "node_feat")
    for key in dict.fromkeys(key for part in typed for key in part):
        rows = [len(part.nodes(key)) if key in part.names else 0 for part in types]
        parts = [part.get(key, {}) for part in typed]
        joined[key] = join_sparingly(parts, rows, f"node_feat[{key!r}]")
    return joined


def join_sparingly(parts: Sequence[Features], counts: list[int], name: str) -> Features:
    """`join_features` for one type. A graph with none of that type need not have its features."""
    nothing = {feature: np.empty(0) for feature in next(filter(None, parts), {})}
    filled = [part if part or count else nothing for part, count in zip(parts, counts)]
    return join_features(filled, counts, name)
