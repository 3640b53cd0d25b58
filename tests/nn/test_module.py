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


def test_astype_converts_in_place_and_loading_keeps_the_dtype():
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm(2))
    narrow, optimizer = net.state_dict(), mp.optim.Adam(net.parameters())
    net(np.float32([[1, 2], [4, 8]])).sum().backward()
    optimizer.step()
    assert net.astype("float64") is net
    optimizer.step()
    assert net[1].bias.grad.dtype == np.float64
    assert net[1].bias.tolist() == pytest.approx([-0.002] * 2)
    net.load_state_dict(narrow)
    assert [x.dtype.name for x in net.state_dict().values()] == ["float64"] * 6 + ["int64"]
    assert nn.Parameter(0.1, dtype=np.float64).item() == 0.1


def test_an_mlp_has_no_activation_after_its_last_layer():
    mlp, x = nn.MLP([2, 3, 4, 1], activation=nn.Tanh()), np.float32([[1, -2]])
    w = mlp.state_dict()
    expected = np.tanh(np.tanh(x @ w["0.weight"]) @ w["2.weight"]) @ w["4.weight"]
    np.testing.assert_allclose(mlp(x).numpy(), expected, rtol=1e-5)
    assert len(nn.MLP([2, 3, 1], activation=None, bias=False).parameters()) == 2


@pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)], indirect=True
)
def test_a_gru_cell_inside_a_message(backend):
    graph, cell = mp.Graph([(0, 1), (2, 1), (1, 0), (2, 0)]), nn.GRUCell(2, 2)
    x = np.float32([[1, 2], [-1, 0], [3, -2]])
    u, v = graph.edges.T
    out = graph.recv(graph.send(lambda src, dst, edge: cell(src, cell(dst)), x), "sum")
    expected = graph.recv(cell(x[u], cell(x[v])), "sum")
    np.testing.assert_allclose(out.numpy(), expected.numpy(), atol=1e-6)


def test_accuracy_counts_a_nan_as_wrong():
    assert nn.functional.accuracy([[2, 1], [0, 1], [3, 0], [np.nan, 0]], [0, 1, 1, 0]) == 0.5


def test_huber_is_a_parabola_at_zero_too():
    assert mp.gradcheck(nn.functional.huber_loss, np.array([0, 0.5, -3]), np.zeros(3), order=2)


ROWS = np.ones((2, 3))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: nn.Linear(1, 1).astype(int), "float32 or float64, not int64"),
        (lambda: nn.MLP(8, 4), "list of two or more sizes"),
        (lambda: nn.MLP([8, 0]), "size is 0"),
        (lambda: nn.MLP([8, 4], nn.ReLU), r"an instance, ReLU\(\)"),
        (lambda: nn.GRUCell(3, 4)(ROWS, ROWS), r"\(rows, 4\), but got \(2, 3\) and \(2, 3\)"),
        (lambda: nn.CrossEntropyLoss([1, 2])(ROWS, [0, 1]), "there are 3 classes"),
        (lambda: nn.CrossEntropyLoss([0, 0, 1])(ROWS, [0, 1]), "add up to 0"),
        (lambda: nn.functional.accuracy(ROWS, [0]), "2 rows of logits but 1 labels"),
        (lambda: nn.functional.accuracy(ROWS[:0], []), "no rows"),
        (lambda: nn.functional.huber_loss(ROWS, ROWS, delta=0), "delta is 0"),
        (lambda: nn.functional.l1_loss(ROWS[:, :1], ROWS[:, 0]), "reshape one"),
        (
            lambda: nn.functional.binary_cross_entropy_with_logits(ROWS, ROWS, pos_weight=[1, 2]),
            r"pos_weight has shape \(2,\)",
        ),
    ],
)
def test_mistakes_with_layers_and_losses_are_named(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()
