"""Checking the arguments of `run` and `layer`. Most are one value or a list of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

_MAX_SIZE = 2**31 - 1


def listed(value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_several else [value]


def named(items: Any, name_of: Callable[[Any], str]) -> dict[str, Any]:
    """A dict as it is; else each item under its name, numbered where a name repeats."""
    if isinstance(items, Mapping):
        return {str(name): item for name, item in items.items()}
    found: dict[str, Any] = {}
    for i, item in enumerate(listed(items), 1):
        found[f"{name_of(item)} {i}" if name_of(item) in found else name_of(item)] = item
    return found


def choices(what: str, value: Any, allowed: Sequence[str]) -> list[str]:
    chosen = listed(value)
    if not chosen or any(item not in allowed for item in chosen):
        raise ValueError(f"{what} is {value!r}; expected one or more of {', '.join(allowed)}.")
    return list(dict.fromkeys(chosen))


def counts(what: str, value: Any) -> list[int]:
    chosen = listed(value)
    if not chosen or not all(isinstance(n, Integral) and 1 <= int(n) <= _MAX_SIZE for n in chosen):
        raise ValueError(f"{what} is {value!r}; expected whole numbers from 1 to {_MAX_SIZE:,}.")
    return list(dict.fromkeys(map(int, chosen)))


def check_seconds(seconds: float) -> None:
    if not (isinstance(seconds, Real) and 0 <= seconds < math.inf):
        raise ValueError(f"seconds is {seconds!r}; expected a finite number from 0 up.")
