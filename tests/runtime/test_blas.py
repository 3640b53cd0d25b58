import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import mpgraph as mp
from mpgraph.runtime import blas

SQUARE = np.random.default_rng(0).standard_normal((400, 400))


def counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def two_threads():
    if not counts():
        pytest.skip("needs a BLAS whose threads can be set")
    with threadpool_limits(2, "blas"):
        yield


def test_a_product_is_on_one_thread_whoever_set_the_users_limit(two_threads, monkeypatch):
    seen, real = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *a, **k: seen.append(counts()) or real(*a, **k))
    in_thread(lambda: blas.matmul(SQUARE, SQUARE))
    assert set.union(*seen) == {1}
    assert counts() == {2}


def test_the_users_limit_works_in_any_thread_after_a_product():
    def limited():
        with threadpool_limits(1, "blas"):
            return counts()

    mp.matmul(SQUARE, SQUARE)
    assert in_thread(limited) <= {1}


def test_products_that_overlap_give_the_same_bits_and_restore_the_count(two_threads):
    with ThreadPoolExecutor(3) as callers:
        products = set(callers.map(lambda _: blas.matmul(SQUARE, SQUARE).tobytes(), range(12)))
    assert products == {blas.matmul(SQUARE, SQUARE).tobytes()}
    assert counts() == {2}


def test_the_count_comes_back_even_after_an_interrupt(two_threads):
    blas._one_blas_thread.__enter__()  # As if Ctrl-C had cut out the exit.
    blas.matmul(SQUARE[:50], SQUARE[:, :50])
    assert counts() == {2}


def test_a_limit_that_the_user_sets_during_a_product_is_kept(two_threads):
    with blas._one_blas_thread:
        threadpool_limits(3, "blas")
        chosen = counts()
    assert counts() == chosen


def test_a_library_with_a_count_for_each_thread(monkeypatch):
    class Mkl(threading.local):
        internal_api, count = "mkl", 4

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    def during_and_after():
        with blas._one_blas_thread:
            during = mkl.count
        return during, mkl.count

    mkl = Mkl()
    monkeypatch.setattr(blas, "_libraries", lambda: [mkl])
    with blas._one_blas_thread:
        assert in_thread(during_and_after) == (1, 4)
        assert mkl.count == 1
    assert mkl.count == 4
