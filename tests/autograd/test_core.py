"""The core alone, with no Tensor and no compiler, runs a GAT with second derivatives."""

import numpy as np
from numpy.testing import assert_allclose

from mpgraph.autograd import ops
from mpgraph.autograd.evaluate import evaluate
from mpgraph.autograd.grad import grad
from mpgraph.autograd.node import leaf
from mpgraph.autograd.passing import Inbox
from mpgraph.autograd.reducers import SUM

NODES, HEADS, WIDTH = 6, 2, 3
RANDOM = np.random.default_rng(0)
IDS = dict(zip(("src", "dst"), RANDOM.integers(0, NODES - 1, (2, 14))))
SHAPES = [(NODES, 4), (4, HEADS * WIDTH), (HEADS, WIDTH), (HEADS, WIDTH)]
ARRAYS = [RANDOM.standard_normal(shape) for shape in SHAPES]


class Edges:
    """All that the core asks of a graph."""

    def __init__(self):
        self.num_edges, self.num_nodes, self.derived = 14, dict.fromkeys(IDS, NODES), {}

    def csr(self, end):
        order = IDS[end].argsort(kind="stable")
        return IDS[end][order].searchsorted(np.arange(NODES + 1)), None, order


def gat(x, weight, source_attention, target_attention):
    src, dst = (Inbox.of(Edges(), end) for end in IDS)
    h = (x @ weight).reshape(NODES, HEADS, WIDTH)
    score = src.spread((h * source_attention).sum(-1)) + dst.spread((h * target_attention).sum(-1))
    attention = dst.softmax(ops.leaky_relu(score, 0.2))
    return dst.reduce(attention[..., None] * src.spread(h), SUM)


def test_the_values_are_those_of_a_loop():
    x, weight, source_attention, target_attention = ARRAYS
    h, expected = (x @ weight).reshape(NODES, HEADS, WIDTH), np.zeros((NODES, HEADS, WIDTH))
    for v in np.unique(IDS["dst"]):
        senders = h[IDS["src"][IDS["dst"] == v]]
        score = (senders * source_attention).sum(-1) + (h[v] * target_attention).sum(-1)
        power = np.exp(np.maximum(score, 0.2 * score))
        expected[v] = ((power / power.sum(0))[..., None] * senders).sum(0)
    assert_allclose(evaluate([gat(*map(leaf, ARRAYS))])[0], expected)


def test_each_derivative_is_the_slope_of_the_one_before():
    directions = [np.random.default_rng(1).standard_normal(shape) for shape in SHAPES]

    def derivatives(step):
        """The loss, and its first and second derivative along the directions."""
        inputs = [leaf(x + step * d, tracked=True) for x, d in zip(ARRAYS, directions)]
        found = [np.tanh(gat(*inputs)).sum()]
        for _ in range(2):
            gradients = grad(found[-1:], [leaf(np.ones(()))], inputs)
            found.append(sum((g * leaf(d)).sum() for g, d in zip(gradients, directions)))
        return np.array(evaluate(found))

    slopes = (derivatives(1e-6) - derivatives(-1e-6)) / 2e-6
    assert np.abs(slopes).min() > 0.01
    assert_allclose(derivatives(0)[1:], slopes[:2], rtol=1e-6)
