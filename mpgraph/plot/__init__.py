"""Pictures of graphs and of training. They need the `plot` extra: matplotlib and scikit-learn.

Each function returns a matplotlib Figure. A notebook shows it, and `.savefig("name.png")` saves it.
"""

from mpgraph.plot.canvas import Figure as Figure  # First, for its message if matplotlib is absent.
from mpgraph.plot.graphs import graph, receptive_field, rounds
from mpgraph.plot.learning import embeddings, training_curves
from mpgraph.plot.matrix import csr

__all__ = ["csr", "embeddings", "graph", "receptive_field", "rounds", "training_curves"]
