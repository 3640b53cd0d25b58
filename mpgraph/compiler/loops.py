"""The loop form: a kernel as statements. Every choice has been made, and only names are open."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mpgraph.autograd.node import Node


@dataclass(eq=False)
class Variable:
    """It is named after `node` where a reader wants that: `wish` has `{}` for the node's name."""

    wish: str
    node: Node | None = None


class Code:
    """An expression, such as `Code("load({}, {}, 8)", array, at)`.

    An argument is a Variable, more Code, a number, or the name of one of the kernel's counters.
    """

    def __init__(self, template: str, *args: Any) -> None:
        self.template, self.args = template, args
        self.operations: int = 1 + sum(x.operations for x in args if isinstance(x, Code))


class Assign(NamedTuple):
    target: Variable | str
    value: Any
    operator: str = "="


class For(NamedTuple):
    counter: str
    span: Code
    body: Sequence["Statement"]


class If(NamedTuple):
    test: Code
    body: Sequence["Statement"]


class Comment(NamedTuple):
    text: Code


Statement = Assign | For | If | Comment | Code


class Function(NamedTuple):
    parameters: Sequence[Variable | str]
    body: Sequence[Statement]
    helpers: Sequence[tuple[str, "Function"]] = ()  # What it calls, by name.


OWN, OTHER = Variable("own"), Variable("other")  # The nodes at the two ends of an edge.
