"""What the page shows at each step: tags on the drawing, and for each node its arithmetic.

Every number is one that the engine computed. The arithmetic is only spelled out around them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.graph import BiGraph
from mpgraph.teaching.narrate import FEATURE_TITLES, Story, columns_of, gradients_of, title_of
from mpgraph.teaching.record import Reduction, Value, operands_of
from mpgraph.teaching.tables import Table, number, printable
from mpgraph.tensor import numeric

MOST_TERMS = 20  # In one sum.
MOST_NUMBERS = 3  # In one cell.
FORWARD = {
    "softmax": "Each score becomes a weight. The weights of one inbox are positive and sum to 1.",
    "": "Each node combines the rows in its inbox into one row.",
}
BACKWARD = {
    "sum": "Every term of a sum counts in full, so each edge gets its node's gradient.",
    "mean": "Each edge gets an equal share of its node's gradient.",
    "max": "Only the largest value was used, so its edge gets the whole gradient.",
    "min": "Only the smallest value was used, so its edge gets the whole gradient.",
    "softmax": "Raising one score takes weight from the rest of the inbox.",
    "": "The gradient at each node goes back to the edges in its inbox.",
}
Panel = dict[str, Any]


class Place(NamedTuple):
    """A circle in the drawing. In a Graph it is a node at both ends, and in a BiGraph at one."""

    name: str
    id: int
    ends: tuple[str, ...]


class Steps:
    """One round's steps, for the nodes and edges of `story`."""

    def __init__(self, story: Story, index: int, output: list[Value]) -> None:
        self.story, self.record, self.index, self.output = story, story.record, index, output
        self.ids = story.topology.ids
        shown = {end: set(ids[story.edges].tolist()) for end, ids in self.ids.items()}
        shown[self.record.end] |= set(story.nodes.tolist())
        if isinstance(self.record.graph, BiGraph):
            self.places = [
                Place(f"{end[0]}{v}", v, (end,)) for end in shown for v in sorted(shown[end])
            ]
        else:
            everyone = sorted(shown["src"] | shown["dst"])
            self.places = [Place(str(v), v, ("src", "dst")) for v in everyone]

    def place_of(self, end: str, node: int) -> int:
        return next(i for i, x in enumerate(self.places) if x.id == node and end in x.ends)

    def forward(self) -> list[dict[str, Any]]:
        record, on_edges = self.record, self.record.features.get("edge_feat", [])
        text = "The values that this round starts from. Arrows show which way messages go."
        steps = [self._step("Features", "Features", text, self._start, self._features, on_edges)]
        text = "The send function makes a message on each edge, from the edge and its two nodes."
        title = "Send: a message on each edge"
        send = self._at_inbox(self._send)
        steps.append(self._step("Send", title, text, send, self._features, record.messages))
        steps[-1]["formulas"] = [formula_line(x) for x in record.messages]
        steps += map(self._reduction, record.reductions)
        text = "What recv returns. A node that receives nothing gets the fill value."
        steps.append(self._result("Result", text, record.results))
        if self.output:
            text = "What the layer returns, after its own work on each node's row."
            steps.append(self._result("Output", text, self.output))
        return steps

    def backward(self) -> list[dict[str, Any]]:
        reached = [x for x in self.record.reductions if x.inbox.grad is not None]
        steps = [self._back_through(reduction) for reduction in reversed(reached)]
        reads = gradients_of(self.record.reads)
        if messages := gradients_of(self.record.messages):
            text = "The chain rule takes each message's gradient to the values that it was made of."
            panel = self._at_inbox(lambda v, edges: self._edge_panel(edges, messages + reads))
            title = "Backward through send"
            steps.append(self._step("Send", title, text, panel, lambda place: [], messages))
            steps[-1]["formulas"] = [formula_line(x) for x in self.record.messages]
        if shares := gradients_of([x for x in self.record.reads if x.feature]):
            text = "Each node adds up the gradients from all the edges that read its features."
            title = "Backward: at the nodes"
            steps.append(self._step("Features", title, text, self._collect, self._grads, shares))
        return [step | {"backward": True} for step in steps]

    @staticmethod
    def parameters(table: Table) -> dict[str, Any]:
        text = "All nodes and edges share a parameter, so its gradient is the sum over all of them."
        step = {"round": 0, "name": "Parameters", "title": "Backward: parameters", "text": text}
        return step | {"backward": True, "panel": {"table": list(table.rows())}}

    # ---- Steps

    def _step(
        self,
        name: str,
        title: str,
        text: str,
        panel: Callable[[Place], Panel],
        on_node: Callable[[Place], list[tuple[Value, Any]]],
        on_edges: Sequence[Value],
    ) -> dict[str, Any]:
        """`on_node` gives values and the place's row in each. Tags show the first that there is."""
        rows = [next(iter(on_node(place)), None) for place in self.places]
        legend = {"nodes": ", ".join(dict.fromkeys(tag_name(x[0]) for x in rows if x))}
        step = {"round": self.index, "name": printable(name), "title": title, "text": text}
        step |= {"panels": list(map(panel, self.places)), "legend": legend}
        step["nodeTags"] = [tag(*x) if x else "" for x in rows]
        step["shades"] = scaled([entry(*x) if x else 0 for x in rows])
        if on_edges:
            legend["edges"] = tag_name(on_edges[0])
            step["edgeTags"] = [tag(on_edges[0], e) for e in self.story.edges]
            step["widths"] = scaled([entry(on_edges[0], e) for e in self.story.edges])
        return step

    def _reduction(self, reduction: Reduction) -> dict[str, Any]:
        how, inbox, out = reduction.how, reduction.inbox, reduction.out

        def panel(v: int, edges: np.ndarray) -> Panel:
            lines, terms = self._workings(inbox, edges), self._terms(inbox, v, edges)
            if how == "softmax":
                lines += [f"total = {joined(self._terms(inbox, v, edges, 'exp({})'))}"]
                lines += self._for_each(edges, "exp({}) / total = {}", inbox, out)
            else:
                answer = spelt(out, self.story.reduced_row(out, v))
                lines += [equation(how, combined(how, terms, self.story.degree[v]), answer)]
            values = [*operands_of([inbox]), inbox, *[out] * out.per_edge]
            return self._edge_panel(edges, values, lines, out)

        text, on_edges = FORWARD.get(how, FORWARD[""]), [out if out.per_edge else inbox]
        on_node, title = self._reduced([out]), title_of(reduction)
        step = self._step(how.capitalize(), title, text, self._at_inbox(panel), on_node, on_edges)
        return step | {"formulas": [formula_line(inbox)] if inbox.formula else []}

    def _back_through(self, reduction: Reduction) -> dict[str, Any]:
        how, grads = reduction.how, gradients_of([reduction.out, reduction.inbox])
        out, inbox = grads[0], grads[-1]

        def panel(v: int, edges: np.ndarray) -> Panel:
            if how == "softmax":
                products = [f"{spelt(reduction.out, e)} * {signed(spelt(out, e))}" for e in edges]
                lines = [f"mean = {joined(cut(products, self.story.degree[v]))}"]
                lines += self._for_each(edges, "{} * ({} - mean) = {}", reduction.out, out, inbox)
                return self._edge_panel(edges, [reduction.out, out, inbox], lines, inbox)
            arrived = spelt(out, self.story.reduced_row(out, v))
            share = f"{arrived} / {self.story.degree[v]} = {{}}" if how == "mean" else "{}"
            lines = [f"{out.name} = {arrived}", *self._for_each(edges, share, inbox)]
            return self._edge_panel(edges, [reduction.inbox, inbox], lines, inbox)

        title, text = f"Backward through the {how}", BACKWARD.get(how, BACKWARD[""])
        on_node = self._reduced([out])
        return self._step(how.capitalize(), title, text, self._at_inbox(panel), on_node, [inbox])

    def _result(self, name: str, text: str, values: list[Value]) -> dict[str, Any]:
        on_edges = [x for x in values if x.per_edge]

        def on_node(place: Place) -> list[tuple[Value, Any]]:
            return [
                (x, place.id) for x in values if not x.per_edge and self.record.end in place.ends
            ]

        def panel(place: Place) -> Panel:
            if not on_node(place):
                return self._at_inbox(lambda v, edges: self._edge_panel(edges, on_edges))(place)
            before = self._reduced([x.out for x in self.record.reductions])(place)
            return node_panel(before + on_node(place))

        return self._step(name, name, text, panel, on_node, on_edges)

    # ---- What a step has for one node

    def _features(self, place: Place) -> list[tuple[Value, Any]]:
        return [
            (value, place.id)
            for argument, (_, ends) in FEATURE_TITLES.items()
            for value in self.record.features.get(argument, [])
            if set(ends) & set(place.ends)
        ]

    def _grads(self, place: Place) -> list[tuple[Value, Any]]:
        return [(x, place.id) for x in gradients_of([x for x, _ in self._features(place)])]

    def _reduced(self, values: list[Value]) -> Callable[[Place], list[tuple[Value, Any]]]:
        def on_node(place: Place) -> list[tuple[Value, Any]]:
            if self.record.end not in place.ends or not self.story.degree[place.id]:
                return []
            return [(x, self.story.reduced_row(x, place.id)) for x in values if not x.per_edge]

        return on_node

    def _start(self, place: Place) -> Panel:
        inbox = self._at_inbox(lambda v, edges: self._edge_panel(edges, []))(place)
        arrows = [row[0] for row in inbox.get("table", [])[1:]]
        note = f"Its inbox: {', '.join(arrows)}. " * bool(arrows) + inbox["note"]
        return inbox | node_panel(self._features(place)) | {"note": note}

    def _send(self, v: int, edges: np.ndarray) -> Panel:
        messages = self.record.messages
        lines = [line for x in messages for line in self._workings(x, edges)]
        return self._edge_panel(edges, [*operands_of(messages), *messages], lines, *messages)

    def _collect(self, place: Place) -> Panel:
        """The gradient of a gather is a sum over the edges that read the row."""
        reads = [x for x in self.record.reads if x.grad is not None and x.end in place.ends]
        edges = [e for e in self.story.edges if any(self.ids[x.end][e] == place.id for x in reads)]
        lines = []
        for feature in dict.fromkeys(x.feature for x in reads if x.feature):
            [total] = gradients_of([feature])
            own = [x for x in reads if x.feature is feature]
            shares = [
                entry(grad, e)
                for read, grad in zip(own, gradients_of(own))
                for e in np.flatnonzero(self.ids[read.end] == place.id)
            ]
            terms = cut([number(x) for x in shares], len(shares))
            rest = entry(total, place.id) - sum(shares)
            if abs(rest) > 1e-4 * max(map(abs, shares), default=0):
                terms.append("its other uses")
            lines.append(equation(total.name, joined(terms) or "0", spelt(total, place.id)))
        columns = []
        for read, grad in zip(reads, gradients_of(reads)):
            rows = [e if self.ids[read.end][e] == place.id else None for e in edges]
            columns += columns_of([grad], rows, MOST_NUMBERS)
        panel = self._edge_panel(np.array(edges, int), [], lines, *reads, more=columns)
        return panel if edges else panel | {"note": "No edge here has read this node's features."}

    def _at_inbox(self, panel: Callable[[int, np.ndarray], Panel]) -> Callable[[Place], Panel]:
        def at(place: Place) -> Panel:
            if self.record.end not in place.ends or not self.story.degree[place.id]:
                return {"note": "This node receives nothing."}
            if place.id not in self.story.inboxes:
                return {"note": f"This node's inbox is not drawn. Pass nodes=[{place.id}] for it."}
            edges, degree = self.story.inboxes[place.id], self.story.degree[place.id]
            note = f"The first {len(edges)} of its {degree:,} edges." * int(len(edges) < degree)
            return panel(place.id, edges) | {"note": note}

        return at

    def _edge_panel(
        self,
        edges: np.ndarray,
        values: Sequence[Value],
        lines: Sequence[str] = (),
        *worked: Value,
        more: Sequence[tuple[str, list[str]]] = (),
    ) -> Panel:
        """A row for each edge, and `lines` of arithmetic for the first entries of `worked`."""
        columns = [("edge", list(map(self._arrow, edges)))]
        columns += [*columns_of(values, edges, MOST_NUMBERS), *more]
        return {
            "edges": self.story.edges.searchsorted(edges).tolist(),
            "table": list(Table("", columns).rows()) if len(edges) else [],
            "working": list(map(printable, lines)),
            "wide": any(map(is_wide, worked)),
        }

    # ---- Arithmetic

    def _workings(self, value: Value, edges: np.ndarray) -> list[str]:
        """Its formula with each edge's numbers in it, if those are enough to give the answer."""
        formula = value.formula
        if formula is None or formula.template == "{0}":
            return []
        if not formula.is_elementwise and any(map(is_wide, formula.operands)):
            return []
        return [
            f"{self._arrow(e)}:  {value.name} = "
            + formula.filled([spelt(x, e if x.per_edge else 0) for x in formula.operands])
            + f" = {spelt(value, e)}"
            for e in edges
        ]

    def _for_each(self, edges: np.ndarray, template: str, *values: Value) -> list[str]:
        """A line for each edge, which says how it gets the last of `values`."""
        return [
            f"{self._arrow(e)}:  {values[-1].name} = "
            + template.format(*(spelt(x, e) for x in values))
            for e in edges
        ]

    def _terms(self, value: Value, v: int, edges: np.ndarray, template: str = "{}") -> list[str]:
        return cut([template.format(spelt(value, e)) for e in edges], self.story.degree[v])

    def _arrow(self, edge: int) -> str:
        return f"{self.ids['src'][edge]} → {self.ids['dst'][edge]}"


