"""Dataloader: a data set in batches, made in this process or in several others."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from mpgraph.autograd.random import generator, next_seed, seeded_by
from mpgraph.csr.ids import as_count
from mpgraph.utils.data.dataset import StreamDataset, WorkerInfo

MOST_AHEAD = 4  # Batches for each worker. More would cost memory and gain nothing.


class Dataloader:
    """Each loop over it is one pass through `dataset`. `mp.seed` decides its order and its draws.

    Args:
        dataset: A `Dataset`, a list or a `StreamDataset`.
        batch_size: The number of examples in a batch.
        drop_last: Leave out a shorter last batch; of a stream, each worker's.
        shuffle: Take the examples in a new order on each pass. Not for a stream.
        num_workers: With 1, this process makes the batches. With more, that many others do.
        collate_fn: Makes a batch of a list of examples, as `Graph.batch` does. By default the
            batch is that list.
        buf_size: The most batches that workers make in advance, though each makes 1 to 4.
        stream_shuffle_size: Shuffle a stream in runs of this many examples.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        num_workers: int = 1,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        buf_size: int = 1000,
        stream_shuffle_size: int = 0,
    ) -> None:
        self.dataset, self.collate_fn = dataset, collate_fn
        self.drop_last, self.shuffle = drop_last, shuffle
        self.batch_size = as_count(batch_size, "batch_size", least=1)
        self.num_workers = as_count(num_workers, "num_workers (1 means this process)", least=1)
        self.buf_size = as_count(buf_size, "buf_size")
        self.stream_shuffle_size = as_count(stream_shuffle_size, "stream_shuffle_size")
        self._is_stream = isinstance(dataset, StreamDataset)
        if not (self._is_stream or all(hasattr(dataset, x) for x in ("__len__", "__getitem__"))):
            raise TypeError(
                f"dataset is a {type(dataset).__name__}, but must have __len__ and __getitem__, "
                "or be a StreamDataset."
            )
        if not (collate_fn is None or callable(collate_fn)):
            raise TypeError(f"collate_fn must be a function of a list, not {collate_fn!r}.")
        if 0 < self.stream_shuffle_size <= self.batch_size:
            raise ValueError(
                f"stream_shuffle_size is {stream_shuffle_size}, but must be above batch_size, "
                f"{batch_size}; otherwise every batch would keep the same examples."
            )
        if shuffle and self._is_stream:
            warnings.warn("A stream ignores shuffle; set stream_shuffle_size.", stacklevel=2)
        if stream_shuffle_size and not self._is_stream:
            warnings.warn("Only a stream has a stream_shuffle_size; set shuffle.", stacklevel=2)

    def __len__(self) -> int:
        if self._is_stream:
            raise TypeError("A StreamDataset has no length, so neither has its Dataloader.")
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        seed = next_seed()
        if self.num_workers == 1:
            return self._batches(seed, 0)
        from mpgraph.utils.data.workers import in_turn

        ahead = min(max(self.buf_size // self.num_workers, 1), MOST_AHEAD)
        return in_turn(partial(self._batches, seed), self.num_workers, ahead, seed)

    def __call__(self) -> Iterator[Any]:
        """PGL's other spelling of `iter(loader)`."""
        return iter(self)

    def _batches(self, seed: int, worker: int) -> Iterator[Any]:
        """The share of one worker: of n workers, every n-th batch."""
        groups = self._stream_groups(worker) if self._is_stream else self._groups(seed, worker)
        for number in itertools.count(worker + 1, self.num_workers):
            # With a random stream for each batch, it does not matter who makes it, or when.
            with seeded_by(partial(int, seed + number)):
                examples = next(groups, None)
                if examples is None or (self.drop_last and len(examples) < self.batch_size):
                    return
                batch = examples if self.collate_fn is None else self.collate_fn(examples)
            yield batch

    def _groups(self, seed: int, worker: int) -> Iterator[list[Any]]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng(seed).shuffle(order)
        size = self.batch_size
        for first in range(worker * size, len(self) * size, self.num_workers * size):
            yield [self.dataset[i] for i in order[first : first + size].tolist()]

    def _stream_groups(self, worker: int) -> Iterator[list[Any]]:
        self.dataset._worker_info = WorkerInfo(self.num_workers, worker)
        examples = self.dataset
        if self.stream_shuffle_size:
            examples = _shuffled(examples, self.stream_shuffle_size)
        yield from _runs(examples, self.batch_size)


def _runs(examples: Iterable[Any], size: int) -> Iterator[list[Any]]:
    # `chain` calls `__iter__` only once, even if the data set is its own iterator.
    stream = itertools.chain(examples)
    while run := list(itertools.islice(stream, size)):
        yield run


def _shuffled(examples: Iterable[Any], size: int) -> Iterator[Any]:
    for run in _runs(examples, size):
        generator().shuffle(run)
        yield from run
