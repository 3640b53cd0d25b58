"""Printing the loop form as Numba source, in the vocabulary of `mpgraph.runtime.primitives`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mpgraph.autograd.node import Node
from mpgraph.autograd.text import Names
from mpgraph.compiler import loops
from mpgraph.compiler.loops import Assign, Code, Comment, For, Function, If, Statement, Variable


class Writer:
    """`labels` name the arrays for a reader, and `end` says at which end the walk's nodes are.

    Source that gets compiled has no labels. So no text of the user's ever becomes code, and
    kernels that differ only in their names are compiled once.
    """

    def __init__(
        self, function: Function, labels: Mapping[Node, str] | None = None, end: str = "dst"
    ) -> None:
        self.function, self.labels = function, labels
        self.ends = dict(zip("vu" if end == "dst" else "uv", (loops.OWN, loops.OTHER)))
        self.given: dict[Variable, str] = {variable: name for name, variable in self.ends.items()}
        self.names = Names([*_fixed_words([function.parameters, function.body]), *self.ends])

    def source(self, name: str) -> str:
        function = self.function
        header = f"def {name}({', '.join(map(self.text, function.parameters))}):"
        own = "\n".join([header, *self.block(function.body)]) + "\n"
        return "\n\n".join([own, *(Writer(f).source(name) for name, f in function.helpers)])

    def block(self, body: Iterable[Statement]) -> Iterator[str]:
        return (line and "    " + line for statement in body for line in self.lines(statement))

    def lines(self, statement: Statement) -> list[str]:
        match statement:
            case Assign(target, value, operator):
                return [f"{self.text(target)} {operator} {self.text(value)}"]
            case For(counter, span, body):
                return [f"for {counter} in {self.text(span)}:", *self.block(body)]
            case If(test, body):
                return [f"if {self.text(test)}:", *self.block(body)]
            case Comment(text):
                return ["", f"# {self.text(text)}"]
        return [self.text(statement)]

    def text(self, x: Any, is_operand: bool = False) -> str:
        if isinstance(x, Variable):
            return self.given.get(x) or self.given.setdefault(x, self.names.new(self._wish(x)))
        if not isinstance(x, Code):
            return f"({x})" if is_operand and str(x).startswith("-") else str(x)
        is_call = x.template.endswith("]") or (x.template.endswith(")") and x.template[0].isalpha())
        text = x.template.format(*(self.text(arg, not is_call) for arg in x.args))
        return f"({text})" if is_operand and not is_call else text

    def _wish(self, variable: Variable) -> str:
        node, label = variable.node, ""
        if self.labels is not None and node is not None:
            label = self.labels.get(node, node.name)
        own, other = self.ends
        return variable.wish.format(label or "t", own=own, other=other)


def _fixed_words(x: Any) -> set[str]:
    """The names that are spelled out in the statements, and so are not free for a variable."""
    if isinstance(x, str):
        return set(re.findall(r"\w+", x))
    parts = (x.template, *x.args) if isinstance(x, Code) else x
    is_code = isinstance(parts, tuple | list) and not isinstance(x, Comment)
    return set().union(*map(_fixed_words, parts)) if is_code else set()
