"""The two kinds of data set that a Dataloader reads."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class WorkerInfo(NamedTuple):
    """How many workers read a stream, and which of them this is, from 0."""

    num_workers: int
    fid: int


class Dataset:
    """Examples by number. A subclass defines `__len__` and `__getitem__`; a list serves as well."""

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")


class StreamDataset:
    """Examples one after another. A subclass defines `__iter__`.

    Every worker runs `__iter__`, which yields that worker's share: the one numbered
    `self._worker_info.fid`, of `self._worker_info.num_workers`.
    """

    _worker_info = WorkerInfo(num_workers=1, fid=0)

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")
