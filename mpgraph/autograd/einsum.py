"""`np.einsum` as transposes, sums and matrix products, on two operands at a time.

An edge value's edges stay on axis 0 throughout, so that the result can be fused.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.spelling import shaped

Labels = list[str]  # A letter for each axis. Those of an ellipsis are numbered from the right.


class Term(NamedTuple):
    value: Any
    labels: Labels

    @property
    def is_per_edge(self) -> bool:
        return getattr(self.value, "is_per_edge", False)

    def arranged(self, groups: Sequence[Sequence[str]]) -> Any:
        """The value with an axis for each group of labels. Labels that it lacks count as 1."""
        axes = [[self.labels.index(x) for x in group if x in self.labels] for group in groups]
        order, value = list(itertools.chain(*axes)), self.value
        shape = [math.prod(value.shape[i] for i in group) for group in axes]
        return (value if order == sorted(order) else value.transpose(order)).reshape(shape)

    def summed_to(self, kept: Collection[str]) -> "Term":
        axes = tuple(i for i, label in enumerate(self.labels) if label not in kept)
        value = self.value.sum(axes).astype(self.value.dtype) if axes else self.value
        return Term(value, [label for label in self.labels if label in kept])


def einsum(subscripts: Any, *operands: Any, optimize: Any = False, **options: Any) -> Any:
    if options or not isinstance(subscripts, str):
        return NotImplemented
    values = [shaped(x) for x in operands]
    np.einsum(subscripts, *(np.ones((1,) * x.ndim) for x in values))  # NumPy checks the subscripts.
    inputs, output = _parse(subscripts, [x.ndim for x in values])
    dtype = ops.operand_dtypes(ops.multiply, tuple(x.dtype for x in values))[0]
    terms = [Term(x if x.dtype == dtype else x.astype(dtype), y) for x, y in zip(values, inputs)]
    sizes = _sizes(terms, subscripts)
    terms = [_without_stretched_axes(_diagonal(term), sizes) for term in terms]

    def needed_after(pair: tuple[int, int]) -> set[str]:
        return set(output).union(*(x.labels for i, x in enumerate(terms) if i not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        labels = {label for i in pair for label in terms[i].labels}
        return math.prod(sizes[label] for label in labels & needed_after(pair))

    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[i] = _contract(terms[i], terms[j], needed_after((i, j)), sizes)
        del terms[j]
    return terms[0].summed_to(output).arranged(_apart(output))


def _apart(labels: Labels) -> list[Labels]:
    return [[label] for label in labels]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand, and of the result."""

    def labels(text: str, rank: int) -> Labels:
        before, _, after = text.partition("...")
        return [*before, *map(str, range(len(before + after) - rank, 0)), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = [labels(text, rank) for text, rank in zip(left.split(","), ranks)]
    if not arrow:
        right = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    unnamed = {label for each in inputs for label in each if not label.isalpha()}
    return inputs, labels(right, len(right.replace("...", "")) + len(unnamed))


def _sizes(terms: list[Term], subscripts: str) -> dict[str, int]:
    """The length of each label's axis. A length of 1 stretches, but not within one operand."""
    sizes: dict[str, int] = {}
    for value, labels in terms:
        for label, n in zip(labels, value.shape):
            known = sizes.get(label, 1)
            if (n != known and 1 not in (n, known)) or n != value.shape[labels.index(label)]:
                shapes = ", ".join(str(term.value.shape) for term in terms)
                name = label if label.isalpha() else "..."
                raise ValueError(
                    f"np.einsum({subscripts!r}) got the shapes {shapes}, which disagree about "
                    f"the length of {name!r}."
                )
            sizes[label] = known if n == 1 else n
    return sizes


def _diagonal(term: Term) -> Term:
    """Makes one axis of those that share a label: of n x n elements, every (n + 1)th."""
    for label in dict.fromkeys(term.labels):
        if (count := term.labels.count(label)) > 1:
            n = term.value.shape[term.labels.index(label)]
            unique = [str(i) for i in range(len(term.labels))]
            same = [i for i, x in zip(unique, term.labels) if x == label]
            others = [i for i in unique if i not in same]
            flat = Term(term.value, unique).arranged([*_apart(others), same])
            step = sum(n**k for k in range(count))
            term = Term(flat[..., ::step], [*(x for x in term.labels if x != label), label])
    return term


def _without_stretched_axes(term: Term, sizes: dict[str, int]) -> Term:
    labels = [label for label, n in zip(term.labels, term.value.shape) if n == sizes[label]]
    return Term(term.value.reshape([sizes[label] for label in labels]), labels)


def _contract(a: Term, b: Term, kept: set[str], sizes: dict[str, int]) -> Term:
    """The product of two terms, summed over the labels that are not `kept`."""
    a, b = a.summed_to({*kept, *b.labels}), b.summed_to({*kept, *a.labels})
    # Edge values go on the left, and so does a vector that meets a matrix of the same edge.
    if (b.is_per_edge, set(b.labels) < set(a.labels)) > (a.is_per_edge, False):
        a, b = b, a
    summed = [x for x in a.labels if x not in kept]
    stacked = [x for x in a.labels if x in kept and x in b.labels]
    if stacked and a.is_per_edge and a.labels[0] not in (*stacked, *summed):
        stacked.insert(0, a.labels[0])
    rows = [x for x in a.labels if x in kept and x not in stacked]
    columns = [x for x in b.labels if x not in a.labels]

    if not summed or not (rows or columns):
        labels = a.labels + columns
        product = a.arranged(_apart(labels)) * b.arranged(_apart(labels))
        return Term(product, labels).summed_to(kept)
    left = a.arranged([*_apart(stacked), rows, summed] if stacked else [*_apart(rows), summed])
    right = b.arranged([*_apart(stacked), summed, columns])
    labels = stacked + rows + columns
    return Term((left @ right).reshape([sizes[label] for label in labels]), labels)
