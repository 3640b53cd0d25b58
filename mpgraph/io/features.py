"""Turns the columns of a node table into a feature matrix, the same way for every file."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from mpgraph.io.table import Table, key, listing
from mpgraph.io.values import composed, factorize, holds_numbers, read_numbers

ADVICE = "Correct it, or pass the column's name to --categorical or --ignore."
MAX_SPARSE_DENSITY = 0.1
MAX_DISTINCT_SHARE = 0.9  # Of the rows. Past it, text names nodes and does not group them.


@dataclass(frozen=True)
class Feature:
    """One column: a number, read as (x - shift) / scale, or one of `categories`, one-hot.

    With a `log_from`, x is first replaced by asinh(x / log_from): a logarithm that takes 0 and
    negative numbers.
    """

    name: str
    shift: float = 0.0
    scale: float = 1.0
    categories: list[str] | None = None
    log_from: float | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


def choose_features(
    table: Table, columns: Iterable[int], categorical: Collection[int], notes: list[str]
) -> list[Feature]:
    """How to read each of `columns`, sorted by name so that their order does not matter."""
    features = []
    for column in columns:
        name = table.names[column]
        table.require(name)  # Refuses a name that two columns share.
        table.filled(column, "Fill it in, or pass the column's name to --ignore.")
        if column not in categorical and holds_numbers(table.columns[column]):
            features.append(numeric_feature(name, read_numbers(table, column, ADVICE)))
            continue
        feature = categorical_feature(table, column)
        if feature.width > MAX_DISTINCT_SHARE * len(table) and column not in categorical:
            notes.append(f"column {name!r} is left out: its text differs on nearly every row")
        else:
            notes.extend(look_alikes(name, feature.categories or []))
            features.append(feature)
    return sorted(features, key=lambda feature: (key(feature.name), feature.name))


def categorical_feature(table: Table, column: int) -> Feature:
    _, values = factorize(table.columns[column])
    return Feature(table.names[column], categories=[composed(text) for text in values])


def numeric_feature(name: str, numbers: np.ndarray) -> Feature:
    """Incomes and follower counts get a log scale, or a few huge values would flatten the rest."""
    log_from = None
    filled = numbers[numbers != 0]
    if len(filled) >= 20 and 0 < 2 * np.ptp(np.percentile(filled, [25, 75])) < filled.std():
        log_from = float(np.percentile(np.abs(filled), 10))
    return Feature(name, *scaling(compressed(numbers, log_from)), log_from=log_from)


def compressed(numbers: np.ndarray, log_from: float | None) -> np.ndarray:
    return numbers if log_from is None else np.arcsinh(numbers / log_from)


def scaling(numbers: np.ndarray) -> tuple[float, float]:
    """(shift, scale): mostly-zero columns keep their zeros, the others are standardised."""
    if 2 * np.count_nonzero(numbers) <= len(numbers):
        return 0.0, float(np.abs(numbers).max()) or 1.0
    if numbers.min() == numbers.max():
        return float(numbers[0]), 1.0
    return float(numbers.mean()), float(numbers.std()) or 1.0


def look_alikes(name: str, values: Sequence[str]) -> list[str]:
    """A note on the first two values that may be one word spelled in two ways."""
    seen: dict[str, str] = {}
    for value in values:
        other = seen.setdefault(key(value), value)
        if other != value and any(map(str.isalpha, value)):
            return [f"in column {name!r}, {other!r} and {value!r} count as different values"]
    return []


def feature_matrix(
    table: Table, features: Sequence[Feature], notes: list[str]
) -> np.ndarray | scipy.sparse.csr_matrix:
    """[N, total width] in float32: a SciPy CSR matrix if it is mostly zeros."""
    entries = []
    offset = 0
    for feature in features:
        column = table.require(feature.name)
        if feature.categories is None:
            numbers = compressed(read_numbers(table, column, "Correct it."), feature.log_from)
            values = (numbers - feature.shift) / feature.scale
            rows = np.flatnonzero(values)
            entries.append((values[rows], rows, np.full(len(rows), offset)))
        else:
            places = category_places(table, column, feature.categories, notes)
            rows = np.flatnonzero(places >= 0)
            entries.append((np.ones(len(rows)), rows, offset + places[rows]))
        offset += feature.width
    values, rows, columns = (np.concatenate(parts) for parts in zip(*entries))
    matrix = scipy.sparse.csr_matrix((values, (rows, columns)), (len(table), offset), np.float32)
    return matrix if matrix.nnz <= MAX_SPARSE_DENSITY * len(table) * offset else matrix.toarray()


def category_places(
    table: Table, column: int, categories: Sequence[str], notes: list[str]
) -> np.ndarray:
    """Each row's position in `categories`, or -1 for a value that is not among them."""
    codes, values = factorize(table.filled(column))
    place = {category: i for i, category in enumerate(categories)}
    unseen = [value for value in values if composed(value) not in place]
    if unseen:
        notes.append(
            f"column {table.names[column]!r} has values that training never saw, which count as "
            f"no category: {listing(unseen)}"
        )
    return np.array([place.get(composed(value), -1) for value in values])[codes]
