import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp


def leaf(values):
    return mp.Tensor(np.array(values, np.float32), requires_grad=True)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"weight_decay": 0.3}),
    ],
)
@pytest.mark.parametrize("shape", [(), (5, 3), (11_000, 3)])
def test_steps_are_torchs(name, settings, shape, backend):
    torch = pytest.importorskip("torch")
    start, *grads = np.random.default_rng(0).standard_normal((11, *shape), np.float32)
    ours, theirs = leaf(start), torch.tensor(start, requires_grad=True)
    our_optimizer = getattr(mp.optim, name)([ours], lr=0.05, **settings)
    their_optimizer = getattr(torch.optim, name)([theirs], lr=0.05, **settings)
    for grad in grads:
        ours.grad, theirs.grad = np.array(grad), torch.tensor(grad)
        our_optimizer.step()
        their_optimizer.step()
    assert ours.dtype == np.float32
    assert_allclose(ours.numpy(), theirs.detach().numpy(), atol=1e-5)


def test_adams_first_step_has_the_length_of_the_rate(backend):
    x = leaf([1, 1, 1])
    optimizer = mp.optim.Adam([x], lr=0.25)
    (x * np.float32([100, -0.01, 0])).sum().backward()
    before = x.numpy()
    optimizer.step()
    assert_allclose(x.numpy(), [0.75, 1.25, 1], rtol=1e-5)
    assert_array_equal(before, [1, 1, 1])
    optimizer.zero_grad()
    assert x.grad is None


def test_groups_have_their_own_settings_which_can_change():
    a, b, idle = leaf(1), leaf(1), leaf(1)
    groups = [{"params": [a, idle], "weight_decay": 1}, {"params": b}]
    optimizer = mp.optim.SGD(groups, lr=0.25)
    optimizer.param_groups[1]["lr"] = 0.125
    (a + b).backward()
    optimizer.step()
    assert (a.item(), b.item(), idle.item()) == (0.5, 0.875, 1)


@pytest.mark.parametrize("optimizer", [mp.optim.SGD, mp.optim.Adam])
def test_a_nan_gradient_is_not_hidden(optimizer, backend):
    x = leaf([1, 1])
    x.grad = np.float32([np.nan, 1])
    optimizer([x]).step()
    assert np.isnan(x.numpy()).tolist() == [True, False]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: mp.optim.Adam([]), "one or more Tensors"),
        (lambda x: mp.optim.Adam([x.numpy()]), "one or more Tensors"),
        (lambda x: mp.optim.Adam([x, x]), "twice"),
        (lambda x: mp.optim.Adam([x], lr=-1), "lr=-1"),
        (lambda x: mp.optim.Adam([x], betas=(0.9, 1)), "betas"),
        (lambda x: mp.optim.Adam([{"params": [x], "rate": 1}]), "rate"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake(leaf([1]))


def test_a_computed_tensor_is_refused_since_it_would_never_train():
    with pytest.raises(ValueError, match="computed from others"):
        mp.optim.SGD([leaf([1, 2]) * 0.1])


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("SGD", "lr", 0),
        ("SGD", "momentum", 0.5),
        ("Adam", "lr", 0.3),
        ("Adam", "betas", (0.1, 0.2)),
        ("Adam", "eps", 1),
        ("AdamW", "weight_decay", 2),
    ],
)
def test_setting_an_attribute_is_as_passing_the_argument(name, setting, value):
    def trained(make):
        a, b = leaf(1), leaf(2)
        optimizer = make([{"params": a}, {"params": b}])
        for _ in range(3):
            (a * a * b).backward()
            optimizer.step()
        return a.item(), b.item(), getattr(optimizer, setting)

    def changed(groups):
        optimizer = kind(groups)
        setattr(optimizer, setting, value)
        return optimizer

    kind = getattr(mp.optim, name)
    assert trained(changed) == trained(lambda groups: kind(groups, **{setting: value}))
    assert trained(changed)[:2] != trained(kind)[:2]


