"""Subgraphs, sampled neighbourhoods and random walks. `mp.seed` makes them repeatable."""

from mpgraph.sampling.neighbors import NeighborSampler, graphsage_sample
from mpgraph.sampling.subgraphs import subgraph
from mpgraph.sampling.walks import node2vec_walk, random_walk

__all__ = ["NeighborSampler", "graphsage_sample", "node2vec_walk", "random_walk", "subgraph"]
