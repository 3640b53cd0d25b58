"""Reads a column of text as numbers, categories or ids."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpgraph.io.table import Table

NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?$"
# Also what was meant as one: 1,234.5 or 12% or a date.
NUMBER_LIKE = rf"{NUMBER}|^\PL*\pN\PL*$"
NO_NUMBER = r"(?i)^(|na|n/a|nan|null|none|[-+]?inf(inity)?|[-?.]|#.*)$"
WORTH_A_THREAD = 500_000


def first_true(mask: pa.ChunkedArray | np.ndarray) -> int | None:
    rows = np.flatnonzero(mask)
    return int(rows[0]) if len(rows) else None


def require_filled(table: Table, column: int, advice: str = "") -> None:
    lengths = pc.binary_length(table.columns[column])
    if pc.min(lengths).as_py() == 0:
        row = pc.index(lengths, 0).as_py()
        raise table.error(row, f"the value of {table.names[column]!r} is missing. {advice}".strip())


def holds_numbers(cells: pa.ChunkedArray) -> bool:
    """Whether a column is meant as numbers: half or more of its values look like them."""
    values, counts = pc.value_counts(cells).flatten()
    numeric = np.dot(counts, pc.match_substring_regex(values, NUMBER_LIKE))
    absent = np.dot(counts, pc.match_substring_regex(values, NO_NUMBER))
    return bool(numeric > 0 and 2 * numeric >= len(cells) - absent)


def read_numbers(table: Table, column: int, advice: str) -> np.ndarray:
    """A column as float64. Each value must be a number that float32 can hold."""
    require_filled(table, column, advice)
    cells = table.columns[column]
    try:
        numbers = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        if has_decimal_commas(cells):
            # A point may then be a thousands separator, so spoil the values that have one.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        cells = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, "nan")
        numbers = cells.cast(pa.float64()).to_numpy()
    row = first_true(~(np.abs(numbers) <= np.finfo(np.float32).max))
    if row is not None:
        value = table.columns[column][row].as_py()
        raise table.error(
            row,
            f"{table.names[column]!r} is {value[:40]!r}; expected a finite number such as "
            f"1234.5, without units or thousands separators. {advice}",
        )
    return numbers


def has_decimal_commas(cells: pa.ChunkedArray) -> bool:
    """True if commas outnumber points and some comma cannot be a thousands separator."""
    certain = pc.match_substring_regex(cells, r"^[-+]?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)$")
    commas, points = (pc.sum(pc.match_substring(cells, mark)).as_py() for mark in ",.")
    return pc.any(certain).as_py() and commas > points


def composed(text: str) -> str:
    """One spelling for an accent, whether it was stored in one character or in two."""
    return unicodedata.normalize("NFC", text)


def factorize(cells: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """(codes, values) with cells[i] == values[codes[i]]; the values are distinct and sorted."""
    codes, values = encode_in_halves(cells)
    canonical = values
    if not pc.all(pc.string_is_ascii(values), min_count=0).as_py():
        canonical = pa.array([composed(text) for text in values.to_pylist()])
    ranks = pc.rank(canonical, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    _, first_spelling = np.unique(ranks, return_index=True)
    return ranks[codes], values.take(first_spelling).to_pylist()


def encode(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """(codes, values) with cells[i] == values[codes[i]], the values in order of appearance."""
    encoded = cells.dictionary_encode().combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


def encode_in_halves(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """`encode`, on two threads if the column is long. A value may then be listed twice."""
    middle = len(cells) // 2
    if middle < WORTH_A_THREAD:
        return encode(cells)
    with ThreadPoolExecutor(2) as pool:
        (codes, values), (later_codes, later) = pool.map(encode, (cells[:middle], cells[middle:]))
    return np.concatenate([codes, later_codes + len(values)]), pa.concat_arrays([values, later])


def factorize_ids(cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Like `factorize`, giving int64 ids if that loses nothing (007 is not 7), else strings."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        chunks = list(
            takewhile(lambda ids: ids is not None, pool.map(plain_integers, cells.chunks))
        )
        pool.shutdown(cancel_futures=True)
    if len(chunks) < cells.num_chunks:
        codes, values = factorize(cells)
        return codes, np.array(values, dtype=str)
    return factorize_integers(pa.chunked_array(chunks, pa.int64()))


def factorize_integers(numbers: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    least, most = pc.min_max(numbers).as_py().values()
    if least < 0 or most >= len(numbers):
        codes, values = encode(numbers)
        ids, ranks = np.unique(values.to_numpy(), return_inverse=True)
        # Arrow's take, since NumPy would first widen the codes to 64 bits.
        return pc.take(ranks.astype(np.int32), codes).to_numpy(), ids
    # Small ids can index a table, which beats hashing.
    chunks = [chunk.to_numpy() for chunk in numbers.chunks]
    present = np.zeros(most + 1, bool)
    for chunk in chunks:
        present[chunk] = True
    rank_of = np.cumsum(present, dtype=np.int32) - 1
    return np.concatenate([rank_of[chunk] for chunk in chunks]), np.flatnonzero(present)


def plain_integers(cells: pa.Array) -> pa.Array | None:
    """`cells` as int64, or None unless each would print back exactly as it was written."""
    digits = pc.ascii_is_decimal(cells)
    suspects = cells.filter(pc.or_(pc.invert(digits), pc.starts_with(cells, "0")))
    for sample in (suspects[:10], suspects):  # Text gives itself away at once.
        if not pc.all(pc.match_substring_regex(sample, "^(0|-[1-9][0-9]*)$"), min_count=0).as_py():
            return None
    try:
        return cells.cast(pa.int64())
    except pa.ArrowInvalid:  # Past 64 bits.
        return None
