"""Reads a column of text as numbers, categories or ids."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpgraph.io.table import NUMBER, Table

# Also what was meant as a number: 1,234.5 or 12% or a date.
NUMBER_LIKE = rf"{NUMBER}|^\PL*\pN\PL*$"
NO_NUMBER = r"(?i)^(|na|n/a|nan|null|none|[-+]?inf(inity)?|[-?.]|#.*)$"


def holds_numbers(cells: pa.ChunkedArray) -> bool:
    """Whether a column is meant as numbers: half or more of its values look like them."""
    values, counts = pc.value_counts(cells).flatten()
    numeric = np.dot(counts, pc.match_substring_regex(values, NUMBER_LIKE))
    absent = np.dot(counts, pc.match_substring_regex(values, NO_NUMBER))
    return bool(numeric > 0 and 2 * numeric >= len(cells) - absent)


def read_numbers(table: Table, column: int, advice: str) -> np.ndarray:
    """A column as float64. Each value must be a number that float32 can hold."""
    cells = table.filled(column, advice)
    try:
        numbers = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        if has_decimal_commas(cells):
            # A point may then be a thousands separator, so spoil the values that have one.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        cells = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, "nan")
        numbers = cells.cast(pa.float64()).to_numpy()
    expected = "a finite number such as 1234.5, without units or thousands separators"
    table.expect(column, np.abs(numbers) <= np.finfo(np.float32).max, f"{expected}. {advice}")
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
    halves = cells[: len(cells) // 2], cells[len(cells) // 2 :]
    with ThreadPoolExecutor(2) as pool:
        (codes, values), (later_codes, later) = pool.map(encode, halves)
    codes = np.concatenate([codes, later_codes + len(values)])
    values = pa.concat_arrays([values, later])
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


def factorize_ids(cells: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Like `factorize`, giving int64 ids if that loses nothing (007 is not 7), else strings."""
    try:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            numbers = pa.chunked_array(pool.map(plain_integers, cells.chunks))
    except ValueError:
        codes, words = factorize(cells)
        return codes, np.array(words)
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


def plain_integers(cells: pa.Array) -> pa.Array:
    """`cells` as int64. Raises unless each would print back exactly as it was written."""
    suspects = cells.filter(pc.less(cells, "1"))  # These begin with a sign or a zero.
    if suspects.cast(pa.int64()).cast(pa.string()) != suspects:
        raise ValueError("not plain integers")
    return cells.cast(pa.int64())
