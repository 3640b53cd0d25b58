"""Check and time kernels and layers: mpgraph's, NumPy's, SciPy's, torch's and your own."""

from mpgraph.bench.comparison import Change, Comparison, compare
from mpgraph.bench.layers import layer
from mpgraph.bench.report import Report, load
from mpgraph.bench.result import Result
from mpgraph.bench.runner import run

__all__ = ["Change", "Comparison", "Report", "Result", "compare", "layer", "load", "run"]
