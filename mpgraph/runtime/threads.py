"""A pool of helper threads. The caller always works too, so a busy pool cannot block anyone.

Numba's own `parallel=True` hangs in a forked child or aborts when two threads call it at once.
"""

import os
import threading
from array import array
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")

# After a kernel, helpers watch this counter for a moment instead of sleeping: waking takes longer
# than a small kernel. Whoever has new work for them adds one.
bell = array("q", [0])

_num_threads = 0
_tasks: SimpleQueue[tuple[Callable[[int], object], int]] = SimpleQueue()
_helpers: list[threading.Thread] = []


def set_num_threads(n: int) -> None:
    """Use `n` threads from now on. Results do not depend on it, to the last bit.

    The default is `MPGRAPH_NUM_THREADS`, else the number of CPUs that this process may use.
    """
    global _num_threads
    if not str(n).isdecimal() or int(n) < 1:
        raise ValueError(f"The number of threads must be a whole number from 1 up, not {n!r}.")
    _num_threads = int(n)


def get_num_threads() -> int:
    """The number of threads that kernels run on."""
    if not _num_threads:
        affinity = getattr(os, "sched_getaffinity", None)
        usable = len(affinity(0)) if affinity else os.cpu_count() or 1
        set_num_threads(os.environ.get("MPGRAPH_NUM_THREADS") or usable)  # type: ignore[arg-type]
    return _num_threads


def _serve(tasks: SimpleQueue[tuple[Callable[[int], object], int]]) -> None:
    while True:
        task, worker = tasks.get()
        task(worker)
        del task  # An idle helper must not keep the task's arrays alive.


def ask_for_help(task: Callable[[int], object], workers: int) -> None:
    """Have helpers call `task(1)` to `task(workers - 1)` when they can, without waiting."""
    while len(_helpers) < workers - 1:
        helper = threading.Thread(target=_serve, args=(_tasks,), name="mpgraph", daemon=True)
        helper.start()
        _helpers.append(helper)
    for worker in range(1, workers):
        _tasks.put((task, worker))


def parallel_map(function: Callable[[int], T], count: int) -> list[T]:
    """`[function(i) for i in range(count)]` on all threads, for calls that release the GIL."""
    results: list[Future[T]] = [Future() for _ in range(count)]
    unclaimed = [(result, function, i) for i, result in enumerate(results)][::-1]

    def work(worker: int) -> None:
        while unclaimed:
            try:
                result, call, i = unclaimed.pop()
            except IndexError:
                return
            try:
                result.set_result(call(i))
            except Exception as error:
                result.set_exception(error)

    ask_for_help(work, min(count, get_num_threads()))
    bell[0] += 1
    work(0)
    return [result.result() for result in results]


def _forget_helpers() -> None:
    """Threads do not survive a fork."""
    global _tasks
    _tasks = SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
