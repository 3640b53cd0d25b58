"""Running a Dataloader's workers. Each is a pool of one process, since a stream has a position.

A batch comes back in a file. A pool's own pipe would leave the reader waiting for good if a worker
died halfway through writing to it.
"""

import multiprocessing.connection
import os
import pickle
import random
import shutil
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any

import numpy as np
from loky import wrap_non_picklable_objects

from mpgraph.runtime import set_num_threads

Share = Callable[[int], Iterator[Any]]  # From a worker's number to its batches.
_running: set["Workers"] = set()
_batches: Iterator[Any]  # In a worker: what it has yet to make.


def in_turn(share: Share, count: int, ahead: int, seed: int) -> Iterator[Any]:
    """A batch from each of `count` workers in turn. They end when this iterator does."""
    workers = Workers(share, count, seed)
    try:
        asked = deque(workers.ask(i) for _ in range(ahead) for i in range(count))
        while asked:
            worker, answer = asked.popleft()
            if path := answer.result():
                asked.append(workers.ask(worker))
                with open(path, "rb") as file:
                    batch = pickle.load(file)
                os.remove(path)
                yield batch
    except BrokenProcessPool as error:
        raise RuntimeError(
            "A worker of the Dataloader died. It may have crashed or run out of memory. Where "
            "workers are spawned, the script also needs `if __name__ == '__main__':`. "
            "With num_workers=1 the same code runs in this process."
        ) from error
    finally:
        workers.stop()


class Workers:
    """The processes of one pass, and the folder for their batches."""

    def __init__(self, share: Share, count: int, seed: int) -> None:
        self.owner, self.folder = os.getpid(), tempfile.mkdtemp(prefix="mpgraph-batches-")
        stopped, self.stopper = multiprocessing.Pipe(duplex=False)
        # So that lambdas and a notebook's classes reach a spawned process too.
        share = wrap_non_picklable_objects(share, keep_wrapper=False)
        self.pools = [
            ProcessPoolExecutor(1, None, _start, (share, i, seed, stopped, self.folder))
            for i in range(count)
        ]
        _running.add(self)

    def ask(self, worker: int) -> tuple[int, Future]:
        return worker, self.pools[worker].submit(_write_next, self.folder)

    def stop(self) -> None:
        """End the workers, even in the middle of a batch. A forked copy of this does nothing."""
        if self.owner == os.getpid() and self in _running:
            _running.remove(self)
            self.stopper.send(None)
            for pool in self.pools:
                pool.shutdown()
            shutil.rmtree(self.folder, ignore_errors=True)


def _stop_all() -> None:
    for workers in list(_running):
        workers.stop()


# At exit the pools wait for all that was asked of them, and they do so before `atexit` has a turn.
threading._register_atexit(_stop_all)  # type: ignore[attr-defined]


# ---- In a worker


def _start(share: Share, worker: int, seed: int, stopped: Any, folder: str) -> None:
    global _batches
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops us.
    threading.Thread(target=_end_with_parent, args=(stopped, folder), daemon=True).start()
    set_num_threads(1)
    # Forked workers would all draw the same numbers, on every pass.
    own_seed = int(np.random.SeedSequence([seed, worker]).generate_state(1)[0])
    np.random.seed(own_seed)
    random.seed(own_seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(own_seed)
        torch.set_num_threads(1)  # Its threads hang after a fork.
    _batches = share(worker)


def _end_with_parent(stopped: Any, folder: str) -> None:
    parent: Any = multiprocessing.parent_process()
    multiprocessing.connection.wait([stopped, parent.sentinel])
    shutil.rmtree(folder, ignore_errors=True)  # A parent that was killed cannot.
    os._exit(0)


def _write_next(folder: str) -> str | None:
    """The path of the next batch, or None after the last."""
    for batch in _batches:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
        return file.name
    return None
