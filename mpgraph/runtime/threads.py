"""Running a function's chunks on the caller's thread and on a pool of helpers.

Numba's own `parallel=True` hangs in a forked child and aborts when two threads call it at once,
and handing work to a Python thread costs more than a small kernel. So the helpers live in machine
code, where they never need the GIL. A caller does whatever chunks they have not taken, so a busy
pool blocks nobody.
"""

import ctypes
import functools
import os
import threading
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from mpgraph.runtime.board import (
    DONE_LOCK,
    FAILURES,
    JOB,
    OPEN,
    ROW,
    ROW_BYTES,
    WAIT,
    WORDS,
    WORK_LOCK,
)
from mpgraph.runtime.guards import after_fork, interrupts_deferred, undisturbed
from mpgraph.runtime.machine import MachineCode
from mpgraph.runtime.settings import setting
from mpgraph.runtime.target import INT, READ_ONLY

T = TypeVar("T")

MAX_THREADS = 1024
ChunkFunction = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_function_at = functools.lru_cache(maxsize=1024)(ChunkFunction)
_num_threads = 0


def set_num_threads(n: int) -> None:
    """Use `n` threads from now on. Results do not depend on it, to the last bit.

    The default is `MPGRAPH_NUM_THREADS`, else the number of CPUs that this process may use.
    No more threads than those CPUs work on a kernel, since the rest would only take turns.
    """
    global _num_threads
    _num_threads = _checked(n, "The number of threads")


def get_num_threads() -> int:
    """The number of threads that kernels run on."""
    global _num_threads
    if not _num_threads:
        chosen = os.environ.get("MPGRAPH_NUM_THREADS") or usable_cpus()
        _num_threads = _checked(chosen, "MPGRAPH_NUM_THREADS")
    return _num_threads


@undisturbed()
def usable_cpus() -> int:
    """The CPUs that this process may use, within its affinity and its container's quota."""
    from loky import cpu_count

    return min(cpu_count(), MAX_THREADS)


def _checked(count: object, what: str) -> int:
    text = str(count).strip()
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ValueError(f"{what} is {count!r}; expected a whole number from 1 to {MAX_THREADS}.")
    return int(text)


class Pool:
    """The helpers, and the memory through which `mailbox` talks to them."""

    def __init__(self) -> None:
        def define() -> Callable:
            from mpgraph.runtime.mailbox import take_part

            return take_part

        self.code = MachineCode("mailbox", define, (INT, INT))
        self.take_part = ChunkFunction(self.code.address)
        self.board = array("q", bytes(ROW_BYTES * MAX_THREADS))
        self.address = self.board.buffer_info()[0]
        self.board[WAIT] = _address_of(ctypes.pythonapi.PyThread_acquire_lock_timed)
        self.board[OPEN] = _address_of(ctypes.pythonapi.PyThread_release_lock)
        self.size, self.most = 1, usable_cpus()

    @undisturbed()
    def grow(self, size: int) -> None:
        while self.size < size:
            worker, self.size = self.size, self.size + 1
            for lock in (WORK_LOCK, DONE_LOCK):
                self.board[ROW * worker + lock] = _closed_lock()
            args = worker, threading.get_native_id()
            # If the system has no thread to give, callers do this helper's share.
            with suppress(RuntimeError):
                threading.Thread(target=self._serve, args=args, name="mpgraph", daemon=True).start()

    def _serve(self, worker: int, starter: int) -> None:
        if threading.get_native_id() == starter:
            return  # A green thread, as under gevent: serving would block its caller for good.
        words = array("q", (self.address, 0))
        self.take_part(words.buffer_info()[0], 0, worker)


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _closed_lock() -> int:
    """One of Python's C locks, held. They work without the GIL, on every platform."""
    lock = ctypes.CFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 1)
    return lock


_pool = functools.cache(Pool)
after_fork(_pool.cache_clear)


def chunk_count(units: int) -> int:
    """A power of two, for work of that many units of a few microseconds. Threads play no part.

    A few chunks get threads going early. Many more would cost more to claim than they balance.
    """
    return 1 << (min(max(min(units, 8), units // 8), 256) >> 1).bit_length()


_team: ContextVar[tuple[Any, int]] = ContextVar("team", default=(None, 0))


def on_team(start_team: Any, size: int) -> setting:
    """Within the block, run on another library's OpenMP threads, if it has enough of them.

    `start_team` is its `GOMP_parallel`, or None if it has none.
    """
    return setting(_team, (start_team, size))


@functools.cache
def _joining() -> MachineCode:
    def define() -> Callable:
        from mpgraph.runtime.mailbox import join

        return join

    return MachineCode("join", define, (INT, INT))


def _job(board: int, function: int, chunks: int, workers: int, words: Iterable[int]) -> array:
    job = array("q", (board, 0, function, chunks, workers))
    job.frombytes(bytes(8 * (WORDS + ROW * workers - len(job))))
    job.extend(words)
    job[JOB] = job.buffer_info()[0]
    return job


def run(function: int, words: Iterable[int], chunks: int, workers: int) -> None:
    """Call the `ChunkFunction` at an address for each chunk, and return when all are done.

    The caller holds on to the arrays behind `words`, which are C-contiguous and of the right kinds.
    """
    if workers > 1:
        start_team, team_size = _team.get()
        if start_team and workers <= team_size:
            job = _job(0, function, chunks, workers, words)
            # Always the whole team, since OpenMP ends the threads that a smaller one leaves out.
            start_team(ctypes.c_void_p(_joining().address), ctypes.c_void_p(job[JOB]), team_size, 0)
        else:
            pool = _pool()
            if pool.size < workers:
                workers = min(workers, pool.most)
                if pool.size < workers:
                    pool.grow(workers)
            job = _job(pool.address, function, chunks, workers, words)
            pool.take_part(job[JOB], 0, 0)
        failed = job[FAILURES]
    else:
        job, call, failed = array("q", words), _function_at(function), 0
        for chunk in range(chunks):
            failed |= call(job.buffer_info()[0], chunk, 0)
    if failed:
        if failed & READ_ONLY:
            raise ValueError("A kernel was given a read-only array to write to; pass it a copy.")
        raise IndexError("A kernel went out of bounds. This is a fault in mpgraph.")


def parallel_map(function: Callable[[int], T], count: int) -> list[T]:
    """`[function(i) for i in range(count)]` on all threads, for long calls that release the GIL."""
    workers = min(count, get_num_threads())
    if workers <= 1:
        return [function(i) for i in range(count)]
    results: dict[int, T] = {}
    errors: list[BaseException] = []
    context = copy_context()  # It has the caller's `np.errstate`.

    def attempt(words: Any, i: int, worker: int) -> int:
        try:
            results[i] = context.copy().run(function, i)
        except BaseException as error:  # Nothing can be raised through machine code.
            errors.append(error)
        return 0

    callback = ChunkFunction(attempt)
    with interrupts_deferred():
        run(_address_of(callback), (), count, workers)
    if errors:
        raise errors[0]
    return [results[i] for i in range(count)]
