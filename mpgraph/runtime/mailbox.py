"""How a caller and the helpers share a job, in the memory of `board`. Compiled by Numba."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mpgraph.runtime.board import (
    ASLEEP,
    AWAITED,
    CHUNKS,
    CLAIMED,
    DONE_LOCK,
    FAILURES,
    FUNCTION,
    JOINED,
    MAILBOX,
    OFFERED,
    OPEN,
    ROW,
    ROW_BYTES,
    TAKEN,
    WAIT,
    WORDS,
    WORK_LOCK,
    WORKERS,
)
from mpgraph.runtime.vector_ir import I32, I64, call

FOREVER = -1
# Some 300 us. Waking a sleeping helper takes about as long as a small kernel.
SPINS = 16000


def _on_words(count: int, emit: Any) -> Any:
    """An intrinsic of `count` integers, whose code is `emit(builder, *integers)`."""

    def typer(context: Any, *args: Any) -> Any:
        words = types.UniTuple(types.int64, count)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *(builder.extract_value(args[0], i) for i in range(count)))

        return types.int64(types.StarArgUniTuple(words.dtype, count)), lower

    return intrinsic(typer)


def _word(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, I64.as_pointer()), [index])


def _pause(builder: Any, *_: Any) -> Any:
    if builder.module.triple.startswith("x86"):
        call(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
    elif builder.module.triple.startswith(("aarch64", "arm64")):
        # Arm's `yield` does nothing on most cores, while a full `isb` waits about as `pause` does.
        call(builder, "llvm.aarch64.isb", ir.VoidType(), [I32(15)])
    return I64(0)


def _call_at(builder: Any, function: Any, *args: Any) -> Any:
    return builder.call(
        builder.inttoptr(function, ir.FunctionType(I64, [I64] * 3).as_pointer()), args
    )


# All but the last two are atomic, take an address and an index, and give the word's old value.
read = _on_words(2, lambda b, at, i: b.load_atomic(_word(b, at, i), "seq_cst", 8))
add = _on_words(3, lambda b, at, i, x: b.atomic_rmw("add", _word(b, at, i), x, "seq_cst"))
set_bits = _on_words(3, lambda b, at, i, x: b.atomic_rmw("or", _word(b, at, i), x, "seq_cst"))
swap = _on_words(3, lambda b, at, i, x: b.atomic_rmw("xchg", _word(b, at, i), x, "seq_cst"))
swap_if = _on_words(
    4, lambda b, at, i, old, x: b.extract_value(b.cmpxchg(_word(b, at, i), old, x, "seq_cst"), 0)
)
pause = _on_words(1, _pause)
call_at = _on_words(4, _call_at)


def work(job: int, worker: int) -> None:
    """Do one's own share, whose rows may still be in this core's cache, then help with the rest."""
    chunks, workers = read(job, CHUNKS), read(job, WORKERS)
    words = job + 8 * (WORDS + ROW * workers)
    for turn in range(workers):
        share = (worker + turn) % workers
        while True:
            chunk = share * chunks // workers + add(job, CLAIMED + ROW * share, 1)
            if chunk >= (share + 1) * chunks // workers:
                break
            failure = call_at(read(job, FUNCTION), words, chunk, worker)
            if failure:
                set_bits(job, FAILURES, failure)


def lead(board: int, job: int) -> None:
    """Offer the job to idle helpers, work on it, and return once none of them can touch it."""
    helpers = range(board + ROW_BYTES, board + ROW_BYTES * read(job, WORKERS), ROW_BYTES)
    for helper in helpers:
        if swap_if(helper, MAILBOX, 0, job + OFFERED) == 0 and swap(helper, ASLEEP, 0):
            call_at(read(board, OPEN), read(helper, WORK_LOCK), 0, 0)
    work(job, 0)
    spins = 0
    for helper in helpers:
        swap_if(helper, MAILBOX, job + OFFERED, 0)
    for helper in helpers:
        while read(helper, MAILBOX) == job + TAKEN and spins < SPINS:
            spins += 1 + pause(0)
        # The helper may be waiting for this very core, so sleep until it is done.
        if spins == SPINS and swap_if(helper, MAILBOX, job + TAKEN, job + AWAITED) == job + TAKEN:
            call_at(read(board, WAIT), read(helper, DONE_LOCK), FOREVER, 0)
            swap(helper, MAILBOX, 0)  # Only now, or another caller could take this one's wake-up.


def serve(board: int, worker: int) -> None:
    me, spins = board + ROW_BYTES * worker, 0
    while True:
        job = read(me, MAILBOX)
        spins += 1 + pause(0)
        if job and job % 8 == OFFERED and swap_if(me, MAILBOX, job, job + TAKEN) == job:
            work(job, worker)
            if swap_if(me, MAILBOX, job + TAKEN, 0) == job + AWAITED:
                call_at(read(board, OPEN), read(me, DONE_LOCK), 0, 0)
            spins = 0
        elif spins > SPINS:
            swap(me, ASLEEP, 1)
            # Whoever clears the flag first decides: a caller that does so also opens the lock.
            if not (read(me, MAILBOX) and swap(me, ASLEEP, 0)):
                call_at(read(board, WAIT), read(me, WORK_LOCK), FOREVER, 0)
            spins = 0


def take_part(chunk: int, worker: int, board: int, job: int) -> None:
    if worker:
        serve(board, worker)
    else:
        lead(board, job)


def join(chunk: int, board: int, job: int) -> None:
    """For each thread of an OpenMP team, which may be larger than the job asks for."""
    worker = add(job, JOINED, 1)
    if worker < read(job, WORKERS):
        work(job, worker)
