"""Every layer, pool and function against the values and gradients recorded from PGL."""

import numpy as np
import pytest

import mpgraph as mp
from mpgraph import nn
from tests.pgl_cases import Case, assert_close, names

EVERYDAY = ("conv-GCNConv_narrow", "conv-GATConv_concat_elu", "pool-GraphPool_mean")


def on_both_backends(*patterns):
    """Compiling for every case takes long, so the everyday run compiles for a few."""
    cases = [(name, "numpy") for name in names(*patterns)]
    cases += [
        pytest.param(name, "numba", marks=[] if name in EVERYDAY else pytest.mark.slow)
        for name in names(*patterns)
    ]
    return pytest.mark.parametrize(("name", "backend"), cases, indirect=["backend"])


def argument(value):
    if isinstance(value, dict):
        return nn.Linear(*value["Linear"])
    return nn.GCNConv if value == "GCNConv" else value


def called(case, module):
    return getattr(module, case.meta["call"].split(".")[-1])


@on_both_backends("conv-*", "pool-*")
def test_layer(name, backend):
    case = Case(name)
    layer = called(case, nn)(**{key: argument(value) for key, value in case.meta["init"].items()})
    layer.load_state_dict(case.group("param."))
    inputs, extras = case.inputs, None
    if "feature.0" in inputs:
        inputs = {"feature": (inputs["feature.0"], inputs["feature.1"])}
    out = layer(case.graph(), **inputs, **case.args)
    if isinstance(layer, nn.SAGPool):
        out, extras = out[0], {"batch": out[1], "edges": out[2].edges}
    assert out.dtype == np.float32
    case.check(out, dict(layer.named_parameters()), extras)


@on_both_backends("functional-*")
def test_function(name, backend):
    case = Case(name)
    case.check(called(case, nn.functional)(case.graph(), **case.inputs, **case.args))


@on_both_backends("train-*")
def test_training(name, backend):
    case = Case(name)
    graph, given, adam = case.graph(), case.group("in."), case.meta["adam"]
    model = nn.ModuleList(called(case, nn)(**init) for init in case.meta["layers"])
    model.load_state_dict(case.group("param."))
    optimizer = mp.optim.Adam(
        model.parameters(), lr=adam["learning_rate"], weight_decay=adam["weight_decay"]
    )
    losses, train = [], given["train_index"]
    for _ in range(case.meta["steps"]):
        logits = model[1](graph, model[0](graph, given["feature"]))
        loss = nn.functional.cross_entropy(logits[train], given["labels"][train])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert_close(losses, case.arrays["out"])
    for key, final in case.group("final.").items():
        assert_close(model.state_dict()[key], final, key)
