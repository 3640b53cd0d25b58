"""Loading and checking the values recorded from PGL (see data/pgl/README.md)."""

import json
from pathlib import Path

import numpy as np

import mpgraph as mp

FOLDER = Path(__file__).parent / "data" / "pgl" / "cases"


def names(*patterns):
    found = [path.stem for pattern in patterns for path in sorted(FOLDER.glob(pattern + ".npz"))]
    assert found, patterns
    return found


def assert_close(got, want, what=""):
    got = np.asarray(got)
    assert got.shape == want.shape, what
    assert np.abs(got - want).max() <= 1e-5 * max(1, np.abs(want).max()), what


class Case:
    def __init__(self, name):
        with np.load(FOLDER / f"{name}.npz") as stored:
            self.arrays = dict(stored)
        self.meta = json.loads(str(self.arrays["meta"]))
        self.args = self.meta.get("args", {})
        self.inputs = {
            key: mp.Tensor(array, requires_grad=True) if array.dtype.kind == "f" else array
            for key, array in self.group("in.").items()
        }

    def group(self, prefix):
        return {k.removeprefix(prefix): a for k, a in self.arrays.items() if k.startswith(prefix)}

    def graph(self):
        arrays = self.arrays
        if "node_types" in arrays:
            types = list(enumerate(arrays["node_types"].tolist()))
            return mp.HeterGraph(self.group("edges."), node_types=types)
        edges = arrays["edges"]
        if "src_num_nodes" in arrays:
            return mp.BiGraph(edges, int(arrays["src_num_nodes"]), int(arrays["dst_num_nodes"]))
        if "graph_num_nodes" not in arrays:
            return mp.Graph(edges, int(arrays["num_nodes"]))
        sizes = arrays["graph_num_nodes"]
        parts = np.split(edges, np.cumsum(arrays["graph_num_edges"])[:-1])
        firsts = np.cumsum(sizes) - sizes
        return mp.Graph.batch([mp.Graph(e - i, int(n)) for e, i, n in zip(parts, firsts, sizes)])

    def check(self, out, parameters=None, extras=None):
        """Compare `out`, further results and every recorded gradient."""
        assert_close(out.numpy(), self.arrays["out"], "out")
        for key, want in self.group("out.").items():
            np.testing.assert_array_equal(np.asarray(extras[key]), want)
        if self.group("grad."):
            (out * self.arrays["cotangent"]).sum().backward()
        for prefix, leaves in (("grad.in.", self.inputs), ("grad.param.", parameters)):
            for key, want in self.group(prefix).items():
                assert_close(leaves[key].grad, want, prefix + key)
