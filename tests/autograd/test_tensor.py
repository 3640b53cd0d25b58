"""What a Tensor promises about its memory, its dtype and its tape."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp


def leaf(*values):
    return mp.Tensor(np.array(values, float), requires_grad=True)


def test_a_tensor_cannot_be_written():
    x = leaf(1, 2)
    for array in (x.data, x.numpy(), np.asarray(x.detach()), (x * 2).data):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
    with pytest.raises(TypeError, match="never written"):
        x[0] = 5


@pytest.mark.parametrize(
    "keep",
    [
        mp.Tensor,
        lambda array: mp.Tensor(np.broadcast_to(array, array.shape)),
        lambda array: mp.concat([array]),
        lambda array: mp.clip(array),
        lambda array: mp.dropout(array, 0.5, training=False),
    ],
)
def test_a_later_write_to_the_callers_array_does_not_show(keep):
    array = np.array([1.0, 2.0])
    x = keep(array)
    array[:] = 0
    assert_array_equal(x, [1, 2])


@pytest.mark.parametrize("rows", [2, 20_000])
def test_writes_between_forward_and_backward_leave_the_gradient_alone(rows):
    x, factor, ids = leaf(*[3] * rows), np.full(rows, 2.0), np.arange(rows)
    loss = (x * x * factor)[ids].sum()
    factor[:], ids[:] = 0, 0
    x.assign(np.zeros(rows))
    loss.backward()
    assert_array_equal(x.grad, np.full(rows, 12))


def test_each_grad_is_its_own_writable_array():
    a, b, seed = leaf(1, 2), leaf(3, 4), np.ones(2)
    (a + b).backward(seed)
    a.grad *= 5
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([5, 5], [1, 1], [1, 1])


def test_gradients_add_up_until_they_are_reset():
    x = leaf(3)
    loss = (x * x).sum()
    loss.backward()
    first = x.grad
    loss.backward()
    assert (first, x.grad) == (6, 12)
    x.grad = None
    loss.backward()
    assert x.grad == 6


def test_a_tape_of_5000_steps():
    h = x = leaf(1)
    for _ in range(5000):
        h = h * 1.0001
    h.backward()
    assert_allclose(x.grad, 1.0001**5000)
    del h  # Freeing the chain must not overflow the stack either.


def test_no_grad_and_detach_cut_the_tape():
    x = leaf(2)
    with mp.no_grad():
        cut = x * x
    with pytest.raises(RuntimeError, match="no_grad"):
        cut.backward()
    (x.detach() * x + cut).backward()
    assert x.grad == 2


def test_no_grad_stays_in_its_thread():
    x = leaf(2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with mp.no_grad():
            assert pool.submit(lambda: x * x).result().requires_grad


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        (np.float32, 2.5, np.float32),
        (np.float32, np.float64(2.5), np.float32),
        (np.float32, np.ones(2, np.int64), np.float32),
        (np.float32, np.ones(2), np.float64),
        (np.int32, 2, np.int32),
        (np.int64, 2.5, np.float64),
    ],
)
def test_dtypes(left, right, dtype):
    x = mp.Tensor(np.ones(2, left))
    assert (x * right).dtype == (right * x).dtype == dtype


def test_a_gradient_has_the_dtype_of_its_tensor():
    x = mp.Tensor(np.ones(2, np.float32), requires_grad=True)
    (x * np.ones(2) + x.astype(float)).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (np.float32, [2, 2])


@pytest.mark.parametrize("function", [mp.exp, mp.relu, mp.softmax, lambda a: mp.matmul(a, a)])
def test_functions_of_arrays_return_tensors(function):
    assert isinstance(function(np.eye(2)), mp.Tensor)


@pytest.mark.parametrize("function", [np.cumprod, np.sort, np.arctan, np.add.reduce])
def test_numpy_never_cuts_a_gradient_silently(function):
    x = leaf(2, 1)
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        function(x)
    assert_array_equal(function(x.detach()), function(x.numpy()))
    assert np.argmax(x) == 0


def test_a_sparse_matrix_times_a_tensor_has_a_gradient():
    dense = np.array([[0, 2.0], [3, 0], [0, 0]])
    weight = leaf([1, 2], [3, 4])
    out = scipy.sparse.csr_array(dense) @ weight
    out.sum().backward()
    assert_array_equal(out.numpy(), dense @ weight.numpy())
    assert_array_equal(weight.grad, [[3, 3], [2, 2]])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf(duplicate):
    x = leaf(1, 2)
    twin = duplicate(x * 2)
    twin.sum().backward()
    assert (twin.tolist(), twin.grad.tolist(), x.grad) == ([2, 4], [1, 1], None)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda x: x.backward(), ValueError, "single number"),
        (lambda x: x.backward(np.ones(3)), ValueError, r"shape \(3,\)"),
        (lambda x: x.sum().backward(create_graph=True), NotImplementedError, "Second"),
        (lambda x: x.reshape(3), ValueError, r"\(2,\) into \(3,\)"),
        (lambda x: x @ np.ones((3, 3)), ValueError, r"\(2,\) and \(3, 3\)"),
        (lambda x: x.assign(np.ones(3)), ValueError, "Cannot assign"),
        (lambda x: mp.Tensor([1], requires_grad=True), TypeError, "Only floats"),
        (lambda x: mp.Tensor(["a"]), TypeError, "numbers"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(leaf(1, 2))


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: np.mean([x, x], axis=0),
        lambda x: np.sum([x, x], axis=0),
        lambda x: np.max((x, x), axis=0),
        lambda x: np.average([x, x], axis=0),
        lambda x: np.linalg.norm([x, x]),
        lambda x: np.add.at(np.zeros(2), [0, 0], x),
        lambda x: np.copyto(np.zeros(2), x),
        lambda x: np.full_like(x, x[0]),
        lambda x: scipy.special.softmax(x),
    ],
)
def test_no_back_door_drops_a_gradient(cut):
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        cut(leaf(1, 2))
    with mp.no_grad():
        assert_array_equal(cut(leaf(1, 2)), cut(np.array([1.0, 2.0])))


def test_a_tensor_with_a_gradient_can_be_saved_or_lend_its_shape(tmp_path):
    np.save(tmp_path / "x.npy", leaf(1, 2))
    assert np.load(tmp_path / "x.npy").tolist() == [1, 2]
    assert np.full_like(leaf(1, 2), 3).tolist() == [3, 3]


@pytest.mark.parametrize(
    "use",
    [
        lambda a, b: mp.relu([a, b]),
        lambda a, b: mp.relu([[a], [b]]),
        lambda a, b: mp.Tensor([1.0, 1.0]) * [a, b],
        lambda a, b: mp.Tensor([1.0, 1.0]) @ [a, b],
        lambda a, b: mp.Graph([], node_feat={"h": [a, b]}).node_feat["h"],
    ],
)
def test_a_list_of_tensors_keeps_its_gradients(use):
    x = leaf(1, 2)
    use(x[0], x[1]).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_numpys_third_argument_is_not_taken_for_keepdims():
    x = np.ones((2, 3), np.float32)
    for reduce in (np.sum, np.mean, np.var):
        assert_array_equal(reduce(mp.Tensor(x), 0, float), reduce(x, 0, float), strict=True)
    with pytest.raises(TypeError, match=r"np\.sum with these arguments"):
        np.sum(leaf(1, 2), dtype=np.float32)


def test_a_step_in_place_is_refused_rather_than_lost():
    x = leaf(1, 2)
    total = x
    total += x
    total.sum().backward()
    with mp.no_grad(), pytest.raises(TypeError, match=r"p\.data = "):
        x -= 0.5 * x.grad
    x.data = x.data - 0.5 * x.grad
    assert x.tolist() == [0, 1]


def test_any_and_all():
    x = leaf(1, np.nan)
    assert np.isnan(x).any() and not np.isnan(x).all()
    mask = np.array([[0, 0], [0, 2], [3, 4]])
    assert_array_equal(mp.Tensor(mask).any(1).data, mask.any(1), strict=True)
    assert_array_equal(mp.Tensor(mask).all(1, True).data, mask.all(1, keepdims=True), strict=True)


def test_the_manhattan_norm_has_a_gradient():
    x = leaf(3, -4)
    norm = np.linalg.norm(x, ord=1, axis=-1)
    norm.backward()
    assert norm.item() == 7 and x.grad.tolist() == [1, -1]
