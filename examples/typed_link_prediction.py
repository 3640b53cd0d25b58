"""Predict the hidden facts of a knowledge graph with R-GCN (Schlichtkrull et al. 2018).

The graph is generated: most people live where their employer is, are citizens of that city's
country, and know their colleagues. The model is told none of these rules.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import mpgraph as mp
from mpgraph import nn

SIZES = {"person": 1500, "company": 150, "city": 50, "country": 10}
WIDTH, STEPS = 48, 300


def make_world(rng: np.random.Generator) -> mp.HeterGraph:
    types = np.repeat(list(SIZES), list(SIZES.values()))
    people, companies, cities, countries = (np.flatnonzero(types == kind) for kind in SIZES)

    def pick(nodes: np.ndarray) -> np.ndarray:
        """One of `nodes` for every node. The first are the most popular."""
        return nodes[(rng.random(len(types)) ** 1.5 * len(nodes)).astype(int)]

    def mostly(usual: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.where(rng.random(len(types)) < 0.9, usual, pick(others))

    employer, site, country = pick(companies), pick(cities), pick(countries)
    home = mostly(site[employer], cities)
    colleagues = employer[people, None] == employer[people]
    chance = 4 / colleagues.sum(axis=1)
    edges = {
        "works at": np.c_[people, employer[people]],
        "lives in": np.c_[people, home[people]],
        "citizen of": np.c_[people, mostly(country[home], countries)[people]],
        "knows": np.argwhere(np.triu(colleagues & (rng.random(colleagues.shape) < chance), 1)),
        "based in": np.c_[companies, site[companies]],
        "lies in": np.c_[cities, country[cities]],
    }
    return mp.HeterGraph(edges, node_types=types)


class RGCNLayer(nn.Module):
    """out[v] = h[v] W + sum over relations r of the mean over u->v of h[u] W[r]."""

    def __init__(self, num_relations: int) -> None:
        self.own = nn.Linear(WIDTH, WIDTH)
        self.linear = nn.TypedLinear(WIDTH, WIDTH, num_relations)

    def message(self, src: Any, dst: Any, edge: Any) -> mp.Tensor:
        return self.linear(src["h"], edge["type"]) * edge["share"]

    def forward(self, graph: mp.Graph, h: mp.Tensor) -> mp.Tensor:
        messages = graph.send(self.message, src_feat={"h": h}, edge_feat=graph.edge_feat)
        return self.own(h) + graph.recv(messages, "sum")


class LinkPredictor(nn.Module):
    def __init__(self, num_nodes: int, num_relations: int) -> None:
        self.nodes = nn.Embedding(num_nodes, WIDTH)
        self.first, self.second = RGCNLayer(num_relations), RGCNLayer(num_relations)
        self.dropout = nn.Dropout(0.3)
        self.relations = nn.TypedLinear(WIDTH, WIDTH, num_relations)

    def forward(self, facts: np.ndarray, questions: np.ndarray) -> mp.Tensor:
        """Each node's score as the tail of each question. Rows are (head, relation, tail)."""
        _, relation, tail = facts.T
        _, group, sizes = np.unique(
            relation * len(self.nodes.weight) + tail, return_inverse=True, return_counts=True
        )
        edge_feat = {"type": relation, "share": 1 / sizes[group, None].astype(np.float32)}
        graph = mp.Graph(facts[:, ::2], len(self.nodes.weight), edge_feat=edge_feat)
        h = mp.relu(self.first(graph, self.dropout(self.nodes.weight)))
        z = self.second(graph, self.dropout(h))
        return self.relations(z[questions[:, 0]], questions[:, 1]) @ z.T / WIDTH**0.5


def reciprocal_ranks(scores: np.ndarray, questions: np.ndarray, facts: np.ndarray) -> np.ndarray:
    """Filtered: the other true tails do not count against the answer. Ties count half."""
    own = scores[np.arange(len(scores)), questions[:, 2], None]
    is_false = np.ones(scores.shape, bool)
    rows, matches = np.nonzero((questions[:, None, :2] == facts[:, :2]).all(axis=2))
    is_false[rows, facts[matches, 2]] = False
    beaten = (scores < own) + (scores == own) / 2
    return 1 / (1 + (is_false * (1 - beaten)).sum(axis=1))


def main() -> dict[str, float]:
    mp.seed(0)
    rng = np.random.default_rng(0)
    world = make_world(rng)
    graph, names = world.to_homogeneous(), world.edge_types
    facts = rng.permutation(np.insert(graph.edges, 1, graph.edge_feat["type"], axis=1))
    hidden, known = np.split(facts, [len(facts) // 10])

    def both_ways(facts: np.ndarray) -> np.ndarray:
        """Each relation gets an inverse, to pass messages back and to ask for heads."""
        return np.vstack([facts, facts[:, ::-1] + [0, len(names), 0]])

    model = LinkPredictor(world.num_nodes, 2 * len(names))
    optimizer = mp.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for _ in (bar := trange(STEPS, desc="training")):
        # A fact that is asked for must not be in the graph, just as the hidden ones are not.
        asked, shown = map(both_ways, np.split(rng.permutation(known), [len(known) // 10]))
        loss = nn.functional.cross_entropy(model(shown, asked), asked[:, 2])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        bar.set_postfix(loss=f"{losses[-1]:.2f}", refresh=False)

    hidden, known = both_ways(hidden), both_ways(known)
    popularity = np.zeros((2 * len(names), world.num_nodes))
    np.add.at(popularity, (known[:, 1], known[:, 2]), 1)
    with mp.no_grad():
        scores = {
            "popularity": popularity[hidden[:, 1]],
            "R-GCN": model.eval()(known, hidden).numpy(),
        }
    ranks = {name: reciprocal_ranks(scores[name], hidden, both_ways(facts)) for name in scores}
    draw(losses, ranks, hidden[:, 1] % len(names), names)
    return {name: float(ranks[name].mean()) for name in ranks}


def draw(losses: list, ranks: dict, relations: np.ndarray, names: list[str]) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    left.plot(losses, "C1")
    left.set(xlabel="step", ylabel="training loss")
    counts = np.bincount(relations)
    for shift, (name, values) in zip((-0.2, 0.2), ranks.items()):
        right.barh(
            np.arange(len(names)) + shift, np.bincount(relations, values) / counts, 0.4, label=name
        )
    right.set_yticks(range(len(names)), [f"{name} ({n})" for name, n in zip(names, counts)])
    right.set(xlabel="filtered MRR on hidden facts", ylabel="relation (questions)", xlim=(0, 1))
    figure.legend(loc="outside upper right", ncols=2)
    figure.savefig("typed_link_prediction.png")


if __name__ == "__main__":
    results = main()
    print("Wrote typed_link_prediction.png")
    for name, mrr in results.items():
        print(f"Filtered MRR of {name}: {mrr:.3f}")
