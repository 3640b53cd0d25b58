"""What all three graph classes share: saving, loading, and PGL's switches between modes."""

import copy
import os
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from mpgraph.autograd.random import generator
from mpgraph.csr.ids import as_count, read_only
from mpgraph.graph import dumps
from mpgraph.graph.features import Features, in_mode
from mpgraph.tensor import Tensor


class GraphBase:
    """A graph passes messages in either mode. The mode decides only what it hands out."""

    KIND: ClassVar[str]  # What a dump calls this class and its subclasses.
    _is_tensor = False

    def dump(self, path: str | os.PathLike) -> None:
        """Save to the folder `path`, all or nothing. Only an earlier dump is ever replaced."""
        dumps.dump(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike, mmap_mode: str | None = "r") -> Self:
        """Open and check a dump, ours or PGL's. With `mmap_mode=None` it is read into memory.

        The modes are those of `np.load` and apply to features; the structure is always read-only.
        """
        return dumps.load(cls, path, mmap_mode)

    def to_mmap(self, path: str | os.PathLike = "./tmp") -> Self:
        """Dump to `path` and return the memory-mapped graph, whose pages processes share."""
        self.dump(path)
        return self.load(path)

    def tensor(self, inplace: bool = True, uva: bool = False) -> Self:
        """Switch to tensor mode, where numeric features, ids and degrees are Tensors.

        With `inplace=False` a copy is switched. `uva` is about GPUs, and changes nothing.
        """
        return self._in_mode(True, inplace)

    def numpy(self, inplace: bool = True) -> Self:
        """Switch back from tensor mode, to NumPy arrays without gradients."""
        return self._in_mode(False, inplace)

    def is_tensor(self) -> bool:
        """Whether the graph is in tensor mode."""
        return self._is_tensor

    def _in_mode(self, is_tensor: bool, inplace: bool) -> Self:
        if is_tensor == self._is_tensor:
            return self
        graph = self if inplace else self._copy()
        for part in graph._parts():
            part._is_tensor = is_tensor
        for features in graph._feature_dicts():
            features.update({key: in_mode(value, is_tensor) for key, value in features.items()})
        return graph

    def _passing_mode_to(self, new: Self) -> Self:
        """`new`, which was made from this graph, in this graph's mode."""
        return new.tensor() if self._is_tensor else new

    def _answer(self, ids: np.ndarray) -> Any:
        """A query's result as this mode hands it out. Nobody else may write to `ids`."""
        return Tensor(read_only(ids)) if self._is_tensor else ids

    def _parts(self) -> list[Any]:
        """The graph itself, and of a HeterGraph, the graph of each edge type."""
        graph: Any = self
        return [graph, *(graph[key] for key in getattr(graph, "edge_types", ()))]

    def _feature_dicts(self) -> list[Features]:
        members = [member for part in self._parts() for member in vars(part).items()]
        found = [x for name, x in members if name.endswith("_feat") and isinstance(x, dict)]
        # A HeterGraph has a further dict for each type of node.
        return found + [x for features in found for x in features.values() if isinstance(x, dict)]

    def _copy(self) -> Self:
        """A graph with dicts of its own, which shares its structure and its features' values."""
        shared = [value for features in self._feature_dicts() for value in features.values()]
        shared = [value for value in shared if not isinstance(value, dict)]
        shared += [part.topology for part in self._parts() if hasattr(part, "topology")]
        return copy.deepcopy(self, {id(x): x for x in shared})


def node_batches(nodes: np.ndarray, batch_size: int, shuffle: bool) -> Iterator[np.ndarray]:
    """`nodes`, which this may reorder, in pieces of `batch_size`; the last may be shorter."""
    size = as_count(batch_size, "batch_size", least=1)
    if shuffle:
        generator().shuffle(nodes)
    return (nodes[first : first + size] for first in range(0, len(nodes), size))
