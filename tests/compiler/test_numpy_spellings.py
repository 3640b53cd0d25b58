"""NumPy functions that are compositions of the op table's rows stay fused and differentiable."""

import numpy as np
import pytest

import mpgraph as mp

EDGES = np.array([(0, 1), (2, 1), (1, 0), (2, 2), (0, 1)])
SPELLINGS = {
    "repeat": lambda x: np.repeat(x, 2, axis=1),
    "repeat last": lambda x: np.repeat(x, 3, axis=-1),
    "tile": lambda x: np.tile(x, (1, 2, 3)),
    "tile last": lambda x: np.tile(x, 2),
    "zeros_like": lambda x: np.where(x > 0, x, np.zeros_like(x)),
    "ones_like": lambda x: np.where(x > 0, x, np.ones_like(x)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_on_edge_values(name):
    graph, spelled = mp.Graph(EDGES), SPELLINGS[name]
    x = np.random.default_rng(0).standard_normal((3, 2, 3))

    def layer(x):
        return graph.recv(graph.send(lambda src, dst, edge: spelled(src * dst), x), "sum")

    messages = spelled(x[EDGES[:, 0]] * x[EDGES[:, 1]])
    want = np.zeros((3, *messages.shape[1:]))
    np.add.at(want, EDGES[:, 1], messages)
    with mp.backend("numba"), mp.explain() as plan:
        np.testing.assert_allclose(layer(x).numpy(), want)
    assert not plan.materialized
    assert mp.gradcheck(layer, x)


@pytest.mark.parametrize(
    "spelled",
    [lambda x: np.repeat(x, 2), lambda x: np.repeat(x, [2, 0], 0), lambda x: np.tile(x, (2, 2, 1))],
)
def test_on_tensors(spelled):
    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(spelled(mp.Tensor(x)).numpy(), spelled(x))
    assert mp.gradcheck(spelled, x)
