import copy
import io
import weakref
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpgraph as mp

torch = pytest.importorskip("torch")
pytest.importorskip("torch.utils.checkpoint")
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


def test_second_derivatives_cross_too():
    wrapped = mp.torch.wrap(lambda h, score: attention(GRAPH, h, score)[0])
    assert torch.autograd.gradgradcheck(wrapped, (leaf(4, 2), leaf(4, 1)))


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


def checkpoint(fn, *args, reentrant=False):
    return torch.utils.checkpoint.checkpoint(fn, *args, use_reentrant=reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("layer", [mp.nn.Dropout(), lambda x: mp.dropout(mp.dropout(x))])
def test_a_checkpoint_draws_the_same_dropout_again(layer, reentrant):
    x = torch.ones(100, 4, requires_grad=True)
    out = checkpoint(mp.torch.wrap(layer), x, reentrant=reentrant)
    out.sum().backward()
    assert 0 < out.count_nonzero() < 400
    assert torch.equal(x.grad, out)


def test_random_numbers_are_torchs():
    def draws(torch_seed, our_seed):
        torch.manual_seed(torch_seed)
        mp.seed(our_seed)
        return [mp.torch.wrap(mp.dropout)(torch.ones(64)).tolist() for _ in range(2)]

    first = draws(0, 0)
    after = mp.dropout(np.ones(64)).tolist()
    assert first == draws(0, 1) != draws(1, 0) and first[0] != first[1]
    mp.seed(0)
    assert mp.dropout(np.ones(64)).tolist() == after
    state = torch.get_rng_state()
    mp.torch.wrap(mp.exp)(torch.ones(1))
    assert torch.equal(state, torch.get_rng_state())


def watched_exp(watched):
    def function(x):
        inner = mp.exp(GRAPH.send_recv(x))
        watched.append(weakref.ref(inner.numpy()))
        return (inner * inner).sum()

    return mp.torch.wrap(function)


def test_backward_frees_the_tape_unless_it_is_retained():
    x, watched = leaf(4, 2), []
    loss = watched_exp(watched)(x)
    loss.backward(retain_graph=True)
    once = x.grad.clone()
    assert watched[0]() is not None
    loss.backward()
    assert watched[0]() is None
    torch.testing.assert_close(x.grad, 2 * once)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_checkpoint_keeps_no_tape():
    x, watched = leaf(4, 2), []
    loss = checkpoint(watched_exp(watched), x)
    assert watched[0]() is None
    expected = torch.autograd.grad(watched_exp([])(x), x)
    torch.testing.assert_close(torch.autograd.grad(loss, x), expected)


def test_hooks_may_move_the_saved_tensors():
    x = leaf(1)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
        out = mp.torch.wrap(mp.exp)(x)
    torch.testing.assert_close(torch.autograd.grad(out, x)[0], x.exp())


@pytest.mark.parametrize("captured", [False, True])
def test_only_backward_fills_a_parameters_grad(captured):
    layer, x = mp.nn.Linear(3, 2), leaf(4, 3, dtype=torch.float32)
    loss = mp.torch.wrap((lambda h: layer(h)) if captured else layer)(x).sum()
    torch.autograd.grad(loss, x, retain_graph=True)
    loss.backward(inputs=[x], retain_graph=True)
    assert layer.bias.grad is None
    loss.backward(retain_graph=True)
    loss.backward()
    assert layer.bias.grad.tolist() == [8, 8]


@mp.torch.wrap
def decorated(x):
    return GRAPH.send_recv(x)


class RunningMean(mp.nn.Module):
    def __init__(self):
        self.register_buffer("mean", np.ones(3, np.float32))

    def forward(self, x):
        out = x * self.mean
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * x.mean(axis=0)
        return out


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(3, 3)
        self.conv = mp.torch.wrap(mp.nn.GCNConv(3, 3))
        self.rest = mp.torch.wrap(mp.nn.Sequential(RunningMean(), mp.nn.Dropout()))
        self.functions = [decorated, mp.torch.wrap(mp.tanh)]

    @mp.torch.wrap
    def doubled(self, x):
        return x * 2

    def forward(self, x):
        h = self.rest(self.conv(GRAPH, self.first(x)))
        return self.doubled(self.functions[1](self.functions[0](h)))


X = torch.arange(12.0).reshape(4, 3) / 12


def step(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.zero_grad()
    model(X).square().sum().backward()
    optimizer.step()
    return model


def reloaded(model):
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


def from_state_dict(model):
    twin = copy.deepcopy(Model())
    twin.load_state_dict(model.state_dict())
    return twin


@pytest.mark.parametrize("duplicate", [copy.deepcopy, reloaded, from_state_dict])
def test_a_model_owns_its_wrapped_layers(duplicate):
    torch.manual_seed(0)
    model = step(Model())
    assert list(model.state_dict())[2:] == ["conv.bias", "conv.linear.weight", "rest.0.mean"]
    twin, expected = duplicate(model), model.eval()(X)
    assert torch.equal(twin.eval()(X), expected)
    step(twin.train())
    assert not torch.equal(twin.conv.linear.weight, model.conv.linear.weight)
    assert not torch.equal(twin.state_dict()["rest.0.mean"], model.state_dict()["rest.0.mean"])
    assert torch.equal(model(X), expected)


def test_either_librarys_optimiser_trains_the_layer_and_its_wrapper():
    layers = [mp.nn.GCNConv(3, 2)]
    layers.append(copy.deepcopy(layers[0]))
    start = layers[0].state_dict()
    wrappers = [mp.torch.wrap(layer) for layer in layers]
    optimizers = (
        torch.optim.SGD(wrappers[0].parameters(), lr=0.1),
        mp.optim.SGD(layers[1].parameters(), lr=0.1),
    )
    for layer, wrapper, optimizer in zip(layers, wrappers, optimizers):
        for call in (wrapper, mp.torch.wrap(layer), wrapper):
            optimizer.zero_grad()
            call(GRAPH, X).square().sum().backward()
            optimizer.step()
    for name, expected in layers[1].state_dict().items():
        assert not np.allclose(expected, start[name])
        for holder in (layers[0], *wrappers):
            assert_allclose(holder.state_dict()[name], expected, atol=1e-6)


def test_a_buffer_that_changes_in_forward_keeps_its_old_value_for_backward():
    wrapper, x = mp.torch.wrap(RunningMean()), torch.full((1, 3), 5.0, requires_grad=True)
    with torch.inference_mode():
        wrapper(x)
    (wrapper(x) + wrapper(x)).sum().backward()
    assert (x.grad.tolist(), wrapper.mean.tolist()) == ([[3 + 4] * 3], [4.5] * 3)


def test_shared_weights_stay_shared():
    first, second = mp.nn.Linear(3, 3, bias=False), mp.nn.Linear(3, 3, bias=False)
    second.weight = first.weight
    apart = torch.nn.Sequential(mp.torch.wrap(first), mp.torch.wrap(second))
    for model in (apart, mp.torch.wrap(mp.nn.Sequential(first, second))):
        [weight] = model.parameters()
        expected = torch.autograd.grad((X @ weight @ weight).sum(), weight)
        torch.testing.assert_close(torch.autograd.grad(model(X).sum(), weight), expected)


def test_torch_can_convert_freeze_and_replace_the_parameters():
    layer = mp.nn.GCNConv(3, 2)
    wrapper = mp.torch.wrap(layer).double()

    def with_weight(weight):
        return torch.func.functional_call(wrapper, {"linear.weight": weight}, (GRAPH, X.double()))

    before = wrapper(GRAPH, X.double())
    assert torch.autograd.gradcheck(with_weight, leaf(3, 2))
    assert torch.equal(wrapper(GRAPH, X.double()), before)
    wrapper.bias.requires_grad_(False)
    layer.linear.weight.requires_grad = False
    assert not wrapper(GRAPH, X).requires_grad


@pytest.mark.parametrize("compiler", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_model_gives_the_same_values_and_gradients(compiler):
    model = Model().eval()
    results = []
    for run in (model, torch.compile(model, backend=compiler)):
        outputs = [run(x) for x in (X, X + 1)]
        results.append((outputs, torch.autograd.grad(sum(outputs).sum(), model.parameters())))
    torch.testing.assert_close(*results)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracing_is_refused():
    with pytest.raises(RuntimeError, match="cannot see inside mpgraph"):
        torch.jit.trace(Model().eval(), X)
    with pytest.raises(RuntimeError, match="cannot see inside mpgraph"):
        torch.fx.experimental.proxy_tensor.make_fx(lambda x: decorated(x))(X)


def test_a_layer_first_wrapped_for_inference_can_be_trained():
    layer = mp.nn.Linear(3, 2)
    with torch.inference_mode():
        mp.torch.wrap(layer)(X)
    (wrapper := mp.torch.wrap(layer))(X).sum().backward()
    assert wrapper.bias.grad.tolist() == [4, 4]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_the_call_runs_in_float32(dtype):
    model = Model().eval()
    expected = model(X)
    with torch.autocast("cpu", dtype):
        out = model(X)
    torch.testing.assert_close(out, expected, atol=0.05, rtol=0)
    out.sum().backward()
    assert model.first.weight.grad.any()


@pytest.mark.parametrize("x", [X.bfloat16(), X.to_sparse(), X.to("meta")])
def test_a_tensor_that_numpy_cannot_hold_is_named(x):
    with pytest.raises(TypeError, match="dense CPU tensors"):
        decorated(x)


class Parts(mp.nn.Module):
    def __init__(self):
        self.norm, self.head = RunningMean(), mp.nn.Linear(3, 3, bias=False)
        self.drops = [mp.nn.Dropout(0.9)]

    def forward(self, x):
        return self.drops[0](self.head(self.norm(x)))


@pytest.mark.parametrize("duplicate", [lambda m: m, copy.deepcopy, reloaded])
def test_the_modes_and_settings_of_parts_take_effect(duplicate):
    m = duplicate(mp.torch.wrap(Parts()))
    m.norm.eval()
    m.get_submodule("drops.0").p = 0
    torch.testing.assert_close(m(X), X @ m.head.weight)
    assert (m.training, m.norm.training, m.norm.mean.tolist()) == (True, False, [1, 1, 1])
    m.train().get_submodule("drops.0").p = 0.9
    for part in m.modules():
        part.training = False
    m.head.weight = torch.nn.Parameter(torch.eye(3))
    assert torch.equal(m(X), X)


def test_a_wrappers_own_settings_and_hooks_take_effect_when_compiled():
    m = mp.torch.wrap(mp.nn.Dropout(0.9))
    m.register_forward_hook(lambda module, args, out: out + module.training)
    compiled = torch.compile(m, backend="eager")
    compiled(X)
    m.p = 0
    assert m.p == 0 and torch.equal(compiled(X), X + 1)
    m.eval()
    assert torch.equal(compiled(X), X)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "head", torch.nn.Linear(3, 3)),
        lambda m: setattr(m, "head", mp.nn.Linear(3, 3)),
        lambda m: setattr(m, "head", None),
        lambda m: setattr(m.head, "weight", None),
        lambda m: setattr(m.head, "bias", torch.nn.Parameter(torch.ones(3))),
        lambda m: setattr(m.head, "forward", torch.relu),
        lambda m: delattr(m.drops, "0"),
        lambda m: m.drops.add_module("1", torch.nn.ReLU()),
        lambda m: m.head(X),
        lambda m: m.head.register_forward_hook(print),
        lambda m: m.head.register_forward_pre_hook(print),
        lambda m: m.head.register_full_backward_hook(print),
    ],
)
def test_a_change_that_the_layer_would_ignore_is_refused(change):
    m = mp.torch.wrap(Parts()).eval()
    before = m(X)
    with pytest.raises(TypeError, match="wrapped layer"):
        change(m)
    assert torch.equal(m(X), before)


def test_a_parts_weight_can_be_parametrized():
    m = mp.torch.wrap(Parts()).eval()
    expected = X @ m.head.weight.tanh()
    torch.nn.utils.parametrize.register_parametrization(m.head, "weight", torch.nn.Tanh())
    torch.testing.assert_close(m(X), expected)
    torch.nn.utils.parametrize.remove_parametrizations(m.head, "weight")
    torch.testing.assert_close(m(X), expected)
