import copy
import pickle

import numpy as np
import pytest

import mpgraph as mp
from mpgraph import nn


class Centre(nn.Module):
    def __init__(self):
        self.register_buffer("mean", [0, 0])
        self.register_buffer("calls", 0)

    def forward(self, x):
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * x.mean(axis=0)
            self.calls += 1
        return x - self.mean


def model():
    return nn.Sequential(nn.Linear(2, 2), Centre())


X = np.float32([[1, 2], [4, 8]])


def test_buffers_are_saved_and_loaded_but_not_trained(tmp_path):
    first, second = model(), model()
    before = first.state_dict()
    first(X)
    assert list(before) == ["0.weight", "0.bias", "1.mean", "1.calls"]
    assert before["1.mean"].tolist() == [0, 0]
    assert [name for name, _ in first.named_buffers()] == ["1.mean", "1.calls"]
    assert len(first.parameters()) == 2
    assert not any(buffer.requires_grad for buffer in first.buffers())
    np.savez(tmp_path / "state.npz", **first.state_dict())
    with np.load(tmp_path / "state.npz") as state:
        second.load_state_dict(state)
    assert second.eval()(X).tolist() == first.eval()(X).tolist()
    assert second[1].calls.item() == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_buffers_of_its_own(duplicate):
    first = Centre()
    second = duplicate(first)
    second(X)
    assert (first.state_dict()["calls"], second.state_dict()["calls"]) == (0, 1)


def test_a_second_name_for_a_buffer_is_not_mistaken_for_another_buffer():
    layer = Centre()
    layer.before, layer.history = layer.mean, [layer.mean]
    layer(X)
    assert list(layer.state_dict()) == ["mean", "calls"]
    assert layer.before.tolist() == [0, 0]


def test_mistakes_are_named_and_change_nothing():
    layer = Centre()
    with pytest.raises(KeyError, match=r"missing \['calls'\]"):
        layer.load_state_dict({"mean": [1, 1]})
    with pytest.raises(ValueError, match="calls has shape"):
        layer.load_state_dict({"mean": [1, 1], "calls": [1]})
    with pytest.raises(ValueError, match="already has an attribute 'forward'"):
        layer.register_buffer("forward", 0)
    with pytest.raises(ValueError, match=r"not 'a\.b'"):
        layer.register_buffer("a.b", 0)
    with pytest.raises(TypeError, match="Expected numbers"):
        layer.mean = "none"
    assert layer.mean.tolist() == [0, 0]


def test_early_stopping_restores_buffers_with_the_weights():
    class Net(nn.Module):
        def __init__(self):
            self.steps = model()

        def forward(self, graph, x):
            return self.steps(x)

    mp.seed(0)
    # The validation node contradicts the training node, so the best epoch is an early one.
    x, labels = np.float32([[1, 0], [1, 0], [0, 1]]), np.array([0, 1, 1])
    data = mp.dataset.NodeDataset(mp.Graph([], 3), x, labels, [0, 2], [1], [])
    net = Net()
    result = mp.training.fit(net, data, lr=0.5, patience=3)
    assert net.steps[1].calls.item() == result.best_epoch < result.epochs
