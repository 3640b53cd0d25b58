import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import ir

import mpgraph as mp
from mpgraph.runtime import kernel, mailbox, matmul, threads
from tests.runtime.child import digest, problem, summed


@pytest.fixture(autouse=True)
def keep_the_thread_count(monkeypatch):
    monkeypatch.setattr(threads._pool(), "most", 40)  # Real threads, however few the CPUs.
    before = mp.get_num_threads()
    yield
    mp.set_num_threads(before)


@kernel
def visit(chunk, counts):
    counts[chunk] += 1


def test_each_chunk_runs_once_whatever_the_counts_and_callers():
    def call(seed):
        rng = np.random.default_rng(seed)
        for _ in range(300):
            mp.set_num_threads(rng.choice([1, 2, 3, 7, 40]))
            counts = np.zeros(rng.integers(1, 100), int)
            visit(counts, chunks=len(counts))
            assert (counts == 1).all()

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(call, range(4)))


def test_the_same_bits_with_1_2_and_7_threads():
    graph, x = problem(16)
    wide = np.random.default_rng(0).standard_normal((12_000, 300), "f")

    def bits(count):
        mp.set_num_threads(count)
        mp.seed(0)
        layer = mp.nn.GATConv(16, 8, num_heads=2)
        loss = layer(graph, x)[graph.edges[:, 0]].sum()
        loss.backward()
        products = [matmul(wide.T, wide[:, :n]) for n in (7, 300)] + [matmul(wide, wide[:300])]
        return digest(loss.data, *(p.grad for p in layer.parameters()), *products)

    assert bits(1) == bits(2) == bits(7)


def test_four_threads_keep_their_own_modes():
    graph, x = problem()
    together = threading.Barrier(4, timeout=100)

    def call(backend, recording):
        weight = mp.Tensor(x, requires_grad=True)
        with mp.backend(backend), mp.tensor.grad_mode(recording), mp.explain() as plan:
            together.wait()
            outs = [graph.send_recv(weight, "max") for _ in range(5)]
            together.wait()
        assert all(out.requires_grad == recording for out in outs)
        assert len(plan.kernels) == (5 if backend == "numba" else 0)
        return digest(*outs)

    with ThreadPoolExecutor(4) as callers:
        answers = callers.map(call, ["numba", "numpy"] * 2, [True, True, False, False])
        assert len(set(answers)) == 1


def refuse(thread):
    raise RuntimeError("can't start new thread")


@pytest.mark.parametrize("start", [refuse, threading.Thread.run], ids=["none", "green"])
def test_the_caller_does_the_work_where_there_are_no_real_threads(start, monkeypatch):
    want = summed()
    monkeypatch.setattr(threads, "_pool", functools.cache(threads.Pool))
    monkeypatch.setattr(threads, "usable_cpus", lambda: 3)
    monkeypatch.setattr(threading.Thread, "start", start)
    mp.set_num_threads(3)
    assert summed() == want


def test_parallel_map_passes_on_errors_and_the_callers_errstate():
    mp.set_num_threads(2)
    both = threading.Barrier(2, timeout=100)

    def overflow_mode(i):
        both.wait()
        return np.geterr()["over"]

    with np.errstate(over="ignore"):
        assert threads.parallel_map(overflow_mode, 2) == ["ignore"] * 2
    with pytest.raises(ZeroDivisionError):
        threads.parallel_map(lambda i: 1 / (i - 5), 8)


def test_callers_that_sleep_until_a_slow_helper_is_done_get_all_their_results():
    mp.set_num_threads(3)

    def square(i):
        time.sleep(0.002 if threading.current_thread().name == "mpgraph" else 0.0002)
        return i * i

    def call(_):
        return [threads.parallel_map(square, 4) for _ in range(50)]

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(call, range(3))) == [[[0, 1, 4, 9]] * 50] * 3


def test_the_default_and_the_threads_at_work_keep_to_a_cpu_quota(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 3)
    monkeypatch.delenv("MPGRAPH_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_num_threads", 0)
    monkeypatch.setattr(threads, "_pool", functools.cache(threads.Pool))
    assert mp.get_num_threads() == 3
    mp.set_num_threads(32)
    used = threads.parallel_map(lambda i: time.sleep(0.001) or threading.get_ident(), 64)
    assert len(set(used)) <= 3


@pytest.mark.parametrize(
    ("triple", "instruction"),
    [
        ("x86_64-pc-windows", "pause"),
        ("aarch64-unknown-linux", "isb"),
        ("arm64-apple-darwin", "isb"),
    ],
)
def test_a_spinning_thread_pauses_on_each_processor(triple, instruction):
    module = ir.Module()
    module.triple = triple
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), "spin")
    mailbox._pause(ir.IRBuilder(function.append_basic_block()))
    assert instruction in str(function)
