import copy

import numpy as np
import pytest
import scipy.sparse

import mpgraph as mp
from mpgraph.dataset import NodeDataset
from mpgraph.training import RECIPES, Schedule, fit, predict, recipe_for
from mpgraph.training.schedule import EarlyStopping

pytestmark = pytest.mark.usefixtures("numpy_backend")


@pytest.fixture
def numpy_backend():
    with mp.backend("numpy"):
        yield


@pytest.fixture
def data():
    """Three communities of 30 nodes, whose features alone are too noisy to tell them apart."""
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    src = np.repeat(np.arange(90), 5)
    dst = (src + 3 * rng.integers(1, 30, len(src))) % 90
    features = (np.eye(3)[y] + rng.normal(0, 0.8, (90, 3))).astype(np.float32)
    graph = mp.Graph(np.stack([src, dst], axis=1)).to_undirected()
    return NodeDataset(graph, features, y, np.arange(30), np.arange(30, 60), np.arange(60, 90))


class Mine(mp.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = mp.nn.Linear(3, 3)

    def forward(self, graph, features):
        return graph.send_recv(self.linear(features), "mean")


def trained(data, seed=0, **changes):
    mp.seed(seed)
    model = mp.models.GCN(3, 3)
    return model, fit(model, data, **{"epochs": 15} | changes)


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize("name", RECIPES)
def test_every_model_learns(data, name, batch_size):
    recipe = recipe_for(name, "own").changed(epochs=25, lr=0.03, batch_size=batch_size)
    if "dropout" in recipe.architecture:
        recipe = recipe.changed(dropout=0.1)
    mp.seed(0)
    assert fit(recipe.build(3, 3), data, recipe.schedule).test_accuracy > 0.85


def test_a_users_own_model(data):
    mp.seed(0)
    model = Mine()
    result = fit(model, data, epochs=40, lr=0.1)
    assert {len(values) for values in result.history.values()} == {40}
    probabilities = predict(model, data.graph, data.features)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    assert (probabilities.argmax(axis=1) == data.y)[60:].mean() == result.test_accuracy > 0.85


@pytest.mark.parametrize("batch_size", [None, 8])
def test_a_seed_reproduces_its_run(data, batch_size):
    first, again, other = (trained(data, seed, batch_size=batch_size)[1] for seed in (1, 1, 2))
    assert first.history == again.history != other.history


def test_test_labels_change_nothing_but_the_test_accuracy(data):
    wrong = copy.copy(data)
    wrong.y = np.where(np.arange(90) >= 60, (data.y + 1) % 3, data.y)
    (model, result), (other, other_result) = (trained(d, patience=3) for d in (data, wrong))
    assert result.history == other_result.history
    assert result.test_accuracy != other_result.test_accuracy
    np.testing.assert_equal(model.state_dict(), other.state_dict())


def test_early_stopping_restores_the_best_weights(data):
    data.y[30:45] = (data.y[30:45] + 1) % 3  # So that the validation loss soon rises.
    model, result = trained(data, epochs=500, patience=5, lr=0.05)
    assert result.best_epoch == np.argmin(result.history["val_loss"]) + 1 == result.epochs - 5
    probabilities = predict(model, data.graph, data.features)[np.arange(30, 60), data.y[30:60]]
    assert -np.log(probabilities).mean() == pytest.approx(min(result.history["val_loss"]), 1e-4)


def test_any_record_renews_patience_and_accuracy_picks_the_weights():
    stopping = EarlyStopping(Mine(), 2, ("loss", "accuracy"))
    scores = [(1.0, 0.5), (0.9, 0.6), (0.8, 0.5), (0.9, 0.7), (0.9, 0.6), (0.9, 0.6)]
    stops = [stopping.should_stop(epoch, *score) for epoch, score in enumerate(scores, 1)]
    assert stops == [False] * 5 + [True]
    assert stopping.restore() == 4


def test_decay_only_spares_the_other_parameters(data):
    plain, decayed = (
        trained(data, epochs=1, weight_decay=decay, decay_only="first.")[0] for decay in (0, 100)
    )
    np.testing.assert_equal(plain.second.state_dict(), decayed.second.state_dict())
    with pytest.raises(AssertionError):
        np.testing.assert_equal(plain.first.state_dict(), decayed.first.state_dict())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["gcn", "gat", "sgc", "appnp", "gcnii"])
def test_batches_with_all_neighbours_predict_as_the_whole_graph_does(name, weighted):
    rng = np.random.default_rng(0)
    edges = np.r_[rng.integers(60, size=(150, 2)), [(v, v) for v in range(0, 60, 3)]]
    weight = {"weight": rng.random((len(edges), 1), np.float32) + 0.5} if weighted else {}
    graph, x = mp.Graph(edges, 60, edge_feat=weight), 5 * rng.random((60, 4), np.float32)
    recipe = recipe_for(name, "own")
    model = (recipe.changed(k_hop=2) if "k_hop" in recipe.architecture else recipe).build(4, 3)
    sampled = predict(model, graph, x, batch_size=7, fan_out=(-1, -1))
    np.testing.assert_allclose(sampled, predict(model, graph, x), atol=1e-5)


