import pytest

import mpgraph as mp
from mpgraph.runtime import settings, target, threads


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5", "99999"])
def test_a_bad_thread_count_in_the_environment_is_named(value, monkeypatch):
    monkeypatch.setattr(threads, "_num_threads", 0)
    monkeypatch.setenv("MPGRAPH_NUM_THREADS", value)
    with pytest.raises(ValueError, match=f"MPGRAPH_NUM_THREADS is '{value}'.*from 1 to"):
        mp.get_num_threads()


@pytest.mark.parametrize("value", [0, -1, 2.0, True, None, 10**6])
def test_a_bad_thread_count_changes_nothing(value):
    before = mp.get_num_threads()
    with pytest.raises(ValueError, match="number of threads"):
        mp.set_num_threads(value)
    assert mp.get_num_threads() == before


def test_a_bad_backend_is_named(monkeypatch):
    with pytest.raises(ValueError, match="'cuda'; expected one of"), mp.backend("cuda"):
        pass
    monkeypatch.setattr(settings, "_FROM_ENVIRONMENT", "fast")
    with pytest.raises(ValueError, match="MPGRAPH_BACKEND is 'fast'"):
        settings.current_backend()


def test_a_bad_bounds_check_setting_is_named(monkeypatch):
    monkeypatch.setenv("MPGRAPH_BOUNDSCHECK", "false")
    with pytest.raises(ValueError, match="MPGRAPH_BOUNDSCHECK is 'false'"):
        target.checks_bounds.__wrapped__()
