"""Subgraphs, sampled neighbourhoods, negative edges and walks. `mp.seed` makes them repeatable."""

from mpgraph.sampling.negatives import negative_edges
from mpgraph.sampling.neighbors import NeighborSampler, graphsage_sample
from mpgraph.sampling.subgraphs import subgraph
from mpgraph.sampling.walks import node2vec_walk, node2vec_walk_plus, random_walk

__all__ = [
    "NeighborSampler",
    "graphsage_sample",
    "negative_edges",
    "node2vec_walk",
    "node2vec_walk_plus",
    "random_walk",
    "subgraph",
]
