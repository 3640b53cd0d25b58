"""Graph, BiGraph and HeterGraph, and the messages that pass along their edges."""

from mpgraph.graph.bigraph import BiGraph
from mpgraph.graph.graph import Graph
from mpgraph.graph.hetergraph import HeterGraph
from mpgraph.graph.message import Message

__all__ = ["BiGraph", "Graph", "HeterGraph", "Message"]
