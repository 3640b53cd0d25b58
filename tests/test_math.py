"""The segment functions against loops over the segments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpgraph as mp

NAMES = ["sum", "mean", "max", "min"]
rng = np.random.default_rng(0)


def looped(name, data, ids, count):
    rows = [data[ids == segment] for segment in range(count)]
    return [getattr(np, name)(x, axis=0) if len(x) else np.zeros(data.shape[1]) for x in rows]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_reducers(backend, name, order):
    ids, data = order(rng.choice([1, 2, 5, 6], 30)), rng.standard_normal((30, 3))
    reducer = getattr(mp.math, f"segment_{name}")
    assert_allclose(reducer(data, ids), looped(name, data, ids, ids.max() + 1))
    assert_allclose(reducer(data, ids, num_segments=9), looped(name, data, ids, 9))
    assert_array_equal(mp.math.segment_pool(data, ids, name.upper()), reducer(data, ids))


@pytest.mark.parametrize("name", [*NAMES, "softmax"])
def test_gradients(name):
    function = getattr(mp.math, f"segment_{name}")
    assert mp.gradcheck(lambda x: function(x, [3, 0, 3, 3, 1]), rng.standard_normal((5, 2)))


def swapped(ids, i):
    ids[[i - 1, i]] = ids[i], ids[i - 1]
    return ids


ROWS = 3 * 2**16 + 5  # Long ids are scanned in chunks of 2**16.
LONG_IDS = {
    "sorted with gaps": np.sort(rng.choice(rng.choice(90_000, 30_000), ROWS)) + 3,
    "a segment per chunk": np.arange(ROWS) // 2**16 * 2,
    "one segment": np.full(ROWS, 2),
    "shuffled": rng.integers(0, 1000, ROWS),
    "unsorted between chunks only": swapped(np.arange(ROWS), 2**16),
    "the largest id in the middle": np.where(np.arange(ROWS) == 2**16 - 1, 10**5, 4),
    "strided int32": np.arange(2 * ROWS, dtype=np.int32)[::2],
}


@pytest.mark.parametrize("kind", LONG_IDS)
def test_many_rows(kind):
    ids, data = LONG_IDS[kind], rng.standard_normal((ROWS, 3))
    expected = np.stack([np.bincount(ids, column) for column in data.T], axis=1)
    assert_allclose(mp.math.segment_sum(data, ids), expected, atol=1e-9)


@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_softmax_keeps_the_rows_in_their_order(backend, order):
    ids, data = order(rng.choice([0, 2, 3], 5000, p=[0.9, 0.05, 0.05])), rng.normal(size=(5000, 3))
    totals = np.array(looped("sum", np.exp(data), ids, 4))
    assert_allclose(mp.math.segment_softmax(data + 900, ids), np.exp(data) / totals[ids])


@pytest.mark.parametrize(
    "ids", [np.uint8([0, 0, 2]), np.array([0, 0, 2], ">i8"), [[0], [0], [2]], mp.Tensor([0, 0, 2])]
)
def test_ids_of_any_integer_kind(ids):
    assert mp.math.segment_sum([1, 2, 4], ids).tolist() == [3, 0, 4]


def test_no_rows():
    data = np.zeros((0, 3), np.float32)
    assert mp.math.segment_max(data, []).shape == mp.math.segment_softmax(data, []).shape == (0, 3)
    assert_array_equal(mp.math.segment_mean(data, [], num_segments=2), np.zeros((2, 3)))
    assert mp.math.segment_padding(data, [])[0].shape == (0, 0, 3)
    assert mp.math.segment_topk(data, [], [], 0.5).shape == (0, 3)


def test_later_writes_to_the_ids_change_no_gradient(backend):
    ids, x = np.array([1, 0, 1]), mp.Tensor(np.ones(3), True)
    out = mp.math.segment_sum(x, ids)
    ids[:] = 10**9
    out.backward([10, 20])
    assert x.grad.tolist() == [20, 10, 20]


def test_an_edge_value_can_be_regrouped():
    g = mp.Graph([(0, 1), (1, 2), (2, 0)])

    def regrouped(x):
        return mp.math.segment_sum(g.send_uv(x, x, "mul"), [1, 1, 0])

    assert regrouped(np.array([2, 3, 5])).tolist() == [10, 21]
    assert mp.gradcheck(regrouped, rng.standard_normal(3))


@pytest.mark.parametrize("rows", [3, ROWS])
@pytest.mark.parametrize("place", [0, 1, -1])
@pytest.mark.parametrize("bad", [-1, 10**12, 0.5, np.nan])
def test_bad_ids_are_refused(rows, place, bad):
    ids = np.zeros(rows, type(bad))
    ids[place] = bad
    with pytest.raises(ValueError, match="segment_ids"):
        mp.math.segment_sum(np.ones(rows), ids)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: mp.math.segment_sum([1, 2], [0, 2], num_segments=2), "id 2.*only 2"),
        (lambda: mp.math.segment_sum([1], [0], num_segments=10**12), "num_segments"),
        (lambda: mp.math.segment_sum([1, 2, 3], [0, 1]), r"\(3,\).*2 segment ids"),
        (lambda: mp.math.segment_pool([1], [0], "median"), "'median'"),
        (lambda: mp.math.segment_padding([1, 2], [1, 0]), "sorted"),
        (lambda: mp.math.segment_topk([1, 2], [1, 2], [1, 0], 0.5), "sorted"),
        (lambda: mp.math.segment_topk([1], [[1, 2]], [0], 0.5), "one score"),
        (lambda: mp.math.segment_topk([1], [1], [0], -1), "ratio"),
        (lambda: mp.math.segment_topk([1], [1], [0], np.nan), "ratio"),
    ],
)
def test_a_mistake_is_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_padding():
    padded, lengths, index = mp.math.segment_padding([5, 6, 7], [0, 2, 2])
    assert padded.tolist() == [[5, 0], [0, 0], [6, 7]]
    assert (lengths.tolist(), index.tolist()) == ([1, 0, 2], [[0, 0], [2, 0], [2, 1]])


@pytest.mark.parametrize(
    ("ratio", "min_score", "kept"),
    [(0.5, None, [1, 3, 4]), (1, None, [1, 3]), (9, None, [1, 0, 3, 4, 2]), (0.5, 2.5, [1, 3, 4])],
)
def test_topk(ratio, min_score, kept):
    out, index = mp.math.segment_topk(
        np.arange(5) * 10, [0, 1, 2, 3, 3], [0, 0, 2, 2, 2], ratio, min_score, return_index=True
    )
    assert (index.tolist(), out.tolist()) == (kept, [10 * i for i in kept])


def test_a_share_is_not_rounded_up_by_float_error():
    assert len(mp.math.segment_topk(np.ones(100), np.ones(100), [0] * 100, 0.07)) == 7


def test_ids_that_can_be_written_are_read_again(backend):
    data, ids = np.arange(4.0), np.array([0, 0, 1, 1])
    view = ids[:]
    view.setflags(write=False)
    fixed = mp.Tensor(ids)
    for each in (ids, view, fixed):
        assert mp.math.segment_sum(data, each).tolist() == [1, 5]
    ids[1] = 1
    assert mp.math.segment_sum(data, ids).tolist() == [0, 6]
    assert mp.math.segment_sum(data, view).tolist() == [0, 6]
    assert mp.math.segment_sum(data, fixed, num_segments=3).tolist() == [1, 5, 0]
