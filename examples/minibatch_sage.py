"""Train GraphSAGE on sampled neighbourhoods, as for a graph too large to train on whole."""

from typing import Any

import numpy as np

import mpgraph as mp
from mpgraph import nn


class Sage(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        self.first = nn.GraphSageConv(inputs, 32, "mean", normalize=False)
        self.dropout = nn.Dropout(0.5)
        self.second = nn.GraphSageConv(32, classes, "mean", normalize=False)

    def forward(self, hops: list[tuple[mp.Graph, int]], x: Any) -> mp.Tensor:
        """Each hop keeps the rows of its targets, which come first. The last are the seeds."""
        (outer, num_near), (inner, num_seeds) = hops
        h = self.dropout(self.first(outer, (x, x[:num_near]), act="relu"))
        return self.second(inner, (h, h[:num_seeds]))


def main() -> float:
    mp.seed(0)
    rng = np.random.default_rng(0)
    data = mp.dataset.CoraDataset()
    model = Sage(data.features.shape[1], data.num_classes)
    optimizer = mp.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

    def scores(seeds: np.ndarray, samples: list[int]) -> mp.Tensor:
        hops, nodes = mp.sampling.NeighborSampler(data.graph, samples).sample_neighbors(seeds)
        return model(hops, data.features[nodes])

    for _ in range(40):
        for seeds in np.array_split(rng.permutation(data.train_index), 4):
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores(seeds, [10, 5]), data.y[seeds]).backward()
            optimizer.step()

    model.eval()
    with mp.no_grad():
        predicted = scores(data.test_index, [-1, -1]).argmax(axis=1)  # Every neighbour.
    return (predicted == data.y[data.test_index]).mean().item()


if __name__ == "__main__":
    print(f"Test accuracy: {main():.3f}")
