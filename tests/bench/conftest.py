import pytest

import mpgraph as mp


@pytest.fixture(autouse=True)
def without_compiling():
    with mp.backend("numpy"):
        yield
