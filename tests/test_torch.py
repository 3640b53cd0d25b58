from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpgraph as mp

torch = pytest.importorskip("torch")
GRAPH = mp.Graph([(0, 1), (1, 2), (0, 2), (2, 2), (0, 2)], num_nodes=4)


def leaf(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=dtype, requires_grad=True)


def attention(graph, h, score):
    msgs = graph.send(lambda s, d, e: {"z": s["z"] * d["z"], "h": s["h"]}, {"h": h, "z": score})

    def attend(msg):
        weights = msg.reduce_softmax(msg["z"])
        return msg.reduce_sum(weights * msg["h"]), weights

    return graph.recv(msgs, attend)


def test_attention_and_its_weights_have_torchs_values_and_gradients(backend):
    wrapped, h, score = mp.torch.wrap(attention), leaf(3, 4).T, leaf(4, 1)
    src, dst = torch.tensor(GRAPH.to_edge_index())
    exp = (score[src] * score[dst]).exp()
    weights = exp / torch.zeros_like(score).index_add(0, dst, exp)[dst]
    expected = torch.zeros_like(h).index_add(0, dst, weights * h[src])
    torch.testing.assert_close(wrapped(GRAPH, h, score=score), (expected, weights))
    assert torch.autograd.gradcheck(lambda *x: wrapped(GRAPH, *x), (h, score))


def test_containers_cross_and_other_values_pass_through():
    Pair = namedtuple("Pair", "first second")
    log, x = [], leaf(3)

    def function(named, log, *, rows):
        log.append(type(named["pair"].first))
        picked = named["pair"].first[rows]
        return {"sum": [picked.sum() * named["pair"].second], "best": picked.argmax(), "log": log}

    out = mp.torch.wrap(function)({"pair": Pair(x, 2)}, log, rows=torch.tensor([0, 2]))
    assert out["log"] is log and log == [mp.Tensor]
    assert out["best"] == x[[0, 2]].argmax()
    out["sum"][0].backward()
    assert x.grad.tolist() == [2, 0, 2]


def test_unused_repeated_and_constant_values():
    x, unused = leaf(2), leaf(3)
    product, same, constant = mp.torch.wrap(lambda a, b, c: (a * b, a, a.detach()))(x, x, unused)
    assert not constant.requires_grad
    (product + same).sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach() + 1)
    assert unused.grad is None


def test_inputs_and_gradients_are_not_copied():
    x, seen = leaf(5, dtype=torch.float32), []

    def look(array):
        seen.append(array.ctypes.data)
        return array * 1

    out = mp.torch.wrap(mp.custom_op(look, lambda g, *_: look(g)))(x)
    out.backward(grad := torch.ones(5))
    assert seen == [x.data_ptr(), grad.data_ptr()]


@pytest.mark.parametrize("needs_gradient", [True, False])
def test_a_write_to_an_input_before_backward_raises(needs_gradient):
    x, factor = leaf(3), leaf(3).requires_grad_(needs_gradient) * 1
    out = mp.torch.wrap(lambda a, b: a * b)(x, factor)
    factor[:1].zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_a_write_to_a_result_is_safe():
    x = leaf(3)
    before = x.detach().clone()
    exp, same = mp.torch.wrap(lambda a: (mp.exp(a), a))(x)
    (exp.add_(5) + same.mul_(2)).sum().backward()
    torch.testing.assert_close((x.detach(), x.grad), (before, before.exp() + 2))


def test_a_layers_parameters_get_gradients_though_no_input_needs_one():
    layer, x = mp.nn.GCNConv(3, 2), leaf(4, 3).detach()
    (layer(GRAPH, x.numpy()) ** 2).sum().backward()
    expected = layer.linear.weight.grad
    layer.zero_grad()
    mp.torch.wrap(layer)(GRAPH, x).square().sum().backward()
    assert_allclose(layer.linear.weight.grad, expected, rtol=1e-6)


def test_a_layers_cache_notices_a_write_to_its_input():
    layer, x = mp.torch.wrap(mp.nn.SGCConv(3, 2)), leaf(4, 3).detach()
    first = layer(GRAPH, x)
    torch.testing.assert_close(layer(GRAPH, x.mul_(2)), 2 * first)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torchs_grad_mode_applies_inside(mode):
    x = leaf(2)
    with mode():
        out, recorded = mp.torch.wrap(lambda a: (a * 2, (a * 2).requires_grad))(x)
    assert not out.requires_grad and not recorded


def test_second_derivatives_are_refused():
    x = leaf(2)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(mp.torch.wrap(mp.exp)(x).sum(), x, create_graph=True)


def test_torchs_threads_are_untouched():
    graph = mp.Graph(np.random.default_rng(0).integers(5000, size=(100_000, 2)), 5000)
    wrapped = mp.torch.wrap(lambda x, w: graph.send_recv(x @ w))
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        wrapped(leaf(5000, 16), leaf(16, 16)).sum().backward()
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
