"""The whole compiler: from a signature to a list of steps.

A plan holds no data. While it runs, its arrays lie in a list, and each stored node has a *slot*
there: first what was given, then what the steps make.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from mpgraph.autograd import passing
from mpgraph.autograd.node import INPUT, Node, in_order
from mpgraph.autograd.ops import Shape
from mpgraph.compiler.execute import Executable
from mpgraph.compiler.graphs import Replacements, is_product
from mpgraph.compiler.launch import Memory
from mpgraph.compiler.stages import optimise
from mpgraph.compiler.stages.capture import Signature, generalise, template_of
from mpgraph.compiler.stages.differentiate import differentiate
from mpgraph.compiler.stages.partition import Step, partition, unfused
from mpgraph.runtime.settings import Choices

Pass = Callable[[Sequence[Node]], Replacements]


class Request(NamedTuple):
    """What is wanted of a signature, by position: `outputs`, or their gradients by `inputs`."""

    outputs: tuple[int, ...]
    seeds: tuple[int, ...] = ()
    inputs: tuple[int, ...] | None = None
    keeps_all: bool = False  # Whether the gradients will be differentiated in their turn.


class Plan:
    """What to run for one signature.

    Attributes:
        template: The optimised graph, with the slot of each node that is stored.
        results: Pairs of a position in `template.nodes` and a slot.
        products: The same for the products that may be kept.
        stages: The graph's outputs after each pass, for `mp.explain`.
    """

    def __init__(
        self,
        signature: Signature,
        widths: frozenset[int],
        request: Request,
        fuses: bool,
        choices: Choices,
        names: Sequence[str],
    ) -> None:
        self.fuses, self.choices = fuses, choices
        watched = [i for i in request.inputs or () if signature[i][0] is not INPUT]
        self.template = graph = template_of(signature, widths, names, watched)
        self.outputs = [graph.nodes[i] for i in (*request.outputs, *request.seeds)]
        self.stages = {"as written": self.outputs}
        is_gradient = request.inputs is not None

        self._apply("canonicalise", optimise.canonicalise)
        if not is_gradient or _has_plain_edges(signature):
            for name, each_pass in optimise.PASSES.items():
                self._apply(name, each_pass)
        if request.inputs is not None:
            count, inputs = len(request.outputs), [graph.nodes[i] for i in request.inputs]
            graph.nodes = differentiate(self.outputs[:count], self.outputs[count:], inputs)
            self.outputs = [node for node in graph.nodes if node is not None]
            self.stages["differentiate"] = self.outputs
        self._make_steps(is_gradient, keeps_all=request.keeps_all or not is_gradient)

    def _apply(self, name: str, each_pass: Pass) -> None:
        graph = self.template
        new = each_pass(self.outputs)
        self.outputs = self.stages[name] = [new[node] for node in self.outputs]
        graph.nodes = [new.get(node) for node in graph.nodes]
        graph.slots = {new[node]: slot for node, slot in graph.slots.items() if node in new}
        graph.kept = {new[node]: slot for node, slot in graph.kept.items() if node in new}

    def _make_steps(self, is_gradient: bool, keeps_all: bool) -> None:
        graph, order = self.template, in_order(self.outputs)
        plain = optimise.simplify([*self.outputs, *graph.slots, *graph.kept])
        slots = {plain[node]: slot for node, slot in graph.slots.items()}
        reason = "it is the gradient of a per-edge array" if is_gradient else "its values were read"
        wanted = {plain[node]: reason for node in self.outputs}
        if not is_gradient:  # What a reducer's gradient will ask for, such as a max's winners.
            states = [x for node in order if node.op is passing.reduced for x in node.args[3:]]
            wanted |= {plain[node]: "" for node in states}
        self.stages["simplify"] = list(wanted)
        kept = {plain[node]: slot for node, slot in graph.kept.items()}
        if self.fuses:
            steps = partition(wanted, slots, kept if is_gradient else (), is_gradient, keeps_all)
        else:
            steps = unfused(wanted, slots)

        first_free = graph.num_slots
        made = [x for step in steps for x in (*step.inputs, *step.outputs)]
        for node in (*made, *wanted):
            if node not in slots:
                slots[node], graph.num_slots = graph.num_slots, graph.num_slots + 1
        graph.slots |= {node: slots[plain[node]] for node in order if plain[node] in slots}
        self.results = [(i, graph.slots[x]) for i, x in enumerate(graph.nodes) if x in graph.slots]
        # A value on the way may need a gradient even if the outputs, being detached, do not.
        on_the_way = [graph.nodes[i] for i, slot in self.results if slot >= first_free]
        is_remembered = keeps_all and any(node.tracked for node in (*self.outputs, *on_the_way))
        products = [x for step in steps for x in step.nodes if is_product(x) and x not in slots]
        for node in products if is_remembered else ():
            if node not in kept:
                kept[node], graph.num_slots = graph.num_slots, graph.num_slots + 1
        graph.kept |= {node: kept[plain[node]] for node in order if plain[node] in kept}
        self.products = [(i, graph.kept[x]) for i, x in enumerate(graph.nodes) if x in graph.kept]
        outliving = set(slots.values()) if is_remembered else {slot for _, slot in self.results}
        in_walk_order = _in_walk_order(steps, wanted) if self.fuses else ()
        memory = Memory(slots, kept, is_remembered, in_walk_order)
        fresh = range(first_free, graph.num_slots)
        self.executable = Executable(steps, memory, fresh, outliving, is_gradient, self.choices)


def _in_walk_order(steps: Sequence[Step], wanted: Collection[Node]) -> set[Node]:
    """The per-edge arrays that only kernels read. They are written as the edges are walked."""
    by_library = {x for step in steps if step.loop is None for x in step.inputs}
    made = {x for step in steps for x in step.outputs if x.per_edge}
    return made.difference(by_library, wanted)


def _has_plain_edges(signature: Signature) -> bool:
    """Whether some work on edges comes as the user wrote it, and not from a run's own graph."""
    return any(entry[0] in (passing.gather, passing.reduce) for entry in signature)


class Sized(NamedTuple):
    """A plan with its row counts filled in."""

    plan: Plan
    sizes: Shape
    run: Callable[[list[Any]], None]


_general_plan = functools.lru_cache(maxsize=512)(Plan)


def make_plan(
    signature: Signature,
    request: Request,
    backend: str,
    choices: Choices,
    names: Sequence[str] = (),
) -> Sized:
    """With `names`, which are for `mp.explain`, the plan is made afresh."""
    general, sizes, widths = generalise(signature)
    make = Plan if names else _general_plan
    plan = make(general, widths, request, backend != "unfused", choices, names)
    return Sized(plan, sizes, plan.executable.for_sizes(sizes))


cached_plan = functools.lru_cache(maxsize=512)(make_plan)
