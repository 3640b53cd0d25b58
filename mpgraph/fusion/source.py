"""Pieces of kernel source: names, values and blocks."""

import keyword
import re
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

RESERVED = """
    chunk worker room footprint chunks indptr nodes targets others edge_ids met_nan
    row base target first last ahead e u v i j g f g_new f_new inf nan range len min
    load store gather scatter prefetch full arange repeat tile cast where has_nan
    maximum minimum larger smaller fold_sum fold_max fold_min random_bits
    abs exp expm1 log log1p sqrt sin cos tanh power normal_cdf
"""


def identifier(text: str) -> str:
    return re.sub(r"\W+|^(?=\d)", "_", text, flags=re.ASCII)[:32] or "x"


class Names:
    """Hands out variable names, none of them twice."""

    def __init__(self) -> None:
        self.taken = {*RESERVED.split(), *keyword.kwlist}

    def new(self, wish: str) -> str:
        stem = identifier(wish)
        name, number = stem, 1
        while name in self.taken:
            number += 1
            name = f"{stem}{number}"
        self.taken.add(name)
        return name


class Scope(IntEnum):
    """How often a value changes, and so where it is computed."""

    KERNEL = 0
    ROW = 1
    EDGE = 2


class Value(NamedTuple):
    """Source for `groups x lanes` numbers. A count of 1 stands for every group, or every lane."""

    text: str
    groups: int = 1
    lanes: int = 1
    scope: Scope = Scope.ROW
    is_infix: bool = False

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.is_infix else self.text

    def spread(self, groups: int, lanes: int, dtype: np.dtype | None = None) -> "Value":
        """As `groups x lanes`. One number spreads by itself, unless `dtype` asks for the copies."""
        count = self.groups * self.lanes
        if count == groups * lanes or (count == 1 and dtype is None):
            return self
        if count == 1:
            text = full(self.text, groups * lanes, dtype)
        elif self.lanes < lanes:
            text = f"repeat({self.text}, {lanes})"
        else:
            text = f"tile({self.text}, {groups})"
        return Value(text, groups, lanes, self.scope)


def block(header: str, body: list[str]) -> list[str]:
    return [header, *(line and "    " + line for line in body)]


def literal(number: Any) -> str:
    return f"({number!r})" if number < 0 else repr(number)


def type_name(dtype: Any) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def full(value: Any, count: int, dtype: Any) -> str:
    return f"full({value}, {count}, {type_name(dtype)})"
