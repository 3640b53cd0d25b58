"""Reading the user's own edge lists and node tables."""

from mpgraph.io.edges import read_edges
from mpgraph.io.linqs import read_linqs

__all__ = ["read_edges", "read_linqs"]