@pytest.mark.parametrize("num_hops", [1, 2, 3])
@pytest.mark.parametrize("name", mp.training.RECIPES)
def test_models_take_hops_and_give_the_rows_and_gradients_of_a_subgraph(name, num_hops):
    rng = np.random.default_rng(0)
    graph, x = mp.Graph(rng.integers(60, size=(150, 2)), 60), rng.random((60, 4), np.float32)
    model = recipe_for(name, "own").build(4, 3).eval()
    hops, ids = mp.sampling.NeighborSampler(graph, [-1] * num_hops).sample_neighbors([3, 9])
    with mp.backend("numpy"):
        results = [model(hops, x[ids]), model(hops[0][0], x[ids])[:2]]
        results = [[rows, *mp.grad((rows**2).sum(), model.parameters())] for rows in results]
        for ours, expected in zip(*results):
            np.testing.assert_allclose(ours.numpy(), expected.numpy(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["gcn", "gat", "sage"])
def test_a_batch_computes_each_layer_only_for_the_nodes_that_it_needs(name, monkeypatch):
    tree = mp.Graph([(v, (v - 1) // 3) for v in range(1, 40)])
    model, rows = recipe_for(name, "own").build(4, 3), []
    forward = type(model.first).forward

    def counting(*args, **kwargs):
        rows.append(len(out := forward(*args, **kwargs)))
        return out

    monkeypatch.setattr(type(model.first), "forward", counting)
    predict(model, tree, np.ones((40, 4)), batch_size=1)
    assert rows[:2] == [4, 1]


def test_a_model_of_ones_own_gets_one_graph(data):
    class Wrapped(mp.models.GraphSAGE):
        def forward(self, graph, features):
            return super().forward(graph.add_self_loops(), features)

    model = Wrapped(3, 3)
    sampled = predict(model, data.graph, data.features, batch_size=7, fan_out=(-1, -1))
    np.testing.assert_allclose(sampled, predict(model, data.graph, data.features), atol=1e-6)


def test_full_fan_out_equals_the_whole_graph(data):
    model = mp.models.GAT(3, 3)
    sampled = predict(model, data.graph, data.features, batch_size=7, fan_out=(99, 99))
    np.testing.assert_allclose(sampled, predict(model, data.graph, data.features), atol=1e-6)


def test_batches_from_a_memory_mapped_dump(data, tmp_path):
    expected = trained(data, batch_size=16)[1].history
    data.graph.node_feat["x"] = data.features
    data.graph.dump(tmp_path / "graph")
    data.graph = mp.Graph.load(tmp_path / "graph")
    data.features = data.graph.node_feat["x"]
    assert trained(data, batch_size=16)[1].history == expected


@pytest.mark.parametrize("name", RECIPES)
def test_sparse_features_give_the_same_scores(data, name):
    model = recipe_for(name).build(3, 3)
    sparse = predict(model, data.graph, scipy.sparse.coo_array(data.features))
    np.testing.assert_allclose(sparse, predict(model, data.graph, data.features), atol=1e-5)


def test_gcn_is_its_formula_with_weights_and_missing_loops():
    weight = np.float32([[2], [2], [3], [3], [5]])
    graph = mp.Graph([(0, 1), (1, 0), (1, 2), (2, 1), (2, 2)], 4, edge_feat={"weight": weight})
    a = np.float32([[1, 2, 0, 0], [2, 1, 3, 0], [0, 3, 5, 0], [0, 0, 0, 1]])
    a /= np.sqrt(np.outer(a.sum(axis=1), a.sum(axis=1)))
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    model = mp.models.GCN(2, 3)
    model.eval()
    first, second = model.state_dict().values()
    expected = a @ np.maximum(a @ x @ first, 0) @ second
    np.testing.assert_allclose(model(graph, x).numpy(), expected, rtol=1e-4, atol=1e-6)


def test_a_nan_loss_stops_training(data):
    data.features[0, 0] = np.nan
    with pytest.raises(FloatingPointError, match="loss became nan"), np.errstate(all="ignore"):
        fit(Mine(), data)


@pytest.mark.parametrize(
    "field, value, message",
    [
        ("train_index", np.arange(0), "train_index is empty"),
        ("val_index", [90], "val_index holds the id 90"),
        ("y", np.full(90, -1), "node 0, which has no label"),
        ("y", np.eye(90), r"y has shape \(90, 90\)"),
        ("features", np.ones((5, 3)), r"must be \[90, F\]"),
    ],
)
def test_bad_data(data, field, value, message):
    setattr(data, field, value)
    with pytest.raises(ValueError, match=message):
        fit(Mine(), data)


@pytest.mark.parametrize(
    "setting", [{"epochs": 0}, {"lr": np.nan}, {"patience": -1}, {"watch": "loss"}, {"fan_out": ()}]
)
def test_bad_settings(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Schedule(**setting)


def noisy_neighbours(*split):
    """Each node's class is its own feature, and the edges say nothing."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    graph = mp.Graph(rng.integers(200, size=(2000, 2)), 200)
    return mp.dataset.NodeDataset(graph, np.eye(2)[y], y, *split)


def test_a_gcn_with_skip_keeps_a_nodes_own_features():
    data = noisy_neighbours(np.arange(100), [], np.arange(100, 200))
    mp.seed(0)
    model = mp.models.GCN(2, 2, input_dropout=False, skip=True)
    assert mp.training.fit(model, data, epochs=50).test_accuracy > 0.95


def test_a_test_node_may_not_be_trained_on():
    with pytest.raises(ValueError, match="Node 1 is in both train_index and test_index"):
        mp.training.fit(mp.models.GCN(2, 2), noisy_neighbours([0, 1], [2], [1, 3]))
