"""Predict hidden citations of Cora with a graph auto-encoder (Kipf and Welling 2016)."""

import numpy as np

import mpgraph as mp
from mpgraph import nn


def link_scores(pairs: np.ndarray, z: mp.Tensor) -> mp.Tensor:
    """z[u] . z[v] for each pair (u, v)."""
    return mp.Graph(pairs, len(z)).send_uv(z, z, "mul").sum(axis=1)


def main() -> float:
    mp.seed(0)
    rng = np.random.default_rng(0)
    data = mp.dataset.CoraDataset()
    count, edges = data.graph.num_nodes, data.graph.edges
    # Split pairs, not edges: a hidden link must be absent in both directions.
    links = rng.permutation(np.unique(edges[edges[:, 0] < edges[:, 1]], axis=0))
    hidden, known = links[:500], links[500:]
    graph = mp.Graph(known, count).to_undirected().add_self_loops()

    first, second = nn.GCNConv(data.features.shape[1], 32, "relu"), nn.GCNConv(32, 16)
    optimizer = mp.optim.Adam(first.parameters() + second.parameters(), lr=0.01)
    labels = np.repeat([1, 0], len(known))
    for _ in range(200):
        pairs = np.vstack([known, mp.sampling.negative_edges(graph, len(known))])
        scores = link_scores(pairs, second(graph, first(graph, data.features)))
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(scores, labels).backward()
        optimizer.step()

    with mp.no_grad():
        z = second(graph, first(graph, data.features))
        real = link_scores(hidden, z)
        absent = link_scores(mp.sampling.negative_edges(data.graph, 500), z)
    return float(np.mean(real.numpy()[:, None] > absent.numpy()))


if __name__ == "__main__":
    print(f"Chance that a hidden link outscores an absent one (AUC): {main():.3f}")
