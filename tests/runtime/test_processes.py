"""Forks, signals and exits, each in a process of its own."""

import os

import pytest

from tests.runtime.child import python, summed

pytestmark = pytest.mark.slow
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")
# Python 3.12 and later warn of any fork in a process that has threads.
FORKING = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}


@pytest.mark.parametrize("method", [pytest.param("fork", marks=posix), "spawn"])
def test_a_multiprocessing_pool_after_first_use(method):
    code = f"""
        import multiprocessing
        graph, x = problem()
        first = summed()
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            assert pool.map_async(summed, [8, 8, 8, 3]).get(200) == [first] * 3 + [summed(3)]
            assert digest(pool.apply_async(graph.send_recv, [x]).get(200)) == first
    """
    python(code, **FORKING)


@posix
@pytest.mark.parametrize(
    "work",
    [
        "summed(next(widths))",
        "numba.njit(lambda x: x.sum())(np.ones(3))",
        "mp.matmul(square, square), mp.runtime.empty(99_999, 'f')",
        "mp.autograd.random.generator().random(10**7)",
    ],
    ids=["our compiler", "their numba", "products", "random numbers"],
)
def test_a_fork_while_another_thread_is_busy(work, tmp_path):
    code = f"""
        import itertools, os, signal, threading, time
        {"import numba" * ("numba" in work)}
        widths, square, done = itertools.count(20), np.ones((500, 500)), threading.Event()
        def keep_busy():
            while not done.is_set():
                {work}
                time.sleep(0.001)
        other = threading.Thread(target=keep_busy)
        other.start()
        try:
            for width in (2, 3):
                time.sleep(0.3)
                if not (child := os.fork()):
                    signal.alarm(100)
                    summed(width)
                    mp.dropout(square)
                    os._exit(int(mp.matmul(square, square).data[0, 0] != 500))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    """
    python(code, MPGRAPH_CACHE=tmp_path, **FORKING)


@posix
def test_a_fork_that_waits_for_the_first_compile(tmp_path):
    """What the compile imports must add no fork hooks, of which only the second half would run."""
    code = """
        import os, threading
        from mpgraph.runtime.guards import undisturbed
        begun = threading.Event()
        def compile_first():
            with undisturbed():
                begun.set()
                summed()
        threading.Thread(target=compile_first).start()
        begun.wait()
        if not os.fork():
            os._exit(0)
        os.wait()
    """
    python(code, MPGRAPH_CACHE=tmp_path, **FORKING)


@posix
def test_ctrl_c_while_compiling_leaves_the_process_usable(tmp_path):
    code = """
        import signal, sys
        interrupts = 0
        # Ctrl-C arrives as Numba is imported, fills its tables, lowers, and hands code to LLVM.
        for width, where in enumerate(["register", "insert_func_defn", "lower_inst", "link_in"], 2):
            def press(frame, event, _):
                if frame.f_code.co_name == where and "numba" in sys.modules:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)
            sys.setprofile(press)
            try:
                summed(width)
            except KeyboardInterrupt:
                interrupts += 1
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        print(interrupts, summed())
    """
    assert python(code, MPGRAPH_CACHE=tmp_path) == f"4 {summed()}"


@posix
def test_ctrl_c_while_training_always_arrives_and_harms_nothing():
    python("""
        import os, signal, threading, time
        graph, x = problem(300)
        layer, square = mp.nn.GCNConv(300, 16), mp.Tensor(x[:300])
        def step():
            layer.zero_grad()
            layer(graph, x @ square).sum().backward()
            return digest(*(p.grad for p in layer.parameters()))
        want = step()
        for delay in np.linspace(0.001, 0.03, 200):
            try:
                pressing = threading.Thread(
                    target=lambda: (time.sleep(delay), os.kill(os.getpid(), signal.SIGINT))
                )
                pressing.start()
                while pressing.is_alive():
                    step()
                time.sleep(1)
                raise SystemExit("Ctrl-C was lost")
            except KeyboardInterrupt:
                assert step() == want
    """)


@pytest.mark.parametrize(
    "ending",
    [
        "mp.set_num_threads(16); summed()",
        "import atexit; atexit.register(summed, 5); summed()",
        "import threading, time; graph, x = problem(); summed()\n"
        "def forever():\n    while True: graph.send_recv(x)\n"
        "threading.Thread(target=forever, daemon=True).start(); time.sleep(0.1)",
    ],
    ids=["helpers spinning", "a compile at exit", "a daemon in a kernel"],
)
def test_a_clean_exit(ending, tmp_path):
    empty_cache = {"MPGRAPH_CACHE": tmp_path} if "atexit" in ending else {}
    assert python(ending, **empty_cache) == ""


def test_torch_keeps_its_thread_settings(tmp_path):
    pytest.importorskip("torch")
    code = """
        import torch
        torch.set_num_threads(3)
        square, before = torch.ones(500, 500), torch.__config__.parallel_info()
        summed(), mp.matmul(square.numpy(), square.numpy())
        assert (square @ square == 500).all() and torch.__config__.parallel_info() == before
    """
    python(code, MPGRAPH_CACHE=tmp_path)
