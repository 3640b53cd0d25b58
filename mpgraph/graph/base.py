"""What all three graph classes share: saving, loading, and PGL's switches between modes."""

import os
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from mpgraph.autograd.random import generator
from mpgraph.csr.ids import as_count
from mpgraph.graph import dumps


class GraphBase:
    """There is no tensor mode here: one graph serves NumPy arrays and Tensors alike."""

    KIND: ClassVar[str]  # What a dump calls this class and its subclasses.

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
        """The graph itself, so that PGL programs run as written."""
        return self

    def numpy(self, inplace: bool = True) -> Self:
        """The graph itself, so that PGL programs run as written."""
        return self

    def is_tensor(self) -> bool:
        """False: the structure is always held in NumPy arrays."""
        return False


def node_batches(nodes: np.ndarray, batch_size: int, shuffle: bool) -> Iterator[np.ndarray]:
    """`nodes`, which this may reorder, in pieces of `batch_size`; the last may be shorter."""
    size = as_count(batch_size, "batch_size", least=1)
    if shuffle:
        generator().shuffle(nodes)
    return (nodes[first : first + size] for first in range(0, len(nodes), size))
