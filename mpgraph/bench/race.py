"""The one procedure behind every row: prepare, check, time, check again, and weigh."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mpgraph as mp
from mpgraph.bench import memory
from mpgraph.bench.check import Expected, Wrong, error_of
from mpgraph.bench.contenders import Call
from mpgraph.bench.result import Result
from mpgraph.bench.timing import measure, time_once


class Contender(NamedTuple):
    """One row of a table.

    Attributes:
        prepare: Takes a problem and returns the call to time, or None if it has no such call.
        setting: What holds while it runs, such as a backend.
        peak: How its memory is measured.
    """

    prepare: Callable[[Any], Call | None]
    setting: Callable[[], AbstractContextManager] = nullcontext
    peak: Callable[[Call], int] = memory.traced_peak


class Trial(NamedTuple):
    problem: Any
    want: Sequence[Expected]
    limit: float


def scheduled(name: str, prepare: Callable, schedules: Sequence[Any]) -> dict[str, Contender]:
    """A contender for each dict of arguments to `mp.schedule`."""
    contenders = {}
    for choices in schedules:
        if not isinstance(choices, Mapping):
            raise TypeError(f"schedules has {choices!r}; expected a dict such as {{'tile': 8}}.")
        mp.schedule(**choices)  # A bad value is refused before anything is timed.
        label = " ".join([name, *(f"{key}={value}" for key, value in choices.items())])
        contenders[label] = Contender(prepare, partial(mp.schedule, **choices))
    return contenders


def race(
    contenders: Mapping[str, Contender],
    case: Mapping[str, Any],
    timed: Trial,
    hard: Trial | None,
    seconds: float,
) -> Iterator[Result]:
    """A row for each contender that computes the problem. `case` has the fields that they share."""
    for label, contender in contenders.items():
        try:
            with contender.setting():
                figures = _attempt(contender, timed, hard, seconds, case["num_edges"])
        except Exception as error:  # The other implementations are still worth seeing.
            what = "wrong" if isinstance(error, Wrong) else f"failed: {type(error).__name__}"
            figures = {"fault": " ".join([f"{what}: {error}", *getattr(error, "__notes__", ())])}
        if figures:
            yield Result(**case, implementation=label, **figures)


def _attempt(
    contender: Contender, timed: Trial, hard: Trial | None, seconds: float, num_edges: int
) -> dict[str, Any]:
    call = contender.prepare(timed.problem)
    if call is None:
        return {}
    got, first_call = time_once(call)
    if any(array is NotImplemented for array in got):
        return {}
    error = error_of(got, timed.want, timed.limit)
    del got
    if hard:
        with _noting("(on the hard inputs)"), np.errstate(all="ignore"):
            if hard_call := contender.prepare(hard.problem):
                error = max(error, error_of(hard_call(), hard.want, hard.limit))
    timing = measure(call, seconds)
    with _noting("(on a later call)"):  # As when a buffer is reused and not cleared.
        error = max(error, error_of(call(), timed.want, timed.limit))
    return {
        "error": error,
        "seconds": timing.median,
        "spread_seconds": timing.spread,
        "low_seconds": timing.low,
        "edges_per_second": num_edges / timing.median,
        "compile_seconds": max(0.0, first_call - timing.median),
        "peak_bytes": contender.peak(call),
    }


@contextmanager
def _noting(note: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise
