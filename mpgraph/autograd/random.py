"""The one stream of random numbers behind initial weights, dropout and sampling."""

import copy

import numpy as np

from mpgraph.runtime.guards import after_fork

_stream = np.random.default_rng()


def seed(n: int) -> None:
    """Start the random stream again. The same seed gives the same run, to the last bit."""
    _stream.bit_generator.state = np.random.PCG64(n).state


def generator() -> np.random.Generator:
    return _stream


def next_seed() -> int:
    """64 random bits."""
    return int(_stream.bit_generator.random_raw())


def _unlock() -> None:
    """Another thread may have held the generator's lock when the process forked."""
    global _stream
    _stream = copy.deepcopy(_stream)


after_fork(_unlock)
