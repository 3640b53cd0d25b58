"""What a user may choose about how things run: the backend, and the kernels' schedule."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any, NamedTuple

BACKENDS = ("auto", "numba", "numpy", "unfused")
SMALL = 8192  # Below this many elements NumPy takes about 100 us, and a compile 100 ms.


def _checked(name: str, what: str) -> str:
    if name not in BACKENDS:
        raise ValueError(f"{what} is {name!r}; expected one of {', '.join(BACKENDS)}.")
    return name


_FROM_ENVIRONMENT = os.environ.get("MPGRAPH_BACKEND") or "auto"
_chosen: ContextVar[str | None] = ContextVar("backend", default=None)


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Within the block, and in this thread only, run on "numba", "numpy", "unfused" or "auto".

    "numpy" is the plain reference. "auto" uses it only for inputs so small that compiling would
    be the whole cost. "unfused" is "numba" with a kernel and an array for each operation, to show
    what fusion is worth. The environment variable `MPGRAPH_BACKEND` sets the default.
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


class Choices(NamedTuple):
    """What the user has decided in the compiler's place. It is part of the key of a plan.

    Attributes:
        tile, block, prefetch: As in `schedule`. None leaves the choice to the compiler.
        edited: The source of a kernel that `mp.bench` saved, to run in place of its original.
    """

    tile: int | None = None
    block: int | None = None
    prefetch: int | None = None
    edited: str = ""


PREFETCH_AHEAD = 24  # Edges.
_RANGES = {"tile": (1, 1024), "block": (1, 65536), "prefetch": (0, 65536)}
_choices: ContextVar[Choices] = ContextVar("choices", default=Choices())  # noqa: B039
current_choices = _choices.get


@contextmanager
def choosing(**changes: Any) -> Iterator[None]:
    token = _choices.set(current_choices()._replace(**changes))
    try:
        yield
    finally:
        _choices.reset(token)


def schedule(
    *, tile: int | None = None, block: int | None = None, prefetch: int | None = None
) -> AbstractContextManager[None]:
    """Within the block, and in this thread only, override how kernels go through their numbers.

    That changes their speed, and of their results at most the rounding of a sum.

    Args:
        tile: The most features that one pass over a node's edges takes. By default, what fits in
            the vector registers. Matrix products keep their own tiles.
        block: About how many edges a kernel with a matrix product takes at a time; by default 96.
        prefetch: How many edges ahead a gathered row is asked for. 0 or False is never, and True
            is 24. By default it is 24 if the rows are too many for the CPU's caches.
    """
    given = {"tile": tile, "block": block, "prefetch": prefetch}
    if prefetch is True:
        given["prefetch"] = PREFETCH_AHEAD
    changes = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        least, most = _RANGES[name]
        if not (isinstance(value, Integral) and least <= value <= most):
            raise ValueError(
                f"{name} is {value!r}; expected a whole number from {least} to {most:,}."
            )
    return choosing(**{name: int(value) for name, value in changes.items()})


class setting:
    """`with setting(variable, value):`. A generator would take several times as long."""

    __slots__ = ("token", "value", "variable")

    def __init__(self, variable: ContextVar, value: Any) -> None:
        self.variable, self.value = variable, value

    def __enter__(self) -> None:
        self.token = self.variable.set(self.value)

    def __exit__(self, *error: Any) -> None:
        self.variable.reset(self.token)
