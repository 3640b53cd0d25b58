"""What all three graph classes share: saving, loading, and PGL's switches between modes."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from mpgraph.csr.ids import as_count


class GraphBase:
    """There is no tensor mode here: one graph serves NumPy arrays and Tensors alike."""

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
    from mpgraph.autograd import generator

    size = as_count(batch_size, "batch_size", least=1)
    if shuffle:
        generator().shuffle(nodes)
    return (nodes[first : first + size] for first in range(0, len(nodes), size))
