"""Keeping Ctrl-C and `fork` out of work that must not be left half done."""

# These two take locks in fork hooks of their own, and a compile uses both. Theirs must be older
# than ours: the newest runs first, and one added while ours waits would run only its second half.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mpgraph.runtime.numba_internals import locks_in_use

_setup_lock = threading.RLock()
_held_over_fork = threading.local()


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Ctrl-C takes effect at the end of the block."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    arrived = []
    signal.signal(signal.SIGINT, lambda *details: arrived.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])


@contextmanager
def undisturbed() -> Iterator[None]:
    """For importing, compiling and loading: Ctrl-C, a fork and other threads wait for the block.

    An interrupt would leave Numba's tables half filled for the rest of the process, and a fork
    would leave the child with locks that no thread is left to open.
    """
    with _setup_lock, interrupts_deferred():
        yield


def after_fork(repair: Callable[[], object]) -> None:
    """Call `repair` in each forked child, where only the forking thread lives on."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


def _take_locks() -> None:
    held = _held_over_fork.locks = ExitStack()
    held.enter_context(_setup_lock)
    # A child needs these too, and the program's own use of Numba can hold them.
    for lock in locks_in_use():
        held.enter_context(lock)


def _open_locks() -> None:
    _held_over_fork.locks.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_locks, after_in_parent=_open_locks, after_in_child=_open_locks)
