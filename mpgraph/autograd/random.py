"""The one stream of random numbers behind initial weights, dropout and sampling."""

import numpy as np

_stream = np.random.default_rng()


def seed(n: int) -> None:
    """Start the random stream again. The same seed gives the same run, to the last bit."""
    _stream.bit_generator.state = np.random.PCG64(n).state


def generator() -> np.random.Generator:
    return _stream


def next_seed() -> int:
    """64 random bits."""
    return int(_stream.bit_generator.random_raw())
