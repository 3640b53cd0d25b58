"""The workloads that mpgraph and PGL spell alike, written once for both."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import REDUCERS, Case, Forms, Library, each
from benchmarks.problem import RELATIONS, Problem, normal, parameter, relation_of
from benchmarks.rows import BUILT_IN


class Package(NamedTuple):
    """mpgraph or PGL, with the parts that PGL takes from Paddle."""

    module: Any
    library: Library
    graph: Callable[[Problem], Any]
    edge_order: Callable[[Problem, np.ndarray], np.ndarray]  # From sorted to the graph's order.
    linear: Callable[[int, int], Any]
    assign: Callable[[Any, np.ndarray], None]

    def load(self, layer: Any, prefix: str = "") -> Any:
        for name, weight in layer.named_parameters():
            self.assign(weight, parameter(prefix + name, *weight.shape))
        return layer

    def gather(self, problem: Problem) -> Case:
        x = self.library.tensor(problem.node_rows())
        return self.library.forward(partial(self.graph(problem).send_recv, x, problem.variant))

    def segment(self, problem: Problem) -> Case:
        reduce = getattr(self.module.math, f"segment_{problem.variant}")
        x, ids = self.library.tensor(problem.edge_rows()), self.library.tensor(problem.dst)
        return self.library.forward(partial(reduce, x, ids))

    def built_in(self, problem: Problem) -> Case:
        name, options, nn = problem.variant, problem.layer_options(), self.module.nn
        graph, x, extra = self.graph(problem), self.library.tensor(problem.node_rows(), True), []
        if name == "GlobalAttention":
            options["gate"] = self.linear(problem.width, 1)
        elif name == "SAGPool":
            options["gnn"] = nn.GCNConv
        elif name == "PinSageConv":
            weights = self.edge_order(problem, normal("e", problem.num_edges, 1))
            extra = [self.library.tensor(weights, True)]  # PGL fails on a constant.
        elif name == "RGCNConv":
            edges = self.edge_order(problem, np.column_stack([problem.src, problem.dst]))
            typed = {kind: edges[relation_of(edges) == i] for i, kind in enumerate(RELATIONS)}
            graph = self.module.HeterGraph(typed, num_nodes=problem.num_nodes).tensor()
        layer = self.load(getattr(nn, name)(**options))

        def call() -> Any:
            out = layer(graph, x, *extra)
            # Nearly tied scores may put SAGPool's rows in another order.
            return out[0].sum(axis=0) if name == "SAGPool" else out

        return self.library.forward_backward(call, [x], [*layer.parameters(), *extra])

    def two_layers(self, problem: Problem, inputs: int, classes: int) -> list[Any]:
        """GATConv has its own dropout; the caller drops GCNConv's input."""
        nn, width = self.module.nn, problem.width
        if problem.variant == "gcn":
            layers = [nn.GCNConv(inputs, width, activation="relu"), nn.GCNConv(width, classes)]
        else:
            heads = {"num_heads": problem.heads, "activation": "elu"}
            layers = [nn.GATConv(inputs, problem.head_width, **heads), nn.GATConv(width, classes)]
        return [self.load(layer, f"{i}.") for i, layer in enumerate(layers)]

    def forms(self, label: str, slow: bool) -> Forms:
        forms = Forms()
        forms.add(label, *each("gather"), slow=slow)(self.gather)
        forms.add(label, *each("segment", [*REDUCERS, "softmax"]), slow=slow)(self.segment)
        forms.add(label, *(row.workload for row in BUILT_IN), slow=slow)(self.built_in)
        return forms


def logits(problem: Problem, layers: list, graph: Any, x: Any, dropout: Callable, on: bool) -> Any:
    """The two layers applied to `x`, with dropout `on` or off."""
    for layer in layers:
        if layer.training != on:
            (layer.train if on else layer.eval)()
        x = layer(graph, dropout(x, 0.5, training=on) if problem.variant == "gcn" else x)
    return x
