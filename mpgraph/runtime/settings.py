"""Choosing between compiled kernels and plain NumPy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

BACKENDS = ("auto", "numba", "numpy")
SMALL = 8192  # Below this many elements NumPy takes about 100 us, and a compile 100 ms.


def _checked(name: str, what: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"{what} is {name!r}; expected one of {', '.join(BACKENDS)}.")
    return name


_FROM_ENVIRONMENT = os.environ.get("MPGRAPH_BACKEND") or "auto"
_chosen: ContextVar[str | None] = ContextVar("backend", default=None)


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Within the block, and in this thread only, run on "numba", "numpy" or "auto".

    "numpy" is the plain reference. "auto" uses it only for inputs so small that compiling would
    be the whole cost. The environment variable `MPGRAPH_BACKEND` sets the default.
    """
    token = _chosen.set(_checked(name, "The backend"))
    try:
        yield
    finally:
        _chosen.reset(token)


def current_backend() -> str:
    name = _chosen.get() or _FROM_ENVIRONMENT
    return name if name in BACKENDS else _checked(name, "MPGRAPH_BACKEND")


def is_small(size: int) -> bool:
    """Whether work on `size` elements should run on NumPy."""
    name = current_backend()
    return size < SMALL if name == "auto" else name == "numpy"
