"""Time reduction kernels: mpgraph's, NumPy's, SciPy's, torch's and your own."""

from mpgraph.bench.report import Report, Result
from mpgraph.bench.runner import run

__all__ = ["Report", "Result", "run"]
