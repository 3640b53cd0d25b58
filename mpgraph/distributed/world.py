"""The ranks of an MPI job. This is the only file that calls MPI.

MPI waits for ever if one rank calls for an exchange and another does not. So before each one the
ranks `meet` and say what they are there for, and a rank's last meeting is to say that it has ended.
"""

import atexit
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from mpgraph.autograd import random
from mpgraph.compiler import budget
from mpgraph.runtime.threads import get_num_threads, set_num_threads, usable_cpus

PURPOSE = np.dtype("S160")


class OutOfStepError(RuntimeError):
    """The ranks did not make the same calls in the same order. All of them raise it at once."""


class World:
    """This process among the others.

    Attributes:
        bytes_sent: All the arrays that this rank has sent to others.
        has_part: Whether a DistGraph was loaded. Node rows are then spread over the ranks.
    """

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # The latter if it finds no MPI library.
            raise ImportError(
                "mp.distributed needs mpi4py and an MPI library: pip install "
                f"mpi4py mpich ({error})"
            ) from error
        self._mpi, self._comm = MPI, MPI.COMM_WORLD.Dup()
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        self.bytes_sent, self.has_part = 0, False
        self._in_step, self._pid = True, os.getpid()
        if self.size > 1:
            self._show_error, sys.excepthook = sys.excepthook, self._abort
            atexit.register(self._leave)
            random.set_rng_state(self.gather(random.get_rng_state(), "joins")[0])
            random.rank = self.rank
            self._share_cores()
            # Computing a freed gradient again takes all ranks, so the small ones must free it too.
            budget.WORTH_FREEING = 0

    def meet(self, purpose: str) -> None:
        """Wait for all ranks, and raise unless they come for the same purpose, such as "joins"."""
        own, every = np.array([purpose.encode()], PURPOSE), np.empty(self.size, PURPOSE)
        _wait(self._comm.Iallgather(own.view(np.uint8), every.view(np.uint8)))
        if len(others := np.flatnonzero(every != own)):
            self._in_step = False
            theirs = every[others[0]].decode(errors="replace")
            raise OutOfStepError(
                f"Rank {self.rank} {purpose}, but rank {others[0]} {theirs}. Every rank must make "
                "the same calls of layers, backward and mp.distributed, in the same order."
            )

    def all_meet(self, purpose: str) -> bool:
        """As `meet`, for a rank that is about to end, and leaves any complaint to the others."""
        with suppress(OutOfStepError):
            if self._in_step:
                self.meet(purpose)
        return self._in_step

    def swap(self, rows: np.ndarray, sent: Any, received: Any, purpose: str) -> np.ndarray:
        """Send the next `sent[r]` of `rows` to each rank r, and return the `received[r]` of all."""
        self.meet(f"{purpose}, {rows.dtype}{list(rows.shape[1:])}")
        rows = np.ascontiguousarray(rows)
        out = np.empty((np.sum(received), *rows.shape[1:]), rows.dtype)
        requests = [
            start(piece.reshape(-1).view(np.uint8), rank)
            for start, array, counts in (
                (self._comm.Irecv, out, received),
                (self._comm.Isend, rows, sent),
            )
            for rank, piece in enumerate(np.split(array, np.cumsum(counts)[:-1]))
            if piece.size
        ]
        _wait(*requests)
        self.bytes_sent += rows.nbytes
        return out

    def gather(self, value: Any, purpose: str) -> list[Any]:
        """Every rank's small Python object."""
        self.meet(purpose)
        return self._comm.allgather(value)

    def add_up(self, array: np.ndarray, purpose: str) -> np.ndarray:
        """The sum of all ranks' arrays. One rank takes it, so that all get the same bits."""
        self.meet(f"{purpose}, {array.dtype}{list(array.shape)}")
        total = np.empty(array.shape, array.dtype)
        _wait(self._comm.Ireduce(np.ascontiguousarray(array), total))
        _wait(self._comm.Ibcast(total))
        return total

    def from_first(self, array: np.ndarray, purpose: str) -> np.ndarray:
        """Rank 0's array."""
        self.meet(f"{purpose}, {array.dtype}{list(array.shape)}")
        copy = np.array(array, order="C")
        _wait(self._comm.Ibcast(copy))
        return copy

    @contextmanager
    def together(self, purpose: str) -> Iterator[None]:
        """A block without exchanges. If it refuses its input on one rank, it does on all."""
        failure = None
        try:
            yield
        except (ValueError, OSError) as error:
            failure = error
        if failures := list(filter(None, self.gather(failure, purpose))):
            raise failures[0]

    def _share_cores(self) -> None:
        """Ranks that may use the same cores divide them, unless the user chose a thread count."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        place = self._mpi.Get_processor_name(), cores
        sharers = self.gather(place, "joins").count(place)
        if not os.environ.get("MPGRAPH_NUM_THREADS") and get_num_threads() == usable_cpus():
            set_num_threads(max(1, usable_cpus() // sharers))

    def _abort(self, *error: Any) -> None:
        self._show_error(*error)
        if os.getpid() == self._pid:
            print(f"mpgraph: rank {self.rank} of {self.size} failed; ending all.", file=sys.stderr)
            _let_output_out()
            self._mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        if os.getpid() == self._pid and not self._mpi.Is_finalized():
            self.all_meet("has ended")


def _let_output_out() -> None:
    """Once a rank ends the job, mpiexec drops what it has not yet passed on."""
    sys.stdout.flush()
    time.sleep(0.2)


def _wait(*requests: Any) -> None:
    """MPI's own wait spins, and would take the core from a rank that shares it."""
    for request in requests:
        while not request.Test():
            time.sleep(0)


_joined: World | None = None


def world() -> World:
    """The job. The first call joins it, and waits for all ranks."""
    global _joined
    _joined = _joined or World()
    return _joined


def end_job_on_early_error() -> None:
    """MPICH's ranks wait for ever for one that exits before it has joined, unless by a signal."""
    show_error = sys.excepthook

    def show_and_end(*error: Any) -> None:
        show_error(*error)
        if _joined is None:
            _let_output_out()
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = show_and_end


def joined() -> World | None:
    """The job, if this process has joined one of several ranks."""
    return _joined if _joined and _joined.size > 1 else None


def get_rank() -> int:
    """This process's number, from 0."""
    return world().rank


def get_world_size() -> int:
    """The number of ranks; 1 without `mpiexec`."""
    return world().size
