"""Running code in a fresh Python, and a piece of work whose every bit can be compared."""

import hashlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import mpgraph as mp

ROOT = Path(__file__).parents[2]
PRELUDE = """
import signal, numpy as np, mpgraph as mp
from tests.runtime.child import *
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
"""


def digest(*arrays):
    return hashlib.sha256(b"".join(mp.Tensor(x).numpy().tobytes() for x in arrays)).hexdigest()


def problem(width=8, dtype="float32"):
    """A graph large enough for several threads, with one hub, and features for it."""
    rng = np.random.default_rng(0)
    edges = rng.integers(0, 2000, (40_000, 2))
    edges[:5000, 1] = 7
    return mp.Graph(edges, 2000), rng.standard_normal((2000, width)).astype(dtype)


def summed(width=8):
    """Runs hand-written kernels, a generated one and the helpers, and checks the answer."""
    graph, x = problem(width)
    want = np.zeros(x.shape)
    np.add.at(want, graph.edges[:, 1], x[graph.edges[:, 0]])
    out = graph.send_recv(x)
    np.testing.assert_allclose(out, want, atol=1e-3)
    return digest(out)


def start(code, *, path=ROOT, **variables):
    variables = {"MPGRAPH_NUM_THREADS": 2, "PYTHONPATH": f"{path}{os.pathsep}{ROOT}"} | variables
    return subprocess.Popen(
        [sys.executable, "-P", "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What it printed. It must succeed, and say nothing on standard error."""
    try:
        out, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), errors
    return out.strip()


def python(code, **options):
    return finish(start(code, **options))