def node_panel(values: list[tuple[Value, Any]]) -> Panel:
    columns = [column for x, row in values for column in columns_of([x], [row])]
    return {"table": [[printable(name), cell] for name, [cell] in columns], "sideways": True}


def formula_line(value: Value) -> str:
    assert value.formula
    names = [x.name for x in value.formula.operands]
    return printable(f"{value.name} = {value.formula.filled(names)}")


def combined(how: str, terms: list[str], degree: int) -> str:
    if how not in ("sum", "mean", "prod"):
        return f"{how}({', '.join(terms)})"
    text = joined(terms, " * " if how == "prod" else " + ")
    return f"({text}) / {degree}" if how == "mean" else text


def joined(terms: list[str], sign: str = " + ") -> str:
    return sign.join([*terms[:1], *map(signed, terms[1:])])


def equation(name: str, working: str, answer: str) -> str:
    return f"{name} = {answer}" if working == answer else f"{name} = {working} = {answer}"


def cut(terms: list[str], count: int) -> list[str]:
    terms = terms[:MOST_TERMS]
    return terms + [f"({count - len(terms):,} more)"] * int(len(terms) < count)


def signed(text: str) -> str:
    return f"({text})" if text.startswith("-") else text


def entry(value: Value, row: Any) -> Any:
    """The first number of a row."""
    numbers = numeric(value.data[[row]])
    return numbers.flat[0] if numbers.size else np.nan


def spelt(value: Value, row: Any) -> str:
    return number(entry(value, row))


def tag(value: Value, row: Any) -> str:
    return number(entry(value, row), decimals=2)


def is_wide(value: Value) -> bool:
    return math.prod(value.data.shape[1:]) > 1


def tag_name(value: Value) -> str:
    return printable(value.name) + ", first entry" * is_wide(value)


def scaled(numbers: list[Any]) -> list[float]:
    """From -1 to 1, for colours and widths."""
    values = np.nan_to_num(np.real(numbers).astype(float), posinf=0, neginf=0)
    return (values / (abs(values).max(initial=0) or 1)).round(2).tolist()
