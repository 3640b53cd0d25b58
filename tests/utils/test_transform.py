import numpy as np
import pytest
import scipy.sparse

import mpgraph as mp
from mpgraph.utils import transform


def test_to_dense_batch():
    g = mp.Graph.batch([mp.Graph([], n) for n in (2, 0, 3)])
    x = mp.Tensor(np.arange(5, dtype=np.float32)[:, None], requires_grad=True)
    dense, padding = transform.to_dense_batch(x, g, fill_value=-1)
    assert dense.numpy()[..., 0].tolist() == [[0, 1, -1], [-1, -1, -1], [2, 3, 4]]
    assert np.array_equal(padding, dense.numpy()[..., 0] < 0)
    assert dense.dtype == np.float32
    (dense * dense).sum().backward()
    assert np.array_equal(x.grad, 2 * x.numpy())
    assert transform.to_dense_batch(x, g, max_num_nodes=4)[0].shape == (3, 4, 1)
    with pytest.raises(ValueError, match="max_num_nodes is 2"):
        transform.to_dense_batch(x, g, max_num_nodes=2)
    with pytest.raises(ValueError, match="5 nodes"):
        transform.to_dense_batch(x[:4], g)


def test_filter_adj(backend):
    edges = [(0, 1), (1, 2), (3, 2), (0, 2)]
    kept, attr = transform.filter_adj(edges, [2, 0, 1, 9], np.arange(4))
    assert (kept.tolist(), attr.tolist()) == ([[1, 2], [2, 0], [1, 0]], [0, 1, 3])
    kept, attr = transform.filter_adj(edges, [])
    assert (kept.shape, attr) == ((0, 2), None)
    with pytest.raises(ValueError, match="perm holds the id 9"):
        transform.filter_adj(edges, [9], num_nodes=4)


@pytest.mark.parametrize("function", [transform.to_undirected, transform.add_self_loops])
def test_features_are_copied_as_asked(function):
    g = mp.Graph([(0, 1)], 2, {"x": [1, 2]}, {"w": [3]})
    assert function(g, copy_node_feat=False).node_feat == {}
    assert (list(function(g).node_feat), function(g).edge_feat) == (["x"], {})
    with pytest.raises(ValueError, match="cannot keep edge features"):
        function(g, copy_edge_feat=True)


def test_to_dense_batch_takes_sparse_features():
    dense, _ = transform.to_dense_batch(scipy.sparse.csr_array(np.eye(2)), mp.Graph([], 2))
    assert dense.tolist() == [[[1, 0], [0, 1]]]
