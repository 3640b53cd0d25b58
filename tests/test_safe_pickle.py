import io
import os
import pickle

import numpy as np
import pytest

from mpgraph import safe_pickle

RECONSTRUCT = np.empty(0).__reduce__()[:2]


class Reduces:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


def load(data):
    return safe_pickle.load(io.BytesIO(data), safe_pickle.NUMPY)


@pytest.mark.parametrize("protocol", [3, 4])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">i4").reshape(2, 3),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.array(["a", None, 3, np.str_("é")], object),
        np.array(["ab", "c"]),
        np.empty((0, 3), bool),
    ],
)
def test_arrays_come_back(array, protocol):
    assert load(pickle.dumps(array, protocol)).tolist() == array.tolist()


def test_other_names_are_refused_before_they_run(tmp_path):
    with pytest.raises(ValueError, match="mkdir, which is not allowed"):
        load(pickle.dumps(Reduces(os.mkdir, (str(tmp_path / "ran"),))))
    assert not (tmp_path / "ran").exists()


def test_bytes_are_never_taken_for_objects():
    without_flags = Reduces(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    for state in ((1, (1,), without_flags, False, b"\1" * 8), (1, (9,), np.dtype("O"), False, [1])):
        with pytest.raises(ValueError, match="does not match its shape"):
            load(pickle.dumps(Reduces(*RECONSTRUCT, state)))
    assert load(pickle.dumps(Reduces(np.ndarray, ((1,), "O", b"\1" * 8)))).size == 0


def test_allowed_classes_cannot_be_changed():
    with pytest.raises(ValueError, match="change a class"):
        load(b"cnumpy.core.multiarray\nscalar\n}Vx\nK\x01sb.")


def test_sizes_in_the_file_claim_no_memory():
    assert load(b"\x80\x04K\x07r\xff\xff\xff\x7f.") == 7
    with pytest.raises(ValueError, match="damaged"):
        load(b"\x80\x05\x96" + (2**36).to_bytes(8, "little"))


@pytest.mark.filterwarnings("ignore")
def test_damage_gives_a_value_or_a_value_error():
    whole = pickle.dumps([np.array(["a", 1], object), np.eye(2), np.int64(3)], 3)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            load(bytes(data))
        except ValueError:
            refused += 1
    assert 500 < refused < 1400
