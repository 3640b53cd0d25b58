"""Classify whole graphs, in batches: do nodes of one colour prefer each other?"""

import numpy as np

import mpgraph as mp
from mpgraph import nn


def make_graph(rng: np.random.Generator, alike_attract: bool) -> mp.Graph:
    """Nodes of four colours. Only the edges tell the two classes apart, and not by their number."""
    colour = rng.integers(4, size=rng.integers(20, 30))
    chance = np.where(colour[:, None] == colour, 0.4, 0.1) if alike_attract else 0.175
    edges = np.argwhere(np.triu(rng.random((len(colour), len(colour))) < chance, 1))
    return mp.Graph(edges, node_feat={"x": np.eye(4, dtype=np.float32)[colour]}).to_undirected()


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.convs = [nn.GINConv(width, 32, activation="relu") for width in (4, 32)]
        self.pool = nn.GraphPool("mean")
        self.head = nn.Linear(32, 2)

    def forward(self, batch: mp.Graph) -> mp.Tensor:
        h = batch.node_feat["x"]
        for conv in self.convs:
            h = mp.relu(conv(batch, h))
        return self.head(self.pool(batch, h))


def main() -> float:
    mp.seed(0)
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    graphs = [make_graph(rng, label == 1) for label in labels]
    model = Classifier()
    optimizer = mp.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(10):
        for chosen in rng.permutation(400).reshape(-1, 40):
            batch = mp.Graph.batch(graphs[i] for i in chosen)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), labels[chosen]).backward()
            optimizer.step()
    with mp.no_grad():
        scores = model.eval()(mp.Graph.batch(graphs[400:]))
    return (scores.argmax(axis=1) == labels[400:]).mean().item()


if __name__ == "__main__":
    print(f"Test accuracy: {main():.3f}")
