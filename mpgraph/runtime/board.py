"""The memory that a caller and the helpers share. All of it is int64 words.

The board has a row for each helper, and row 0 for what they have in common. A job starts with a
row of facts. Then comes a row for each worker, which counts the chunks claimed from its share, and
last the chunk function's words. A row is a cache line, so that writers do not slow one another.
"""

ROW = 8
ROW_BYTES = 8 * ROW

# Row 0 of the board: the C functions that wait on a lock and that open one.
WAIT, OPEN = range(2)
# A helper's row. The helper sleeps on the first lock, and a caller that waits for it on the second.
MAILBOX, ASLEEP, WORK_LOCK, DONE_LOCK = range(4)
# A mailbox holds 0, or the address of a job plus one of these.
OFFERED, TAKEN, AWAITED = range(3)

# A job's facts. The first two are also the arguments of `mailbox.take_part`.
BOARD, JOB, FUNCTION, CHUNKS, WORKERS, FAILURES, JOINED = range(7)
# A job is not aligned, so a full row lies between the facts and the first count.
CLAIMED = JOINED + ROW
WORDS = CLAIMED + 1  # Plus a row for each worker.
