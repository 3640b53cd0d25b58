"""How a caller and the helpers share a job. Compiled by Numba; all memory is int64 words.

The board has a row of 8 words for each helper: its mailbox, whether it is asleep, and the lock that
it sleeps on. Row 0 has the C functions that wait on and open a lock, and a lock that never opens.
A mailbox holds 0, the address of a job on offer, or that address + 1 while the helper works on it.

A job is: the board, its own address, the chunk function, the numbers of chunks and of workers, a
count of failures, a count of claimed chunks for each worker's share (each a cache line from the
rest), then the function's words.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mpgraph.runtime.vector_ir import I64, call

MAILBOX, ASLEEP, LOCK = range(3)
WAIT, OPEN = range(2)
FUNCTION, CHUNKS, WORKERS, FAILURES = range(2, 6)
CLAIMED = 13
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
    words = job + 8 * (CLAIMED + 1 + 8 * workers)
    for turn in range(workers):
        share = (worker + turn) % workers
        while True:
            chunk = share * chunks // workers + add(job, CLAIMED + 8 * share, 1)
            if chunk >= (share + 1) * chunks // workers:
                break
            failure = call_at(read(job, FUNCTION), words, chunk, worker)
            if failure:
                set_bits(job, FAILURES, failure)


def lead(board: int, job: int) -> None:
    """Offer the job to idle helpers, work on it, and return once none of them can touch it."""
    helpers = range(board + 64, board + 64 * read(job, WORKERS), 64)
    for helper in helpers:
        if swap_if(helper, MAILBOX, 0, job) == 0 and swap(helper, ASLEEP, 0):
            call_at(read(board, OPEN), read(helper, LOCK), 0, 0)
    work(job, 0)
    for helper in helpers:
        swap_if(helper, MAILBOX, job, 0)
        spins = 0
        while read(helper, MAILBOX) == job + 1:
            spins += 1 + pause(0)
            if spins > SPINS:  # The helper may be waiting for this very core: nap for 20 us.
                call_at(read(board, WAIT), read(board, LOCK), 20, 0)


def serve(board: int, worker: int) -> None:
    me, spins = board + 64 * worker, 0
    while True:
        job = read(me, MAILBOX)
        spins += 1 + pause(0)
        if job and swap_if(me, MAILBOX, job, job + 1) == job:
            work(job, worker)
            swap(me, MAILBOX, 0)
            spins = 0
        elif spins > SPINS:
            swap(me, ASLEEP, 1)
            # Whoever clears the flag first decides: a caller that does so also opens the lock.
            if not (read(me, MAILBOX) and swap(me, ASLEEP, 0)):
                call_at(read(board, WAIT), read(me, LOCK), -1, 0)
            spins = 0


def take_part(chunk: int, worker: int, board: int, job: int) -> None:
    if worker:
        serve(board, worker)
    else:
        lead(board, job)
