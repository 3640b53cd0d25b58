"""Writes predictions as a CSV file that is safe to open in a spreadsheet."""

import re
import unicodedata
from collections.abc import Sequence
from os import PathLike

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mpgraph.atomic import replacing
from mpgraph.io.table import NUMBER


def write_predictions(
    path: str | PathLike, ids: Sequence[str], class_names: Sequence[str], probabilities: np.ndarray
) -> None:
    """One row per node: its id, its likeliest class, and the probability of each class."""
    classes = pa.array([as_text(name) for name in class_names])
    columns = {
        "id": [as_text(name) for name in ids],
        "prediction": classes.take(probabilities.argmax(axis=1)),
    }
    for name, column in zip(class_names, probabilities.T):
        columns[f"p_{name}"] = column.astype(np.float64).round(6)
    with replacing(path) as file:
        pyarrow.csv.write_csv(pa.table(columns), file)


def as_text(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would run it as a formula."""
    bare = cell.lstrip("'")  # '@bob gets one more, or it could not be told from @bob.
    start = unicodedata.normalize("NFKC", bare[:1])
    return "'" + cell if start in tuple("=+-@\t\r") and not re.fullmatch(NUMBER, bare) else cell