def test_a_rate_that_cannot_be_read_or_set_raises():
    optimizer = mp.optim.SGD([{"params": leaf(1), "lr": 1}, {"params": leaf(1)}], lr=2)
    with pytest.raises(ValueError, match="groups differ in lr"):
        optimizer.lr *= 0.5
    with pytest.raises(ValueError, match="lr=-1"):
        optimizer.lr = -1
    with pytest.raises(AttributeError, match="called lr"):
        optimizer.learning_rate = 0
    assert [group["lr"] for group in optimizer.param_groups] == [1, 2]


@pytest.mark.parametrize(("name", "settings"), [("SGD", {"momentum": 0.9}), ("Adam", {})])
def test_read_only_state_is_read_and_never_written(name, settings, backend):
    x = leaf(np.ones((11_000, 3)))
    optimizer = getattr(mp.optim, name)([x], **settings)
    x.grad = np.ones(x.shape, np.float32)
    optimizer.step()
    buffers = []
    data = pickle.dumps((x, optimizer), 5, buffer_callback=buffers.append)
    frozen = [bytes(buffer) for buffer in buffers]
    twin, twins_optimizer = pickle.loads(data, buffers=frozen)
    twin.grad = x.grad = -x.grad
    twins_optimizer.step()
    assert frozen == [bytes(buffer) for buffer in buffers]
    optimizer.step()
    assert_array_equal(twin.numpy(), x.numpy())


def stepped(kind, *shapes):
    params = [leaf(np.ones(shape)) for shape in shapes]
    for parameter in params:
        parameter.grad = np.ones(parameter.shape, np.float32)
    optimizer = kind(params)
    optimizer.step()
    return optimizer


def test_a_state_shares_no_memory_with_an_optimizer(backend):
    first, second = stepped(mp.optim.Adam, 3), stepped(mp.optim.Adam, 3)
    state = first.state_dict()
    second.load_state_dict(state)
    first.step()
    second.step()
    assert state["state"][0]["step"] == 1
    assert_allclose(state["state"][0]["exp_avg"], 0.1)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ((mp.optim.Adam, 3), r"groups of \[1\] parameters, this optimiser of \[2\]"),
        ((mp.optim.Adam, 3, 5), r"Parameter 1 has shape \(4,\), but its exp_avg"),
        ((mp.optim.SGD, 3, 4), r"fit this Adam: missing \['betas', 'eps'\]"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(other, words):
    optimizer = stepped(mp.optim.Adam, 3, 4)
    optimizer.lr = 0.5
    before = optimizer.state_dict()
    with pytest.raises((KeyError, ValueError), match=words):
        optimizer.load_state_dict(stepped(*other).state_dict())
    np.testing.assert_equal(optimizer.state_dict(), before)


@pytest.mark.parametrize("norm_type", [1, 2, np.inf])
@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clipping_is_torchs(max_norm, norm_type):
    torch = pytest.importorskip("torch")
    grads = [np.float32([[1, -2], [3, 0]]), np.array(-4, np.float32)]
    ours, theirs = [leaf(grad) for grad in grads], [torch.tensor(grad) for grad in grads]
    for mine, other, grad in zip(ours, theirs, grads):
        mine.grad, other.grad = grad, torch.tensor(grad)
    total = mp.optim.clip_grad_norm(iter([*ours, leaf(0)]), max_norm, norm_type)
    assert_allclose(total, torch.nn.utils.clip_grad_norm_(theirs, max_norm, norm_type), rtol=1e-6)
    for mine, other in zip(ours, theirs):
        assert_allclose(mine.grad, other.grad.numpy(), rtol=1e-6, strict=True)


def test_clipping_exploded_gradients():
    x = leaf([0, 0])
    x.grad = np.float32([3e37, 4e37])
    assert mp.optim.clip_grad_norm(x, 1) == pytest.approx(5e37)
    assert_allclose(x.grad, [0.6, 0.8], rtol=1e-6)
    x.grad = np.float32([np.inf, 1])
    with pytest.raises(FloatingPointError, match="norm of the gradients is inf"):
        mp.optim.clip_grad_norm(x, 1, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="max_norm is -1"):
        mp.optim.clip_grad_norm(x, -1)
    with pytest.raises(TypeError, match=r"pass its \.parameters"):
        mp.optim.clip_grad_norm(mp.nn.Linear(1, 1), 1)
