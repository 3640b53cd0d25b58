"""Modules, and the layers and losses that need no graph."""

import copy
import pickle

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph import nn
from mpgraph.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

X = np.random.default_rng(0).standard_normal((5, 3))


class Net(nn.Module):
    def __init__(self):
        self.scale = nn.Parameter([2])
        self.mlp = nn.Sequential(nn.Linear(3, 4, bias=False), mp.relu, nn.Dropout(0.5))
        self.heads = [nn.Linear(4, 2, bias=False)]
        self.by_name = {"tied": self.heads[0]}

    def forward(self, x):
        return self.heads[0](self.mlp(x)) * self.scale


def test_parameters_are_found_in_containers_and_listed_once():
    net = Net()
    net.mlp.owner = net
    names = ["scale", "mlp.0.weight", "heads.0.weight"]
    assert [name for name, _ in net.named_parameters()] == names
    assert list(net.state_dict()) == [*names, "by_name.tied.weight"]
    assert {p.dtype for p in net.parameters()} == {np.dtype(np.float32)}
    assert "owner: ..." in repr(net)


def test_repr_shows_shapes_and_settings():
    assert repr(Net()).splitlines() == [
        "Net(",
        "  scale=[1]",
        "  mlp: Sequential(",
        "    0: Linear(weight=[3, 4])",
        "    1: relu",
        "    2: Dropout(p=0.5)",
        "  )",
        "  heads: ModuleList(",
        "    0: Linear(weight=[4, 2])",
        "  )",
        "  by_name.tied: Linear(weight=[4, 2])",
        ")",
    ]


def test_eval_and_train_reach_every_dropout():
    net, x = Net(), np.tile(X, (20, 1))
    assert_array_equal(net.eval()(x).numpy(), net(x).numpy())
    assert not np.array_equal(net.train()(x), net(x))


def test_a_state_is_a_snapshot_that_restores_the_model():
    net = Net().eval()
    state, before = net.state_dict(), net(X)
    before.sum().backward()
    mp.optim.SGD(net.parameters(), lr=1).step()
    assert not np.array_equal(net(X), before)
    net.load_state_dict(state)
    assert_array_equal(net(X).numpy(), before.numpy())


@pytest.mark.parametrize(
    ("state", "error", "words"),
    [
        ({"weight": np.ones((2, 2))}, KeyError, r"missing \['bias'\]"),
        ({"weight": np.ones((2, 2)), "bias": [1, 1], "b": 1}, KeyError, r"unknown \['b'\]"),
        ({"weight": np.ones((2, 2)), "bias": [1]}, ValueError, r"bias has shape \(1,\)"),
        ({"weight": np.ones((2, 2)), "bias": ["a", "b"]}, TypeError, "numbers"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(state, error, words):
    layer = nn.Linear(2, 2)
    before = layer.weight.data
    with pytest.raises(error, match=words):
        layer.load_state_dict(state)
    assert layer.weight.data is before


def test_a_lenient_load_takes_what_fits():
    layer = nn.Linear(2, 2)
    layer.load_state_dict({"bias": np.array([1.0, 2.0]), "other": 1}, strict=False)
    assert (layer.bias.tolist(), layer.bias.dtype) == ([1, 2], np.float32)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_parameters(duplicate):
    net = Net().eval()
    twin = duplicate(net)
    assert_array_equal(twin(X).numpy(), net(X).numpy())
    twin(X).sum().backward()
    assert [p.grad is None for p in net.parameters() + twin.parameters()] == [1] * 3 + [0] * 3


def test_weights_start_from_glorot_and_follow_the_seed():
    def weights():
        mp.seed(3)
        return nn.Linear(200, 100).weight.data

    assert_array_equal(weights(), weights())
    assert_allclose(weights().var(), 2 / 300, rtol=0.03)


def test_layer_norm():
    layer = nn.LayerNorm(3)
    layer.load_state_dict({"weight": [1, 2, 3], "bias": [4, 5, 6]})
    normal = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)
    assert_allclose(layer(X + 1000).numpy(), normal * [1, 2, 3] + [4, 5, 6])
    assert mp.gradcheck(layer, X)


def test_embedding_adds_the_gradients_of_repeated_ids():
    table = nn.Embedding(3, 2)
    out = table([[2, 0], [2, 2]])
    assert_array_equal(out.numpy(), table.weight.data[[[2, 0], [2, 2]]])
    out.sum().backward()
    assert table.weight.grad.tolist() == [[1, 1], [0, 0], [3, 3]]


def test_dense_layers_work_on_edge_values():
    graph = mp.Graph([(0, 1), (2, 1), (1, 4)], edge_feat={"kind": [1, 0, 1]})
    table, block = nn.Embedding(2, 3), nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))
    msgs = graph.send(lambda src, dst, edge: block(src + table(edge["kind"])), X)
    assert_allclose(msgs.numpy(), block(X[[0, 2, 1]] + table([1, 0, 1])).numpy())


def test_losses():
    labels = np.array([0, 2, 1, 1, 0])
    terms = -scipy.special.log_softmax(X * 500, axis=1)[np.arange(5), labels]
    assert_allclose(cross_entropy(X * 500, labels[:, None], "none"), terms, atol=1e-12)
    assert_allclose(cross_entropy(X * 500, labels), terms.mean())
    p, y = scipy.special.expit(X), X[::-1] > 0
    assert_allclose(binary_cross_entropy_with_logits(X, y), -np.log(np.where(y, p, 1 - p)).mean())
    assert binary_cross_entropy_with_logits([-1000.0, 1000.0], [1, 1], "sum").item() == 1000
    assert mse_loss([1.0, 2.0], [0, 4]).item() == 2.5
    assert mp.gradcheck(cross_entropy, X, labels)
    assert mp.gradcheck(binary_cross_entropy_with_logits, X, y)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: cross_entropy(X, [0, 1, 2, 3, 0]), "id 3"),
        (lambda: cross_entropy(X, [0, 1, 2, -1, 0]), "id -1"),
        (lambda: cross_entropy(X, [0]), "5 rows of logits but 1"),
        (lambda: cross_entropy(X[:0], []), "no rows"),
        (lambda: mse_loss(X[:, :1], X[:, 0]), r"\(5, 1\) but the target \(5,\)"),
        (lambda: mse_loss(X, X, "max"), "reduction"),
        (lambda: binary_cross_entropy_with_logits([0.5, 0.5], [-1, 1]), "between 0 and 1"),
        (lambda: nn.Embedding(3, 2)([-1]), "id -1"),
        (lambda: nn.LayerNorm(3)(X[:, :1]), "size"),
        (lambda: nn.Linear(0, 3), "size is 0"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()


def test_a_slice_of_a_sequential_is_one_too():
    net = nn.Sequential(nn.Linear(3, 4), mp.relu, nn.Linear(4, 2))
    assert_array_equal(net[2:](net[:2](X)).numpy(), net(X).numpy())
    with pytest.raises(TypeError, match="one by one"):
        nn.Sequential([mp.relu])


def test_mse_of_integers_does_not_wrap_around():
    assert mse_loss(np.uint8([1]), np.uint8([30])).item() == 29**2
