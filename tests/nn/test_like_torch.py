"""The modules and losses that need no graph, against PyTorch's values and gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpgraph as mp
from mpgraph import nn

torch = pytest.importorskip("torch")
RNG = np.random.default_rng(0)
X, Y, H = RNG.normal(size=(7, 4)) * 2, RNG.random((7, 4)), RNG.normal(size=(7, 3))
LABELS, WEIGHT = np.array([0, 3, 1, 1, 2, 0, 1]), np.array([0.5, 2, 0, 1])


def as_torch(x):
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def compare(ours, theirs, x, *args, **options):
    our_x, their_x = mp.Tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    out = ours(our_x, *args, **options)
    expected = theirs(their_x, *map(as_torch, args), **{k: as_torch(v) for k, v in options.items()})
    seed = RNG.normal(size=out.shape)
    out.backward(seed)
    expected.backward(torch.tensor(seed))
    assert_allclose(out.numpy(), expected.detach().numpy(), atol=1e-10, strict=True)
    assert_allclose(our_x.grad, their_x.grad.numpy(), atol=1e-10)


def compare_modules(ours, theirs, *args):
    compare(ours, theirs, *args)
    for name, parameter in theirs.named_parameters():
        assert_allclose(getattr(ours, name).grad, parameter.grad.numpy(), atol=1e-10)
    for name, value in theirs.state_dict().items():
        assert_allclose(ours.state_dict()[name], value.numpy(), atol=1e-10, strict=True)


def twins(ours, theirs):
    for parameter in theirs.double().parameters():
        torch.nn.init.normal_(parameter)
    ours.astype(np.float64).load_state_dict({k: v.numpy() for k, v in theirs.state_dict().items()})
    return ours, theirs


@pytest.mark.parametrize("shape", [(7, 4), (1, 4, 7)])
@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": None, "eps": 0.1}, {"affine": False}, {"track_running_stats": False}],
)
def test_batch_norm(options, shape):
    ours, theirs = twins(nn.BatchNorm(4, **options), torch.nn.BatchNorm1d(4, **options))
    for training, x in ((True, X), (True, Y), (False, X)):
        compare_modules(ours.train(training), theirs.train(training), x.reshape(shape))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("args", [(X, H), (X,), (X[0], H[0])])
def test_gru_cell(bias, args):
    compare_modules(*twins(nn.GRUCell(4, 3, bias), torch.nn.GRUCell(4, 3, bias)), *args)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, ()) for name in ("Identity", "ReLU", "GELU", "SiLU", "Softplus", "Sigmoid")),
        *[("Tanh", ()), ("LeakyReLU", (0.3,)), ("ELU", (2,)), ("Softmax", (0,))],
        ("LogSoftmax", (1,)),
    ],
)
def test_activation(name, args):
    compare(getattr(nn, name)(*args), getattr(torch.nn, name)(*args), X)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("cross_entropy", LABELS, {"weight": WEIGHT}),
        ("binary_cross_entropy_with_logits", Y, {"pos_weight": WEIGHT}),
        ("binary_cross_entropy_with_logits", Y, {"weight": Y[:, :1], "pos_weight": np.array(3.0)}),
        ("l1_loss", Y, {}),
        ("huber_loss", Y, {}),
        ("huber_loss", Y, {"delta": 0.3}),
    ],
)
def test_loss(name, target, options, reduction):
    ours, theirs = getattr(nn.functional, name), getattr(torch.nn.functional, name)
    compare(ours, theirs, X, target, reduction=reduction, **options)


@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_cross_entropy_module(weight):
    ours, theirs = nn.CrossEntropyLoss(weight), torch.nn.CrossEntropyLoss(as_torch(weight))
    compare_modules(ours, theirs, X, LABELS)
