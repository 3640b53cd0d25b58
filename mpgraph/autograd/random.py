"""The one stream of random numbers behind initial weights, dropout and sampling."""

import functools
import itertools
import multiprocessing
import operator
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

SPAWNED = 2**32 - 1  # Where a fork has its number, so that the two kinds never share a stream.

_seed = np.random.SeedSequence()
_stream = np.random.default_rng(_seed)
_fork_numbers = itertools.count()
_seeded_outside_worker = False
rank = 0  # Under MPI the ranks share a stream, but must not share dropout masks.
_this_fork = threading.local()  # Two threads may fork at once.
_local_stream: ContextVar[Callable[[], np.random.Generator] | None] = ContextVar(
    "local_stream", default=None
)


def seed(n: int) -> None:
    """Start the random stream again. The same seed gives the same run, to the last bit.

    A forked child gets a stream of its own, decided by `n` and by the number of forks since.
    So does a spawned one, by the order of the processes, if importing the script calls this.
    """
    origin = np.random.SeedSequence(n)
    generator().bit_generator.state = np.random.PCG64(origin).state
    _start_from(origin, forks=0)


def get_rng_state() -> dict[str, Any]:
    """The state of mpgraph's random numbers, to save. It also covers processes forked later."""
    global _fork_numbers
    _branch_if_spawned()
    forks = next(_fork_numbers)
    _fork_numbers = itertools.count(forks)  # Reading a counter advances it.
    return {
        "stream": generator().bit_generator.state,
        "entropy": np.asarray(_seed.entropy, object).tolist(),
        "spawn_key": list(_seed.spawn_key),
        "forks": forks,
    }


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Continue the random stream from where `get_rng_state` found it."""
    try:
        origin = np.random.SeedSequence(state["entropy"], spawn_key=state["spawn_key"])
        forks = operator.index(state["forks"])
        generator().bit_generator.state = state["stream"]
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"This is not what mp.get_rng_state() returns ({type(error).__name__}: {error}). "
            "To start from a number, call mp.seed."
        ) from error
    _start_from(origin, forks)


def generator() -> np.random.Generator:
    _branch_if_spawned()
    local = _local_stream.get()
    return _stream if local is None else local()


def next_seed() -> int:
    """64 random bits."""
    return int(generator().bit_generator.random_raw())


@contextmanager
def seeded_by(draw_seed: Callable[[], int]) -> Iterator[None]:
    """The block has a stream of its own. `draw_seed` is called at its first draw, if any."""
    token = _local_stream.set(functools.cache(lambda: np.random.default_rng(draw_seed())))
    try:
        yield
    finally:
        _local_stream.reset(token)


def _start_from(origin: np.random.SeedSequence, forks: int) -> None:
    global _seed, _fork_numbers, _seeded_outside_worker
    _seed, _fork_numbers = origin, itertools.count(forks)
    _seeded_outside_worker = multiprocessing.parent_process() is None


def _branch(*key: int) -> None:
    """Leave the parent's stream for one that `key` tells apart from its other children's."""
    global _seed, _stream, _fork_numbers, _seeded_outside_worker
    _seeded_outside_worker = False
    _seed = np.random.SeedSequence(_seed.entropy, spawn_key=(*_seed.spawn_key, *key))
    # A new generator, since another thread may have held the old one's lock at the fork.
    _stream, _fork_numbers = np.random.default_rng(_seed), itertools.count()


def _branch_if_spawned() -> None:
    """A spawned worker imports the script, and so repeats its `seed`, before it has a parent.

    It branches only after that, so that what the script draws on import is the parent's.
    """
    if _seeded_outside_worker and multiprocessing.parent_process() is not None:
        # Not its name, which several workers may have been given.
        _branch(SPAWNED, *multiprocessing.current_process()._identity)


def _number_fork() -> None:
    _branch_if_spawned()
    _this_fork.number = next(_fork_numbers)


def _start_childs_stream() -> None:
    _branch(_this_fork.number)
    _local_stream.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_number_fork, after_in_child=_start_childs_stream)
