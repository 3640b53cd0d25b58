import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp
from mpgraph import nn

EDGES = np.array([(0, 1), (2, 1), (0, 1), (1, 1), (1, 2), (3, 2), (2, 0)])
GRAPH = mp.Graph(EDGES, 5)
X = np.random.default_rng(0).standard_normal((5, 2))
BOTH_BACKENDS = pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("numba", marks=pytest.mark.slow)], indirect=True
)


def in_a_message(norm, x, graph=GRAPH):
    return graph.recv(graph.send(lambda src, dst, edge: mp.tanh(norm(src * dst)), x), "sum")


@BOTH_BACKENDS
def test_edges_are_normalised_as_their_rows_would_be(backend):
    on_edges, on_rows = nn.BatchNorm(2), nn.BatchNorm(2)
    for training in (True, False):
        rows = mp.tanh(on_rows.train(training)(X[EDGES[:, 0]] * X[EDGES[:, 1]]))
        out = in_a_message(on_edges.train(training), X)
        assert_allclose(out.numpy(), GRAPH.recv(rows, "sum").numpy(), atol=1e-6)
    for name, expected in on_rows.state_dict().items():
        assert_allclose(on_edges.state_dict()[name], expected)


@BOTH_BACKENDS
def test_first_and_second_derivatives(backend):
    assert mp.gradcheck(nn.BatchNorm(2), X, order=2)
    assert mp.gradcheck(lambda x: in_a_message(nn.BatchNorm(2), x), X, order=2)


@pytest.mark.slow
def test_a_message_stays_fused():
    with mp.backend("numba"), mp.explain() as plan:
        in_a_message(nn.BatchNorm(2), mp.Tensor(X, requires_grad=True)).sum().backward()
    assert plan.kernels
    assert not plan.materialized


@BOTH_BACKENDS
@pytest.mark.parametrize("on_edges", [False, True])
def test_a_large_mean_cancels_nothing(on_edges, backend):
    x = np.float32(np.random.default_rng(0).normal([1e6, 1e12], [1, 0], (3001, 2)))
    star, norm = mp.Graph([(0, 0)] * len(x)), nn.BatchNorm(2, momentum=1)
    out = star.send(lambda src, dst, edge: norm(edge), edge_feat=x) if on_edges else norm(x)
    exact = x.astype(float)
    expected = (exact - exact.mean(0)) / np.sqrt(exact.var(0) + 1e-5)
    assert_allclose(out.numpy(), expected, atol=1e-3)
    assert_allclose(norm.running_var.numpy(), exact.var(0, ddof=1), atol=1e-3)


def test_a_checkpoint_counts_a_batch_once():
    plain, recomputed, x = nn.BatchNorm(2), nn.BatchNorm(2), mp.Tensor(X, requires_grad=True)
    [expected] = mp.grad(in_a_message(plain, x), x, X)
    [found] = mp.grad(mp.checkpoint(in_a_message, recomputed, x), x, X)
    assert_allclose(found.numpy(), expected.numpy())
    assert recomputed.num_batches_tracked.item() == 1
    assert_array_equal(recomputed.running_var.numpy(), plain.running_var.numpy())


def test_a_graph_without_edges_leaves_the_statistics_alone():
    norm = nn.BatchNorm(2)
    in_a_message(norm, X, mp.Graph([], 5)).sum().backward()
    assert norm.weight.grad.tolist() == [0, 0]
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: nn.BatchNorm(0), "width is 0"),
        (lambda: nn.BatchNorm(2, momentum=2), "momentum is 2"),
        (lambda: nn.BatchNorm(2, eps=-1), "eps is -1"),
        (lambda: nn.BatchNorm(2)(X[:, :1]), r"\(rows, 2\), but got \(5, 1\)"),
        (lambda: nn.BatchNorm(2)(X[0]), r"but got \(2,\)"),
        (lambda: nn.BatchNorm(2)(X[:1]), "one row"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_large_integers_are_centred_before_they_are_rounded(dtype):
    out = nn.BatchNorm(1)((1_700_000_000 + np.arange(4, dtype=dtype))[:, None]).numpy()
    assert out.dtype == np.float32
    assert_allclose(out[:, 0], (np.arange(4) - 1.5) / 1.25**0.5, rtol=1e-5)
