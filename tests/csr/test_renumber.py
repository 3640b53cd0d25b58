import numpy as np
import pytest

from mpgraph.csr.renumber import renumber


@pytest.mark.parametrize("num_nodes", [1, 50, 10**4, 2**31 - 1])
@pytest.mark.parametrize(("num_known", "num_ids"), [(0, 0), (3, 0), (0, 200), (40, 200)])
def test_numbers_follow_first_appearance(backend, num_nodes, num_known, num_ids):
    rng = np.random.default_rng(0)
    pool = rng.integers(0, num_nodes, 90)
    known, ids = rng.choice(pool, num_known), rng.choice(pool, num_ids)
    nodes, local = renumber(known, ids, num_nodes)
    expected = known.tolist() + [i for i in dict.fromkeys(ids.tolist()) if i not in known]
    assert nodes.tolist() == expected
    assert local.tolist() == [expected.index(i) for i in ids]
