"""A node table's labels and split, and the columns that would give the labels away."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpgraph.io.table import Table, key, listing, words_of
from mpgraph.io.values import composed, factorize

PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2}
MASKS = {f"{word}mask": part for word, part in PARTS.items()}
TRUTH = {"true": True, "1": True, "false": False, "0": False, "": False}
PLACEHOLDER = r"(?i)na|n/a|nan|null|unknown|unlabell?ed|[-?]|#n/a|\\N|<na>"
LABEL_WORDS = {"label", "class", "target", "y"}


def read_labels(
    table: Table, column: int, unknown: Collection[str] | None = None
) -> tuple[np.ndarray, list[str]]:
    """(labels, class names); the label is -1 where the cell is empty or one of `unknown`."""
    name = table.names[column]
    codes, values = factorize(table.columns[column])

    def refuse(value: str, problem: str) -> ValueError:
        row = int(np.argmax(codes == values.index(value)))
        return table.error(row, f"the label {value!r} {problem}")

    if unknown is None and (value := find_placeholder(values)):
        raise refuse(
            value,
            f"may mean that the class is unknown. If so, pass --unknown={value!r}; "
            "if it is a class, pass --unknown=''.",
        )
    is_class = np.array([value not in ("", *(unknown or ())) for value in values])
    labels = np.where(is_class, np.cumsum(is_class) - 1, -1)[codes].astype(np.int64)
    classes = [value for value, kept in zip(values, is_class) if kept]
    if len(classes) < 2:
        raise ValueError(
            f"{table.path}: training needs two or more classes, but column {name!r} has "
            f"{listing(classes) or 'none'}."
        )
    if len(classes) > max(20, (labels >= 0).sum() / 2):
        raise ValueError(
            f"{table.path}: column {name!r} has {len(classes):,} different values, most of them "
            "on one node only. The label must be a class, not a measurement or a name."
        )
    for value in classes:
        if re.fullmatch(r"-?\d+\.0", value) and value[:-2] in classes:
            raise refuse(value, f"and {value[:-2]!r} would be two classes. Write both in one way.")
    return labels, [composed(text) for text in classes]


def find_placeholder(values: Sequence[str]) -> str | None:
    """A value such as NA that may stand for an empty cell, and would be learnt as a class."""
    words = [value for value in values if re.fullmatch(PLACEHOLDER, value)]
    others = [value for value in values if value and value not in words]
    numbered = all(re.fullmatch(r"(-1|\d+)(\.0)?", value) for value in others)
    if "" in values and not numbered:  # The file has its way to say unknown, so NA is a name.
        return None
    if numbered and "" not in values and len(others) > 2:  # -1 and 1 alone are two classes.
        words += [value for value in others if value.startswith("-")]
    return words[0] if words else None


def without_label_copies(
    table: Table, columns: Sequence[int], label: int, labels: np.ndarray, notes: list[str]
) -> list[int]:
    """`columns`, less those that are the label again: club_id beside club."""
    known = pa.array(labels >= 0)
    classes, count = labels[labels >= 0], int(labels.max()) + 1
    telling_words = LABEL_WORDS | words_of(table.names[label])
    kept = []
    for column in columns:
        name, cells = table.names[column], table.columns[column].filter(known)
        is_copy = (
            len(classes) >= 5 * count  # Fewer nodes can agree by chance.
            and pc.count_distinct(cells).as_py() == count
            and len(np.unique(factorize(cells)[0] * np.int64(count) + classes)) == count
        )
        if is_copy and words_of(name) & telling_words:
            notes.append(f"column {name!r} is left out: it is the label under another name")
            continue
        if is_copy:
            notes.append(
                f"column {name!r} alone tells every label; if it was made from the labels, "
                "pass it to --ignore"
            )
        kept.append(column)
    return kept


def find_split_columns(table: Table, free: Sequence[int]) -> list[int]:
    """The column "split", else train_mask and its like, else a column of train, val and test."""

    def names_parts(column: int) -> bool:
        distinct = pc.unique(table.columns[column])
        words = {key(word) for word in distinct[: 3 * len(PARTS)].to_pylist() if word}
        return len(words) > 1 and words <= PARTS.keys() and 0 in map(PARTS.get, words)

    named = table.find(["split"])
    if named is not None and named in free:
        return [named]
    masks = [column for column in free if key(table.names[column]) in MASKS]
    if masks:
        return masks
    found = list(filter(names_parts, free))
    if len(found) > 1:
        raise ValueError(
            f"{table.path}: each of {listing(table.names[column] for column in found)} could be "
            "the split. Pass one to --split and the others to --ignore."
        )
    return found


def read_split(table: Table, columns: Sequence[int]) -> np.ndarray:
    """For each node 0 (train), 1 (validation), 2 (test) or -1 (none of them)."""
    if key(table.names[columns[0]]) not in MASKS:
        return look_up(table, columns[0], PARTS | {"": -1}, "train, val, test or nothing")
    parts = np.full(len(table), -1)
    for column in columns:
        marked = look_up(table, column, TRUTH, "true or false")
        table.expect(column, ~marked | (parts < 0), "false, as the node is in another mask.")
        parts[marked] = MASKS[key(table.names[column])]
    return parts


def look_up(table: Table, column: int, meanings: dict, expected: str) -> np.ndarray:
    codes, words = factorize(table.columns[column])
    is_known = np.array([key(word) in meanings for word in words])[codes]
    table.expect(column, is_known, f"{expected}. If this column is no split, pass it to --ignore.")
    return np.array([meanings[key(word)] for word in words])[codes]
