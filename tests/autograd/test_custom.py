"""custom_op, and gradcheck's power to reject."""

import numpy as np
import pytest

import mpgraph as mp

X = np.array([0.5, -1.0, 2.0])


def cube(slope):
    return mp.custom_op(lambda x: x**3, lambda g, out, x: g * slope(x))


def test_gradcheck_accepts_the_right_gradient():
    assert mp.gradcheck(cube(lambda x: 3 * x**2), X)


@pytest.mark.parametrize(
    "wrong",
    [
        cube(lambda x: 3.001 * x**2),
        cube(lambda x: 3 * x[::-1] ** 2),
        cube(lambda x: x * np.nan),
        lambda x: x.detach() * x,
        lambda x: x.detach(),
    ],
)
def test_gradcheck_rejects_a_wrong_gradient(wrong):
    with pytest.raises(AssertionError, match="finite differences give"):
        mp.gradcheck(wrong, X)


def test_gradcheck_holds_dropout_still():
    assert mp.gradcheck(lambda x: mp.dropout(x, 0.5) * x, np.arange(20.0))


def test_a_custom_op_takes_other_arguments_and_joins_the_tape():
    scale = mp.custom_op(
        lambda x, settings, y: x * y * settings["by"],
        lambda g, out, x, settings, y: (g * y * settings["by"], None, g * x * settings["by"]),
    )
    assert mp.gradcheck(lambda x, y: mp.sin(scale(x + 1, {"by": 3}, y)), X, X[::-1])


@pytest.mark.parametrize(
    ("backward", "words"),
    [(lambda g, out, x: g[:2], r"shape \(2,\)"), (lambda g, out, x: (g, g), "2 gradients")],
)
def test_a_backward_that_does_not_fit_is_named(backward, words):
    out = mp.custom_op(np.negative, backward)(mp.Tensor(X, requires_grad=True))
    with pytest.raises(ValueError, match=words):
        out.sum().backward()
