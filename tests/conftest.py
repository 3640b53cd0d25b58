import os
from pathlib import Path

import pytest

import mpgraph as mp


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    with mp.backend(request.param):
        yield request.param


@pytest.fixture
def datasets():
    """A folder of public graphs that are too large to keep in the project."""
    beside = Path(__file__).parents[2] / "shared" / "datasets"
    folder = Path(os.environ.get("MPGRAPH_TEST_DATASETS", beside))
    if not folder.is_dir():
        pytest.skip("no public graphs here; name their folder in MPGRAPH_TEST_DATASETS")
    return folder
